// Asks the worker for news once a second, and says plainly when there is none.
import { chartsQuery, showCharts, watchCharts } from "./charts.js";
import { decisionsQuery, keepingListInPlace, showDecisions, watchDecisions } from "./decisions.js";
import { byId, clock, number, setText } from "./dom.js";
import { showBoundary, showDeployments, showFindings, showLimits, showReloads } from "./tables.js";

const REFRESH_MS = 1000, STALE_MS = 3000, GIVE_UP_MS = 15000;
const SILENT = "The worker does not answer. It is frozen, overloaded or cut off.";
let live = null, answeredMs = Date.now(), failure = null, pending = null, timer = 0;

function showState(className, state, cause, age) {
  document.body.className = className;
  document.title = `${state} · route-selector`;
  setText(byId("state"), state);
  setText(byId("cause"), cause);
  setText(byId("age"), age);
}

// This has a timer of its own, since a request to a frozen worker neither ends nor fails.
function showLiveness() {
  const ageMs = Date.now() - answeredMs;
  // A browser slows the timers of a hidden tab, so there an old answer alone means nothing.
  if (failure || (ageMs > STALE_MS && (pending || !document.hidden))) {
    const age = live ? `All below is from ${clock(live.time)}, ${number(ageMs / 1000)} s ago.` : "";
    showState("stale", "Stale", failure ?? SILENT, age);
  } else if (live) {
    const { why_not_ready: problem, lag, telemetry } = live.status;
    const newest = telemetry.age_ms === undefined ? "No completion yet" : `Newest completion ${number(telemetry.age_ms / 1000)} s ago`;
    // Lag is known only from the last fetch, which says nothing while Kafka is away.
    if (problem) showState("unready", "Not ready", `The worker answers, but is not serving from Kafka. ${problem}`, `${newest}.`);
    else showState("live", "Live", "", `${newest}. Lag ${number(lag)}.`);
  }
}

// Returns the answer, or a sentence on why there is none.
async function ask(query, signal) {
  try {
    // The page's own address may hold a password, which `fetch` refuses.
    const url = new URL(`live?${new URLSearchParams(query)}`, location.origin + location.pathname);
    const response = await fetch(url, { cache: "no-store", signal: AbortSignal.any([signal, AbortSignal.timeout(GIVE_UP_MS)]) });
    if (response.status === 401) return "The worker refuses the token. Reload the page to enter it again.";
    return response.ok ? await response.json() : `The worker, or a proxy before it, answers with HTTP ${response.status}.`;
  } catch (error) {
    return error.name === "TimeoutError" ? SILENT : "The worker cannot be reached. It has stopped, or the network is down.";
  }
}

function show(query) {
  showBoundary(live.status);
  showFindings(live.findings);
  showDecisions(live, query);
  showDeployments(live.status);
  showLimits(live.status.limits);
  showReloads(live.status.reloads);
  showCharts(live, query);
}

async function refresh() {
  clearTimeout(timer);
  pending?.abort();
  const request = (pending = new AbortController()), query = { ...chartsQuery(), ...decisionsQuery() };
  const answer = await ask(query, request.signal);
  if (request !== pending) return;
  pending = null;
  timer = setTimeout(refresh, REFRESH_MS);
  if (typeof answer === "string") failure = answer;
  else {
    // The failure stands if `show` throws, so that a half-drawn page never says that it is live.
    [live, answeredMs, failure] = [answer, Date.now(), "The page cannot show the worker's answer. Reload it."];
    keepingListInPlace(() => show(query));
    failure = null;
  }
  showLiveness();
}

watchCharts(refresh);
watchDecisions(refresh);
document.addEventListener("visibilitychange", refresh);
setInterval(showLiveness, 250);
refresh();
