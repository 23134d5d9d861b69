"""An imported LiteLLM config routes as LiteLLM does. `benchmarks/imports.py` asks LiteLLM itself."""

import json
from collections import Counter
from itertools import count

import pytest
import yaml

from harness.builders import policy_of
from selector import Completion, ConfigError, Engine, Request, load_catalog
from selector.config.litellm import from_litellm

CHEAP = {"input_cost_per_token": "1e-6", "output_cost_per_token": 0}
DEAR = {"input_cost_per_token": 1.1e-6, "output_cost_per_token": 0}


def entry(group, model, info=None, **parameters):
    model = model if "/" in model else f"openai/{model}"
    return {"model_name": group, "litellm_params": {"model": model} | parameters, "model_info": info}


def plain(names):
    return [entry(name, name) for name in names]


class Imported:
    def __init__(self, entries, top=None, prices=None, **router_settings):
        proxy = {"model_list": entries, "router_settings": router_settings} | (top or {})
        catalog = load_catalog({"p": json.dumps(prices)} if prices else {})
        self.config, notes = from_litellm(proxy, catalog, "proxy")
        self.notes = "\n".join(notes)
        self.engine = Engine(policy_of(self.config))
        assert self.engine.policy.warnings == ()
        self.now, self._ids = 0.0, map(str, count())

    def ask(self, model=None, **fields):
        return self.engine.route(Request(request_id=next(self._ids), model=model, **fields), self.now)

    def end(self, decision, **fields):
        return self.engine.observe(Completion(request_id=decision["request_id"], **fields), self.now)

    def chain(self, model=None, **fields):
        decision = self.ask(model, preview=True, **fields)
        return " ".join(each["provider_model_id"] for each in (decision, *decision["fallback_chain"]))

    def shares(self, model, draws=2000):
        """The first deployment to serve answers ten times quicker than the others, which must not matter."""
        served = Counter()
        for _ in range(draws):
            self.now += 2
            decision = self.ask(model)
            served[name := decision["provider_model_id"]] += 1
            self.end(decision, ttft_ms=100 if name == next(iter(served)) else 1000)
        return {name: calls / draws for name, calls in served.items()}


@pytest.mark.parametrize("prices", [({}, {}, {}), (CHEAP, DEAR, CHEAP)], ids=["alike", "priced"])
@pytest.mark.parametrize(
    ("parameters", "shares"),
    [
        ([{}, {}, {}], [1 / 3, 1 / 3, 1 / 3]),
        ([{"weight": 1}, {"weight": 6}, {"weight": "3"}], [0.1, 0.6, 0.3]),
        ([{"rpm": 700, "tpm": 1e6}, {"rpm": 200, "tpm": 9e6}, {"rpm": 100}], [0.7, 0.2, 0.1]),
        ([{"tpm": 1000}, {"tpm": 1000}, {"tpm": 2000}], [0.25, 0.25, 0.5]),
        ([{"weight": 1, "rpm": 900}, {"weight": 3}, {"rpm": 900}], [0.25, 0.75, 0]),
        ([{"weight": 0}, {"weight": 0.5}, {"weight": 0.5}], [0, 0.5, 0.5]),
        ([{"order": 2}, {"order": 1}, {}], [0, 1, 0]),
        ([{"order": 1, "weight": 1}, {"order": 1, "weight": 4}, {"order": 2, "weight": 90}], [0.2, 0.8, 0]),
        ([{"order": 1}, {"order": 2, "weight": 5}, {"order": 2, "weight": 5}], [1, 0, 0]),
    ],
)
def test_shares(prices, parameters, shares):
    entries = [entry("chat", n, **a, **b) for n, a, b in zip("abc", prices, parameters, strict=True)]
    imported = Imported([*entries, *plain(["spare"])], fallbacks=[{"chat": ["spare"]}])
    expected = {name: share for name, share in zip("abc", shares, strict=True) if share}
    assert imported.shares("chat") == pytest.approx(expected, abs=0.035)
    assert imported.chain("chat").split()[3:] == ["spare"]


