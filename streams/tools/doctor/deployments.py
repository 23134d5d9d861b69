"""One short call to each deployment, by the code that a gateway calls it with."""

import asyncio
from typing import Any

import orjson

from selector import Policy
from selector.model.specs import REPLICA_MARK, Deployment, Model
from streams.providers.apis import CHAT, EMBEDDINGS, MESSAGES, Api
from streams.providers.http import CallFailed, HttpCall, ProviderClient
from streams.tools.doctor.findings import Finding

_AT_ONCE = 8
_MAX_TOKENS = 16
_MAX_REPLY_BYTES = 2**20
_REMEDIES = {
    "unauthorized": "Check its key, and that the key may use this model.",
    "model_not_found": "Check its provider_model_id, and the path in its base_url.",
    "quota_exhausted": "Add credit, or raise the account's quota.",
    "rate_limited": "Try again later. If it lasts, set rpm and tpm to the provider's limits.",
    "unreachable": "Check its base_url, its certificate, and that this host can reach it.",
    "redirected": "Put the final address in its base_url, since no redirect is followed.",
    "timeout": "Check that the server is up and has loaded the model, or raise --call-timeout.",
    "not_an_answer": "Check that its base_url leads to the API, and its api_format.",
    "client_error": "Check its api_format and provider_model_id, and read the server's log.",
}


async def check_deployments(policy: Policy, timeout_s: float) -> list[Finding]:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def call(model: Model, spec: Deployment, name: str) -> Finding:
        async with slots:
            return await _call(client, model, spec, name, timeout_s)

    async def check(model: Model, spec: Deployment) -> list[Finding]:
        label, names = f"{model.name}/{spec.name}", [spec.name]
        if spec.address is None:
            message = f"{label} lacks an address or a key."
            return [Finding("deployments", "unchecked", message, "Give it a base_url, and set its key.")]
        if spec.discovery and spec.discovery.record:
            answer = await client.replicas.look_up(spec.discovery.record)
            if not answer.addresses:
                message = f"{label} has no replicas: their lookup failed with {answer.problem}."
                return [
                    Finding(
                        "deployments", "problem", message, "Check its DNS name, and that a server is ready."
                    )
                ]
            names = [
                spec.name + REPLICA_MARK + each for each in answer.addresses[: spec.discovery.max_replicas]
            ]
        return await asyncio.gather(*(call(model, spec, name) for name in names))

    async with ProviderClient() as client:
        checks = (check(m, spec) for m in policy.models.values() for spec in m.deployments if spec.enabled)
        findings = [finding for each in await asyncio.gather(*checks) for finding in each]
    if policy.looper_integration and policy.looper_integration.endpoint:
        message = "The loopers' endpoint was not called."
        findings.append(
            Finding("deployments", "unchecked", message, "Try a looper's route with `selector route`.")
        )
    return findings


async def _call(
    client: ProviderClient, model: Model, spec: Deployment, name: str, timeout_s: float
) -> Finding:
    label = f"{model.name}/{name}"
    api = MESSAGES if model.api_format == "anthropic" else CHAT
    chat = {"messages": [{"role": "user", "content": "Say OK."}]}
    http, problem = await _post(client, spec, name, api, chat | {"max_tokens": _MAX_TOKENS}, timeout_s)
    if problem == "client_error" and b"max_completion_tokens" in http.error_body:  # OpenAI's reasoning models
        body = chat | {"max_completion_tokens": _MAX_TOKENS}
        http, problem = await _post(client, spec, name, api, body, timeout_s)
    # A policy does not say which of its models only embed.
    if api is CHAT and http.http_status in (400, 403, 404, 405, 501):
        embedding, refusal = await _post(client, spec, name, EMBEDDINGS, {"input": "OK"}, timeout_s)
        if refusal is None:
            message = f"{label} refused a chat, and gave an embedding in {embedding.elapsed_ms():.0f} ms."
            return Finding("deployments", "ok", message)
    if problem is None:
        return Finding("deployments", "ok", f"{label} answered in {http.elapsed_ms():.0f} ms.")
    # The provider's own words are left out, since some quote the key.
    message = f"{label} failed with {problem}" + (f" (HTTP {http.http_status})." if http.http_status else ".")
    remedy = _REMEDIES.get(problem, "Read the server's log, or the provider's status page.")
    return Finding("deployments", "warning" if problem == "rate_limited" else "problem", message, remedy)


async def _post(
    client: ProviderClient, spec: Deployment, name: str, api: Api, body: dict[str, Any], timeout_s: float
) -> tuple[HttpCall, str | None]:
    """The call, and its problem if it had one."""
    assert spec.address
    headers = {"content-type": "application/json"}
    if api is MESSAGES:
        headers["anthropic-version"] = "2023-06-01"
    data, http = orjson.dumps(body | {"model": spec.provider_model_id}), HttpCall()
    try:
        async with asyncio.timeout(timeout_s):
            url = spec.address.url(api.path)
            await http.send_to(client, spec, name, url, {**headers, **spec.address.headers}, data)
            reply = orjson.loads(await http.read(_MAX_REPLY_BYTES))
    except CallFailed as failure:
        return http, failure.problem
    except TimeoutError:
        return http, "timeout"
    except orjson.JSONDecodeError:
        return http, "not_an_answer"
    finally:
        http.close()
    key = {CHAT: "choices", MESSAGES: "content", EMBEDDINGS: "data"}[api]
    return http, None if isinstance(reply, dict) and key in reply else "not_an_answer"
