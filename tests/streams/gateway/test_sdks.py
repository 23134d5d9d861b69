"""The real SDKs through one standalone gateway. Tests that make a model fail have models of their own."""

import json
import socket
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import anthropic
import openai
import pytest
import yaml

from harness import wire_formats
from harness.builders import document
from harness.model_server import Say, model_server
from harness.rig import start_gateway, until
from tests.gateways import HELLO, attempts, chat, plugins, route, sdks

PROVIDER_KEY = "sk-provider-secret"
ERROR_EVENT = b'data: {"error": {"type": "overloaded_error", "message": "busy"}}\n\n'
# What a first choice does before any token, and how that is counted.
EARLY_FAULTS = {
    "refused": (429, "rate_limited"),
    "revoked": (401, "unauthorized"),
    "down": (500, "server_error"),
    "moved": (307, "server_error"),
    "gone": ("disconnect", "disconnected"),
    "silent": (Say("a", events=1, then="hang"), "timeout"),
    "empty": (Say("a", events=1), "disconnected"),
    "errs": (Say("a", events=1, then=ERROR_EVENT), "server_error"),
}
LATE_FAULTS = {"ends": None, "drops": "disconnect", "stalls": "hang", "tears": b'data: {"cho'}
APIS = ("chat", "responses", "messages")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGMAAQAABQABDQottAAAAABJRU5ErkJggg=="
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


@pytest.fixture(scope="module")
def provider():
    with model_server() as server:
        yield server


@pytest.fixture(scope="module")
def gateway(provider, tmp_path_factory):
    def model(count=1, **keys):
        backend = {"base_url": provider.base_url, "api_key": PROVIDER_KEY, "region": "us"}
        return {"price": 1, "backend_refs": [backend | {"name": f"b{n}"} for n in range(count)]} | keys

    names = [
        *EARLY_FAULTS,
        "spare",
        "picky",
        "left",
        "only429",
        "only401",
        "only504",
        "chat_only",
        "flood",
        "vectors",
        "stored",
        "metered",
        "helper",
    ]
    models = {name: model() for name in names}
    for name in (f"{api}-{fault}" for api in APIS for fault in LATE_FAULTS):
        models[name] = model(api_format="anthropic" if name.startswith("messages") else "openai")
    models |= {
        "plain": model(provider_model_id="plain-1", capabilities=["chat"], context_window_size=1000),
        "able": model(capabilities=["tools", "vision"], context_window_size=2000),
        "claude": model(api_format="anthropic", context_window_size=2000),
        "qwen": model(reasoning={"family": "qwen3"}),
        "pair": model(2),
        "unplaced": {},
    }
    edits = plugins(
        system_prompt={"system_prompt": "Be brief."},
        request_params={"max_tokens_limit": 50, "blocked_params": ["seed"]},
    )
    blocking = {"rules": {"type": "keyword", "name": "bad"}, "priority": 9}
    helped = {"type": "prompt", "prompt": {"model": "helper", "instructions": "Choose."}}
    routes = [
        route("main", "unplaced", "plain", "able", "claude", priority=1),
        route("blocked", plugins=plugins(fast_response={"message": "Not here."}), **blocking),
        route("edited", "able", "claude", plugins=edits),
        route("panel", "plain", "able", algorithm={"type": "ratings"}),
        route("helped", "plain", "able", algorithm=helped),
        route("thinking", modelRefs=[{"model": "qwen", "use_reasoning": True}]),
        route("direct", "qwen"),
        *(
            route(f"after-{name}", name, "spare")
            for name in (*EARLY_FAULTS, "picky", "chat_only", "vectors", "stored")
        ),
    ]
    limits = {
        "caller": {},
        "limited": {"rpm": 1},
        "poor": {"budget": {"amount": 0.00001, "period": "month"}},
        "narrow": {"routes": ["direct"]},
        "kept": {"routes": ["edited"]},
        "thrifty": {"budget": {"amount": 0.01, "period": "month"}},
        "european": {"regions": ["eu"]},
    }
    tenants = [
        {"name": name, "api_key_sha256": sha256(f"{name}-key".encode()).hexdigest()} | keys
        for name, keys in limits.items()
    ]
    signals = {"keywords": [{"name": "bad", "keywords": ["forbidden"]}]}
    config = tmp_path_factory.mktemp("gateway") / "policy.yaml"
    config.write_text(
        yaml.safe_dump(document(models, tenants=tenants, routing={"decisions": routes, "signals": signals}))
    )
    flags = ["--first-token-timeout", 1, "--reply-timeout", 2, "--idle-timeout", 2, "--max-body-mb", 1]
    with start_gateway(config, "--standalone", *flags) as gateway:
        yield gateway
        log = gateway.log.read_text()
        assert not any(
            secret in log for secret in (PROVIDER_KEY, "-key", "hello", "Traceback", "failed with")
        ), log


