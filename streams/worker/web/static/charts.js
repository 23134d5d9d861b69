// The three charts, and the legend that gives every model's figures at the cursor's time.
import { byId, clock, html, milliseconds, number, reconcile, setText } from "./dom.js";
import { columnsOf } from "./series.js";

const HEIGHT = 190;
const MIN_SHOWN_S = 60;
const charts = new Map(), colours = new Map([["refused", "#d1242f"], ["fixed", "#8c959f"], ["job", "#9a7b4f"]]);
const FIXED_COLOURS = colours.size;
let points = [], columns = null, live = null, chosen = null, cursorS = null;

const themed = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(name);
const percent = (share) => (share == null ? "unknown" : `${number(share * 100, 1)}%`);

// Hues step by the golden ratio of their range, and leave red to refusals. A model keeps its colour while the page is open.
function colourOf(key) {
  const n = colours.size - FIXED_COLOURS;
  if (!colours.has(key)) colours.set(key, `hsl(${30 + ((185 + n * 103.13) % 270)} 62% ${[50, 38, 62][Math.floor(n / 3) % 3]}%)`);
  return colours.get(key);
}

function drawEvents({ ctx, bbox, valToPos }) {
  const x = (time) => Math.max(bbox.left, valToPos(time, "x", true));
  ctx.save();
  ctx.fillStyle = "#8885";
  for (const [from, to] of columns.outages) ctx.fillRect(x(from), bbox.top, x(to) - x(from), bbox.height);
  ctx.strokeStyle = themed("--ink")();
  ctx.lineWidth = devicePixelRatio;
  ctx.setLineDash([4, 4]);
  ctx.beginPath();
  for (const { time } of live.status.reloads.filter((each) => x(each.time) > bbox.left)) {
    ctx.moveTo(x(time), bbox.top);
    ctx.lineTo(x(time), bbox.top + bbox.height);
  }
  ctx.stroke();
  ctx.restore();
}

function showCursor(id, plot) {
  const chart = charts.get(id), { idx, left, top } = plot.cursor;
  if (!chart) return;
  const isOn = idx != null && left >= 0;
  if (!isOn && !chart.tip.textContent) return;
  cursorS = isOn ? columns.times[idx] : null;
  setText(chart.tip, isOn ? `${clock(cursorS)} ${chart.describe(idx, plot.posToVal(top, "y"))}` : "");
  showLegend();
}

function moveCursor(plot, event) {
  const last = columns.times.length - 1, at = plot.cursor.idx ?? last, step = event.shiftKey ? 10 : 1;
  const place = { ArrowLeft: at - step, ArrowRight: at + step, Home: 0, End: last }[event.key];
  if (place === undefined || last < 0) return;
  event.preventDefault();
  plot.setCursor({ left: Math.max(0, plot.valToPos(columns.times[Math.max(0, Math.min(last, place))], "x")), top: 1 });
}

function createChart(id) {
  const box = byId(id), chart = { tip: html("div", [], "tip") };
  Object.assign(box, { tabIndex: 0, role: "group", ariaLabel: `${box.previousSibling.textContent}. Arrow keys move through time.` });
  box.append(chart.tip);
  box.addEventListener("keydown", (event) => moveCursor(chart.plot, event));
  box.addEventListener("blur", () => chart.plot.setCursor({ left: -10, top: -10 }));
  new ResizeObserver(() => chart.plot.setSize({ width: box.clientWidth, height: HEIGHT })).observe(box);
  charts.set(id, chart);
  return chart;
}

// A line is uPlot's options for a series, with its `values`. `describe` words the point at an index and a height.
function draw(id, lines, { top, label, describe }) {
  const chart = charts.get(id) ?? createChart(id), data = [columns.times, ...lines.map((line) => line.values)];
  const shape = JSON.stringify(lines.map((line) => line.key));
  chart.describe = describe;
  if (chart.shape === shape) return chart.plot.setData(data);
  const axis = { stroke: themed("--faint"), grid: { stroke: "#8883", width: 1 }, ticks: { show: false } };
  const shownS = () => Math.max(MIN_SHOWN_S, live.time - (columns.times[0] ?? live.time));
  chart.plot?.destroy();
  chart.shape = shape;
  chart.plot = new uPlot({
    width: byId(id).clientWidth,
    height: HEIGHT,
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: {
      x: { range: () => [live.time - shownS(), live.time] },
      y: { range: (_, __, most) => [0, top ?? (most * 1.1 || 1)] },
    },
    axes: [
      { ...axis, size: 28, space: 75, values: (_, times) => times.map(clock) },
      { ...axis, size: 52, values: (_, values) => values.map(label) },
    ],
    series: [{}, ...lines.map(({ key, values, ...look }) => ({ width: 1.5, points: { show: false }, ...look }))],
    hooks: { draw: [drawEvents], setCursor: [(plot) => showCursor(id, plot)] },
  }, data, byId(id));
}

