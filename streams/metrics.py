"""What the Prometheus collectors of the worker and the runner share."""

from collections.abc import Mapping
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

# A name without `selector_`, its help, its label names with spaces between them, and a value for each set of labels.
Row = tuple[str, str, str, Mapping[Any, float]]


def counter(name: str, text: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"selector_{name}", text, labels=labels.split()), values)


def gauge(name: str, text: str, labels: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"selector_{name}", text, labels=labels.split()), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric(list(map(str, key if isinstance(key, tuple) else [key])), value)
    return family
