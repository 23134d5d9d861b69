"""OpenTelemetry spans, as OTLP protobuf or JSON: GenAI's attributes, vLLM's and OpenInference's."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from selector.feeds.base import ForeignCall, check_count, failure, our_keys
from selector.feeds.pairing import Pairing, joined
from selector.model.bounded import BoundedDict
from selector.model.error_details import ErrorDetails
from selector.model.failures import http_error
from selector.model.json_text import read_json
from selector.model.parsing import InvalidEvent

MAX_REMEMBERED_SPANS = 50_000
_MODEL_OPERATIONS = (None, "chat", "text_completion", "generate_content", "completion", "acompletion")
_MODELS = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name")
_PLACES = (
    "service.instance.id",
    "k8s.pod.name",
    "k8s.deployment.name",
    "host.name",
    "service.name",
    "server.address",
)
_TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}
_ENGINE_TTFT = "gen_ai.latency.time_to_first_token"
_OUR_ROLE = "selector.role"  # on the resource of our own gateway, worker and runner
_MAX_ANCESTORS = 16
_MAX_AWAITING = 64  # servers' spans below one span


@dataclass
class Span:
    id: str  # with its trace
    parent: str
    start_s: float
    end_s: float
    failed: bool
    # With its resource's, which are shared: a copy for each span would cost the product of the two counts.
    attributes: ChainMap[str, Any]

    def first(self, *names: str) -> Any:
        for name in names:
            for layer in self.attributes.maps:
                if name in layer:
                    if layer[name] is not None:
                        return layer[name]
                    break
        return None

    def is_model_call(self) -> bool:
        # An agent's span can name a model and sum the usage of many calls.
        is_call = self.first("gen_ai.operation.name") in _MODEL_OPERATIONS and self.first(
            "openinference.span.kind"
        ) in (None, "LLM")
        return is_call and self.first(*_MODELS, _ENGINE_TTFT) is not None


class SpanReader:
    """Several layers often wrap one call in spans of their own, which can arrive in different batches."""

    def __init__(self) -> None:
        # Spans that were counted, with their output tokens, and spans that lie around a counted one.
        self._counted: BoundedDict[str, Any] = BoundedDict(MAX_REMEMBERED_SPANS)
        self._around: BoundedDict[str, None] = BoundedDict(MAX_REMEMBERED_SPANS)
        # Every recent span's parent and our keys, since a call's ancestors can be in an earlier record.
        self._seen: BoundedDict[str, tuple[str, dict[str, Any]]] = BoundedDict(MAX_REMEMBERED_SPANS)
        # By a span that has not come, the servers' spans below it.
        self._awaited: BoundedDict[str, list[str]] = BoundedDict(MAX_REMEMBERED_SPANS)
        # Spans of calls that have a completion already, as those of our own gateway and runner do.
        self._reported: BoundedDict[str, None] = BoundedDict(MAX_REMEMBERED_SPANS)
        self._pairing = Pairing()

    def calls(
        self, data: bytes, now_s: float | None = None, expects_servers: bool = False
    ) -> list[ForeignCall]:
        """With `now_s`, a call may be held for another span, and `overdue` must be asked from time to time.

        A gateway's span is held only with `expects_servers`, which says that servers' spans can be told apart.
        """
        try:
            is_json = data.lstrip()[:1] in (b"{", b"[") and data[:1] != b"\n"
            spans = {}
            for count, span in enumerate(_from_json(data) if is_json else _from_protobuf(data), 1):
                check_count(count)
                spans[span.id] = span
            return list(self._read(spans, now_s, expects_servers))
        except InvalidEvent:
            raise
        except (DecodeError, ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise InvalidEvent("not_otlp", "The record is not OTLP trace data in protobuf or JSON.") from None

    def overdue(self, now_s: float) -> list[ForeignCall]:
        """The calls whose other span has not come in time."""
        return list(self._pairing.overdue(now_s))

    def _read(
        self, spans: dict[str, Span], now_s: float | None, expects_servers: bool
    ) -> Iterator[ForeignCall]:
        for span in spans.values():
            # The keys of our own spans name no lease that a call below them should close.
            keys = {} if span.first(_OUR_ROLE) else our_keys(span.attributes, "selector.")
            self._seen.put(span.id, (span.parent, keys))
        lineage = {span.id: self._ancestors(span.id) for span in spans.values()}
        for span in spans.values():
            if span.is_model_call() or span.id in self._around:
                for ancestor in lineage[span.id]:
                    self._around.put(ancestor, None)
            if span.first(_OUR_ROLE) and span.first("gen_ai.operation.name"):
                self._reported.put(span.id, None)
                self._held_around(lineage[span.id])  # a caller's account of the same call is dropped
        for span in spans.values():
            for below in self._awaited.pop(span.id, ()):
                yield from self._resume(below, spans)
        for span in spans.values():
            if not span.is_model_call() or span.id in self._around or span.id in self._counted:
                continue
            ancestors, tokens = lineage[span.id], span.first(*_TOKENS["output_tokens"])
            if self._is_reported([span.id, *ancestors]):
                continue
            outer = self._held_around(ancestors)
            if outer is None and self._is_counted_around(ancestors, tokens):
                continue
            self._counted.put(span.id, tokens)
            around = [spans[each] for each in ancestors if each in spans]
            call = self._with_our_keys(_call(span, around), [span.id, *ancestors])
            if outer is not None:
                yield joined(call, outer)
            elif now_s is None:
                yield call
            elif span.first(_ENGINE_TTFT) is not None:
                is_whole = "request_id" in call.ours or any(map(Span.is_model_call, around))
                if is_whole or not (self._await_parent(span.id) and self._pairing.hold(call, now_s)):
                    yield call
            else:
                is_whole = "status" in call.fields or "ttft_ms" in call.fields
                if is_whole or not (expects_servers and self._pairing.hold(call, now_s)):
                    yield call

    def _resume(self, span_id: str, spans: dict[str, Span]) -> Iterator[ForeignCall]:
        """More of what lies around a server's span has come."""
        ancestors = self._ancestors(span_id)
        if self._is_reported(ancestors):
            self._pairing.take(span_id)
            return
        wrappers = [spans[each] for each in ancestors if each in spans and spans[each].is_model_call()]
        outer = self._held_around(ancestors) or (_call(wrappers[0], wrappers[1:]) if wrappers else None)
        if outer is None and self._is_counted_around(ancestors, self._counted.get(span_id)):
            self._pairing.take(span_id)
            return
        has_keys = any("request_id" in self._seen[each][1] for each in ancestors if each in self._seen)
        if outer is None and not has_keys and self._await_parent(span_id):
            return
        if (call := self._pairing.take(span_id)) is not None:
            call = self._with_our_keys(call, ancestors)
            yield joined(call, outer) if outer else call

    def _is_reported(self, span_ids: list[str]) -> bool:
        return any(each in self._reported for each in span_ids)

    def _held_around(self, ancestors: list[str]) -> ForeignCall | None:
        return next(filter(None, map(self._pairing.take, ancestors)), None)

    def _is_counted_around(self, ancestors: list[str], output_tokens: Any) -> bool:
        return any(self._counted.get(each, ()) in (output_tokens, None) for each in ancestors)

    def _await_parent(self, span_id: str) -> bool:
        """False if the whole trace above the span has come."""
        ancestors = self._ancestors(span_id)
        if not ancestors or ancestors[-1] in self._seen:
            return False
        below = self._awaited.get(ancestors[-1], [])
        if has_room := len(below) < _MAX_AWAITING:
            self._awaited.put(ancestors[-1], [*below, span_id])
        return has_room

    def _with_our_keys(self, call: ForeignCall, span_ids: list[str]) -> ForeignCall:
        """Of two spans that set a key, the inner one wins."""
        ours: dict[str, Any] = {}
        for each in reversed(span_ids):
            ours |= self._seen[each][1] if each in self._seen else {}
        return replace(call, ours=ours | call.ours)

    def _ancestors(self, span_id: str) -> list[str]:
        """Nearest first. The last may not have come yet."""
        found: list[str] = []
        while span_id in self._seen and (span_id := self._seen[span_id][0]) and len(found) < _MAX_ANCESTORS:
            found.append(span_id)
        return found


