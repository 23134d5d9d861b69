"""The executor, against a model server on loopback."""

import asyncio
import json
import os
from types import SimpleNamespace

import pytest

from harness.builders import Driver, calling
from harness.model_server import FAULTS, Say, model_server
from selector import Completion, Request, Started
from selector.model.jobs import NeedsJob
from streams.providers.http import ProviderClient
from streams.runner import policies
from streams.runner.admissions import Asker
from streams.runner.calls import execute
from streams.runner.context import RunnerContext
from streams.runner.policies import Policies
from streams.runner.results import ResultJobs
from streams.runner.selections import Selections
from streams.wire.job_headers import JobHeader
from tests.loopers import TOOLS, job_for, member

GOOD = Say("fine", logprobs=[-0.1])
BLOCKS = {
    "confidence": {},
    "ratings": {},
    "remom": {"breadth_schedule": [2], "model_distribution": "round_robin", "synthesis_model": "b"},
    "fusion": {"model": "b", "min_successful_responses": 1, "max_concurrent": 1},
    "workflows": {"roles": [{"name": "draft", "models": ["a", "b"]}], "final": {"model": "b"}},
}
OUTCOMES = {
    429: ("rate_limited", None),
    500: ("server_error", None),
    "hang": ("timeout", None),
    "broken_json": ("server_error", "bad_reply"),
    "oversized": ("server_error", "too_large"),
    "compressed": ("server_error", "too_large"),
    "disconnect": ("disconnected", None),
    307: ("server_error", "redirected"),
    401: ("unauthorized", None),
}


def run(url, kind, block=None, limits=None, **setting):
    job = job_for(
        kind, block, limits={"endpoint": url, "max_response_bytes_mb": 1} | (limits or {}), **setting
    )
    events = []

    async def main():
        async with ProviderClient() as session:
            return await execute(job, session, events.append)

    result = asyncio.run(main())
    # Whatever happened, each model call opened one lease and then closed it.
    for call in result["calls"]:
        kinds = [type(event) for event in events if event.request_id == call["id"]]
        assert kinds == ([Started, Completion] if "model" in call else [])
    return result, [event for event in events if isinstance(event, Completion)]


def test_an_endpoint_that_is_down_is_named_and_bills_nothing():
    with model_server() as gone:
        pass
    result, _ = run(gone.url, "fusion", BLOCKS["fusion"], pool="ab")
    assert (result["message"], result["unmetered_calls"]) == (
        "0 of the 1 answers needed came in (unreachable).",
        0,
    )


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ((429, b'{"error": {"code": "insufficient_quota", "message": "SECRET"}}', {}), "quota_exhausted"),
        ((403, b'{"error": {"code": "content_filter", "message": "SECRET"}}', {}), "client_error"),
        ((400, b"{}", {"x-amzn-ErrorType": "ServiceQuotaExceededException:SECRET"}), "rate_limited"),
        ((429, b'{"error": {"code": "insufficient_quota"}' + b" " * 2**22 + b"}", {}), "rate_limited"),
        ((404, b"\xffSECRET", {}), "model_not_found"),
    ],
    ids=["quota", "filter", "header", "too_long", "not_json"],
)
def test_the_cause_is_read_from_a_bounded_error_body(line, outcome):
    with model_server() as server:
        server.script["a"] = line
        result, completions = run(server.url, "ratings", pool="a")
    assert [result["calls"][0]["status"], completions[0].outcome()] == [outcome] * 2
    assert "SECRET" not in str(result) + completions[0].model_dump_json()


def outcomes(result):
    return [(call["status"], call.get("problem")) for call in result["calls"]]