function drawRate() {
  const [all, refused] = columns.rates;
  draw("rate", [{ key: "all", values: all, stroke: themed("--link") }, { key: "refused", values: refused, stroke: themed("--bad") }], {
    label: (value) => number(value, 2),
    describe: (i) => (all[i] == null ? "not serving" : `${number(all[i], 1)} a second, ${number(refused[i], 1)} refused`),
  });
}

function drawShares(series) {
  let below = columns.times.map(() => 0);
  const stacked = series.map((each) => {
    below = each.shares.map((share, i) => (share == null ? null : below[i] + share));
    return { key: each.key, values: below, stroke: colourOf(each.key), fill: colourOf(each.key), width: 0 };
  });
  // Each area is filled down to zero, so the highest is drawn first.
  draw("shares", stacked.toReversed(), {
    top: 1,
    label: percent,
    describe: (i, height) => {
      const each = series.length === 1 ? series[0] : series[stacked.findIndex((line) => line.values[i] >= height)];
      return each ? `${each.label}: ${percent(each.shares[i])}` : "no decisions";
    },
  });
}

function drawLatency(series) {
  const lines = series.flatMap((each) => [
    { key: each.key, values: each.p95, stroke: colourOf(each.key) },
    ...(chosen ? [{ key: "p50", values: each.p50, stroke: colourOf(each.key), dash: [4, 4] }] : []),
  ]);
  draw("latency", lines.length ? lines : [{ key: "none", values: columns.times.map(() => null) }], {
    label: (value) => number(value, 1),
    describe: (i, height) => {
      const distance = (each) => Math.abs(each.p95[i] - height);
      const [each] = series.filter((one) => one.p95[i] != null).sort((one, other) => distance(one) - distance(other));
      return each ? `${each.label}: p95 ${milliseconds(each.p95[i])}, p50 ${milliseconds(each.p50[i])}` : "unknown";
    },
  });
}

function showLegend() {
  const place = columns.times.indexOf(cursorS);  // -1, the newest point, without a cursor
  setText(byId("legend-title"), `Share and TTFT p95 ${place < 0 ? "now" : `at ${clock(cursorS)}`}. Choose a model to see it alone.`);
  const create = ({ key }) => {
    const button = html("button", [html("span"), html("span"), html("span"), html("span")]);
    button.firstChild.style.background = colourOf(key);
    button.addEventListener("click", () => {
      chosen = chosen === key ? null : key;
      redraw();
    });
    return button;
  };
  reconcile(byId("legend"), columns.series.map((each) => [each.key, each]), create, (button, each) => {
    const texts = [each.label, percent(each.shares.at(place)), each.p95 ? milliseconds(each.p95.at(place)) : ""];
    texts.forEach((text, i) => setText(button.children[i + 1], text));
    button.ariaPressed = each.key === chosen;
  });
}

function redraw() {
  if (!columns.series.some((each) => each.key === chosen)) chosen = null;
  const series = columns.series.filter((each) => !chosen || each.key === chosen);
  showLegend();
  drawRate();
  drawShares(series);
  drawLatency(series.filter((each) => each.p95));
  setText(byId("smoothing"), `over ${number(columns.windowS)} s`);
  setText(byId("dashes"), chosen ? "and p50, dashed" : "");
}

export const chartsQuery = () => ({ span: byId("span").value, after_time: points.at(-1)?.time ?? 0 });

export function showCharts(answer, query) {
  live = answer;
  // The points of a worker that has since restarted stay, unless its clock was ahead of this one's.
  points = [...points, ...live.history].filter((point) => point.time > live.time - query.span && point.time <= live.time);
  columns = columnsOf(points, live.step_s, Object.keys(live.status.models));
  redraw();
}

export function watchCharts(refresh) {
  byId("span").addEventListener("input", () => {
    points = [];
    refresh();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => columns && redraw());
}
