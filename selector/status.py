"""A read-only account of an engine's tables."""

from typing import Any

from selector.engine import Engine
from selector.tables.latency import METRICS, Percentiles


def status_of(engine: Engine) -> dict[str, Any]:
    tables = engine.tables
    leases = tables.leases
    return {
        "time": tables.now_s,
        "policy_version": engine.policy.version,
        "telemetry": engine.boundary(),
        "leases": {"open": len(leases.open), "expired": leases.expired, "evicted": leases.evicted},
        "models": {
            name: {
                "inflight": model.inflight,
                **_latency(tables.latency.view(name), tables.now_s),
                "deployments": {
                    backend: {"inflight": state.inflight, **_latency(state.latency, tables.now_s)}
                    for backend, state in model.deployments.items()
                },
            }
            for name, model in tables.models.items()
        },
    }


def _latency(view: Percentiles, now_s: float) -> dict[str, Any]:
    report = {}
    for metric in filter(view.is_measured, METRICS):
        samples, newest_s = view.samples(metric)
        percentiles = {f"p{p}_ms": view[metric, p] for p in (50, 95, 99)}
        report[metric] = {"samples": samples, "age_ms": round((now_s - newest_s) * 1000), **percentiles}
    return report
