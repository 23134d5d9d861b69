"""One request with `execute`: has it routed when its turn comes, and makes its call."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, cast

from aiokafka.errors import MessageSizeTooLargeError
from pydantic_core import to_json

from selector import Completion, Decision, Policy, Request, Started
from selector.loopers.reply import Reply
from selector.loopers.result import CallReport, Result, add_totals, chat_completion, usage_of
from selector.model.decision import Choice, Refusal, reported_names
from selector.model.events import MAX_NAMES, no_call, time_allowed
from selector.model.jobs import JobOutput, NeedsJob
from selector.model.json_text import read_json
from selector.model.tenants import tenant_of
from selector.pipeline.execution import call_body, plain_request
from selector.policy import Route
from streams import tracing
from streams.providers.apis import APIS, EMBEDDINGS, Api
from streams.providers.http import UNKNOWN_REPLICA, CallFailed, HttpCall
from streams.providers.meter import Meter
from streams.providers.outgoing import deployments_of, excuse, other_models, outgoing
from streams.providers.plugins import apply_plugins
from streams.runner.admissions import ANSWER_S, NO_ANSWER, Asker
from streams.runner.context import RunnerContext, own_fault
from streams.runner.jobs import error_result
from streams.runner.queues import QueuedJob
from streams.wire.admissions import holds_something
from streams.wire.job_headers import JobHeader

CALL_TIMEOUT_S = 600.0
MAX_FAILED_CALLS = 8  # not counting those that a provider throttled
_MAX_REPLY_BYTES = 32 * 2**20
_MAX_LISTED_CALLS = 64
_AFTER_THROTTLE_S = 0.1  # for the worker to hear of it
_ASKED_BYTES_PER_S = 2_000_000  # a long prompt is sent with each question, so it asks less often

Find = Callable[[Request, JobHeader, Asker], Awaitable[JobOutput]]
RunLooper = Callable[[Request, JobHeader], Awaitable[Result]]


class Execution:
    """Owns what one request has been through. Every lease that it is given ends in exactly one completion."""

    def __init__(
        self, context: RunnerContext, job: QueuedJob, request: Request, job_header: JobHeader
    ) -> None:
        self._context, self._job, self._request, self._header = context, job, request, job_header
        self._asker = Asker(
            request.request_id, job.record.partition, job_header.offset, job_header.queue or "-"
        )
        asked_s, deadline_ms = time_allowed(request, job_header.sent_s)
        self._deadline_s = (asked_s or time.time()) + deadline_ms / 1000
        self._calls: list[CallReport] = []
        self._failures = 0
        self._found: JobOutput | None = None
        self.decision: Decision | None = None

    async def take_turn(self, find: Find, run_looper: RunLooper) -> Result | float:
        """The result, or the seconds after which to try again."""
        if (left_s := self._deadline_s - time.time()) <= 0:
            message = "There was no capacity for the call before its deadline."
            if problems := dict.fromkeys(call.get("problem", call["status"]) for call in self._calls):
                message += f" The calls that were made ended as: {', '.join(problems)}."
            return self._error("deadline_exceeded", message)
        began_s = time.time()
        try:
            plain = self._plain_request()
            value = plain.model_dump_json(exclude_none=True).encode()
            fields = {"kind": "route", "call_id": plain.request_id, "found": self._found}
            answer = await self._context.admissions.ask(
                self._asker, value, min(ANSWER_S, left_s + 1), **fields
            )
        except Refusal as refusal:
            return self._error(refusal.reason, str(refusal))
        except MessageSizeTooLargeError:
            return self._error("job_too_large", "The requests topic refuses a record this large.")
        if "job_header" in answer:
            found = await self._find(find, plain, JobHeader.model_validate_json(answer["job_header"]))
            self._found = found.after(self._found)
            return await self.take_turn(find, run_looper)
        if "problem" in answer:
            return self._error(answer["problem"], "The worker could not route the request.")
        if (decision := answer.get("decision")) is None or decision["status"] == "expired":
            return max(answer.get("wait_ms", 1000) / 1000, len(value) / _ASKED_BYTES_PER_S)
        if not self._job.may_call():
            if holds_something(decision):
                await self._context.report(self._asker.partition, no_call(plain.request_id))
            return _AFTER_THROTTLE_S
        self.decision = decision
        if tracing.tracer:
            tracing.tracer.decided(decision, began_s)
        update = {key: decision.get(key, "") for key in ("route", "policy_version")}
        update["recipe"] = decision.get("recipe", "default")
        header = self._header.model_copy(update=update | {"models": decision.get("job")})
        if "job" in decision:
            return await run_looper(plain, header) | {"request_id": self._request.request_id}
        self._job.admitted()
        if "response" in decision:
            reply = Reply(content=decision["response"], model=decision.get("route", ""))
            return self._answer(chat_completion(plain.request_id, time.time(), [reply]), decision["reason"])
        if "lease" not in decision:
            return self._error(decision["reason"], decision["message"])
        self._job.drains = True
        return await self._walk_chain(plain, header, decision)

    async def _find(self, find: Find, plain: Request, header: JobHeader) -> JobOutput:
        """As for any other request, a selector that fails gives a labelled fallback."""
        try:
            async with asyncio.timeout(self._deadline_s - time.time()):
                return await find(plain, header, self._asker)
        except TimeoutError:
            return JobOutput(failure="selector_timeout")
        except Exception as error:
            own_fault(self._job.record, error)
            return JobOutput(failure="selector_invocation_failed")

    def _plain_request(self) -> Request:
        """Under an id of its own, and without the deployments that this runner has no address for."""
        policy = self._context.policies.policy
        plain = plain_request(self._request, policy)
        excluded = dict.fromkeys(plain.exclude or ())
        route = None
        with suppress(Refusal, NeedsJob):  # the worker will say so, if its policy agrees
            route = self._route(plain, policy, self._header.route, can_wait=self._found is None)
        if route and not route.looper:
            deployments, without_address = deployments_of(route)
            if deployments and len(without_address) == len(deployments):
                message = (
                    "The runner has no address for the route's deployments. Give each backend a base_url."
                )
                raise Refusal("unavailable", "no_address", message)
            excluded |= dict.fromkeys(without_address)
            excluded |= dict.fromkeys(other_models(route) if self._request.api == EMBEDDINGS.name else ())
        update = {"request_id": f"call-{secrets.token_hex(12)}", "deadline_ms": ANSWER_S * 1000}
        exclude = tuple(excluded)[:MAX_NAMES] or None
        return plain.model_copy(update=update | {"time": None, "reply_to": None, "exclude": exclude})

    def _route(self, plain: Request, policy: Policy, name: str, can_wait: bool = False) -> Route:
        """Raises Refusal, or with `can_wait` NeedsJob."""
        tenant = tenant_of(policy.tenants, plain.tenant)
        named = plain.model_copy(update={"route": name}) if name else plain
        return self._context.policies.router(policy).find(
            named, cast(Decision, {}), tenant.restrictions.routes if tenant else None, self._found, can_wait
        )

    async def _walk_chain(self, plain: Request, header: JobHeader, decision: Decision) -> Result | float:
        context, partition, lease = self._context, self._asker.partition, decision["lease"]
        try:
            policy, _ = await context.policies.route_of(header)
            route = self._route(plain, policy, header.route)
            name, body = call_body(self._request)
            api = next(api for api in APIS if api.name == name)
            apply_plugins(body, api, route)
        except BaseException as error:
            reported = context.report(partition, no_call(plain.request_id))
            if isinstance(error, Exception):
                await reported  # once a job has its result, nobody else would close its lease
            if isinstance(error, Refusal):
                return self._error(
                    "policy_changed", "The runner's policy lacks the route that the worker chose."
                )
            raise
        attempt, may_wait, had_no_room = 0, False, False
        for choice in (decision, *decision["fallback_chain"]):
            names = reported_names(choice)
            identity: dict[str, Any] = {"request_id": plain.request_id, "attempt": attempt, **names}
            if attempt:
                sizes: dict[str, Any] = {
                    "input_tokens": lease["input_tokens"],
                    "max_output_tokens": lease["output_tokens"] or None,
                }
                if answer := await context.admissions.ask_for_call(
                    self._asker, started := Started(**identity, **sizes)
                ):
                    had_no_room |= "wait_ms" in answer
                    if answer is NO_ANSWER:
                        break  # its late answer would be taken for that of the next choice, which has the same number
                    continue
                context.report(partition, started)
            attempt += 1
            http = HttpCall()
            try:
                reply = await self._call(policy, route, api, body, choice, identity, http)
            except CallFailed as failure:
                if failure.problem == "client_error":
                    return self._refused_by_provider(http)
                if failure.status == "rate_limited":
                    self._job.throttled()
                    may_wait = True
                else:
                    self._failures += 1
                continue
            result = self._answer(reply, "fallback" if attempt > 1 else decision["reason"])
            result["degraded"] = decision["degraded"] or attempt > 1
            return result
        if (may_wait or had_no_room) and self._failures < MAX_FAILED_CALLS:
            return _AFTER_THROTTLE_S
        problems = [call.get("problem", call["status"]) for call in self._calls[-attempt:]]
        message = f"No deployment could serve the call: {', '.join(problems)}."
        return self._error(problems[-1], message + " A fallback had no room for it." * had_no_room)

    async def _call(
        self,
        policy: Policy,
        route: Route,
        api: Api,
        body: dict[str, Any],
        choice: Choice,
        identity: dict[str, Any],
        http: HttpCall,
    ) -> dict[str, Any]:
        """The provider's reply. Its completion is in Kafka before this ends, unless it is cancelled."""
        meter, failure = Meter(api), CallFailed("cancelled")
        span = tracing.tracer.attempting(api.name, choice, policy, False) if tracing.tracer else None
        passed = span.headers() if span else {}
        try:
            async with asyncio.timeout(CALL_TIMEOUT_S):
                await http.send_to(self._context.client, *outgoing(policy, route, api, body, choice, passed))
                meter.read_whole(whole := await http.read(_MAX_REPLY_BYTES))
            reply: dict[str, Any] = read_json(whole)
            failure = CallFailed("ok") if _can_be_written(reply) else CallFailed("server_error", "bad_reply")
        except TimeoutError:
            failure = CallFailed("timeout")
        except CallFailed as error:
            problem = excuse(policy, api, body, choice, http)
            failure = CallFailed("client_error", problem) if problem else error
        finally:
            http.close()
            usage = (
                {"input_tokens": 0, "output_tokens": 0}
                if failure.problem == UNKNOWN_REPLICA
                else meter.usage()
            )
            event = http.completion(failure.status, **identity, **usage)
            reported = self._context.report(self._asker.partition, event)
            if span:
                span.end_call(event, http.http_status, failure.problem)
            self._calls = [*self._calls, _call_report(event, failure, http, policy)][-_MAX_LISTED_CALLS:]
        await reported
        if failure.status == "ok":
            self._job.call_ended()
        if failure.status != "ok":
            raise failure
        return reply

    def _answer(self, response: dict[str, Any], reason: str) -> Result:
        return self._error(reason, "The call was made.") | {"status": "ok", "response": response}

    def _error(self, reason: str, message: str) -> Result:
        result = error_result(self._request, reason, message)
        result["calls"] = self._calls
        if self._calls:
            result["model"], result["deployment"] = self._calls[-1]["model"], self._calls[-1]["deployment"]
        add_totals(result)
        return result

    def _refused_by_provider(self, http: HttpCall) -> Result:
        """The caller's own fault, which no other deployment would see differently."""
        result = self._error("client_error", "The provider turned the request down.")
        with suppress(ValueError):
            if isinstance(error := read_json(http.error_body), dict) and _can_be_written(error):
                result["error"] = error
        return result


def _can_be_written(reply: dict[str, Any]) -> bool:
    """It must leave room for the result and any envelope around it."""
    try:
        to_json([[[reply]]])
    except ValueError:
        return False
    return True


def _call_report(event: Completion, failure: CallFailed, http: HttpCall, policy: Policy) -> CallReport:
    report: dict[str, Any] = {
        "id": event.request_id,
        "role": "fallback" if event.attempt else "call",
        "status": failure.status,
        "problem": failure.problem if failure.problem != failure.status else None,
        "model": event.model,
        "deployment": event.deployment,
        "http_status": http.http_status,
        "error_code": http.error_code(),
        "duration_ms": round(http.elapsed_ms(), 1),
    }
    if event.input_tokens is not None and event.output_tokens is not None:
        report["usage"] = usage_of(*(sizes := (event.input_tokens, event.output_tokens)))
        if model := policy.models.get(event.model or ""):
            report["cost"] = model.price.cost(*sizes, event.cached_tokens or 0, event.cache_write_tokens or 0)
            report["currency"] = None if report["cost"] is None else model.price.currency
    return cast(CallReport, {key: value for key, value in report.items() if value is not None})
