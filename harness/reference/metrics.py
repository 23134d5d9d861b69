"""The page of metrics, from the names, help texts and labels in the collectors' source."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from harness.builders import ROOT
from harness.reference.markdown import code, document, sentences, table
from streams.call_times import _KINDS
from streams.worker.counters import DECISION_BUCKETS_S

_INTRODUCTION = """
The worker, the job runner and the gateway each serve Prometheus metrics at `/metrics`. This query gives the number of
requests that all workers refuse each second, by reason:

```promql
sum by (reason) (rate(selector_decisions_total{status="unavailable"}[5m]))
```

A *counter* only grows, from the start of its process. A *gauge* is a current value. A *histogram* counts times into
buckets, and is served as the series `_bucket`, `_sum` and `_count`. A value that is unknown is absent, and is not zero.
The names in braces are the metric's [labels](#labels). Every process also has the standard `process_…` metrics.

[Monitoring](../monitoring.md) explains how to collect them and what the alerts mean, and [Concepts](../concepts.md)
defines the terms.
"""
_LABELS = {
    "api": "It is the API that the caller used.",
    "candidate": "It is the candidate of a route, which is usually a model's name.",
    "cause": "It is the cause, as the metric's own meaning describes it.",
    "code": "It is the HTTP status of the reply. 499 stands for a caller who left.",
    "currency": "It is the currency of the model's prices.",
    "decided_by": "It is `worker`, or `gateway` for a decision that the gateway made by itself.",
    "deployment": "It is the deployment's name in the policy.",
    "direction": "It is `input` or `output`.",
    "group": "It is the Kafka consumer group of the workers.",
    "kind": "It is `result` for loopers and calls made for you, and `selection` for the jobs that a decision waits for.",
    "metric": "It is `ttft`, `tpot` or `total`.",
    "model": "It is the model's name in the policy. A name that the policy does not know becomes an empty label.",
    "outcome": "It says what became of the event, as the metric's own meaning describes it.",
    "partition": "It is the number of the Kafka partition.",
    "percentile": "It is 50, 95 or 99.",
    "period": "It is the period of the budget, which is `day` or `month`.",
    "reason": "It is one of the [reason codes](reasons.md).",
    "route": "It is the route's name in the policy.",
    "scope": "It says whose measurements the worker uses, which is `local` or `fleet`.",
    "state": (
        "It is `ok`, `disabled`, or the reason for which the deployment is "
        "[unavailable](reasons.md#rejected-as-unavailable)."
    ),
    "status": "It is the `status` of the decision or the result, or [how the call ended](reasons.md#how-a-call-ended).",
    "step": "It is the kind of job, which is `embed`, `signals`, `prompt`, `looper` or `execute`.",
    "tenant": "It is the tenant's name in the policy.",
    "topic": "It is the name of the Kafka topic.",
    "version": "It is the policy's version, as decisions give it in `policy_version`.",
}


class Metric(NamedTuple):
    name: str
    kind: str
    labels: list[str]
    text: str


def _declared(path: str, prefix: str) -> Iterator[Metric]:
    """A collector declares a metric as a row that it yields, or as a call to `counter`, `gauge` or a family."""
    for function in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if not isinstance(function, ast.FunctionDef):
            continue
        nodes = (node for node in ast.walk(function) if isinstance(node, ast.Yield | ast.Call))
        for node in sorted(nodes, key=lambda node: node.lineno):
            match node:
                case ast.Yield(value=ast.Tuple(elts=[ast.Constant(), _, ast.Constant(), _] as parts)):
                    kind = "counter" if function.name == "_counters" else "gauge"
                case ast.Call(
                    func=ast.Name(id="counter" | "gauge" as kind), args=[ast.Constant(), *_] as parts
                ):
                    pass
                case ast.Call(func=ast.Name(id="HistogramMetricFamily"), args=parts):
                    kind = "histogram"
                case _:
                    continue
            name, text, *labels = (part.value if isinstance(part, ast.Constant) else "" for part in parts)
            name = prefix + name.removeprefix("selector_").removeprefix("runner_")
            yield Metric(name + "_total" * (kind == "counter"), kind, " ".join(labels).split(), text)


def _call_times(prefix: str) -> Iterator[Metric]:
    for name, text, _ in _KINDS:
        yield Metric(prefix + name, "histogram", ["model", "deployment"], text)


def metrics() -> dict[str, list[Metric]]:
    return {
        "Worker": [*_declared("streams/worker/web/metrics.py", "selector_"), *_call_times("selector_")],
        "Runner": [*_declared("streams/runner/metrics.py", "selector_runner_")],
        "Gateway": [
            *_declared("streams/gateway/metrics.py", "selector_gateway_"),
            *_call_times("selector_gateway_"),
        ],
    }


def _row(metric: Metric) -> tuple[str, str, str]:
    labels = f"{{{', '.join(metric.labels)}}}" if metric.labels else ""
    return code(metric.name + labels), metric.kind, sentences(metric.text, metric.name)


def _blocks() -> Iterator[str]:
    by_process = metrics()
    yield _INTRODUCTION
    for process, found in by_process.items():
        yield f"## {process} metrics"
        yield table(("Metric", "Type", "Meaning"), map(_row, sorted(found)))
    labels = sorted({label for found in by_process.values() for metric in found for label in metric.labels})
    yield "## Labels"
    yield table(("Label", "Meaning"), ((code(name), sentences(_LABELS.get(name), name)) for name in labels))
    yield "## Buckets"
    yield "A histogram has the same buckets in every process, so its counts can be summed."
    buckets = [("decision_seconds", DECISION_BUCKETS_S), *((name, bounds) for name, _, bounds in _KINDS)]
    rows = (
        (code(f"…_{name}"), ", ".join(f"{bound:f}".rstrip("0").rstrip(".") for bound in bounds))
        for name, bounds in buckets
    )
    yield table(("Histogram", "Upper bounds in seconds"), rows)


def page() -> str:
    return document("Metrics", "the help texts of the metrics in streams/", _blocks())