@pytest.mark.parametrize("on_error", ["skip", "fail"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", BLOCKS)
def test_each_fault(server, kind, fault, on_error):
    server.script |= {"a": fault, "b": GOOD}
    limits = {"timeout_seconds": 0.4 if fault == "hang" else 30}
    result, _ = run(server.url, kind, BLOCKS[kind] | {"on_error": on_error}, limits, pool="ab")
    assert outcomes(result)[0] == OUTCOMES[fault]
    if on_error == "skip":
        assert result["response"]["choices"][0]["message"]["content"] == "fine"
    else:
        assert (result["status"], result["reason"]) == ("error", "call_failed")


@pytest.mark.parametrize("fault", ["compressed", "disconnect", 307, 401])
def test_rarer_faults(server, fault):
    server.script["a"] = fault
    result, _ = run(server.url, "ratings", pool="a")
    assert (outcomes(result), len(server.calls)) == ([OUTCOMES[fault]], 1)


def test_what_is_sent_and_reported(server, monkeypatch):
    headers = {"X-RateLimit-Remaining-Requests": "3", "Set-Cookie": "id=1"}
    server.script |= {"a": Say("x", usage=(7, 3), delay_s=0.05, headers=headers), "b": 429}
    pool = [member("a", choice={"deployment": "é\r\nx: y", "reasoning_effort": "high"}), "b"]
    with model_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.base_url)
        monkeypatch.setenv("no_proxy", "")
        limits = {"headers": {"Authorization": "Bearer k"}}
        _, (first, second) = run(
            server.url, "ratings", {"max_concurrent": 1}, limits, pool=pool, request={"max_output_tokens": 9}
        )
    body, sent, _ = server.calls[0]
    assert body == {
        "model": "a",
        "messages": [{"role": "user", "content": "Q?"}],
        "max_completion_tokens": 9,
        "reasoning_effort": "high",
    }
    assert (sent["authorization"], sent["x-selector-deployment"]) == ("Bearer k", "%C3%A9%0D%0Ax:%20y")
    assert (proxy.calls, "cookie" in server.calls[1].headers) == ([], False)
    assert (
        first.request_id,
        first.model,
        first.reasoning_effort,
        first.input_tokens,
        first.output_tokens,
    ) == ("j.1", "a", "high", 7, 3)
    assert (first.headers, first.duration_ms >= 49) == ({"x-ratelimit-remaining-requests": "3"}, True)
    assert (second.deployment, second.status, second.http_status, second.headers) == (
        "b-1",
        "rate_limited",
        429,
        {"retry-after": "7"},
    )


def test_the_verifier_gets_no_key_and_has_its_own_limits(server):
    server.script["/verify"] = ["hang", b'{"confidence": 1}' + b" " * 99, 0.9]
    block = {
        "confidence_method": "automix_entailment",
        "verifier_server_url": f"{server.base_url}/",
        "verifier_timeout_seconds": 0.4,
        "max_response_bytes": 99,
    }
    result, _ = run(server.url, "confidence", block, {"headers": {"Authorization": "k"}})
    assert [attempt.get("problem") for attempt in result["trace"]["attempts"]] == [
        "timeout",
        "too_large",
        None,
    ]
    assert {(seen.path, "authorization" in seen.headers) for seen in server.calls} == {
        ("/v1/chat/completions", True),
        ("/verify", False),
    }


def test_concurrency_is_bounded(server):
    server.script |= dict.fromkeys("abcde", Say("x", delay_s=0.1))
    result, _ = run(server.url, "ratings", {"max_concurrent": 2}, pool="abcde")
    assert (server.peak_inflight, result["response"]["model"]) == (2, "a,b,c,d,e")


@pytest.mark.parametrize(
    ("block", "limits", "problem", "reason"),
    [
        ({"min_successful_responses": 1}, {}, "not_needed", "synthesized"),
        ({"round_timeout_seconds": 0.4}, {}, "round_timeout", "synthesized"),
        ({}, {"job_timeout_seconds": 0.4}, "job_timeout", "earlier_round"),
        ({"on_error": "fail"}, {"job_timeout_seconds": 0.4}, "job_timeout", "job_timeout"),
    ],
)
def test_a_call_that_is_no_longer_wanted_is_cancelled(server, block, limits, problem, reason):
    server.script["a"] = "hang"
    result, _ = run(server.url, "remom", BLOCKS["remom"] | block, limits)
    assert (outcomes(result)[0], result["reason"], result["unmetered_calls"]) == (
        ("cancelled", problem),
        reason,
        1,
    )


def test_a_job_with_no_time_left_sends_nothing():
    job = job_for("ratings")
    job.time_out(whole_job=True)
    job.next_round()
    assert (job.due(), job.next_round(), job.result()["reason"]) == ([], None, "job_timeout")


def test_cancelling_the_job_closes_its_leases_and_connections(server):
    server.script |= dict.fromkeys("abc", "hang")
    events = []

    async def until(inflight):
        async with asyncio.timeout(10):
            while server.inflight != inflight:
                await asyncio.sleep(0.01)

    async def main():
        async with ProviderClient() as session:
            task = asyncio.create_task(
                execute(job_for("ratings", limits={"endpoint": server.url}), session, events.append)
            )
            await until(3)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            await until(0)

    asyncio.run(main())
    assert [getattr(event, "status", "started") for event in events] == ["started"] * 3 + ["cancelled"] * 3


def helped(server, helper=None, **block):
    algorithm = {"type": "prompt", "prompt": {"model": "H", "instructions": "Choose."} | block}
    models = {"A": IN_EU, "B": IN_EU, "H": helper or {}}
    return Driver(models, algorithm, [{"model": "A"}, {"model": "B"}], **calling(server.url))


def in_runner(decided_by, run_by, step, job_models, work):
    """What `work(context, job header)` gives in a runner that has only one policy, and the calls' reports."""
    version = decided_by.engine.policy.version
    job_header = JobHeader(
        version=1,
        step=step,
        recipe="default",
        route="r",
        policy_version=version,
        offset=0,
        crew=job_models,
    )

    async def main():
        async with ProviderClient() as session:
            context = RunnerContext(None, Policies(run_by.engine.policy), None, None, session)
            context.write = lambda *_: asyncio.sleep(0, 0)  # a looper's steps
            return await work(context, job_header), [
                context.reports.get_nowait()[1] for _ in range(context.reports.qsize())
            ]

    return asyncio.run(main())


def ask_helper(decided_by, run_by, **fields):
    request = Request(request_id="q", prompt="hi", **fields)
    with pytest.raises(NeedsJob) as raised:
        decided_by.engine.route(request, decided_by.now, can_wait=True)
    return in_runner(
        decided_by,
        run_by,
        "prompt",
        raised.value.job_models,
        lambda context, job_header: Selections(context, None).find(request, job_header, Asker("q", 0, 0, "")),
    )


def test_a_helper_that_hangs_is_reported_as_a_timeout(server):
    server.script["H"] = "hang"
    driver = helped(server, timeout_seconds=0.05)
    found, (_, completion) = ask_helper(driver, driver)
    assert (found.failure, completion.status) == ("selector_timeout", "timeout")


def loop(decided_by, run_by, **fields):
    request = Request(request_id="q", prompt="hi", **fields)
    job = SimpleNamespace(record=SimpleNamespace(partition=0), admitted=lambda: None)
    job_models = decided_by.engine.route(request, decided_by.now)["job"]
    return in_runner(
        decided_by,
        run_by,
        "looper",
        job_models,
        lambda context, job_header: ResultJobs(context, None, None, None, None)._result(
            request, job, job_header
        ),
    )[0]


IN_EU = {"backend_refs": [{"name": "one", "region": "eu"}]}
ASKER = {"region": "eu", "tenant": "t", "data_class": "secret"}
CHANGES = [
    ({"price": 1}, True),
    ({"backend_refs": [{"name": "one", "region": "us"}, {"name": "two", "region": "eu"}]}, False),
    ({"tenants": ["other"]}, False),
    ({"data_classes": ["public"]}, False),
]


@pytest.fixture
def no_catching_up(monkeypatch):
    monkeypatch.setattr(policies, "_CATCH_UP_S", 0)


@pytest.mark.parametrize("name", "AJ")
@pytest.mark.parametrize(("change", "is_allowed"), CHANGES)
def test_a_jobs_models_are_checked_again_under_another_policy(
    server, no_catching_up, name, change, is_allowed
):
    fusion = {"type": "fusion", "fusion": {"model": "J"}}
    old, new = (
        Driver({"A": IN_EU, "J": IN_EU} | {name: keys}, fusion, [{"model": "A"}], **calling(server.url))
        for keys in (IN_EU, IN_EU | change)
    )
    reason = loop(old, new, **ASKER)["reason"]
    assert (reason, len(server.calls)) == (("synthesized", 3) if is_allowed else ("policy_changed", 0))


@pytest.mark.parametrize(("change", "is_allowed"), CHANGES)
def test_a_helper_is_checked_again_under_another_policy(server, no_catching_up, change, is_allowed):
    server.script["H"] = Say('{"selected_model": "B", "rationale": "x"}')
    found, _ = ask_helper(helped(server, IN_EU), helped(server, IN_EU | change), tools=TOOLS, **ASKER)
    assert (found.chosen, found.failure) == (("B", None) if is_allowed else (None, "selector_unavailable"))
    assert ["tools" in seen.body for seen in server.calls] == [False] * is_allowed


def test_a_verifier_is_checked_again_under_another_policy(server, no_catching_up):
    block = {"confidence_method": "automix_entailment", "verifier_server_url": server.base_url}
    old, new = (
        Driver(
            {"A": IN_EU},
            {"type": "confidence", "confidence": block | {"verifier_region": region}},
            **calling(server.url),
        )
        for region in ("eu", "us")
    )
    assert (loop(old, new, **ASKER)["reason"], server.calls) == ("policy_changed", [])


def test_the_runner_accepts_a_panel_that_is_one_short(server):
    block = {"analysis_models": ["A", "B"], "min_successful_responses": 1}
    driver = Driver({"A": {}, "B": {}}, {"type": "fusion", "fusion": block}, **calling(server.url))
    driver.end(model="A", http_status=429)
    assert loop(driver, driver)["message"] == "B judged 1 of 2 answers."


def tool(name):
    return {"type": "function", "function": {"name": name}}


def plugged(server, algorithm, **plugins):
    route = {"plugins": [{"type": kind, "configuration": keys} for kind, keys in plugins.items()]}
    return Driver({"A": {}}, algorithm, route=route, **calling(server.url))


@pytest.mark.parametrize(
    ("lists", "offered", "is_forced"),
    [
        ({"block_tools": ["shell"]}, ["look", "mail"], False),
        ({"allow_tools": ["shell", "look"], "block_tools": ["look"]}, ["shell"], True),
        ({"allow_tools": ["other"]}, [], False),
    ],
)
def test_a_looper_offers_only_the_tools_that_its_route_allows(server, lists, offered, is_forced):
    driver = plugged(server, {"type": "confidence"}, tools={"mode": "filtered"} | lists)
    loop(driver, driver, tools=[tool("look"), tool("shell"), tool("mail")], tool_choice=tool("shell"))
    body = server.calls[0].body
    assert (body.get("tools", []), "tool_choice" in body) == ([tool(name) for name in offered], is_forced)


@pytest.mark.parametrize(
    ("block", "budget"), [({}, 100), ({"max_completion_tokens": 500}, 100), ({"max_completion_tokens": 7}, 7)]
)
def test_request_params_hold_for_every_call(server, block, budget):
    params = {"blocked_params": ["temperature", "max_completion_tokens"], "max_tokens_limit": 100}
    driver = plugged(
        server, {"type": "remom", "remom": {"breadth_schedule": [1]} | block}, request_params=params
    )
    loop(driver, driver, temperature=1.9, max_output_tokens=3)
    sent = [(seen.body["max_completion_tokens"], "temperature" in seen.body) for seen in server.calls]
    assert sent == [(budget, False)] * 2


def refusing(body):
    """A reasoning model, which takes neither of these."""
    for name in ("logprobs", "temperature"):
        if name in body:
            error = {
                "message": f"Unsupported parameter: '{name}'.",
                "param": name,
                "code": "unsupported_parameter",
            }
            return 400, json.dumps({"error": error}).encode(), {}
    return '{"confidence": 0.9}'


def test_a_parameter_that_the_model_refuses_is_left_out_from_then_on(server):
    server.script["a"] = refusing
    result, _ = run(
        server.url,
        "confidence",
        {"confidence_method": "self_verify"},
        request={"prompt": "Q", "temperature": 1},
    )
    assert (result["reason"], [call["model"] for call in result["calls"]]) == ("accepted", ["a", "a"])
    assert ["temperature" in seen.body for seen in server.calls] == [True, False, False]
    assert run(server.url, "confidence")[0]["trace"]["attempts"][0]["problem"] == "no_logprobs"


def test_an_error_that_only_quotes_a_parameters_name_teaches_nothing(server):
    server.script["a"] = 400, b"Invalid role 'temperature'. Supported roles are user and system.", {}

    async def main():
        async with ProviderClient() as client:
            job = job_for(
                "ratings",
                limits={"endpoint": server.url},
                pool="a",
                request={"prompt": "Q", "temperature": 0},
            )
            await execute(job, client, lambda _: None)
            return client.refused

    assert (asyncio.run(main()), len(server.calls)) == ({}, 2)


@pytest.mark.parametrize(
    ("http_status", "code", "expected"),
    [
        (429, "insufficient_quota", ("quota_exhausted", "insufficient_quota")),
        (400, "context_length_exceeded", ("client_error", "context_length_exceeded")),
        (400, "the prompt, quoted", ("client_error", None)),
    ],
)
def test_the_providers_error_code_is_in_the_result(server, http_status, code, expected):
    server.script["a"] = http_status, json.dumps({"error": {"code": code}}).encode(), {}
    (call,) = run(server.url, "ratings", pool="a")[0]["calls"]
    assert (call["status"], call.get("error_code")) == expected


SIGNED = {
    "id": "c",
    "type": "function",
    "function": {"name": "f", "arguments": "{"},
    "extra_content": {"google": {"s": 1}},
}


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        (
            {"tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "f", "input": "ls"}}]},
            "tool_calls",
        ),
        ({"tool_calls": [SIGNED]}, "length"),
        ({"refusal": "I cannot."}, "stop"),
        ({"content": "4", "reasoning_content": "2 + 2"}, "stop"),
    ],
)
def test_an_answer_is_passed_on_as_it_came(server, message, ending):
    server.script["a"] = json.dumps({"choices": [{"message": message, "finish_reason": ending}]}).encode()
    block, request = {"token_filter": "tool_call_args"}, {"prompt": "Q", "tools": TOOLS}
    result, (completion,) = run(server.url, "confidence", block, pool="a", request=request)
    (choice,) = result["response"]["choices"]
    assert (choice["message"], choice["finish_reason"]) == (
        {"role": "assistant", "content": ""} | message,
        ending,
    )
    assert completion.status == "ok"