def words(gateway, api, model, text="hello", key="caller-key"):
    """The pieces of text in a stream."""
    openai_sdk, anthropic_sdk = sdks(gateway, key)
    messages = [{"role": "user", "content": text}]
    if api == "chat":
        stream = openai_sdk.chat.completions.create(model=model, messages=messages, stream=True)
        yield from (chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content)
    elif api == "responses":
        stream = openai_sdk.responses.create(model=model, input=text, stream=True)
        yield from (event.delta for event in stream if event.type == "response.output_text.delta")
    else:
        with anthropic_sdk.messages.stream(model=model, messages=messages, max_tokens=9) as stream:
            yield from stream.text_stream


def test_only_the_models_name_and_the_key_change(gateway, provider):
    provider.script["plain-1"] = Say("hi", headers={"x-request-id": "theirs", "set-cookie": "a=b"})
    extra = {"top_k": 3, "tenant": "narrow", "route": "panel", "base_url": "http://127.0.0.1:9"}
    trace = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", "cookie": "mine"}
    text, headers = chat(sdks(gateway)[0], extra_body=extra, extra_headers=trace)
    seen = provider.calls[-1]
    assert (text, seen.path, seen.body) == (
        "hi",
        "/v1/chat/completions",
        {"model": "plain-1", "messages": HELLO} | extra,
    )
    assert (seen.headers["authorization"], seen.headers["traceparent"]) == (
        f"Bearer {PROVIDER_KEY}",
        trace["traceparent"],
    )
    assert (
        "caller-key" not in str(seen.headers) and "cookie" not in seen.headers and "set-cookie" not in headers
    )
    told = [headers[name] for name in ("model", "deployment", "reason", "decided-by", "x-request-id")]
    assert told == ["plain", "b0", "declared_order", "gateway", "theirs"]


def test_a_stream_is_relayed_byte_for_byte(gateway, provider):
    provider.script["able"] = say = Say("один два três", gap_s=0.01)
    body = {"model": "able", "messages": HELLO, "stream": True}
    status, text = gateway.get("/v1/chat/completions", json.dumps(body).encode(), {"api-key": "caller-key"})
    assert (status, text.encode()) == (200, b"".join(wire_formats.events("", body, say)))
    assert provider.calls[-1].body == body


@pytest.mark.parametrize("api", APIS)
def test_each_api_streams_from_a_model_that_speaks_it(gateway, provider, api):
    provider.script.update({"plain-1": "from plain", "claude": "from claude"})
    assert list(words(gateway, api, "auto")) == ["from ", "claude" if api == "messages" else "plain"]
    assert provider.calls[-1].path.endswith("completions" if api == "chat" else api)


def test_tools_images_and_embeddings(gateway, provider):
    openai_sdk, anthropic_sdk = sdks(gateway)
    provider.script.update(dict.fromkeys(("able", "claude"), Say(tool_calls=[("c1", "look", '{"at": 1}')])))
    with openai_sdk.chat.completions.stream(
        model="main", messages=HELLO, tools=[TOOL | {"function": TOOL["function"] | {"strict": True}}]
    ) as stream:
        assert (
            stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments == '{"at": 1}'
        )
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}
    assert chat(openai_sdk, messages=[{"role": "user", "content": [image]}])[1]["model"] == "able"
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    reply = anthropic_sdk.messages.create(
        model="auto", max_tokens=9, tools=tools, messages=[{"role": "user", "content": [image]}]
    )
    headers = provider.calls[-1].headers
    assert (reply.content[0].input, headers["x-api-key"], "anthropic-version" in headers) == (
        {"at": 1},
        PROVIDER_KEY,
        True,
    )
    # The batch is longer than the model's window, and none of its inputs is.
    assert openai_sdk.embeddings.create(model="plain", input=["some words " * 100] * 50).data[
        0
    ].embedding == [0.5, 0.25]


