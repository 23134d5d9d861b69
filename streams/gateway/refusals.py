"""Why a call gets no answer, in the shape that the caller's SDK raises as its own exception."""

from math import ceil
from typing import Any

import orjson

from selector import Decision
from selector.analysis.reasons.rejections import CONSTRAINTS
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
# Only another request or another policy changes these. A draining replica is soon replaced.
_LASTING_REJECTIONS = frozenset(
    {*CONSTRAINTS.reasons, "slo_cost", "quality_floor", "quality_evidence"} - {"draining"}
)
# These refusals last if all their rejections do.
_LASTING_REASONS = frozenset(
    {
        "no_route",
        "unknown_signal",
        "no_endpoint",
        "no_models_bound",
        "algorithm_unavailable",
        "no_eligible_candidates",
        "minimum_candidates",
        "no_candidates",
        "required_model_excluded",
        "session_owner_excluded",
    }
)
_SET_BY_GUARDS = frozenset({"data_class", "region", "provider"})
_LONGEST_SDK_WAIT_S = 60  # told to wait longer, both SDKs try again at once


class Refused(Exception):
    """The message is shown to the caller. It quotes no prompt, address or key.

    Both SDKs repeat a call after a 408, a 409, a 429 or any 5xx, unless `x-should-retry` is `false`.
    `is_lasting` says that waiting cannot mend such a refusal.
    """

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        retry_after_ms: float | None = None,
        *,
        is_lasting: bool = False,
    ) -> None:
        super().__init__(message)
        self.status, self.code = status, code
        self._is_lasting = is_lasting or (status < 500 and status not in (408, 429))
        self.headers = {"x-should-retry": "false"} if self._is_lasting else {}
        if retry_after_ms is not None:
            self.headers["retry-after"] = str(max(1, ceil(retry_after_ms / 1000)))
            self.headers["retry-after-ms"] = str(ceil(retry_after_ms))
            if retry_after_ms > _LONGEST_SDK_WAIT_S * 1000:
                self.headers["x-should-retry"] = "false"

    def body(self, api: Api) -> dict[str, Any]:
        # Nothing has failed when the policy rules a call out.
        status = 400 if self.status == 503 and self._is_lasting else self.status
        kind = _TYPES.get(status, ("server_error", "api_error"))[api is MESSAGES]
        error = {"type": kind, "message": str(self), "code": self.code}
        return {"type": "error", "error": error} if api is MESSAGES else {"error": error | {"param": None}}

    def event(self, api: Api) -> bytes:
        """For a stream that has begun."""
        body = self.body(api)
        if api is RESPONSES:
            body = body["error"] | {"type": "error"} | body
        return b"event: error\n" * (api in (MESSAGES, RESPONSES)) + b"data: %s\n\n" % orjson.dumps(body)


def passing_rejections(decision: Decision) -> set[str]:
    """The reasons for which a candidate or a deployment was rejected now, and may not be later."""
    rejections = (*decision.get("rejected", {}).values(), *decision.get("rejected_deployments", {}).values())
    return {reason for reasons in rejections for reason in reasons} - _LASTING_REJECTIONS


def refusal_of(decision: Decision, signals_failed: bool = False, is_pinned: bool = False) -> Refused:
    """With `signals_failed`, the same call may take another route or match other guards next time."""
    reason, message, wait_ms = decision["reason"], decision["message"], decision.get("retry_after_ms")
    status, rejected = _STATUS_BY_REASON.get(reason, decision["code"]), decision.get("rejected", {}).values()
    if reason == "tenant_budget" and decision.get("budget_left", 0) > 0:
        message += f" {decision['budget_left']:g} is left, which may pay for a call with a lower max_tokens."
    elif not reason.startswith("tenant_") and (reasons := sorted({r for each in rejected for r in each})):
        message += f" Rejected for: {', '.join(_PLAIN_REASONS.get(each, each) for each in reasons)}."
        if (guards := decision.get("guards", {}).get("matched")) and not _SET_BY_GUARDS.isdisjoint(reasons):
            message += f" The request matched the guard{'s' * (len(guards) > 1)} {', '.join(guards)}."
            if is_pinned:
                message += " Ask for the model auto or for a route, so that an allowed model can be chosen."
    if reason == "no_eligible_candidates" and any(map(_ABOUT_THE_REQUEST.issuperset, rejected)):
        status, reason = 400, "context_length_exceeded" if ["context"] in rejected else reason
    if status == 429 and wait_ms is None:
        if reason == "tenant_tpm":
            return Refused(413, reason, message)  # it is larger than the whole limit, so waiting cannot help
        # With no end to the wait, and nothing else in the way, the call is larger than each deployment's `tpm`.
        if reason == "throttled" and not signals_failed and passing_rejections(decision) - {"rpm"} == {"tpm"}:
            return Refused(status, reason, message, is_lasting=True)
        wait_ms = 1000
    may_pass = signals_failed or wait_ms is not None or passing_rejections(decision)
    return Refused(status, reason, message, wait_ms, is_lasting=reason in _LASTING_REASONS and not may_pass)
