"""From a caller's body to a route request that holds what routing takes from the prompt, and not the prompt."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from pydantic import ValidationError

from selector import Decision, Policy, Request
from selector.model.bodies import embedded_text, fields_of_body
from selector.model.bounded import BoundedDict
from selector.model.content import continuation_of, needed_capabilities, request_text
from selector.model.decision import CODES, Refusal
from selector.model.jobs import JobOutput
from selector.model.json_text import has_more_values, read_json
from selector.model.parsing import describe
from selector.model.prefix_hashes import conversation_key, prefix_hashes
from selector.model.prompt_size import part_sizes
from selector.model.tenants import tenant_of
from selector.pipeline.execution import target_of
from selector.pipeline.guards import without_embedded_text
from selector.pipeline.routing import Router
from selector.policy import Route
from selector.signals.library import READ_CONTENT
from streams.gateway.refusals import Refused, refusal_of
from streams.providers.apis import CHAT, EMBEDDINGS, RESPONSES, Api
from streams.providers.outgoing import deployments_of, other_models

MAX_BODY_VALUES = 1_000_000
NO_SIGNALS = JobOutput(signals={}, guard_signals={})  # stands in for those that could not be computed
_MAX_SENT_SIGNALS = 1024
_FIELD_BY_HEADER = {
    f"x-selector-{field.replace('_', '-')}": field
    for field in ("region", "session_id", "data_class", "prefix_key")
}
_SENT_FIELDS = (
    "request_id",
    "route",
    "model",
    "tenant",
    "api_format",
    "max_output_tokens",
    "n",
    *_FIELD_BY_HEADER.values(),
)
_READ_BY_WORKER = ("context", "authz", "projection", "projection_score")
_LOOPERS_FIELDS = ("messages", "tools", "tool_choice", "response_format")

# By tenant and a response's id, the model and the deployment that hold its state.
ResponseOwners = BoundedDict[tuple[str | None, str], tuple[str, str]]


@dataclass(slots=True, repr=False)
class Asked:
    """One call of a caller, until it has its decision."""

    api: Api
    body: dict[str, Any]
    policy: Policy
    route: Route  # by this gateway's policy
    fields: dict[str, Any]  # of the route request
    text: str | None = None  # if the route needs it encoded
    conversation: str | None = None  # if its turns should reach one worker
    guards: frozenset[str] = frozenset()  # that matched under this gateway's policy
    signals_failed: bool = False  # whether computing its learned signals failed or took too long
    first_blocks: dict[str, float] | None = (
        None  # limits that fallbacks used up before a worker heard of them
    )


def read_body(data: bytes) -> dict[str, Any]:
    if len(data) > MAX_BODY_VALUES and has_more_values(data, MAX_BODY_VALUES):
        raise Refused(413, "too_large", f"The body has more than {MAX_BODY_VALUES:,} JSON values.")
    try:
        body = read_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise Refused(400, "not_json", "The body should be a JSON object, in UTF-8.")
    return body


def new_id() -> str:
    return secrets.token_hex(16)


class RequestReader:
    """Reads calls under one policy. It owns only caches, which end with that policy."""

    def __init__(self, policy: Policy, owners: ResponseOwners) -> None:
        self.policy, self._owners, self._router = policy, owners, Router(policy)
        self._deployments = cache(deployments_of)

    def read(
        self, api: Api, body: dict[str, Any], request: Request, computed: JobOutput | None = None
    ) -> Asked:
        """Raises Refused. Without `computed` it may raise NeedsJob, for the learned signals that it depends on."""
        fields = {name: value for name in _SENT_FIELDS if (value := getattr(request, name)) is not None}
        route, found = self._find(request, computed)
        guards: frozenset[str] = frozenset()
        if "guards" in found:
            fields["guard_signals"] = found["guards"].get("signals", {})
            request, guards = without_embedded_text(request), frozenset(found["guards"]["matched"])
        _add_signals(fields, route, found)
        if sizes := request.input_estimate or part_sizes(request):
            fields["input_estimate"] = {part: list(size) for part, size in sizes.items()}
        if needed := needed_capabilities(request):
            fields["capabilities"] = sorted(needed)
        if (continuation := continuation_of(request)) != "portable":
            fields["continuation"] = continuation
        asked = Asked(
            api, body, self.policy, route, fields, guards=guards, signals_failed=computed is NO_SIGNALS
        )
        if route.looper:
            _add_conversation(asked, request)
            return asked
        self._exclude(asked, request.tenant)
        if route.ranker.follows_prefixes and (hashes := prefix_hashes(request)):
            fields["prefix_hashes"], asked.conversation = hashes, conversation_key(request)
        if route.ranker.helper:
            fields["prompt"] = request_text(request)
        elif route.ranker.encoder:
            asked.text = request_text(request)
        return asked

    def request(
        self, api: Api, body: dict[str, Any], headers: Mapping[str, str], tenant: str | None
    ) -> Request:
        """Raises Refused."""
        if not isinstance(name := body.get("model"), str):
            raise Refused(400, "invalid_field", "model: should be auto, a route's name or a model's name.")
        if not isinstance(body.get("stream"), bool | None):
            raise Refused(400, "invalid_field", "stream: should be true or false.")
        try:
            given = fields_of_body(api.name, body)
        except ValueError as error:
            raise Refused(400, "invalid_field", str(error)) from None
        if api is EMBEDDINGS and self.policy.guards:
            given |= {"api": api.name, "prompt": embedded_text(body)}
        given |= {field: headers[header] for header, field in _FIELD_BY_HEADER.items() if headers.get(header)}
        given |= {"request_id": new_id(), "tenant": tenant, "explain": True} | target_of(
            name, tenant, self.policy
        )
        try:
            return Request.model_validate(given)
        except ValidationError as error:
            message = describe(error)
            raise Refused(
                400,
                "invalid_field",
                message if api is RESPONSES else message.replace("max_output_tokens", "max_tokens"),
            ) from None

    def _find(self, request: Request, computed: JobOutput | None) -> tuple[Route, Decision]:
        tenant, found = tenant_of(self.policy.tenants, request.tenant), cast(Decision, {})
        try:
            restrictions = tenant.restrictions if tenant else None
            return self._router.guard_and_find(request, found, restrictions, computed, can_wait=True)[
                0
            ], found
        except Refusal as refusal:
            found["code"], found["reason"], found["message"] = (
                CODES[refusal.status],
                refusal.reason,
                str(refusal),
            )
            raise refusal_of(found, computed is NO_SIGNALS) from None

    def _exclude(self, asked: Asked, tenant: str | None) -> None:
        """Rules out the deployments that have no address, and all but the one that holds an earlier response."""
        deployments, excluded = self._deployments(asked.route)
        earlier = asked.body.get("previous_response_id") if asked.api is RESPONSES else None
        if isinstance(earlier, str) and (owner := self._owners.get((tenant, earlier))) in deployments:
            excluded = ["/".join(each) for each in deployments if each != owner]
        elif asked.api is EMBEDDINGS:
            excluded = [*excluded, *other_models(asked.route)]
        if excluded:
            asked.fields["exclude"] = excluded


def _add_signals(fields: dict[str, Any], route: Route, found: Decision) -> None:
    """The worker matches the rules again, so that its decision has the evidence. If it could not, the route is named."""
    signals = {
        key: each
        for key, each in found.get("signals", {}).items()
        if key.partition(":")[0] not in _READ_BY_WORKER
    }
    is_partial = any(key.partition(":")[0] in READ_CONTENT for key in found.get("unknown_signals", ()))
    if route.name and (is_partial or len(signals) > _MAX_SENT_SIGNALS):
        fields["route"] = route.name
    elif signals:
        fields["signals"] = signals


def _add_conversation(asked: Asked, request: Request) -> None:
    if asked.api is not CHAT:
        raise Refused(400, "looper_refused", "This route runs a looper, which speaks only chat completions.")
    asked.fields |= {name: getattr(request, name) for name in _LOOPERS_FIELDS}
    if type(temperature := asked.body.get("temperature")) in (int, float):
        asked.fields["temperature"] = temperature
    asked.fields.pop("input_estimate", None)