@pytest.mark.parametrize(
    "strategy",
    ["simple-shuffle", "least-busy", "latency-based-routing", "cost-based-routing", "usage-based-routing-v2"],
)
def test_order_and_fallbacks_hold_under_every_strategy(strategy):
    entries = [
        entry("chat", "third", **CHEAP),
        entry("chat", "second", {"order": 2}, **CHEAP),
        entry("chat", "first", order=1, **DEAR),
        entry("spare", "x", **CHEAP),
        entry("spare", "y", **DEAR),
    ]
    imported = Imported(entries, routing_strategy=strategy, fallbacks=[{"chat": ["spare"]}])
    assert imported.shares("chat", 300) == {"first": 1}
    served = []
    while (decision := imported.ask("chat"))["status"] == "selected":
        served.append((decision["provider_model_id"], decision["reason"] == "next_in_order"))
        imported.end(decision, status="rate_limited", retry_after_ms=60_000)
    assert served[:3] == [("first", False), ("second", True), ("third", True)]
    assert sorted(served[3:]) == [("x", True), ("y", True)]


@pytest.mark.parametrize(
    ("settings", "library", "chains"),
    [
        ({"fallbacks": [{"a": ["c", "b"]}]}, {}, {"a": "a c b", "b": "b"}),
        ({}, {"fallbacks": [{"*": ["d"]}]}, {"a": "a d", "d": "d"}),
        ({"fallbacks": [{"*": ["d"]}, {"a": ["b"]}]}, {}, {"a": "a b", "c": "c d"}),
        ({"fallbacks": [{"a": ["b"]}]}, {"default_fallbacks": ["d"]}, {"a": "a b", "c": "c d"}),
        ({"fallbacks": [{"a": ["b", "c"]}, {"b": ["d", "a"]}]}, {}, {"a": "a b d c", "b": "b d a c"}),
        ({"fallbacks": [{"a": ["b"]}, {"b": ["c"]}], "max_fallbacks": 1}, {}, {"a": "a b"}),
        ({"fallbacks": [{"a": ["b"]}, {"a": ["c"]}]}, {"fallbacks": [{"d": ["c"]}]}, {"a": "a b", "d": "d"}),
        ({"fallbacks": [{"a": [{"model": "b"}, "gone"]}]}, {}, {"a": "a b"}),
        ({"fallbacks": [{"openai/a": ["b"]}]}, {}, {"a": "a b"}),
        ({"model_group_alias": {"n": "a", "b": {"model": "c"}}}, {}, {"n": "a", "b": "c"}),
        ({"model_group_alias": {"n": "a"}, "fallbacks": [{"n": ["b"]}, {"c": ["n"]}]}, {}, {"c": "c a b"}),
        ({"model_group_alias": {"n": "a"}, "fallbacks": [{"a": ["b"]}, {"*": ["c"]}]}, {}, {"n": "a b"}),
        ({}, {"model_alias_map": {"n": "a"}}, {"n": "a"}),
    ],
)
def test_fallbacks_and_aliases(settings, library, chains):
    imported = Imported(plain("abcd"), {"litellm_settings": library}, **settings)
    assert {name: imported.chain(name) for name in chains} == chains
    assert {name: imported.chain(route=name) for name in chains} == chains


def test_context_fallbacks_serve_only_what_is_too_long():
    windows = {"small": 8000, "spare": 200_000, "medium": 32_000, "large": 200_000}
    imported = Imported(
        [entry(name, name, {"max_input_tokens": tokens}) for name, tokens in windows.items()],
        fallbacks=[{"small": ["spare"]}],
        context_window_fallbacks=[{"small": ["medium", "large"]}],
    )
    assert imported.chain("small", input_tokens=8000) == "small spare"
    assert imported.chain("small", input_tokens=8001) == "medium large spare"
    decision = imported.ask("small", input_tokens=50_000)
    assert (decision["model"], decision["reason"]) == ("large", "context_fallback")
    assert decision["rejected"].keys() == {"small", "medium"}
    for least, likely, model in ((5000, 6000, "small"), (7000, 7500, "medium"), (7000, 9000, "medium")):
        estimate = {"prompt": (least, likely, likely + 1000)}
        assert imported.ask("small", input_estimate=estimate)["model"] == model
    assert imported.ask("small", input_tokens=300_000)["reason"] == "no_eligible_candidates"
    assert "own window is known" in Imported(plain("ab"), context_window_fallbacks=[{"a": ["b"]}]).notes


