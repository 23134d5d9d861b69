"""One call's way through the gateway: its request, its decision, and its answer."""

import asyncio
import ipaddress
import logging
import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
from aiohttp import web

from selector import Completion, Decision, InvalidEvent, Policy, Request, Started, parse_event
from selector.algorithms.prompt import Prompt
from selector.model.bounded import BoundedDict
from selector.model.decision import Choice
from selector.model.events import MAX_NAMES, REQUESTS, no_call
from selector.model.jobs import NeedsJob
from selector.model.specs import REPLICA_MARK
from selector.pipeline.signal_jobs import SignalsWanted
from streams import tracing
from streams.errors import BadInput
from streams.gateway.answers import fixed_reply, looper_reply
from streams.gateway.chain import Chain
from streams.gateway.local import LocalEngine
from streams.gateway.metrics import GatewayMetrics
from streams.gateway.refusals import Refused, refusal_of
from streams.gateway.relay import STREAM_HEADERS, Relay, header_text
from streams.gateway.requests import NO_SIGNALS, Asked, RequestReader, ResponseOwners, new_id
from streams.gateway.settings import GatewaySettings
from streams.gateway.workers import Workers
from streams.logs import is_worth_logging
from streams.providers.apis import RESPONSES, Api
from streams.providers.http import ProviderClient
from streams.runner.encoding import Batcher
from streams.wire.job_headers import MAX_JOB_BYTES

log = logging.getLogger(__name__)

_MAX_RESPONSE_OWNERS = 100_000
_SIGNALS_S = 10.0
_JOB_START_S = 2.0
_OUTAGE_RETRY_MS = 10_000


