"""Why a call gets no answer, in the shape that the caller's SDK raises as its own exception."""

from math import ceil
from typing import Any

import orjson

from selector import Decision
from streams.providers.apis import MESSAGES, RESPONSES, Api

# By HTTP status, the error's type for OpenAI and for Anthropic.
_TYPES = {
    400: ("invalid_request_error", "invalid_request_error"),
    401: ("authentication_error", "authentication_error"),
    403: ("permission_error", "permission_error"),
    404: ("invalid_request_error", "not_found_error"),
    405: ("invalid_request_error", "invalid_request_error"),
    408: ("invalid_request_error", "invalid_request_error"),
    413: ("invalid_request_error", "request_too_large"),
    415: ("invalid_request_error", "invalid_request_error"),
    429: ("rate_limit_error", "rate_limit_error"),
    504: ("server_error", "timeout_error"),
}
_STATUS_BY_REASON = {
    "guard_refused": 400,
    **dict.fromkeys(("unknown_model", "unknown_route", "tenant_route"), 404),
    **dict.fromkeys(("too_large", "job_too_large"), 413),
    **dict.fromkeys(("tenant_rpm", "tenant_tpm", "tenant_budget", "throttled", "full"), 429),
}
# A candidate that is rejected for one of these could serve another request, so the caller is the one to act.
_ABOUT_THE_REQUEST = frozenset(
    {
        "context",
        "output_limit",
        "api_format",
        "capability",
        "tools",
        "vision",
        "audio",
        "video",
        "json_schema",
    }
)
_PLAIN_REASONS = {
    "api_format": "api_format (the model does not speak this API)",
    "excluded": "excluded (the deployment has no address, or cannot take this call)",
}
_LONGEST_SDK_WAIT_S = 60  # told to wait longer, both SDKs try again at once


class Refused(Exception):
    """The message is shown to the caller. It quotes no prompt, address or key."""

    def __init__(self, status: int, code: str, message: str, retry_after_ms: float | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self.headers: dict[str, str] = {}
        if retry_after_ms is not None:
            self.headers["retry-after"] = str(max(1, ceil(retry_after_ms / 1000)))
            self.headers["retry-after-ms"] = str(ceil(retry_after_ms))
            if retry_after_ms > _LONGEST_SDK_WAIT_S * 1000:
                self.headers["x-should-retry"] = "false"

    def body(self, api: Api) -> dict[str, Any]:
        kind = _TYPES.get(self.status, ("server_error", "api_error"))[api is MESSAGES]
        error = {"type": kind, "message": str(self), "code": self.code}
        return {"type": "error", "error": error} if api is MESSAGES else {"error": error | {"param": None}}

    def event(self, api: Api) -> bytes:
        """For a stream that has begun."""
        body = self.body(api)
        if api is RESPONSES:
            body = body["error"] | {"type": "error"} | body
        return b"event: error\n" * (api in (MESSAGES, RESPONSES)) + b"data: %s\n\n" % orjson.dumps(body)


def refusal_of(decision: Decision) -> Refused:
    reason, message, wait_ms = decision["reason"], decision["message"], decision.get("retry_after_ms")
    status, rejected = _STATUS_BY_REASON.get(reason, decision["code"]), decision.get("rejected", {}).values()
    if reason == "tenant_budget" and decision.get("budget_left", 0) > 0:
        message += f" {decision['budget_left']:g} is left, which may pay for a call with a lower max_tokens."
    elif not reason.startswith("tenant_") and (reasons := sorted({r for each in rejected for r in each})):
        message += f" Rejected for: {', '.join(_PLAIN_REASONS.get(each, each) for each in reasons)}."
    if reason == "no_eligible_candidates" and any(map(_ABOUT_THE_REQUEST.issuperset, rejected)):
        status, reason = 400, "context_length_exceeded" if ["context"] in rejected else reason
    if status == 429 and wait_ms is None:
        if reason == "tenant_tpm":
            return Refused(413, reason, message)  # it is larger than the whole limit, so waiting cannot help
        wait_ms = 1000
    return Refused(status, reason, message, wait_ms)