@pytest.mark.parametrize("name", EARLY_FAULTS)
def test_a_fault_before_the_first_token_goes_unseen(gateway, provider, name):
    provider.script[name], status = EARLY_FAULTS[name]
    text, headers = chat(sdks(gateway)[0], f"after-{name}", stream=True)
    assert (text, headers["model"], headers["attempts"]) == ("spare answers", "spare", "2")
    assert attempts(gateway, name) == {status: 1}


@pytest.mark.parametrize("api", APIS)
def test_a_stream_that_breaks_is_an_error_and_a_failure(gateway, provider, api):
    def check(fault):
        provider.script[name := f"{api}-{fault}"] = Say(
            "a b c d e f", events=4, then=LATE_FAULTS[fault], gap_s=0.01
        )
        stream = words(gateway, api, name)
        assert next(stream) == "a "
        with pytest.raises((openai.APIError, anthropic.APIStatusError), match="broke off"):
            list(stream)
        assert attempts(gateway, name) == {"timeout" if fault == "stalls" else "disconnected": 1}

    with ThreadPoolExecutor() as pool:
        list(pool.map(check, LATE_FAULTS))


def test_a_caller_who_leaves_cancels_the_call(gateway, provider):
    provider.script["left"] = [Say("word " * 500, gap_s=0.02), "hang"]
    client = sdks(gateway)[0]
    with client.chat.completions.create(model="left", messages=HELLO, stream=True) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        chat(client, "left", timeout=0.2)
    until(lambda: provider.inflight == 0 and attempts(gateway, "left") == {"cancelled": 2}, 1.5)


def test_a_reader_that_stops_holds_back_only_its_own_stream_and_is_cut_off(gateway, provider):
    provider.script["flood"] = Say("a", events=2, then=b": %s\n\n" % (b"x" * 100_000) * 600)
    body = json.dumps({"model": "flood", "messages": HELLO, "stream": True}).encode()
    request = urllib.request.Request(f"{gateway.url}/v1/chat/completions", body, {"x-api-key": "caller-key"})
    with urllib.request.urlopen(request):
        assert chat(sdks(gateway)[0], "spare")[0] == "spare answers"
        time.sleep(1)
        assert provider.inflight == 1  # the gateway has not taken the 60 MB in
        until(lambda: attempts(gateway, "flood") == {"cancelled": 1})


def test_a_connection_that_never_asks_is_closed(gateway):
    with socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2])), 10) as connection:
        connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nAuthorization: Bearer caller-key")
        assert connection.recv(1) == b""


def test_the_callers_own_fault_is_relayed_and_tried_nowhere_else(gateway, provider):
    provider.script["picky"] = (400, b'{"error": {"message": "top_p is too high", "code": "bad"}}', {})
    with pytest.raises(openai.BadRequestError, match="top_p is too high"):
        chat(sdks(gateway)[0], "after-picky")
    assert provider.calls[-1].body["model"] == "picky"


def test_a_server_without_the_responses_api_is_passed_over_and_not_blamed(gateway, provider):
    provider.script["chat_only"] = 404
    assert (
        sdks(gateway)[0].responses.create(model="after-chat_only", input="hello").output_text
        == "spare answers"
    )
    assert attempts(gateway, "chat_only") == {"client_error": 1}


def test_a_response_is_continued_where_it_was_made(gateway):
    create = sdks(gateway)[0].responses.with_raw_response.create
    first = create(model="pair", input="hello")
    later = [create(model="pair", input="more", previous_response_id=first.parse().id) for _ in range(12)]
    assert len({each.headers["x-selector-deployment"] for each in (first, *later)}) == 1