class Gateway:
    """Owns the policy in force. Each call is decided once: by a worker, or else by the local engine."""

    def __init__(
        self, policy: Policy, settings: GatewaySettings, client: ProviderClient, batcher: Batcher
    ) -> None:
        _check(policy, settings)
        self.settings, self._client, self._batcher = settings, client, batcher
        self.reload_error: str | None = None
        self.workers = Workers(settings.cluster, settings) if settings.cluster else None
        self.metrics = GatewayMetrics(self.workers)
        share, name = (
            settings.fallback_share if self.workers else 1.0,
            f"{socket.gethostname()}-{os.getpid()}",
        )
        self.local = LocalEngine(policy, share, name, settings.seed, client)
        self.local.on_job_report = partial(_after_reply, self._record, None, {})
        self._owners: ResponseOwners = BoundedDict(_MAX_RESPONSE_OWNERS)
        self.reader = RequestReader(policy, self._owners)
        self._log_counts: BoundedDict[object, int] = BoundedDict(1024)

    @property
    def policy(self) -> Policy:
        return self.reader.policy

    async def adopt(self, policy: Policy) -> None:
        _check(policy, self.settings)
        self.local.adopt(policy)
        self.reader = RequestReader(policy, self._owners)

    async def read(
        self, api: Api, body: dict[str, Any], headers: Mapping[str, str], tenant: str | None
    ) -> Asked:
        """Raises Refused. A signal that is not computed in time is unknown."""
        reader = self.reader
        request = reader.request(api, body, headers, tenant)
        try:
            return reader.read(api, body, request)
        except NeedsJob as needed:
            wanted = SignalsWanted(request, needed.recipe, needed.kinds, needed.guard_kinds)
        computed = NO_SIGNALS
        try:
            computed = await asyncio.wait_for(self._batcher.signals(reader.policy, wanted), _SIGNALS_S)
        except Exception as error:
            if self._is_worth_logging("signals", type(error)):
                log.warning("A call's learned signals are unknown, after a %s.", type(error).__name__)
        return reader.read(api, body, request, computed)

    async def answer(
        self, request: web.BaseRequest, asked: Asked, headers: dict[str, str]
    ) -> web.StreamResponse:
        """Raises Refused. `headers` gets the `x-selector-…` ones, which a refusal carries too."""
        if asked.api is RESPONSES:
            self._keep_to_replica(asked)
        if tracing.tracer and (span := tracing.tracer.current()):
            decision, by_worker = await self._decide_in_span(asked, tracing.tracer, span)
        else:
            decision, by_worker = await self._decide(asked, request.headers.get("traceparent", ""))
        headers["x-selector-request-id"], headers["x-selector-reason"] = (
            decision["request_id"],
            decision["reason"],
        )
        headers["x-selector-decided-by"] = decided_by = "worker" if by_worker else "gateway"
        self.metrics.decisions[decided_by].inc()
        if "lease" in decision:
            payer = {key: decision.get(key) for key in ("tenant", "route")}
            partition = decision["completion_partition"] if by_worker else None
            record = partial(self._record, partition, payer)
            chain, report = (
                Chain(asked, decision, by_worker, self.local, record),
                partial(_after_reply, record),
            )
            keep_owner = partial(self._keep_owner, decision.get("tenant"))
            return await Relay(request, asked, decision, headers, self.settings, report, keep_owner).run(
                self._client, chain
            )
        if "response" in decision:
            reply = fixed_reply(asked.api, asked.body, decision)
        elif decision["status"] == "running":
            reply = await self._looper_reply(asked, decision, by_worker, headers)
        else:
            raise refusal_of(decision, asked.signals_failed, asked.route.origin == "pinned")
        kind = STREAM_HEADERS if asked.body.get("stream") is True else {"content-type": "application/json"}
        return web.Response(body=reply, headers=kind | headers)

    async def _decide_in_span(
        self, asked: Asked, tracer: "tracing.Tracer", span: "tracing.Span"
    ) -> tuple[Decision, bool]:
        began_s = time.time()
        decision, by_worker = await self._decide(asked, span.headers()["traceparent"])
        if not by_worker:
            tracer.decided(decision, began_s)
        decided_by = "worker" if by_worker else "gateway"
        span.describe({"selector.request_id": decision["request_id"], "selector.decided_by": decided_by})
        return decision, by_worker

    async def _decide(self, asked: Asked, traceparent: str) -> tuple[Decision, bool]:
        """The decision, and whether a worker made it."""
        fields, ranker = asked.fields, asked.route.ranker
        if asked.text and ranker.encoder:
            with suppress(Exception):  # the decision then says that it had no embedding
                fields["embedding"] = await self._batcher.encode(ranker.encoder, asked.text)
        job_s = 0.0
        if asked.route.looper or ranker.helper:
            if len(orjson.dumps(fields)) > MAX_JOB_BYTES - 1024:
                raise Refused(
                    413, "job_too_large", f"This route takes a prompt of at most {MAX_JOB_BYTES:,} bytes."
                )
            _request_of(fields)  # a worker cannot answer a record that it cannot read
            job_s = _JOB_START_S + (ranker.settings.timeout_seconds if isinstance(ranker, Prompt) else 0)
        if self.workers is not None:
            trace = (
                [("traceparent", traceparent.encode())]
                if traceparent.isascii() and len(traceparent) == 55
                else []
            )
            if decision := await self.workers.ask(fields, trace, job_s, asked.conversation):
                if decision["policy_version"] == asked.policy.version or self._can_follow(asked, decision):
                    asked.first_blocks = self.local.used_up_by_fallbacks(decision)
                    self.local.follow(decision)
                    return decision, True
                self.workers.reports.add(no_call(decision["request_id"]), decision["completion_partition"])
            fields["request_id"] = new_id()  # the first id may still get a decision, which is then given back
        decision = await self.local.decide(_request_of(fields))
        if self.workers and decision["reason"] in ("tenant_tpm", "tenant_budget"):
            # Only this gateway's share is used up, and a worker may be back soon.
            decision["retry_after_ms"] = min(
                decision.get("retry_after_ms", _OUTAGE_RETRY_MS), _OUTAGE_RETRY_MS
            )
        elif self.workers and decision["reason"] == "throttled":
            decision.setdefault(
                "retry_after_ms", 1000
            )  # a call that is too large for the share may fit the limit
        return decision, False

    def _can_follow(self, asked: Asked, decision: Decision) -> bool:
        """For a decision under another policy. It cannot if that missed a guard, or chose a deployment with no address here."""
        if self._is_worth_logging("policy"):
            text = "A worker has policy %s, and this gateway has %s. Do both have the same file, and did both reload it?"
            log.warning(text, decision["policy_version"], asked.policy.version)
        misses_guard = not asked.guards.issubset(
            decision["guards"]["matched"] if "guards" in decision else ()
        )
        if "lease" in decision and (misses_guard or asked.policy.address_of(decision) is None):
            return False
        if recipe := asked.policy.recipes.get(decision.get("recipe", "default")):
            asked.route = recipe.routes.get(decision.get("route", ""), asked.route)
        return True

    def _keep_to_replica(self, asked: Asked) -> None:
        """A stored response lives on one replica. The reader has done the same where a whole backend holds it."""
        earlier = asked.body.get("previous_response_id")
        owner = self._owners.get((asked.fields.get("tenant"), earlier)) if isinstance(earlier, str) else None
        if owner is None or REPLICA_MARK not in owner[1] or asked.route.looper:
            return
        (model, replica), roomier = owner, asked.route.when_too_long
        models = {
            each.model.name for each in (*asked.route.candidates, *(roomier.candidates if roomier else ()))
        }
        if model in models and replica in (siblings := self.local.deployments_of(model)):
            others = [f"{model}/{name}" for name in siblings if name != replica]
            asked.fields["exclude"] = [*(models - {model}), *others][:MAX_NAMES]

    def _keep_owner(self, tenant: str | None, reply_id: str, choice: Choice) -> None:
        self._owners.put((tenant, reply_id[:256]), (choice["model"], choice["deployment"]))

    def _is_worth_logging(self, *cause: object) -> bool:
        self._log_counts.put(cause, count := self._log_counts.get(cause, 0) + 1)
        return is_worth_logging(count)

    async def _looper_reply(
        self, asked: Asked, decision: Decision, by_worker: bool, headers: dict[str, str]
    ) -> bytes:
        timeout_s = self.settings.reply_timeout_s
        try:
            if self.workers and by_worker:
                result = await self.workers.result(decision, timeout_s)
            else:
                async with asyncio.timeout(timeout_s):
                    result = await self.local.result(_request_of(asked.fields), decision)
        except TimeoutError:
            raise Refused(
                504, "job_timeout", f"The route's job gave no result within {timeout_s:g} s."
            ) from None
        headers["x-selector-reason"] = result["reason"]
        if "response" in result:
            headers["x-selector-model"] = header_text(result["response"]["model"])
        return looper_reply(asked.body, result)

    def _record(
        self,
        partition: int | None,
        payer: dict[str, Any],
        event: Started | Completion,
        problem: str | None = None,
    ) -> None:
        """`partition` is None for a call that no worker decided."""
        if self.workers is not None and partition is not None:
            self.workers.reports.add(event, partition)
        # A `started` is left out, since after an outage it would count against the minute in which it is read.
        elif self.workers is not None and type(event) is Completion:
            told = payer | self.local.reservation(event) | {"decided_by": "gateway", "time": time.time()}
            self.workers.reports.add(event.model_copy(update=told), None)
        self.local.observe(event)
        if type(event) is Completion:
            self.metrics.count_attempt(_by_backend(event, self.policy), self.policy)
            if (outcome := event.outcome()) not in ("ok", "cancelled", "client_error"):
                status = f" (HTTP status {event.http_status})" if event.http_status else ""
                if self._is_worth_logging(
                    *(about := (event.model, event.deployment, problem or outcome, status))
                ):
                    log.warning(
                        "A call to %s/%s ended as %s%s. Its request id is %s.", *about, event.request_id
                    )


