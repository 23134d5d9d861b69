// Names and ids come from users, so they only ever enter the page as text nodes.
// Nodes are kept from one refresh to the next, since replacing one loses its focus and its selected text.

export const byId = (id) => document.getElementById(id);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
export const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const milliseconds = (value) => (value == null ? "unknown" : `${number(value, value < 100 ? 1 : 0)} ms`);

export function html(tag, children = [], className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...[children].flat());
  return node;
}

export function setText(node, text) {
  if (node.textContent !== String(text)) node.textContent = text;
}

// Gives `parent` one child for each [key, value], in that order. A key keeps its node.
export function reconcile(parent, entries, create, update = () => {}) {
  const keys = new Set(entries.map(([key]) => key));
  const kept = new Map();
  for (const node of [...parent.children]) keys.has(node.key) ? kept.set(node.key, node) : node.remove();
  entries.forEach(([key, value], place) => {
    const node = kept.get(key) ?? Object.assign(create(value), { key });
    if (parent.children[place] !== node) parent.insertBefore(node, parent.children[place] ?? null);
    update(node, value);
  });
}

// A row is [key, cells], and a cell is its text or [text, class name].
export function fillTable(table, columns, rows) {
  if (!table.tBodies.length) {
    if (columns.length) table.append(html("thead", html("tr", columns.map((name) => html("th", name)))));
    table.createTBody();
  }
  table.hidden = !rows.length;
  reconcile(table.tBodies[0], rows, (cells) => html("tr", cells.map(() => html("td"))), (row, cells) =>
    cells.forEach((cell, i) => {
      const [text, className = ""] = [cell].flat();
      setText(row.cells[i], text);
      row.cells[i].className = className;
      row.cells[i].dataset.column = columns[i] ?? "";
    }),
  );
  return table;
}
