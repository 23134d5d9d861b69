"""From a job's header to its result, with no Kafka, so that a gateway that decides by itself can run jobs too."""

import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, cast

from selector import Policy, Request
from selector.algorithms.prompt import Prompt, output_of
from selector.loopers.base import LooperInput
from selector.loopers.job import Job, Logic
from selector.loopers.result import Result
from selector.model.jobs import JobOutput
from selector.pipeline.job_models import still_allows
from selector.pipeline.routing import edited
from selector.policy import Route
from streams.runner import pauses
from streams.runner.pauses import Pause
from streams.runner.policies import members
from streams.wire.job_headers import JobHeader

Execute = Callable[[Job, int], Awaitable[Result]]  # makes a job's calls, and reports them on a partition


class PauseStore(Protocol):
    async def keep_pause(self, partition: int, pause: Pause) -> int | None:
        """Its offset, or None if it is too large."""

    async def read_pause(self, partition: int, offset: int) -> Pause | None: ...


async def ask_helper(
    request: Request,
    partition: int,
    job_header: JobHeader,
    policy: Policy,
    route: Route | None,
    execute: Execute,
) -> JobOutput:
    if (
        route
        and isinstance(route.ranker, Prompt)
        and (job := job_for(route.ranker, request, job_header, policy, route))
    ):
        return output_of(await execute(job, partition))
    return JobOutput(failure="selector_unavailable")


async def run_looper(
    request: Request,
    partition: int,
    job_header: JobHeader,
    policy: Policy,
    route: Route | None,
    execute: Execute,
    store: PauseStore,
) -> Result:
    owner, pause = (job_header.recipe, job_header.route, request.tenant), None
    if route and route.algorithm == "workflows" and (address := pauses.address_in(request)):
        pause = await store.read_pause(*address[:2])
        is_waiting = (
            pause and secrets.compare_digest(pause.secret, address[2]) and time.time() < pause.expires_s
        )
        if pause is None or not is_waiting or pause.owner != owner:
            return error_result(request, "pause_expired", "No paused workflow waits for this tool result.")
        request = pause.decode_call_ids(request)
    if route and route.edits:
        request = edited(request, route.edits)
    if route is None or route.looper is None:
        return error_result(request, "policy_changed", "The policy no longer has this looper's route.")
    if (job := job_for(route.looper, request, job_header, policy, route, pause and pause.state)) is None:
        return error_result(
            request, "policy_changed", "The policy no longer allows the calls that were planned."
        )
    result = await execute(job, partition)
    if job.paused is not None:
        pause = Pause(
            version=1,
            secret=pauses.new_secret(),
            owner=owner,
            expires_s=time.time() + job.integration.flow.state.ttl_seconds,
            call_ids=[str(call.get("id")) for call in pauses.calls_in(result)],
            state=job.paused,
        )
        if (offset := await store.keep_pause(partition, pause)) is None:
            return too_large(result)
        pause.encode_call_ids(result, partition, offset)
    return result


def job_for(
    logic: Logic,
    request: Request,
    job_header: JobHeader,
    policy: Policy,
    route: Route,
    paused: Any = None,
) -> Job | None:
    """None if a change of policy has removed or forbidden one of the job's models."""
    if job_header.models is None or (integration := policy.looper_integration) is None:
        return None
    if policy.version != job_header.policy_version and not still_allows(
        policy, route, request, job_header.models
    ):
        return None
    pool, named = (
        members(route, job_header.models["pool"]),
        members(route.named, job_header.models["named"]),
    )
    if pool is None or named is None:
        return None
    absent = {each.label for each in route.named.candidates} - named.keys() if route.named else set()
    if absent and not (
        route.looper and route.looper.can_run_without(absent, {m.name for m in pool.values()})
    ):
        return None
    text, mode = (route.edits and route.edits.system_prompt) or (None, None)
    # A new id for each run, so that the calls of a job that is run again take leases of their own.
    job_id = f"job-{secrets.token_hex(8)}"
    inputs = LooperInput(
        request,
        list(pool.values()),
        named,
        route.output_contract,
        text,
        mode,
        paused,
        job_id,
        time.time(),
        route.call_rules,
        route.name,
        job_header.models.get("max_cost"),
    )
    return Job(logic, inputs, integration)


def error_result(request: Request, reason: str, message: str) -> Result:
    return {
        "type": "result",
        "version": 1,
        "request_id": request.request_id,
        "status": "error",
        "reason": reason,
        "message": message,
        "calls": [],
    }


def too_large(result: Result) -> Result:
    """Keeps the account of the calls, which were paid for."""
    kept = {key: value for key, value in result.items() if key not in ("response", "trace", "degraded")}
    problem = {
        "status": "error",
        "reason": "result_too_large",
        "message": "Kafka refused a record this large.",
    }
    return cast(Result, kept | problem)
