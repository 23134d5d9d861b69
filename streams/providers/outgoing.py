"""From a choice and a caller's body to the call that is sent, for the gateway and the runner alike."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson

from selector import Policy
from selector.model.decision import Choice
from selector.model.specs import Deployment
from selector.policy import Route
from streams.providers.apis import EMBEDDINGS, MESSAGES, RESPONSES, Api
from streams.providers.http import CallFailed, HttpCall
from streams.providers.reasoning import apply_reasoning

# Keys by which a body refers to something that the provider has stored.
_STORED = re.compile(
    rb'"(?:file_id|item_reference|previous_response_id|conversation|container|vector_store_ids|prompt)"|"id":"(?:rs|msg|fc)_'
)


class Outgoing(NamedTuple):
    """The arguments of `HttpCall.send_to`."""

    backend: Deployment
    deployment: str
    url: str
    headers: Mapping[str, str]
    data: bytes


def outgoing(
    policy: Policy, route: Route, api: Api, body: dict[str, Any], choice: Choice, passed: Mapping[str, str]
) -> Outgoing:
    """`passed` are the caller's headers that reach the provider. Raises CallFailed."""
    model = policy.models.get(choice["model"])
    spec = model.deployment(choice["deployment"]) if model else None
    if model is None or spec is None or spec.address is None:  # the worker's policy is not ours
        raise CallFailed("client_error", "no_address")
    body = body | {"model": choice.get("lora_name") or choice["provider_model_id"]}
    # A model that no route chose keeps the caller's own controls.
    if api is not EMBEDDINGS and route.origin not in ("pinned", "default_model"):
        apply_reasoning(body, api, choice, model.reasoning, spec.provider)
    headers = {"content-type": "application/json", "accept-encoding": "identity"}
    if api is MESSAGES:
        headers["anthropic-version"] = "2023-06-01"
    try:
        url, data = spec.address.url(api.path), orjson.dumps(body)
    except orjson.JSONEncodeError:
        raise CallFailed("client_error") from None  # it is nested too deeply
    return Outgoing(spec, choice["deployment"], url, {**headers, **passed, **spec.address.headers}, data)


def excuse(policy: Policy, api: Api, body: dict[str, Any], choice: Choice, http: HttpCall) -> str | None:
    """The problem, if the deployment is not to blame. Otherwise one caller could cool it down for everybody."""
    status = http.http_status
    if status == 404 and "model_not_found" not in http.error.names and _STORED.search(orjson.dumps(body)):
        return "client_error"
    is_chat_model = status in (403, 404, 405, 501) and policy.models[choice["model"]].api_format == "openai"
    return "api_not_served" if is_chat_model and api in (RESPONSES, EMBEDDINGS) else None


def deployments_of(route: Route) -> tuple[set[tuple[str, str]], list[str]]:
    """All that the route may call, and the labels of those that have no address."""
    candidates = (*route.candidates, *(route.when_too_long.candidates if route.when_too_long else ()))
    specs = {(each.model.name, spec.name): spec for each in candidates for spec in each.model.deployments}
    return set(specs), ["/".join(key) for key, spec in specs.items() if spec.enabled and not spec.address]


def other_models(route: Route) -> set[str]:
    """All but the route's first. The vectors of two models cannot be compared, so embeddings never go to these."""
    return {each.model.name for each in route.candidates} - {each.model.name for each in route.candidates[:1]}
