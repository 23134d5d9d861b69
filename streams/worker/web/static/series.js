// Turns the history's points into columns over true time. Unknown is null, which a chart draws as a gap.

// A share of one or two decisions jumps between 0 and 100%, so a window should hold about this many.
const DECISIONS_PER_WINDOW = 40;
const WITHOUT_MODEL = { refused: "Refused", fixed: "Fixed response", job: "Job, of several models" };

const own = (values, name) => (Object.hasOwn(values, name) ? values[name] : null);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const decisions = (point) => sum([...Object.values(point.picks), ...Object.values(point.without_model)]);

const startOf = (points, i) => (i ? points[i - 1].time : points[i].time - points[i].seconds);
const isLate = (points, i, stepS) => points[i].time - startOf(points, i) > stepS * 1.25 + 2;

// The stretches in which the worker was not ready or recorded nothing, as [from, to].
function outages(points, stepS) {
  const found = [];
  points.forEach((point, i) => {
    if (point.ready && !isLate(points, i, stepS)) return;
    const from = startOf(points, i);
    if (found.at(-1)?.[1] === from) found.at(-1)[1] = point.time;
    else found.push([from, point.time]);
  });
  return found;
}

// `models` are the policy's. A model that has left it stays for as long as it has points.
export function columnsOf(points, stepS, models) {
  // A worker that is not ready may still serve some partitions, and those decisions are drawn.
  const slots = points.map((point, i) =>
    isLate(points, i, stepS) || !(point.ready || decisions(point)) ? { time: point.time, isGap: true } : point);
  const served = slots.filter((slot) => !slot.isGap);
  const perS = sum(served.map(decisions)) / sum(served.map((point) => point.seconds));
  const windowS = stepS * ([1, 5, 10, 30].find((steps) => steps * stepS * perS >= DECISIONS_PER_WINDOW) ?? 60);

  // Sums over the window that ends at each point.
  const windowed = (valueOf) => {
    let first = 0, total = 0;
    return slots.map((slot, i) => {
      if (slot.isGap) {
        [first, total] = [i + 1, 0];
        return null;
      }
      total += valueOf(slot);
      while (first < i && slots[first].time <= slot.time - windowS) total -= valueOf(slots[first++]);
      return total;
    });
  };
  const divide = (parts, wholes) => parts.map((part, i) => (wholes[i] > 0 ? part / wholes[i] : null));
  const totals = windowed(decisions), seconds = windowed((point) => point.seconds);
  const counted = (group, name) => windowed((point) => own(point[group], name) ?? 0);
  const latency = (key, name) => slots.map((slot) => (slot.isGap ? null : own(slot[key], name)));

  const names = new Set([...models, ...points.flatMap((point) => Object.keys({ ...point.picks, ...point.p95_ms }))]);
  const series = [...names].map((name) => ({
    key: `model:${name}`,
    label: models.includes(name) ? name : `${name} (removed)`,
    shares: divide(counted("picks", name), totals),
    p50: latency("p50_ms", name),
    p95: latency("p95_ms", name),
  }));
  for (const [key, label] of Object.entries(WITHOUT_MODEL)) {
    if (points.some((point) => point.without_model[key])) {
      series.push({ key, label, shares: divide(counted("without_model", key), totals) });
    }
  }
  const rates = [totals, counted("without_model", "refused")].map((counts) => divide(counts, seconds));
  return { times: slots.map((slot) => slot.time), rates, series, windowS, outages: outages(points, stepS) };
}
