"""LiteLLM's standard logging payload, one to a record or a list of them."""

from datetime import UTC, datetime
from typing import Any

from selector.feeds.base import ForeignCall, check_count, failure, our_keys
from selector.model.error_details import ErrorDetails, details_of_body
from selector.model.failures import http_error, report_fields
from selector.model.json_text import read_json
from selector.model.parsing import InvalidEvent
from selector.model.rate_headers import about_limits

# The proxy raises these itself, over its caller's key, budget or guardrails, or when it has no deployment left.
_OWN_ERRORS = (
    "Proxy",
    "HTTPException",
    "BudgetExceeded",
    "RouterRateLimit",
    "ModifyResponse",
    "SensitiveData",
)


def litellm_calls(data: bytes) -> list[ForeignCall]:
    try:
        loaded = read_json(data)
        payloads = loaded if isinstance(loaded, list) else [loaded]
        check_count(len(payloads))
        return [_call(payload) for payload in payloads]
    except InvalidEvent:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InvalidEvent("not_litellm", "The record is not a LiteLLM standard logging payload.") from None


def _seconds(value: Any) -> float:
    if not isinstance(value, str):
        return float(value)
    moment = datetime.fromisoformat(value)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _failure(payload: dict[str, Any]) -> dict[str, Any]:
    error = payload.get("error_information") or {}
    kind, http_status = error.get("error_class"), http_error(error.get("error_code"))
    reached_nobody = error.get("llm_provider") == "" and not (
        payload.get("model_id") or payload.get("api_base")
    )
    if (
        str(error.get("error_rate_limit_category")).startswith("litellm")
        or (str(kind).startswith(_OWN_ERRORS) and not error.get("llm_provider"))
        or (reached_nobody and http_status in (401, 403, 404))
    ):
        return report_fields("client_error", None)
    # LiteLLM writes its own words, a dash, and then the provider's message or whole body.
    said = str(error.get("error_message") or payload.get("error_str") or "").split(" - ", 1)[-1]
    body = details_of_body(said[: said.rfind("}") + 1] or said)
    return failure(ErrorDetails(http_status, (kind, error.get("error_code"), *body.names), body.message))


def _cache_use(payload: dict[str, Any]) -> dict[str, Any]:
    """The response is left out or redacted when messages are not logged, so the copies of its usage come first."""
    places = (("metadata", "usage_object"), ("hidden_params", "usage_object"), ("response", "usage"))
    for holder, key in places:
        if (
            isinstance(payload.get(holder), dict)
            and isinstance(usage := payload[holder].get(key), dict)
            and usage
        ):
            details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
            return {
                "cached_tokens": usage.get("cache_read_input_tokens") or details.get("cached_tokens"),
                "cache_write_tokens": usage.get("cache_creation_input_tokens")
                or details.get("cache_write_tokens")
                or details.get("cache_creation_tokens"),
            }
    return {}


def _call(payload: dict[str, Any]) -> ForeignCall:
    start_s, end_s = _seconds(payload["startTime"]), _seconds(payload["endTime"])
    # A time without a zone gives durations, but not an instant. The record's own time stands in.
    fields: dict[str, Any] = {} if isinstance(payload["endTime"], str) else {"time": end_s}
    call_id = f"{payload['id']}@{start_s}"
    if payload["status"] not in ("success", "failure"):
        raise ValueError("an unknown status must not count against a deployment")
    if payload["status"] == "failure":
        fields |= _failure(payload)
        call_id += f"-{end_s}"  # the tries of one request can share their id and start
    elif payload.get("cache_hit"):
        fields["status"] = (
            "cancelled"  # the deployment was never called: the lease closes and nothing is learnt
        )
    else:
        fields |= {
            "duration_ms": 1000 * (end_s - start_s),
            "input_tokens": payload.get("prompt_tokens"),
            "output_tokens": payload.get("completion_tokens"),
            **_cache_use(payload),
        }
        # Where LiteLLM saw no first token, it writes the end in its place.
        if (
            payload.get("stream")
            and (first_s := _seconds(payload.get("completionStartTime") or end_s)) < end_s
        ):
            fields["ttft_ms"] = 1000 * (first_s - start_s)
    headers = (payload.get("hidden_params") or {}).get("additional_headers") or {}
    fields["headers"] = (
        about_limits({name.removeprefix("llm_provider-"): value for name, value in headers.items()}) or None
    )
    metadata = payload.get("metadata") or {}
    given = (
        metadata | (metadata.get("requester_metadata") or {}) | (metadata.get("spend_logs_metadata") or {})
    )
    names = [payload.get(key) for key in ("model_id", "api_base", "model_group", "model")]
    names.append(str(payload.get("model")).partition("/")[2])
    return ForeignCall(call_id, names, fields, our_keys(given, "selector_"), "litellm")
