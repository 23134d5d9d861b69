// The list of recent decisions. It holds still while someone may be reading it or aiming at a row.
import { byId, clock, fillTable, html, number, setText } from "./dom.js";

const MAX_ROWS = 100;
const list = byId("recent");
let run = "", newest = 0, isPaused = false, isOutdated = true;

function isHeld() {
  if (isOutdated) return false;
  const selection = getSelection();
  // A touch screen leaves :hover on whatever was last tapped.
  const isAimedAt = matchMedia("(hover: hover)").matches && list.matches(":hover");
  const isInUse = isAimedAt || list.scrollTop > 0 || list.querySelector("[open], :focus")
    || (!selection.isCollapsed && list.contains(selection.anchorNode));
  return isPaused || Boolean(list.children.length && isInUse);
}

function row(each) {
  const place = each.model ? `${each.model} on ${each.deployment}` : each.status;
  const isRefused = !["selected", "running"].includes(each.status);
  const node = html("details", html("summary", [
    html("span", clock(each.time)),
    html("span", each.request_id),
    html("span", place, isRefused ? "bad" : ""),
    html("span", each.reason + (each.degraded ? " (degraded)" : ""), each.degraded ? "bad" : ""),
  ]));
  node.addEventListener("toggle", () => {
    const table = (columns, rows) => fillTable(html("table"), columns, [...rows.entries()]);
    node.append(table([], each.stages));
    if (each.rows.length) node.append(Object.assign(html("div", table(each.columns, each.rows), "scores"), { tabIndex: 0 }));
  }, { once: true });
  return node;
}

// What is above the list can grow or shrink with `change`, which would move a row from under the pointer.
export function keepingListInPlace(change) {
  const isAimedAt = list.matches(":hover"), before = list.getBoundingClientRect().top;
  change();
  if (isAimedAt) scrollBy(0, list.getBoundingClientRect().top - before);
}

export function decisionsQuery() {
  const filters = { search: byId("search").value, only: byId("only").value };
  return { ...filters, run, after_number: isOutdated ? 0 : newest, ...(isHeld() && { paused: 1 }) };
}

export function showDecisions(live, query) {
  const isHolding = "paused" in query || isHeld();
  if (!isHolding) {
    if (isOutdated) list.replaceChildren();
    list.prepend(...live.recent.map(row));
    while (list.children.length > MAX_ROWS) list.lastChild.remove();
    [run, newest, isOutdated] = [live.run, live.newest_number, false];
  }
  const newer = live.newest_number - (live.run === run ? newest : 0);
  const isFiltered = query.search.trim() || query.only;
  setText(byId("pause"), isHolding ? "Resume" : "Pause");
  setText(byId("hint"),
    isHolding ? `Paused. Decisions since: ${number(newer)}.`
    : list.children.length ? "Open one to see why it went there."
    : isFiltered ? `No match among this worker's last ${number(live.held)}.`
    : "None yet.");
}

export function watchDecisions(refresh) {
  for (const id of ["search", "only"]) {
    byId(id).addEventListener("input", () => {
      isOutdated = true;
      refresh();
    });
  }
  byId("pause").addEventListener("click", () => {
    isPaused = byId("pause").textContent === "Pause";
    if (!isPaused) {
      for (const each of list.children) each.open = false;
      list.scrollTop = 0;
      getSelection().removeAllRanges();
    }
    setText(byId("pause"), isPaused ? "Resume" : "Pause");
    refresh();
  });
}
