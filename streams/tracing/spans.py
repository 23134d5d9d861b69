"""The spans that are written. Each attribute is named here, so that no prompt, answer, key or error text is one."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from selector import Completion, Policy
from selector.model.decision import Choice
from selector.model.specs import Deployment

# On a job's record. The caller's own `traceparent` stays as it is, since the job's result echoes it.
_JOB_PARENT_HEADER = "selector-traceparent"
_FLUSH_S = 1.0
_W3C = TraceContextTextMapPropagator()
_CONTEXT_HEADERS = ("traceparent", "tracestate")
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH")
_OUTCOME_KEYS = (
    "request_id",
    "status",
    "reason",
    "route",
    "algorithm",
    "model",
    "deployment",
    "tenant",
    "degraded",
    "policy_version",
)
# Where OpenTelemetry's name for a provider is not the policy's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure-openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex-ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_current: ContextVar["Span | None"] = ContextVar("span", default=None)


class Span:
    """One that is never ended is never sent."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self.context = trace.set_span_in_context(span, Context())
        self.is_sampled = span.is_recording()
        self.has_children = False

    def headers(self, others: Mapping[str, str] | None = None) -> dict[str, str]:
        """`others`, with this span's trace context in place of any that they have."""
        headers = {name: value for name, value in (others or {}).items() if name not in _CONTEXT_HEADERS}
        _W3C.inject(headers, self.context)
        return headers

    def job_headers(self, others: Iterable[tuple[str, bytes]]) -> list[tuple[str, bytes]]:
        """For the record of a job that this span has caused."""
        kept = [header for header in others if header[0] != _JOB_PARENT_HEADER]
        return [*kept, (_JOB_PARENT_HEADER, self.headers()["traceparent"].encode())]

    @contextmanager
    def as_parent(self) -> Iterator[None]:
        """Of the spans that this task starts, and the tasks that it creates."""
        token = _current.set(self)
        try:
            yield
        finally:
            with suppress(ValueError):  # a task left over at exit is closed from another context
                _current.reset(token)

    def describe(self, attributes: Mapping[str, Any]) -> None:
        if self.is_sampled:
            self._span.set_attributes({key: value for key, value in attributes.items() if value is not None})

    def end(self, error_type: str | None = None) -> None:
        if error_type:
            self._span.set_attribute("error.type", error_type)
            self._span.set_status(StatusCode.ERROR)
        self._span.end()

    def end_outcome(self, outcome: Mapping[str, Any]) -> None:
        """`outcome` is a decision or a job's result."""
        self.describe({f"selector.{key}": outcome.get(key) for key in _OUTCOME_KEYS})
        self.end(None if outcome["status"] in ("selected", "running", "ok") else outcome["reason"])

    def end_call(self, event: Completion, http_status: int | None, problem: str | None) -> None:
        """`problem` is our own name for what went wrong, which can be more exact than the status."""
        status = event.outcome()
        self.describe(
            {
                "selector.request_id": event.request_id,
                "selector.attempt": event.attempt or 0,
                "selector.model": event.model,
                "selector.deployment": event.deployment,
                "selector.status": status,
                "selector.problem": problem if problem != status else None,
                "http.response.status_code": http_status,
                "gen_ai.usage.input_tokens": event.input_tokens,
                "gen_ai.usage.output_tokens": event.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": event.cached_tokens,
                "gen_ai.usage.cache_creation.input_tokens": event.cache_write_tokens,
                "gen_ai.response.time_to_first_chunk": event.ttft_ms and event.ttft_ms / 1000,
            }
        )
        self.end(None if status in ("ok", "cancelled") else status)


class Tracer:
    def __init__(self, provider: TracerProvider) -> None:
        self._provider, self._tracer = provider, provider.get_tracer("route-selector")

    def close(self) -> None:
        """The SDK's own time limits do not cover a request that is under way, so it gets a thread that can be left."""
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_FLUSH_S)

    @staticmethod
    def current() -> Span | None:
        return _current.get()

    def serving(self, method: str, route: str, headers: Mapping[str, str]) -> Span:
        known = method in _METHODS
        attributes = {
            "http.request.method": method if known else "_OTHER",
            "http.route": route,
            "url.path": route,
            "url.scheme": "http",
        }
        name = f"{method if known else 'HTTP'} {route}"
        return Span(self._tracer.start_span(name, _context_in(headers), SpanKind.SERVER, attributes))

    def consuming(self, name: str, record: Any) -> Span:
        """`record` is a request or a job, as Kafka gave it."""
        headers = {key.lower(): value.decode("latin-1") for key, value in record.headers if key and value}
        if parent := headers.get(_JOB_PARENT_HEADER):
            headers["traceparent"] = parent
        span = Span(self._tracer.start_span(name, _context_in(headers), SpanKind.CONSUMER))
        span.describe(
            {
                "messaging.system": "kafka",
                "messaging.operation.type": "process",
                "messaging.operation.name": name,
                "messaging.destination.name": record.topic,
                "messaging.destination.partition.id": str(record.partition),
                "messaging.kafka.offset": record.offset,
            }
        )
        return span

    def decided(self, decision: Mapping[str, Any], began_s: float) -> None:
        """For a decision whose worker, if it had one, knew of no trace. `began_s` is since the epoch."""
        if span := self._child("decide", SpanKind.INTERNAL, {}, int(began_s * 1e9)):
            span.end_outcome(decision)

    def calling(
        self, api: str, choice: Choice, backend: Deployment | None, is_stream: bool, url: str | None = None
    ) -> Span | None:
        """One attempt at a model. `url` is given if the call does not go to the backend's own address."""
        operation = "embeddings" if api == "embeddings" else "chat"
        model = choice.get("lora_name") or choice.get("provider_model_id") or choice["model"]
        # A server of no named provider is known by the API that it speaks.
        usual = "anthropic" if api == "messages" else "openai"
        provider = ((backend and backend.provider) or usual).lower()
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
            "gen_ai.request.stream": is_stream,
        }
        url = url or (backend.address.base_url if backend and backend.address else None)
        return self._child(f"{operation} {model}", SpanKind.CLIENT, attributes | _server_at(url))

    def attempting(self, api: str, choice: Choice, policy: Policy, is_stream: bool) -> Span | None:
        model = policy.models.get(choice["model"])
        return self.calling(api, choice, model.deployment(choice["deployment"]) if model else None, is_stream)

    def verifying(self, url: str) -> Span | None:
        return self._child("verify", SpanKind.CLIENT, _server_at(url))

    def _child(
        self, name: str, kind: SpanKind, attributes: Mapping[str, Any], began_ns: int | None = None
    ) -> Span | None:
        if (parent := _current.get()) is None:
            return None
        parent.has_children = True
        return Span(self._tracer.start_span(name, parent.context, kind, attributes, start_time=began_ns))


def _context_in(headers: Mapping[str, str]) -> Context:
    """Empty if there is no valid `traceparent`, and then a new trace begins."""
    found = {name: value for name in _CONTEXT_HEADERS if (value := headers.get(name)) and value.isascii()}
    return _W3C.extract(found, Context())


def _server_at(url: str | None) -> dict[str, Any]:
    """The host and the port alone, since any other part of a URL can hold a key."""
    with suppress(ValueError):
        if url and (parsed := URL(url)).host and parsed.port:
            return {"server.address": parsed.host, "server.port": parsed.port}
    return {}
