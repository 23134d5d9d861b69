"""A request with `execute`: the body of its call, and the plain request by which that call is routed."""

from typing import Any

from pydantic import ValidationError
from xxhash import xxh3_64_hexdigest

from selector.model.bodies import API_FORMATS, embedded_text, fields_of_body
from selector.model.decision import Decision, Refusal
from selector.model.events import Request, time_allowed, with_defaults
from selector.model.parsing import describe
from selector.model.tenants import tenant_of
from selector.policy import Policy

# The decision names the model, and a result is written whole.
_NOT_SENT = ("model", "stream", "stream_options")
_OUTPUT_KEYS = ("max_tokens", "max_completion_tokens")
_BODY_FIELDS = ("tools", "tool_choice", "response_format", "temperature", "n")
# What the body says takes the place of these.
_NOT_ROUTED_BY = {"execute", "params", "api", "messages", "prompt", "tools", "tool_choice", "response_format"}


def call_body(request: Request) -> tuple[str, dict[str, Any]]:
    """The API and the body, less its model. Raises Refusal."""
    api, params = request.api or "chat", {} if request.params is None else request.params
    if not isinstance(api, str) or api not in API_FORMATS:
        raise Refusal("invalid", "invalid_field", f"api: should be one of {', '.join(API_FORMATS)}.")
    if not isinstance(params, dict):
        raise Refusal("invalid", "invalid_field", "params: should be an object.")
    body = {key: value for key, value in params.items() if key not in _NOT_SENT}
    messages = [
        *(request.messages or ()),
        *([{"role": "user", "content": request.prompt}] if request.prompt else ()),
    ]
    if messages and (api != "chat" or "messages" in body):
        message = "Give the conversation once: in params, or for chat in messages or prompt."
        raise Refusal("invalid", "invalid_field", message)
    if api != "chat":
        return api, body
    if not (messages or body.get("messages")):
        raise Refusal("invalid", "no_prompt", "A request with execute needs messages or a prompt.")
    own = {name: value for name in _BODY_FIELDS if (value := getattr(request, name)) not in (None, [])}
    if request.max_output_tokens is not None and "max_tokens" not in body:
        own["max_completion_tokens"] = request.max_output_tokens
    return api, {"messages": messages} | own | body


def plain_request(request: Request, policy: Policy | None) -> Request:
    """It is made from the body, so constraints and budgets see what the provider will. Raises Refusal."""
    api, body = call_body(request)
    fields = request.model_dump(exclude_none=True, exclude=_NOT_ROUTED_BY)
    if all(type(body.get(key)) is int for key in _OUTPUT_KEYS):  # providers differ in which they follow
        body |= dict.fromkeys(_OUTPUT_KEYS, max(body[key] for key in _OUTPUT_KEYS))
    if api == "embeddings" and policy and policy.guards:
        fields |= {"api": api, "prompt": embedded_text(body)}
    if request.metadata and isinstance(theirs := body.get("metadata") or {}, dict):
        body["metadata"] = theirs | request.metadata  # a body must not hide what a guard or a rule tests
    if "temperature" in body:
        fields["temperature"] = body["temperature"]
    if policy and request.model and not request.route:
        fields |= {"model": None} | target_of(request.model, request.tenant, policy)
    try:
        return Request.model_validate(with_defaults(fields_of_body(api, body), fields))
    except ValidationError as error:
        raise Refusal("invalid", "invalid_field", describe(error)) from None
    except ValueError as error:
        raise Refusal("invalid", "invalid_field", str(error)) from None


def target_of(name: str, tenant: str | None, policy: Policy) -> dict[str, str]:
    """The request's `route` and `model` for the `model` of a body, which may also be a route's name."""
    routes = policy.recipes["default"].routes
    if name in policy.route_names or name in policy.entry_names or name in policy.aliases:
        return {"model": name}
    if name not in policy.pinned:
        return {"route" if name in routes else "model": name}
    # A tenant that is kept to some routes pins a model within one, or it could leave out their plugins.
    if (listed := tenant_of(policy.tenants, tenant)) and (allowed := listed.restrictions.routes):
        for key, route in routes.items():
            if key in allowed and not route.looper and any(c.model.name == name for c in route.candidates):
                return {"model": name, "route": key}
    return {"model": name}


def queue_of(request: Request, decision: Decision) -> str:
    """Requests that share a queue can go to the same deployments and have similar deadlines, so none need overtake."""
    _, deadline_ms = time_allowed(request, None)
    where = request.model, request.provider, request.region, request.data_class, request.exclude, request.api
    alike = (
        request.tenant,
        decision.get("recipe"),
        decision.get("route"),
        where,
        int(deadline_ms).bit_length(),
        *(decision["guards"]["matched"] if "guards" in decision else ()),
    )
    return xxh3_64_hexdigest(ascii(alike).encode())
