"""Sets up the OpenTelemetry SDK, which sends spans in batches from a thread and a bounded queue of its own."""

import logging
import sys
from collections.abc import Collection, Sequence

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExportResult

from streams.logs import is_worth_logging

log = logging.getLogger(__name__)

# These say that the sampler is unknown or the queue full. Others quote a caller's headers and the collector's key.
_SAFE_LOGGERS = ("opentelemetry.sdk.trace.sampling", "opentelemetry.sdk._shared_internal")


class _Exporter(OTLPSpanExporter):
    _failures = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = super().export(spans)
        except Exception:
            result = SpanExportResult.FAILURE
        if result is not SpanExportResult.SUCCESS:
            self._failures += 1
            if is_worth_logging(self._failures):
                text = "The collector did not take a batch of spans (%d so far). Check the OTLP endpoint and its headers."
                log.warning(text, self._failures)
        return result


def provider_for(role: str, exporters: Collection[str]) -> TracerProvider:
    logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
    for name in _SAFE_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    service = OTELResourceDetector().detect().attributes.get(SERVICE_NAME) or f"selector-{role}"
    # The role also keeps the telemetry bridge from counting our calls again.
    resource = Resource.create({SERVICE_NAME: service, "selector.role": role})
    # The SDK's own exit handler would wait 30 s for a collector that hangs.
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    if "otlp" in exporters:
        provider.add_span_processor(BatchSpanProcessor(_Exporter()))
    if "console" in exporters:  # a runner's standard output belongs to its worker
        provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(out=sys.stderr)))
    return provider