def test_a_request_that_names_nothing():
    imported = Imported(plain(["a", "b", "auto"]))
    assert [imported.ask(name)["reason"] for name in (None, "other")] == ["no_route", "unknown_model"]
    assert imported.chain("auto") == "auto"
    general = {"general_settings": {"completion_model": "b"}}
    assert Imported(plain("abc"), general, fallbacks=[{"b": ["c"]}]).chain() == "b c"


def test_wildcards():
    entries = [
        entry("*", "openrouter/*"),
        entry("openai/*", "openai/*"),
        entry("openai/mini-*", "azure/small-*-eu"),
        entry("team/*", "one"),
        entry("openai/exact", "other"),
    ]
    imported = Imported(entries, fallbacks=[{"openai/exact": ["openai/spare"]}, {"*": ["team/x"]}])
    chains = {
        "openai/gpt-9": "gpt-9 one",
        "openai/mini-4": "small-4-eu one",
        "meta/llama": "meta/llama one",
        "team/any": "one one",
        "openai/exact": "other spare",
    }
    assert {name: imported.chain(name) for name in chains} == chains
    imported.end(imported.ask("openai/typo"), http_status=404)
    assert imported.chain("openai/gpt-9") == "gpt-9 one"
    assert imported.end(imported.ask("openai/gpt-9"), model="gpt-9-2030") == "applied"


@pytest.mark.parametrize(
    ("parameters", "controls"),
    [
        ({}, (None, None)),
        ({"reasoning_effort": "high"}, (True, "high")),
        ({"reasoning_effort": {"effort": "low", "summary": "auto"}}, (True, "low")),
        ({"reasoning_effort": "none"}, (None, "none")),
        ({"thinking": {"type": "enabled", "budget_tokens": 2048}}, (True, None)),
        ({"thinking": {"type": "disabled"}}, (None, None)),
    ],
)
def test_reasoning_controls_reach_the_decision_and_the_chain(parameters, controls):
    imported = Imported([entry("a", "a", **parameters), *plain("b")], fallbacks=[{"b": ["a"]}])
    for choice in (imported.ask("a"), imported.ask("b")["fallback_chain"][0]):
        assert (choice.get("use_reasoning"), choice.get("reasoning_effort")) == controls


@pytest.mark.parametrize(
    ("other", "is_shared"),
    [
        ({"api_base": "https://east.invalid/", "reasoning_effort": "high", "timeout": 5}, True),
        ({"api_base": "https://east.invalid", "api_key": "os.environ/OPENAI_API_KEY"}, True),
        ({"api_base": "https://west.invalid"}, False),
        ({"api_base": "https://east.invalid", "api_key": "another"}, False),
    ],
)
def test_one_upstream_under_two_names(other, is_shared):
    entries = [entry("a", "m", api_base="https://east.invalid", rpm=2), entry("b", "m", **other)]
    imported = Imported(entries)
    imported.end(imported.ask("a"), status="rate_limited", retry_after_ms=60_000)
    assert imported.ask("b").get("retry_after_ms") == (60_000 if is_shared else None)
    imported = Imported(entries)
    assert [imported.ask(name)["status"] == "selected" for name in "aab"] == [True, True, not is_shared]


