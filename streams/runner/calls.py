"""Makes the HTTP calls that a job asks for. Which calls, and what they mean, is the job's business."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import count
from math import inf
from typing import Any
from urllib.parse import quote

from pydantic_core import to_json

from selector.loopers.base import ChatCall, Member, Round
from selector.loopers.job import Job
from selector.loopers.pending import PendingCall
from selector.loopers.reply import Metering, Reply, read_chat, read_verdict
from selector.loopers.result import Result
from selector.loopers.settings import LooperIntegration
from selector.model.events import Completion, Started
from streams import tracing
from streams.providers.apis import CHAT
from streams.providers.http import UNKNOWN_REPLICA, CallFailed, HttpCall, ProviderClient
from streams.providers.reasoning import apply_reasoning
from streams.runner.steps import Steps

Reporter = Callable[[Started | Completion], object]
# Returns once the call has its lease, or with the reason why it never will.
Admit = Callable[[Started], Awaitable[str | None]]
# A reasoning model may refuse these. A job can do without them, and each goes with those that depend on it.
_OPTIONAL_PARAMETERS = {"temperature": {"temperature"}, "logprobs": {"logprobs", "top_logprobs"}}
_NOT_TAKEN = re.compile("support|not (allowed|enabled|permitted)|deprecated|unknown (name|parameter)|only")
_NOTHING_USED = Metering(prompt_tokens=0, completion_tokens=0)
_JSON = {"content-type": "application/json"}


async def execute(
    job: Job, client: ProviderClient, report: Reporter, admit: Admit | None = None, steps: Steps | None = None
) -> Result:
    """Every Started that is reported is followed by its Completion, even if this is cancelled."""
    ends_at, first_ids = _now() + job.integration.job_timeout_seconds, dict[str, str]()
    for number in count():
        if (round_ := job.next_round()) is None:
            break
        new_exchange = partial(_Exchange, job.integration, report, admit, steps, number)
        first_ids |= await _play(job, round_, client, new_exchange, ends_at)
    result = job.result()
    for call in result["calls"]:
        call["id"] = first_ids.get(call["id"], call["id"])
    return result


def _now() -> float:
    return asyncio.get_running_loop().time()


async def _play(
    job: Job,
    round_: Round,
    client: ProviderClient,
    new_exchange: Callable[[PendingCall], "_Exchange"],
    job_ends_at: float,
) -> dict[str, str]:
    """Returns, for the calls that an earlier run made, the ids that they had then."""
    ends_at = min(job_ends_at, _now() + round_.timeout_s) if round_.timeout_s else job_ends_at
    flying: dict[asyncio.Task[Reply], _Exchange] = {}
    first_ids = {}

    def land(task: asyncio.Task[Reply], reply: Reply) -> Callable[[], Awaitable[None]]:
        exchange = flying.pop(task)
        job.record(exchange.pending_call, reply := exchange.end(reply))
        if exchange.earlier:
            first_ids[exchange.pending_call.id] = exchange.earlier.call_id
        return partial(exchange.keep, reply)

    try:
        while True:
            if _now() >= ends_at:
                job.time_out(whole_job=ends_at == job_ends_at)
            for pending_call in job.due():
                exchange = new_exchange(pending_call)
                flying[asyncio.create_task(exchange.make(client))] = exchange
            if job.ending or not flying:
                return first_ids
            await asyncio.wait(flying, timeout=ends_at - _now(), return_when=asyncio.FIRST_COMPLETED)
            for keep in [land(task, task.result()) for task in list(flying) if task.done()]:
                await keep()
    finally:
        # Nothing is awaited before the reports, so that a second cancellation cannot lose one.
        dropped = list(flying)
        for task in dropped:
            has_reply = task.done() and not task.cancelled() and not task.exception()
            task.cancel()
            land(task, task.result() if has_reply else Reply("cancelled", job.ending or "cancelled"))
        await asyncio.gather(*dropped, return_exceptions=True)


class _Exchange:
    """One call of a job. It is sent again without a parameter that the model refuses."""

    def __init__(
        self,
        integration: LooperIntegration,
        report: Reporter,
        admit: Admit | None,
        steps: Steps | None,
        round_number: int,
        pending_call: PendingCall,
    ) -> None:
        self.pending_call, self._integration = pending_call, integration
        self._report, self._admit, self._steps = report, admit, steps
        self._key = pending_call.step_key(round_number) if steps else ""
        self.earlier = steps.earlier.get(self._key) if steps else None
        self.http, self._has_begun = HttpCall(), False
        self._span: tracing.Span | None = None
        if not self.earlier and not (admit and isinstance(pending_call.call, ChatCall)):
            self._begin()

    def _begin(self) -> None:
        self.http, self._has_begun = HttpCall(), True
        if isinstance(self.pending_call.call, ChatCall):
            self._report(self.pending_call.started())
        if tracing.tracer:
            self._span = self._start_span(tracing.tracer)

    def _start_span(self, tracer: "tracing.Tracer") -> "tracing.Span | None":
        if not isinstance(call := self.pending_call.call, ChatCall):
            return tracer.verifying(call.url)
        choice, backend = call.member.choice, call.member.deployment
        return tracer.calling(CHAT.name, choice, backend, False, self._integration.endpoint)

    def _traced(self, headers: dict[str, str]) -> dict[str, str]:
        return self._span.headers(headers) if self._span else headers

    def end(self, reply: Reply) -> Reply:
        if self.earlier:
            return self.earlier.reply
        if not self._has_begun:
            return replace(reply, usage=_NOTHING_USED)
        http = self.http
        reply = replace(
            reply, http_status=http.http_status, error_code=http.error_code(), duration_ms=http.elapsed_ms()
        )
        if isinstance(self.pending_call.call, ChatCall):
            self._report(event := self.pending_call.completion(reply, http.rate_headers()))
            if self._span:
                self._span.end_call(event, http.http_status, reply.problem)
        elif self._span:
            self._span.end(None if reply.status in ("ok", "cancelled") else reply.status)
        return reply

    async def keep(self, reply: Reply) -> None:
        if self._steps and self._has_begun:
            await self._steps.keep(self._key, self.pending_call.id, reply)

    async def make(self, client: ProviderClient) -> Reply:
        if self.earlier:
            return self.earlier.reply
        if self._admit and not self._has_begun:
            if problem := await self._admit(self.pending_call.started()):
                return Reply("cancelled", problem)
            self._begin()
        call, body = self.pending_call.call, self.pending_call.body
        max_bytes = int(self._integration.max_response_bytes_mb * 2**20)
        try:
            if isinstance(call, ChatCall):
                async with asyncio.timeout(min(self._integration.call_timeout_s, call.timeout_s or inf)):
                    await self._send_chat(client, call.member, dict(body))
                    return read_chat(await self.http.read(max_bytes))
            async with asyncio.timeout(call.timeout_s):
                await self.http.send(client, call.url, self._traced(_JSON), to_json(body))
                return read_verdict(await self.http.read(call.max_bytes or max_bytes))
        except TimeoutError:
            return Reply("timeout", "timeout")
        except CallFailed as failure:
            # Without the zeros, a tenant would pay for a call that was never made.
            usage = _NOTHING_USED if failure.problem == UNKNOWN_REPLICA else None
            return Reply(failure.status, failure.problem, usage=usage)
        finally:
            self.http.close()

    async def _send_chat(self, client: ProviderClient, member: Member, body: dict[str, Any]) -> None:
        url, headers = self._address_of(member)
        headers, backend = self._traced(headers), None
        if self._integration.endpoint is None:
            backend = member.deployment
            body["model"] = member.choice.get("lora_name") or member.choice["provider_model_id"]
        provider = member.deployment.provider if member.deployment else None
        apply_reasoning(body, CHAT, member.choice, member.candidate.model.reasoning, provider)
        key = (*member.deployment_key, member.choice.get("reasoning_effort"))
        refused = client.refused.get(key, frozenset())
        while True:
            body = {name: value for name, value in body.items() if name not in refused}
            try:
                if backend is None:
                    await self.http.send(client, url, headers, to_json(body))
                else:
                    name = member.choice["deployment"]
                    await self.http.send_to(client, backend, name, url, headers, to_json(body))
                # Only now is it sure that the parameter was the cause. An error can quote a caller's own words.
                return client.refused.put(key, refused) if refused else None
            except CallFailed:
                if not (named := _refused_in(self.http, body)):
                    raise
            refused |= named
            self.http.close()
            self.http = HttpCall()

    def _address_of(self, member: Member) -> tuple[str, dict[str, str]]:
        if (url := self._integration.endpoint) is not None:
            own = {name.lower(): value for name, value in self._integration.headers.items()}
            deployment = quote(member.choice.get("deployment", ""), safe="/:@")
            return url, _JSON | own | {"x-selector-deployment": deployment}
        if member.deployment is None or (address := member.deployment.address) is None:
            raise CallFailed("cancelled", "no_endpoint")
        return address.url(CHAT.path), {**_JSON, **address.headers}


def _refused_in(http: HttpCall, body: dict[str, Any]) -> set[str]:
    """The optional parameters of the body that the provider's error says the model does not take."""
    said = http.error_body.decode(errors="replace").lower()
    if http.http_status not in (400, 403, 422) or not _NOT_TAKEN.search(said):
        return set()
    return {
        each
        for name, group in _OPTIONAL_PARAMETERS.items()
        if name in body and name in said
        for each in group
    }
