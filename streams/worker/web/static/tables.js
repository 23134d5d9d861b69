// The parts of the page that show the worker's present state.
import { byId, clock, fillTable, html, milliseconds, number, reconcile, setText } from "./dom.js";

const SCOPES = { cluster: "all workers", worker: "this worker", own_share: "all workers, as last heard" };
const dayAndClock = (seconds) => `${new Date(seconds * 1000).toLocaleDateString()} ${clock(seconds)}`;

export function showBoundary(status) {
  const seen = status.telemetry, owned = seen.partitions ?? [];
  const whose = !owned.length
    ? "It has no partition now."
    : owned.length === status.partition_count
      ? `It has all ${owned.length} partitions, so this is all the traffic.`
      : `It has ${owned.length} of ${status.partition_count} partitions (${owned.join(", ")}), so this is only part of the traffic.`;
  const peers = seen.scope === "fleet" ? ` Latency, health and calls in flight include those of its peers (${seen.peers}).` : "";
  const [reload] = status.reloads;
  const policy = `Policy ${status.policy_version}${reload ? `, reloaded ${dayAndClock(reload.time)}` : ""}.`;
  setText(byId("boundary"), `This page shows one worker, ${seen.worker}. ${whose}${peers} ${policy}`);
}

export function showFindings(findings) {
  const rows = findings.map((each, i) => {
    const twins = findings.slice(0, i).filter((other) => other.subject === each.subject).length;
    return [JSON.stringify([each.subject, twins]), [[each.kind, "bad"], `${each.subject} ${each.text}`]];
  });
  fillTable(byId("findings"), [], rows);
  setText(byId("calm"), rows.length ? "" : "No deployment is known to be slow or cooling down, and no limit is near.");
}

export function showDeployments(status) {
  const rows = Object.entries(status.models).flatMap(([model, entry]) =>
    Object.entries(entry.deployments).map(([name, each]) => {
      const wait = each.retry_after_ms ? ` for ${Math.ceil(each.retry_after_ms / 1000)} s` : "";
      const health = [each.health + wait, { ok: "good", disabled: "faint" }[each.health] ?? "bad"];
      const latencies = [each.ttft?.p50_ms, each.ttft?.p95_ms, each.tpot?.p95_ms].map(milliseconds);
      return [JSON.stringify([model, name]), [model, name, health, each.inflight, ...latencies, each.ttft?.samples ?? 0]];
    }),
  );
  const columns = ["Model", "Deployment", "Health", "In flight", "TTFT p50", "TTFT p95", "TPOT p95", "Samples"];
  fillTable(byId("deployments"), columns, rows);
}

export function showLimits({ fullest, left_out, unread_accounts }) {
  const rows = fullest.map((each) => {
    const share = each.allowed ? each.used / each.allowed : 1;
    return [JSON.stringify([each.kind, each.name, each.limit]), [
      each.kind === "tenant" ? `Tenant ${each.name || "(none)"}` : each.name,
      each.period ? `budget for the ${each.period}` : each.limit,
      `${number(each.used, 6)} of ${number(each.allowed, 6)}`,
      [`${Math.floor(share * 100 + 1e-6)}%`, share >= 0.8 ? "bad" : ""],
      SCOPES[each.scope],
    ]];
  });
  // By name, so that rows stay in place. The fullest are also under "Needs attention".
  rows.sort(([one], [other]) => one.localeCompare(other));
  fillTable(byId("limits"), ["Whose", "Limit", "Used", "Share", "Counted over"], rows);
  setText(byId("limits-note"), [
    rows.length ? "" : "No limit or budget is in use.",
    left_out ? `${number(left_out)} emptier limits are left out.` : "",
    unread_accounts ? `Up to ${number(unread_accounts)} tenants under * were not read.` : "",
  ].join(" ").trim());
}

export function showReloads(reloads) {
  setText(byId("no-reload"), reloads.length ? "" : "The policy has not been reloaded since this worker started.");
  reconcile(byId("reloads"), reloads.map((each) => [each.time, each]), (each) => {
    const lines = [...each.changes, ...(each.left_out ? [`${number(each.left_out)} more changes`] : [])];
    return html("div", [
      html("p", html("strong", `${dayAndClock(each.time)}, from ${each.from_version} to ${each.to_version}`)),
      html("ul", (lines.length ? lines : ["No change was found"]).map((line) => html("li", line))),
    ]);
  });
}