def test_a_jobs_calls_carry_the_familys_own_parameter(server):
    refs = [{"model": "A", "use_reasoning": True}, {"model": "B"}]
    family = {"reasoning": {"type": "chat_template_kwargs", "parameter": "think"}}
    driver = Driver({"A": family, "B": family}, {"type": "ratings"}, refs, **calling(server.url))
    loop(driver, driver)
    sent = {seen.body["model"]: seen.body["chat_template_kwargs"] for seen in server.calls}
    assert sent == {"A": {"think": True}, "B": {"think": False}}


@pytest.mark.skipif(
    "SELECTOR_TEST_MODEL_URL" not in os.environ, reason="set SELECTOR_TEST_MODEL_URL; see docs/loopers.md"
)
def test_a_real_model():
    def ask(kind, prompt, **block):
        request = {"prompt": prompt, "max_output_tokens": 24}
        return run(
            os.environ["SELECTOR_TEST_MODEL_URL"],
            kind,
            block,
            {"timeout_seconds": 120},
            pool="ab",
            request=request,
        )[0]

    easy = "What is the capital of France?"
    result = ask("ratings", easy)
    assert ["Paris" in choice["message"]["content"] for choice in result["response"]["choices"]] == [
        True,
        True,
    ]
    assert result["usage"]["completion_tokens"] > 0 and result["cost"] > 0
    for method in ("avg_logprob", "margin", "hybrid"):
        result = ask("confidence", easy, confidence_method=method)
        assert (result["reason"], len(result["calls"])) == ("accepted", 1)
    result = ask("confidence", "Tell me a story about a lighthouse.")
    assert (result["reason"], len(result["calls"])) == ("below_threshold", 2)
    result = ask("confidence", easy, json_schema={"type": "object"})
    assert (result["reason"], len(result["calls"])) == ("schema_failed", 2)