@pytest.mark.parametrize("sdk", [openai, anthropic])
@pytest.mark.parametrize(
    ("key", "model", "text", "status", "kind"),
    [
        ("wrong", "auto", "hi", 401, "AuthenticationError"),
        ("caller", "nothing", "hi", 404, "NotFoundError"),
        ("narrow", "main", "hi", 404, "NotFoundError"),
        ("narrow", "claude", "hi", 404, "NotFoundError"),
        ("caller", "main", "many words " * 9000, 400, "BadRequestError"),
        ("caller", "main", "x" * 2**20, 413, "APIStatusError"),
        ("poor", "main", "hi", 429, "RateLimitError"),
        ("european", "main", "hi", 503, "APIStatusError"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_refusal_is_the_sdks_own_exception(gateway, provider, sdk, key, model, text, status, kind):
    openai_sdk, anthropic_sdk = sdks(gateway, f"{key}-key", tenant="caller")
    create = openai_sdk.chat.completions.create if sdk is openai else anthropic_sdk.messages.create
    before = len(provider.calls)
    with pytest.raises(getattr(sdk, kind)) as raised:
        create(model=model, messages=[{"role": "user", "content": text}], max_tokens=99)
    response = raised.value.response
    assert (response.status_code, "retry-after" in response.headers) == (status, status == 429)
    assert (response.json().get("type") == "error") == (sdk is anthropic)
    assert response.json()["error"]["message"] and len(provider.calls) == before


@pytest.mark.parametrize("sdk", [0, 1], ids=["openai", "anthropic"])
def test_an_sdk_does_not_repeat_a_call_that_the_policy_rules_out(gateway, sdk):
    client = sdks(gateway, "european-key")[sdk].with_options(max_retries=2)
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as raised:
        (client.messages if sdk else client.chat.completions).create(
            model="main", messages=HELLO, max_tokens=9
        )
    response = raised.value.response
    assert (response.status_code, response.json()["error"]["type"]) == (503, "invalid_request_error")
    assert response.request.headers["x-stainless-retry-count"] == "0"


@pytest.mark.parametrize(
    ("model", "line", "status"),
    [
        ("only429", 429, 429),
        ("only401", (401, f"Bad key {PROVIDER_KEY}".encode(), {}), 502),
        ("only504", "hang", 504),
    ],
)
def test_when_every_deployment_fails(gateway, provider, model, line, status):
    provider.script[model] = line
    with pytest.raises(openai.APIStatusError) as raised:
        chat(sdks(gateway)[0], model, stream=True)
    response = raised.value.response
    assert (response.status_code, response.headers.get("retry-after")) == (
        status,
        "7" if status == 429 else None,
    )
    assert PROVIDER_KEY not in response.text
    assert response.headers.get("x-should-retry") == ("false" if model == "only401" else None)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"model": 1}',
        b'{"model": "auto"}',
        b'{"model": "auto", "messages": [1]}',
        b"[" * 9999,
    ],
    ids=lambda body: repr(body[:40]),
)
def test_a_body_that_is_no_call(gateway, body):
    for path in ("chat/completions", "messages", "embeddings"):
        assert gateway.get(f"/v1/{path}", body, {"x-api-key": "caller-key"})[0] == 400


def test_a_key_names_its_tenant_and_its_models(gateway):
    client = sdks(gateway, "limited-key", tenant="caller")[0]
    chat(client, "spare")
    with pytest.raises(openai.RateLimitError) as raised:
        chat(client, "spare")
    assert (raised.value.code, 55 <= int(raised.value.response.headers["retry-after"]) <= 60) == (
        "tenant_rpm",
        True,
    )
    for sdk in sdks(gateway, "narrow-key"):
        assert [model.id for model in sdk.models.list()] == ["vllm-sr/auto", "auto", "MoM", "direct", "qwen"]
    assert gateway.get("/v1/models")[0] == 401


def test_a_fixed_response_in_every_api(gateway, provider):
    (openai_sdk, anthropic_sdk), before = sdks(gateway), len(provider.calls)
    messages = [{"role": "user", "content": "forbidden"}]
    with openai_sdk.responses.stream(model="auto", input="forbidden") as stream:
        texts = [stream.get_final_response().output_text, chat(openai_sdk, messages=messages)[0]]
    texts.append(openai_sdk.responses.create(model="auto", input="forbidden").output_text)
    texts.append(anthropic_sdk.messages.create(model="auto", messages=messages, max_tokens=9).content[0].text)
    texts += ["".join(words(gateway, api, "auto", "forbidden")) for api in APIS]
    assert (texts, len(provider.calls)) == (["Not here."] * 7, before)