def _call(span: Span, around: list[Span]) -> ForeignCall:
    # A wrapper can know what the inner span does not, but where the call failed its outcome may be a retry's.
    for outer in () if span.failed else filter(Span.is_model_call, around):
        span.attributes = ChainMap(*span.attributes.maps, *outer.attributes.maps[:2])
    fields: dict[str, Any] = {"time": span.end_s} | {
        ours: span.first(*theirs) for ours, theirs in _TOKENS.items()
    }
    error = span.first("error.type")
    if error is not None or span.failed:
        http_status = http_error(span.first("http.response.status_code", "http.status_code")) or http_error(
            error
        )
        fields |= failure(ErrorDetails(http_status, (error,)))
    else:
        total_s = span.first("gen_ai.latency.e2e")
        fields["duration_ms"] = 1000.0 * (span.end_s - span.start_s if total_s is None else total_s)
        # The first chunk of a reply that was not streamed is all of it. vLLM times the token itself.
        chunk_s = (
            None
            if span.first("gen_ai.request.stream") is False
            else span.first("gen_ai.response.time_to_first_chunk")
        )
        if (ttft_s := span.first(_ENGINE_TTFT) if chunk_s is None else chunk_s) is not None:
            fields["ttft_ms"] = 1000.0 * ttft_s
    return ForeignCall(span.id, [span.first(name) for name in (*_PLACES, *_MODELS)], fields, feed="otlp")


