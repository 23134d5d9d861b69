"""Spans made by the real OpenTelemetry SDK."""

import time

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider


class Spans:
    def __init__(self, service, **resource):
        self._tracer = TracerProvider(resource=Resource({"service.name": service} | resource)).get_tracer(
            "test"
        )
        self._ended = []

    def add(self, attributes, **options):
        """A span of 2.2 s that has just ended."""
        end_ns = time.time_ns()
        span = self._tracer.start_span(
            "chat", attributes=attributes, start_time=end_ns - 2_200_000_000, **options
        )
        span.end(end_ns)
        self._ended.append(span)
        return span

    def export(self):
        ended, self._ended = self._ended, []
        return encode_spans(ended)
