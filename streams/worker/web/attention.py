"""What a person on call should look at first, in sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import ceil
from statistics import median
from typing import Any, NamedTuple

from selector.analysis.explanation import because
from selector.analysis.limit_use import used_share

NEAR_LIMIT_SHARE = 0.8
# Slow is this many times the latency that it is compared with, and at least this much more.
_SLOW_FACTOR = 2
_SLOW_MARGIN_MS = 100
_MIN_SAMPLES = 5
_MIN_POINTS = 3
_CEILINGS = ("slo_ttft", "slo_tpot")
Facts = Mapping[str, Any]


class Finding(NamedTuple):
    kind: str
    subject: str
    text: str


def findings(
    status: Facts,
    last_minute: Sequence[Facts],
    last_hour: Sequence[Facts],
    rejections: Counter[tuple[str, str]],
) -> list[Finding]:
    """`last_minute` and `last_hour` are points of the history."""
    return [
        *_of_worker(status, last_minute),
        *_unhealthy(status),
        *_near_limits(status),
        *_slow(status, last_hour),
        *(
            Finding("Slow", label, f"{because([reason])}, so a route turns it down")
            for label, reason in sorted(rejections)
            if reason in _CEILINGS
        ),
    ]


def _of_worker(status: Facts, last_minute: Sequence[Facts]) -> Iterator[Finding]:
    seen = status["telemetry"]
    if error := status["reload_error"]:
        yield Finding("Reload failed", f"Policy {status['policy_version']}", f"stays in force. {error}")
    if refusals := sum((point["refusals"] for point in last_minute), Counter[str]()):
        reasons = ", ".join(f"{count:,} for {reason}" for reason, count in refusals.most_common())
        yield Finding("Refusals", "This worker", f"refused requests in the last minute: {reasons}")
    if seen.get("fleet_feed") == "down":
        yield Finding("Feed down", "The fleet feed", "is down, so this worker knows only its own calls")
    if "own_share" in (seen.get("limits"), seen.get("tenant_limits")):
        yield Finding(
            "Feed down", "The usage feed", "is down or a worker is silent, so this one keeps to its share"
        )


def _unhealthy(status: Facts) -> Iterator[Finding]:
    for model, entry in status["models"].items():
        for name, each in entry["deployments"].items():
            # A deployment that is at a limit of the policy is listed with its figures, among the limits.
            if each["health"] not in ("ok", "disabled", "rpm", "tpm", "max_inflight"):
                wait = f", for {ceil(ms / 1000):,} s more" if (ms := each.get("retry_after_ms")) else ""
                yield Finding("Unhealthy", f"{model}/{name}", because([each["health"]]) + wait)


def _near_limits(status: Facts) -> Iterator[Finding]:
    for row in status["limits"]["fullest"]:
        if (share := used_share(row)) >= NEAR_LIMIT_SHARE:
            subject = row["name"] if row["kind"] == "deployment" else f"Tenant {row['name'] or '(none)'}"
            limit = f"budget for the {row['period']}" if "period" in row else row["limit"]
            text = f"has used {int(round(share * 100, 6))}% of its {limit}: {row['used']:,.10g} of {row['allowed']:,.10g}"
            yield Finding("At limit" if share >= 1 else "Near limit", subject, text)


def _is_slow(ms: float, usual_ms: float) -> bool:
    return ms >= max(_SLOW_FACTOR * usual_ms, usual_ms + _SLOW_MARGIN_MS)


def _ttft_p95_ms(entry: Facts) -> float | None:
    ttft = entry.get("ttft")
    return ttft["p95_ms"] if ttft and ttft["samples"] >= _MIN_SAMPLES else None


def _slow(status: Facts, last_hour: Sequence[Facts]) -> Iterator[Finding]:
    """A model is compared with its own past, and a deployment with the others of its model."""
    for model, entry in status["models"].items():
        if (now_ms := _ttft_p95_ms(entry)) is None:
            continue
        past_ms = [point["p95_ms"][model] for point in last_hour if model in point["p95_ms"]]
        if len(past_ms) >= _MIN_POINTS and _is_slow(now_ms, usual_ms := median(past_ms)):
            yield Finding(
                "Slow", model, f"has a TTFT p95 of {now_ms:,.0f} ms, against its usual {usual_ms:,.0f} ms"
            )
        known = {
            name: ms for name, each in entry["deployments"].items() if (ms := _ttft_p95_ms(each)) is not None
        }
        best = min(known, key=known.__getitem__, default="")
        for name, each_ms in known.items():
            if _is_slow(each_ms, known[best]):
                text = f"has a TTFT p95 of {each_ms:,.0f} ms, against {known[best]:,.0f} ms on {best}"
                yield Finding("Slow", f"{model}/{name}", text)
