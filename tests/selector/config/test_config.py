import pytest

from harness.builders import ROOT, document, lexicographic, multi_factor, policy_of
from selector import ConfigError, load_policy

QUICKSTART = (ROOT / "examples/quickstart.yaml").read_text()
INDEX = "vllm-sr/coding@1.0.0"


def faults(text):
    with pytest.raises(ConfigError) as caught:
        load_policy(text, source="f.yaml")
    return list(caught.value.faults)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        (lexicographic(("cost", 0), weights={"cost": 1}), "multi_factor.weights: cannot be combined"),
        (lexicographic(("cost", 0), ("cost", 0)), r"priorities\[1\].factor: cost may appear only once"),
        (lexicographic(), "priorities: is required"),
        (lexicographic(("cost", 1.5)), "tolerance: should be less than or equal to 1"),
        (multi_factor(objective={"priorities": [{"factor": "cost"}]}), "needs strategy: lexicographic"),
        (multi_factor(weights={"cost": -1}), "weights.cost: should be greater"),
        (multi_factor(latency_percentile=0), "latency_percentile"),
        (multi_factor(latency_metric="fast"), "latency_metric: should be 'ttft'"),
        (multi_factor(on_no_candidates="random"), "on_no_candidates"),
        (multi_factor(slo={"max_ttft_ms": float("nan")}), "max_ttft_ms"),
        (multi_factor(quality={"min_score": 5}), "quality.index: is required"),
        (multi_factor(quality={"index": "vllm-sr/codng@1"}), "did you mean 'vllm-sr/coding@1.0.0'"),
        (multi_factor(quality={"index": INDEX, "min_coverage": 2}), "min_coverage"),
        (
            multi_factor(quality={"index": INDEX, "min_score": 5, "on_missing": "disable_quality"}),
            "requires on_missing",
        ),
        ({"type": "latency_aware"}, "needs tpot_percentile, ttft_percentile or both"),
        ({"type": "multifactor"}, "did you mean 'multi_factor'"),
        ({"type": "static", "multi_factor": {}}, "does not belong with type: static"),
        ({"minimum_candidates": 2}, "is 2, but modelRefs has 1"),
    ],
)
def test_each_rule_gives_one_fault(algorithm, message):
    with pytest.raises(ConfigError, match=message) as caught:
        policy_of(document({"A": {}}, algorithm))
    assert len(caught.value.faults) == 1


def test_all_faults_come_at_once_with_line_and_key_path():
    text = (
        QUICKSTART.replace("weights:", "wieghts:")
        .replace("{model: large}", "{model: larg}")
        .replace("2.5", "2,5x")
    )
    text = text.replace("2,5x", "'2,5'")
    assert faults(text) == [
        "f.yaml:7: providers.models[1].pricing.prompt_per_1m: should be a plain number, such as 0.25",
        "f.yaml:14: routing.decisions[0].modelRefs[1].model: 'larg' is not in providers.models; did you mean 'large'?",
        "f.yaml:18: routing.decisions[0].algorithm.multi_factor.wieghts: unknown key; did you mean 'weights'?",
    ]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("- a", "should be a block of keys"),
        ("version: v0.3", "declares no models"),
        ("a: [SECRET", "not valid YAML"),
        ("a:\n\tb: SECRET", "not tabs"),
        (b"\x00\x01\xff", "not a text file"),
        (QUICKSTART + "version: v0.3\n", "duplicate key, first set on line 1"),
        (BOMB, "once aliases are expanded"),
        ("a: &a [*a]", "once aliases are expanded"),
        ("a: " + "[" * 200, "levels deep"),
    ],
    ids=range(10),
)
def test_files_that_cannot_be_read(text, message):
    (fault,) = faults(text)
    assert message in fault
    assert "SECRET" not in fault