def test_every_key_is_carried_or_named_and_no_secret_is_told():
    proxy = yaml.safe_load("""
        model_list:
          - model_name: chat
            shelf: SECRET
            litellm_params:
              model: azure/east
              api_key: SECRET
              api_base: https://SECRET.invalid
              aws_region_name: os.environ/SECRET
              rpm: os.environ/SECRET
              timeout: 5
              max_budget: 9
              tags: [SECRET]
              thinking: {type: enabled, budget_tokens: 9}
              extra_headers: {SECRET: SECRET}
              input_cost_per_token: 1e-6
              output_cost_per_token: 0
              cost_of_tea: 1
              "vertex_project:SECRET": 1
              sk-SECRET: 1
            model_info: {id: east-1, mode: chat, access_groups: [SECRET], max_output_tokens: 9}
          - {model_name: far, litellm_params: {model: "huggingface/https://SECRET.invalid"}}
          - {model_name: smart, litellm_params: {model: auto_router/x, auto_router_config: SECRET}}
        router_settings:
          redis_password: SECRET
          content_policy_fallbacks: [{chat: [far]}]
          default_litellm_params: {temperature: 0}
          fallbacks: [{chat: [{model: far, client_secret: SECRET}]}, {lost: [chat]}]
        litellm_settings: {callbacks: [SECRET], request_timeout: 9}
        general_settings: {master_key: SECRET, database_url: SECRET}
        guardrails: [{api_key: SECRET}]
        environment_variables: {SECRET: SECRET}
    """)
    config, notes = from_litellm(proxy, load_catalog({}), "p")
    assert "SECRET" not in json.dumps([config, notes])
    words = {word.strip(".,:'") for note in notes for word in note.split()}
    named = (
        "shelf api_key api_base aws_region_name rpm timeout max_budget tags thinking.budget_tokens extra_headers"
        " cost_of_tea vertex_project mode access_groups far smart auto_router_config redis_password lost"
        " content_policy_fallbacks temperature client_secret callbacks request_timeout database_url"
        " guardrails environment_variables general_settings.master_key"
    )
    assert set(named.split()) - words == set()
    assert words.isdisjoint(["input_cost_per_token", "output_cost_per_token", "id", "max_output_tokens"])
    policy = policy_of(config)
    assert (policy.models["chat"].price.prompt, policy.foreign_names) == (1, {"east-1": ("chat", "east-1")})


def test_names_never_collide():
    entries = [entry("a", "x", **CHEAP), entry("a", "y", **DEAR), entry("a-1", "z")]
    entries += [entry("b", "u"), entry("b", "v", {"id": "openai-1"}), entry("b", "w", {"id": "openai-1"})]
    imported = Imported(entries)
    assert [sorted(imported.chain(name).split()) for name in ("a", "a-1", "b")] == [[*"xy"], ["z"], [*"uvw"]]


@pytest.mark.parametrize(
    ("proxy", "fault"),
    [
        ([], "p: the file: should be a block of keys"),
        ({"model_list": [{"model_name": "a"}]}, "p: model_list[0].litellm_params: is required"),
        (
            {"model_list": plain("a"), "router_settings": {"fallbacks": [{"a": "SECRET"}]}},
            "p: router_settings.fallbacks[0].a: should be a list",
        ),
    ],
)
def test_faults(proxy, fault):
    with pytest.raises(ConfigError) as error:
        from_litellm(proxy, load_catalog({}), "p")
    assert error.value.faults == (fault,)


@pytest.mark.parametrize(
    ("key", "with_addresses", "variable", "is_carried"),
    [
        ("os.environ/MASTER", True, "MASTER", True),
        ("os.environ/MASTER", False, "MASTER", False),
        ("sk-SECRET", True, "LITELLM_MASTER_KEY", False),
        ("os.environ/sk-SECRET", True, "LITELLM_MASTER_KEY", False),
    ],
)
def test_the_master_key_is_carried_or_its_line_is_given(key, with_addresses, variable, is_carried):
    proxy = {"model_list": [entry("a", "x"), entry("a", "y")], "general_settings": {"master_key": key}}
    config, notes = from_litellm(proxy, load_catalog({}), "p", with_addresses)
    assert "SECRET" not in json.dumps([config, notes])
    assert ("tenants" in config) == is_carried
    if not is_carried:
        config |= yaml.safe_load(notes[-1].partition("to the policy: ")[2])
    assert config["tenants"] == [{"name": "*", "api_key_env": variable}]
    engines = Engine(policy_of(config)), Engine(policy_of(config | {"tenants": []}))
    keyed, keyless = (
        [engine.route(Request(request_id=str(n), model="a"), 0)["deployment"] for n in range(30)]
        for engine in engines
    )
    assert keyed == keyless


@pytest.mark.parametrize(
    ("key", "remedy"),
    [
        ("max_tokens", "default_max_tokens"),
        ("temperature", "A policy cannot set this"),
        ("timeout", "--reply-timeout"),
        ("num_retries", "no such setting"),
        ("drop_params", "blocked_params"),
        ("success_callback", "/metrics"),
        ("redis_host", "--broker"),
    ],
)
def test_a_key_that_is_left_out_gets_its_remedy(key, remedy):
    assert remedy in Imported([entry("a", "x", **{key: 1})]).notes.partition(f": {key}. ")[2]