def test_plugins_and_reasoning_controls_reach_the_provider(gateway, provider):
    openai_sdk, anthropic_sdk = sdks(gateway)
    chat(openai_sdk, "edited", seed=1, max_tokens=900)
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    assert provider.calls[-1].body == {"model": "able", "messages": messages, "max_tokens": 50}
    anthropic_sdk.messages.create(model="edited", messages=HELLO, max_tokens=7, system="Mine.")
    assert (provider.calls[-1].body["system"], provider.calls[-1].body["max_tokens"]) == (
        "Be brief.\n\nMine.",
        7,
    )
    for model, expected in (
        ("thinking", {"enable_thinking": True}),
        ("direct", {"enable_thinking": False}),
        ("qwen", None),
    ):
        chat(openai_sdk, model)
        assert provider.calls[-1].body.get("chat_template_kwargs") == expected


def test_a_looper_and_a_helper_call_the_backends_themselves(gateway, provider):
    verdict = '<think>{hm}</think>\n```json\n{"selected_model": "able", "rationale": "r"}\n```'
    provider.script.update({"plain-1": "one, ", "able": "two", "helper": verdict})
    client = sdks(gateway)[0]
    reply = client.chat.completions.create(model="panel", messages=HELLO)
    assert ([choice.message.content for choice in reply.choices], reply.usage.total_tokens) == (
        ["one, ", "two"],
        30,
    )
    assert chat(client, "panel", stream=True)[0] == "one, two"
    text, headers = chat(client, "helped")
    assert (text, headers["reason"]) == ("two", "helper_choice")


def test_a_tenant_that_pins_a_model_keeps_its_routes_plugins(gateway, provider):
    chat(sdks(gateway, "kept-key")[0], "able", max_tokens=900)
    assert (provider.calls[-1].body["max_tokens"], provider.calls[-1].body["messages"][0]["content"]) == (
        50,
        "Be brief.",
    )


def test_embeddings_go_to_one_model_of_their_route(gateway, provider):
    provider.script["vectors"] = 500
    with pytest.raises(openai.InternalServerError):
        sdks(gateway)[0].embeddings.create(model="after-vectors", input="hello")
    until(lambda: "vectors/b0 ended as server_error (HTTP status 500)" in gateway.log.read_text())


def test_a_callers_fault_in_a_stream_or_about_a_stored_item_is_relayed(gateway, provider):
    too_long = b'data: {"error": {"message": "It is too long.", "code": 400}}\n\n'
    provider.script["stored"] = [
        Say("a", events=1, then=too_long),
        (404, b'{"error": {"message": "No such file."}}', {}),
    ]
    client = sdks(gateway)[0]
    with pytest.raises(openai.BadRequestError, match="too long"):
        chat(client, "after-stored", stream=True)
    with pytest.raises(openai.NotFoundError, match="No such file"):
        chat(
            client,
            "after-stored",
            [{"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]}],
        )
    assert attempts(gateway, "stored") == {"client_error": 2}


def test_a_budget_counts_every_reply_and_the_usage_that_a_caller_does_not_wait_for(gateway, provider):
    client = sdks(gateway, "thrifty-key")[0]
    with pytest.raises(openai.RateLimitError, match=r"0\.01 is left"):
        chat(client, "metered", n=2, max_tokens=6000)
    with pytest.raises(openai.BadRequestError, match="true or false"):
        chat(client, "metered", extra_body={"stream": 1})
    provider.script["metered"] = Say("a", usage=(1, 20_000), gap_s=0.2)
    with client.chat.completions.create(model="metered", messages=HELLO, stream=True) as stream:
        next(chunk for chunk in stream if chunk.choices[0].finish_reason)
    until(lambda: attempts(gateway, "metered"))
    with pytest.raises(openai.RateLimitError):
        chat(client, "metered")