def _after_reply(record: Callable[..., None], *arguments: object) -> None:
    """The reply is written first, and then the call is counted."""
    asyncio.get_running_loop().call_soon(record, *arguments)


def _by_backend(event: Completion, policy: Policy) -> Completion:
    """A counter's labels are never dropped, and a pool's replicas keep changing."""
    if REPLICA_MARK in (event.deployment or "") and (model := policy.models.get(event.model or "")):
        backend = model.deployment(event.deployment)
        return event.model_copy(update={"deployment": backend.name}) if backend else event
    return event


def _request_of(fields: dict[str, Any]) -> Request:
    try:
        return parse_event(orjson.dumps(fields), REQUESTS, Request)
    except InvalidEvent as fault:
        raise Refused(413 if fault.cause == "too_large" else 400, fault.cause, str(fault)) from None


def _check(policy: Policy, settings: GatewaySettings) -> None:
    """Raises BadInput if a gateway must not serve this policy."""
    if policy.access_faults:
        raise BadInput("\n".join(policy.access_faults))
    if not (policy.tenant_by_key or settings.allow_anonymous or _is_loopback(settings.http[0])):
        raise BadInput(
            f"No tenant has a key, so anyone who reaches {settings.http[0]} could spend the providers' keys."
            " Give the tenants an api_key_env, listen on 127.0.0.1, or add --allow-anonymous."
        )
    specs = {
        f"{m.name}/{spec.name}": spec
        for m in policy.models.values()
        for spec in m.deployments
        if spec.enabled
    }
    if missing := [label for label, spec in specs.items() if spec.address is None]:
        problem = (
            f"These deployments have no address: {', '.join(missing[:8])}{' and more' * (len(missing) > 8)}."
            " Give each backend a base_url, or a known provider whose key is in the environment, such as OPENAI_API_KEY."
        )
        if len(missing) == len(specs) and not any(r.looper or r.fixed_response for r in policy.all_routes()):
            raise BadInput(problem)
        log.warning("%s The gateway never chooses them.", problem)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
