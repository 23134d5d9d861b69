"""The lines of the output file, and what they add up to."""

import re
import secrets
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streams.tools.batch.lines import BadLine

Answer = dict[str, Any]
ID_START = "batch_req_"
# An id holds the digest of its input line, so the output alone tells whether that line has changed since.
ID_PATTERN = rf"{ID_START}(?:(?P<digest>[0-9a-f]{{16}})_[0-9a-f]{{16}}|line_\d+)"
_ID = re.compile(ID_PATTERN)
# The same call would end the same way, and most of these were paid for.
_LASTING = frozenset(
    {
        "client_error",
        "result_too_large",
        "state_too_large",
        "context_window",
        "call_limit",
        "token_limit",
        "unscored",
        "invalid_schema",
        "invalid_plan",
    }
)
_MAX_REASONS = 32
_MAX_ID_CHARS_SHOWN = 64
_ACCOUNT = ("model", "deployment", "route", "cost", "metered_cost", "currency")


def new_id(digest: str) -> str:
    return f"{ID_START}{digest}_{secrets.token_hex(8)}"


def digest_in(answer_id: str) -> str | None:
    """None for the id of a bad line."""
    match = _ID.fullmatch(answer_id)
    return match["digest"] if match else None


def is_answer(value: Any) -> bool:
    """Whether this command wrote it."""
    return (
        isinstance(value, dict)
        and isinstance(value.get("id"), str)
        and _ID.fullmatch(value["id"]) is not None
        and isinstance(value.get("custom_id", 0), str | None)
        and isinstance(value.get("error", 0), dict | None)
        and isinstance(account := value.get("selector"), dict)
        and all(isinstance(account.get(name, 0), int | float) for name in ("cost", "metered_cost"))
    )


def failure_of(answer: Answer) -> str | None:
    return str(answer["error"].get("code")) if answer["error"] else None


def _body_of(answer: Answer) -> dict[str, Any]:
    body = response.get("body") if isinstance(response := answer.get("response"), dict) else None
    return body if isinstance(body, dict) else {}


def is_cut_off(answer: Answer) -> bool:
    """Whether the reply ended at a limit of tokens, as Chat Completions, Responses or Messages says it."""
    body = _body_of(answer)
    choices, details = body.get("choices"), body.get("incomplete_details")
    if isinstance(choices, list):
        return any(isinstance(each, dict) and each.get("finish_reason") == "length" for each in choices)
    if isinstance(details, dict):
        return details.get("reason") == "max_output_tokens"
    return body.get("stop_reason") == "max_tokens"


def tokens_of(answer: Answer) -> int:
    """Those that the provider reported."""
    if not isinstance(usage := _body_of(answer).get("usage"), dict):
        return 0
    names = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
    return sum(count for name in names if isinstance(count := usage.get(name), int))


def may_pass(failure: str) -> bool:
    return failure not in _LASTING


def of_bad_line(line: BadLine) -> Answer:
    message = f"Line {line.number} {line.problem}"
    return of_error(f"{ID_START}line_{line.number}", line.custom_id, line.number, line.code, message)


def of_error(answer_id: str, custom_id: str | None, number: int, code: str, message: str) -> Answer:
    """For a line that made no call."""
    return {
        "id": answer_id,
        "custom_id": custom_id,
        "response": None,
        "error": {"code": code, "message": message, "line": number},
        "selector": {"cost": 0},
    }


def of_result(result: Mapping[str, Any], custom_id: str, number: int) -> Answer:
    request_id, calls = result["request_id"], result.get("calls") or []
    answer = of_error(request_id, custom_id, number, result["reason"], result["message"])
    answer["selector"] = {name: result[name] for name in _ACCOUNT if name in result}
    if "usage" not in result and not result.get("unmetered_calls"):
        is_free = not calls or result["status"] != "ok"  # no call, or only calls that were turned down
        answer["selector"] |= {"cost": 0} if is_free else {}
    if result["status"] == "ok":
        answer["response"] = {"status_code": 200, "request_id": request_id, "body": result.get("response")}
        answer["error"] = None
    elif "error" in result and calls and "http_status" in calls[-1]:
        status_code = calls[-1]["http_status"]
        answer["response"] = {"status_code": status_code, "request_id": request_id, "body": result["error"]}
    return answer


@dataclass
class Spend:
    amounts: dict[str, float] = field(default_factory=dict)  # by currency
    unknown_lines: int = 0

    def add(self, amount: float | None, currency: str | None, is_whole: bool = True) -> None:
        self.unknown_lines += amount is None or not is_whole
        if amount is not None and currency:
            self.amounts[currency] = self.amounts.get(currency, 0.0) + amount

    def __str__(self) -> str:
        known = " + ".join(f"{_money(amount)} {name}" for name, amount in sorted(self.amounts.items()))
        if not self.unknown_lines:
            return known or "nothing"
        return f"{known} + unknown for {count_of(self.unknown_lines)}" if known else "an unknown amount"


def _money(amount: float) -> str:
    return (
        f"{amount:,.2f}"
        if round(amount, 4) >= 1 or not amount
        else f"{amount:.{4 if amount >= 0.01 else 6}f}"
    )


def count_of(count: int, noun: str = "line") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Tally:
    total: int = 0
    answered: int = 0
    cut_off: int = 0  # of those answered
    failures: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # each failure's first message
    spend: Spend = field(default_factory=Spend)

    @property
    def failed(self) -> int:
        return self.failures.total()

    @property
    def left(self) -> int:
        return self.total - self.answered - self.failed

    def add(self, answer: Answer) -> None:
        account = answer["selector"]
        amount = account.get("cost", account.get("metered_cost"))
        self.spend.add(amount, account.get("currency"), "cost" in account)
        if (failure := failure_of(answer)) is None:
            self.answered += 1
            self.cut_off += is_cut_off(answer)
        else:
            error = answer["error"]
            self.fail(failure, str(error.get("message")), error.get("line"), answer["custom_id"])

    def fail(self, reason: str, message: str, number: int | None, custom_id: str | None) -> None:
        if number and custom_id and not message.startswith(f"Line {number} "):
            message = f"Line {number} (custom_id {custom_id[:_MAX_ID_CHARS_SHOWN]!r}): {message}"
        reason = reason if reason in self.failures or len(self.failures) < _MAX_REASONS else "other"
        self.failures[reason] += 1
        self.examples.setdefault(reason, message)
