"""Whether this process writes traces. The OpenTelemetry SDK is an extra, and is imported only if it does."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streams.tracing.spans import Span as Span
    from streams.tracing.spans import Tracer as Tracer

log = logging.getLogger(__name__)

tracer: "Tracer | None" = None


def start(role: str) -> None:
    """Reads the `OTEL_*` variables. No fault in them keeps the process from serving."""
    global tracer
    if tracer or not (exporters := _exporters()):
        return
    if unknown := exporters - {"otlp", "console"}:
        return _go_without(f"OTEL_TRACES_EXPORTER may be otlp, console or none, and not {min(unknown)}.")
    protocol = _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("OTEL_EXPORTER_OTLP_PROTOCOL")
    if "otlp" in exporters and protocol not in ("", "http/protobuf"):
        return _go_without(
            f"The OTLP protocol must be http/protobuf, usually on port 4318, and not {protocol}."
        )
    try:
        from streams.tracing.export import provider_for
        from streams.tracing.spans import Tracer

        tracer = Tracer(provider_for(role, exporters))
    except ImportError:
        _go_without("They need the otel extra: pip install 'route-selector[otel]'")
    except Exception as error:  # its text could quote a header that holds a key
        _go_without(f"OpenTelemetry refused its OTEL_* variables with a {type(error).__name__}.")


def stop() -> None:
    """Sends the spans that are left, and waits only a moment for that."""
    global tracer
    if tracer:
        tracer.close()
        tracer = None


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _exporters() -> set[str]:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return set()
    if named := _setting("OTEL_TRACES_EXPORTER"):
        return {name.strip() for name in named.split(",")} - {"none", ""}
    has_endpoint = _setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("OTEL_EXPORTER_OTLP_ENDPOINT")
    return {"otlp"} if has_endpoint else set()


def _go_without(problem: str) -> None:
    log.warning("No traces are written. %s", problem)
    os.environ["OTEL_SDK_DISABLED"] = "true"  # so that a worker's own runner does not say it again