@pytest.mark.parametrize(
    "variant",
    [
        QUICKSTART.replace("\n", "\r\n").encode("utf-8-sig"),
        QUICKSTART.encode("utf-16"),
        QUICKSTART.replace("metric: ttft", "metric: TTFT").replace(
            "type: multi_factor", "type: Multi_Factor"
        ),
        "# a comment\n---\n" + QUICKSTART + "listeners: []\ntelemetry: {window_seconds: 300}\n",
        QUICKSTART.replace("32000", "'32000'").replace("0.15", "15e-2"),
        QUICKSTART.replace("{name: small,", "{<<: {name: small, quality_score: 0},"),
    ],
    ids=range(6),
)
def test_the_version_follows_the_meaning_not_the_spelling(variant):
    assert load_policy(variant).version == load_policy(QUICKSTART).version
    assert load_policy(QUICKSTART.replace("0.15", "0.16")).version != load_policy(QUICKSTART).version


def test_a_named_version_is_kept_as_typed():
    assert load_policy(QUICKSTART + "policy_version: 1.10\n").version == "1.10"


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("${A}$A", "xx"),
        ("${NO:-d}${EMPTY:-d}", "dd"),
        ("${NO-d}${EMPTY-d}", "d"),
        ("$$A ^a$ $1 ${", "$A ^a$ $1 ${"),
    ],
)
def test_environment_expansion(written, read):
    assert (
        load_policy(f"{QUICKSTART}policy_version: '{written}'", environ={"A": "x", "EMPTY": ""}).version
        == read
    )


def test_both_dialects_give_one_policy_and_no_secret_is_told():
    old = {
        "defaults": {"default_model": "A"},
        "models": [{"name": "A", "backend_refs": [{"type": "azure", "api_key": "SECRET"}]}],
    }
    new = {
        "defaults": {"model": "A"},
        "models": [{"name": "A", "backend_refs": [{"provider": "azure", "api_key": "$KEY"}]}],
    }
    one, other = (policy_of({"providers": each}) for each in (old, new))
    assert (one.version, one.warnings, one.unused) == (
        other.version,
        (),
        (),
    )
    (fault,) = faults("providers:\n  models: [{name: A, backend_refs: [{api_kye: SECRET}]}]")
    assert ("did you mean 'api_key'" in fault, "SECRET" in fault) == (True, False)


def test_a_thousand_deep_rule_tree_is_refused():
    rules = "{operator: NOT, conditions: [" * 1000 + "{type: domain, name: x}" + "]}" * 1000
    (fault,) = faults(f"routing: {{decisions: [{{name: r, rules: {rules}}}]}}")
    assert "deep" in fault or "depth" in fault


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (
            document({"A": {}}, multi_factor(quality={"index": INDEX, "min_score": 5})),
            "no candidate clears this floor",
        ),
        (document({"A": {}, "B": {}}, multi_factor()), "TPOT can be compared"),
        (
            document(
                {
                    "A": {"price": 1},
                    "B": {"pricing": {"currency": "EUR", "prompt_per_1m": 1, "completion_per_1m": 1}},
                }
            ),
            "EUR and USD",
        ),
        (document({"A": {"capabilities": ["visoin", "coding"]}}), "did you mean 'vision'"),
        (document({"A": {"price": 0.000003}}), "a thousand times off"),
        (document({"A": {"reliability": {"retry_count": 1}}}), "reliability: is accepted but not honoured"),
        (document({"A": {"catalog": "some/model"}}), "--catalog"),
        (document({"A": {"api_format": "${UNSET}"}}), "$UNSET is not set"),
        (document({"A": {}}, {"type": "fusion"}), "needs global.integrations.looper.endpoint"),
        (document({"A": {}}, {"type": "elo"}), "elo is retired"),
        (
            document({"A": {}}, {"type": "static", "remom": {"x": 1}}),
            "remom: has no effect with type: static",
        ),
        (
            document(
                {"A": {}},
                route={"rules": {"type": "safety", "name": "p"}},
                routing={"signals": {"safety": [{"name": "p"}]}},
            ),
            "unknown unless the request supplies it: safety:p",
        ),
        (
            {
                "providers": {"defaults": {"model": "A"}},
                "routing": {"decisions": [{"name": n, "priority": p} for p, n in enumerate("ab")]},
            },
            "unreachable",
        ),
    ],
)
def test_traps(config, warning):
    (only,) = policy_of(config).warnings
    assert warning in only