def _span(
    trace: str,
    own: str,
    parent: str | None,
    start_ns: Any,
    end_ns: Any,
    failed: bool,
    attributes: ChainMap[str, Any],
) -> Span:
    return Span(
        f"{trace}/{own}",
        f"{trace}/{parent}" if parent else "",
        int(start_ns) / 1e9,
        int(end_ns) / 1e9,
        failed,
        attributes,
    )


def _from_protobuf(data: bytes) -> Iterator[Span]:
    def plain(pairs: Any) -> dict[str, Any]:
        return {
            pair.key: getattr(pair.value, kind) for pair in pairs if (kind := pair.value.WhichOneof("value"))
        }

    groups = TracesData.FromString(data).resource_spans
    check_count(len(groups))
    check_count(sum(len(group.scope_spans) for group in groups))
    for group in groups:
        resource = plain(group.resource.attributes)
        for each in (span for scope in group.scope_spans for span in scope.spans):
            ids = each.trace_id.hex(), each.span_id.hex(), each.parent_span_id.hex()
            yield _span(
                *ids,
                each.start_time_unix_nano,
                each.end_time_unix_nano,
                each.status.code == 2,
                ChainMap(plain(each.attributes), resource),
            )


def _from_json(data: bytes) -> Iterator[Span]:
    """Not through protobuf's own JSON mapping: OTLP writes ids in hex, and Tempo keeps older key names."""

    def plain(holder: dict[str, Any]) -> dict[str, Any]:
        values = (
            (pair["key"], *item)
            for pair in holder.get("attributes") or ()
            for item in (pair.get("value") or {}).items()
        )
        return {key: int(value) if kind == "intValue" else value for key, kind, value in values}

    loaded = read_json(data)
    for document in loaded if isinstance(loaded, list) else [loaded]:
        for group in document["batches" if "batches" in document else "resourceSpans"]:
            resource = plain(group.get("resource") or {})
            for scope in group.get("scopeSpans") or group.get("instrumentationLibrarySpans") or ():
                for each in scope.get("spans") or ():
                    failed = (each.get("status") or {}).get("code") in (2, "STATUS_CODE_ERROR")
                    ids = each["traceId"], each["spanId"], each.get("parentSpanId")
                    yield _span(
                        *ids,
                        each["startTimeUnixNano"],
                        each["endTimeUnixNano"],
                        failed,
                        ChainMap(plain(each), resource),
                    )
