"""A decision in words, stage by stage, for `selector explain` and the live page."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from selector.analysis.reasons import REFUSALS, REJECTIONS
from selector.model.wording import amount_text, duration_text

_COUNTS = {
    "cluster": "the counts of all workers",
    "own_share": "this worker's share, because the others were not heard from",
    "worker": "this worker's counts alone",
}
Facts = Mapping[str, Any]


class Explanation(NamedTuple):
    stages: list[tuple[str, str]]  # title and sentence
    columns: list[str]
    rows: list[list[str]]  # one for each candidate


def describe(decision: Facts) -> Explanation:
    return Explanation(list(_stages(decision)), *_table(decision))


def because(reasons: list[str]) -> str:
    """A decision from a newer worker can have a code that the table lacks."""
    return "; ".join(
        f"{REJECTIONS[code].phrase} ({code})" if code in REJECTIONS else code for code in reasons
    )


def _remedies(decision: Facts) -> Iterator[tuple[str, str]]:
    if decision["status"] in ("selected", "running") or decision["reason"] not in REFUSALS:
        return
    yield "Remedy", REFUSALS[decision["reason"]].remedy
    if decision["reason"].startswith("tenant_"):
        return  # what was rejected on the way did not cause it
    for code in dict.fromkeys(code for codes in decision.get("rejected", {}).values() for code in codes):
        if code in REJECTIONS:
            yield "Remedy", f"For {code}: {REJECTIONS[code].remedy}"


def _stages(decision: Facts) -> Iterator[tuple[str, str]]:
    chosen = f"{decision['model']} on {decision['deployment']}" if "model" in decision else decision["status"]
    marks = [
        decision["reason"],
        *(["degraded"] if decision.get("degraded") else []),
        *(["a preview"] if decision.get("preview") else []),
    ]
    yield "Decision", f"{chosen} ({', '.join(marks)}). {decision['message']}"
    if job_models := decision.get("job"):
        choices = [
            f"{name} on {choice['deployment']}"
            for name, choice in (job_models["pool"] | job_models["named"]).items()
        ]
        yield "Job", f"It may call {', '.join(choices)}."
    if decision["reason"] == "tenant_budget" and (left := decision.get("budget_left")) is not None:
        over = f" The tenant was {amount_text(-left)} over its budget." if left < 0 else ""
        yield "Budget", f"{amount_text(left)} was left." if left > 0 else f"Nothing was left.{over}"
    if "retry_after_ms" in decision:
        yield "Retry", f"Ask again in {duration_text(decision['retry_after_ms'])}, with a new id."
    if guards := decision.get("guards"):
        results = guards.get("signals", {}).values()
        types = sorted({name for each in results if isinstance(each, dict) for name in each.get("types", ())})
        unsure = guards.get("matched_as_unknown", ())
        names = [f"{name} (its signal is unknown)" if name in unsure else name for name in guards["matched"]]
        yield (
            "Guards",
            (f"Matched: {', '.join(names)}." if names else "None matched.")
            + (f" Found: {', '.join(types)}." if types else ""),
        )
    if "algorithm" in decision:
        matched = [
            key
            for key, result in decision.get("signals", {}).items()
            if result is True or (result and result["matched"])
        ]
        how = f" Signals that matched: {', '.join(matched)}." if matched else ""
        unknown = (
            f" Unknown: {', '.join(decision['unknown_signals'])}." if "unknown_signals" in decision else ""
        )
        if more := decision.get("unknown_signals_left_out"):
            unknown += f" {more:,} more are unknown."
        yield (
            "Route",
            f"{decision.get('route', 'No route')}, ranked by {decision['algorithm']}.{how}{unknown}",
        )
    if estimate := decision.get("estimated_input_tokens"):
        yield (
            "Size",
            "Input tokens, estimated from the request alone: {likely:,} ({least:,} to {most:,}). The server"
            " may count more, since its chat template adds tokens of its own.".format_map(estimate),
        )
    for label, reasons in (decision.get("rejected", {}) | decision.get("rejected_deployments", {})).items():
        yield "Rejected", f"{label}: {because(reasons)}."
    yield from _remedies(decision)
    for stage in decision.get("selection_trace", {}).get("stages", ()):
        removed = [row["candidate"]["model"] for row in stage["candidates"] if "elimination_reason" in row]
        done = (
            f"skipped ({stage['reason']})"
            if stage["action"] == "skipped"
            else f"removed {', '.join(removed) or 'nobody'}"
        )
        yield "Priority", f"{stage['factor']}, within {stage['tolerance']:.0%} of the best: {done}."
    if "model" in decision and len(ranked := _ranked(decision)) > 1:
        gap = abs(ranked[0][1] - ranked[1][1])
        yield (
            "Runner-up",
            f"{ranked[1][0]}, "
            + (f"{gap:.4f} behind {ranked[0][0]}." if gap else f"with the same score as {ranked[0][0]}."),
        )
    if adaptation := decision.get("adaptation"):
        yield (
            "Adaptation",
            f"proposed {adaptation['proposed']} ({adaptation['reason']}), in {adaptation['mode']} mode;"
            f" {adaptation['base']} ranked first.",
        )
    if protection := decision.get("protection"):
        yield (
            "Session",
            f"{protection['verdict']} ({protection['reason']}), in {protection['mode']} mode; {protection['base']} ranked first.",
        )
    if "model" in decision:
        chain = ", then ".join(
            f"{each['model']} on {each['deployment']}" for each in decision.get("fallback_chain", ())
        )
        yield (
            "Deployment",
            f"{decision['deployment']} ({decision.get('deployment_reason')}). Fallbacks: {chain or 'none'}.",
        )
    seen = decision["telemetry"]
    if "tenant" in decision:
        cost = (decision.get("lease") or decision.get("job", {})).get("reserved_cost")
        yield "Tenant", f"{decision['tenant']}{'' if cost is None else f', with {_number(cost)} reserved'}."
    for key, whose in (("limits", "Deployments'"), ("tenant_limits", "Tenants'")):
        if seen.get(key) in _COUNTS:
            yield "Limits", f"{whose} limits were held against {_COUNTS[seen[key]]}."
    whose = "its own and the other workers'" if seen["scope"] == "fleet" else "only its own"
    age = (
        f"The newest completion that it had read was {duration_text(seen['age_ms'])} old."
        if "age_ms" in seen
        else "It had read no completion yet."
    )
    yield "Worker", f"The worker named {seen['worker']} decided, with {whose} measurements. {age}"
    yield "Policy", f"Version {decision['policy_version']}."


def _ranked(decision: Facts) -> list[tuple[str, float]]:
    return sorted(
        decision.get("scores", {}).items(),
        key=lambda item: item[1],
        reverse=decision.get("algorithm") != "latency_aware",
    )


def _table(decision: Facts) -> tuple[list[str], list[list[str]]]:
    cells: dict[str, dict[str, Any]] = {label: {"score": score} for label, score in _ranked(decision)}
    for key, prefix in (("contributions", "from "), ("predictions", "predicted "), ("candidates", "")):
        for label, values in decision.get(key, {}).items():
            cells.setdefault(label, {}).update(
                {prefix + name: value for name, value in values.items() if name != "deployment"}
            )
    if (size := decision.get("lease")) and not (size["input_tokens"] or size["output_tokens"]):
        for values in (each for each in cells.values() if "cost" in each):
            values["price_per_1m"] = values.pop("cost")  # a request of unknown size is ranked by the rate
    names = list(dict.fromkeys(name for values in cells.values() for name in values))
    return ["candidate", *names], [
        [label, *(_number(values.get(name)) for name in names)] for label, values in cells.items()
    ]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{Decimal(f'{value:.4g}'):f}"
