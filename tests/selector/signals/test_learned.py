"""The encoder here counts the words a, b, c and d, so every cosine can be worked out by hand.

`a` and `a b` have a cosine of 0.70711. `a a a b b b b` has 0.6 with `a` and 0.8 with `b`.
"""

import json
import sys

import numpy as np
import pytest

from harness.builders import document, policy_of
from selector import ConfigError, Request
from selector.model.resources import ResourceMissing, Resources
from selector.signals.facts import NO, TYPE_BY_LIST, Reading
from selector.signals.learned import Ask
from selector.signals.learned.domains import DomainModel

A3B4 = "a a a b b b b"
MAIL = "ann@corp.io"


def windows(text):
    words = text.split()
    return [" ".join(words[start : start + 8]) for start in range(0, len(words), 8)]


class Encoder:
    dimension, digest, windows = 5, "fake", staticmethod(windows)

    def __init__(self):
        self.calls = []

    def encode(self, texts):
        self.calls.append(list(texts))
        if "crash" in texts:
            raise RuntimeError
        rows = np.array([[*map(text.split().count, "abcd"), 1e-9] for text in texts], np.float32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Classifier:
    """A text that holds as many numbers as it has labels gets those as its probabilities."""

    is_token_level, windows = False, staticmethod(windows)

    def __init__(self, *labels):
        self.labels = list(labels)

    def probabilities(self, texts):
        numbers = ([float(word) for word in text.split() if word[0].isdigit()] for text in texts)
        first = [1.0] + [0.0] * (len(self.labels) - 1)
        return [dict(zip(self.labels, each or first, strict=True)) for each in numbers]


class Tagger(Classifier):
    is_token_level = True

    def entities(self, text):
        return [("person", {"Ann": 0.9, "Bo": 0.4}[word]) for word in text.split() if word in ("Ann", "Bo")]


class Here(Resources):
    def __init__(self, classifier=None, files=None):
        self.model, self.files, self.asked, self.fake = classifier, files or {}, [], Encoder()

    def encoder(self, name):
        self.asked.append(name)
        return self.fake

    def classifier(self, name):
        self.asked.append(name)
        if self.model is None:
            raise ResourceMissing("no such model")
        return self.model

    def file(self, path, max_bytes):
        if path not in self.files:
            raise ResourceMissing("no such file")
        return self.files[path]


def config(signals, catalog=None, used=None):
    if used is None:
        used = [
            f"{TYPE_BY_LIST.get(kind, kind)}:{rule['name']}" for kind in signals for rule in signals[kind]
        ]
    leaves = [dict(zip(("type", "name"), key.split(":", 1), strict=True)) for key in used]
    return document(
        {"A": {}},
        route={"rules": {"operator": "OR", "conditions": leaves}} if leaves else None,
        routing={"signals": signals},
        **({"global": {"model_catalog": catalog}} if catalog else {}),
    )


class Rig:
    def __init__(self, signals, catalog=None, used=None, here=None):
        self.here = here or Here()
        self.policy = policy_of(config(signals, catalog, used), self.here)
        self.learned = self.policy.recipes["default"].learned

    def ask(self, *turns, whole=False):
        """The turns alternate between the user and the assistant, and the last is the user's."""
        roles = ["user", "assistant"] * len(turns)
        messages = [{"role": roles[len(turns) - 1 - n], "content": turn} for n, turn in enumerate(turns)]
        kinds = frozenset(key.partition(":")[0] for key in self.learned.computable)
        return Ask(Request(request_id="r", messages=messages), kinds, whole)

    def read(self, *turns, whole=False):
        (readings,) = self.learned.compute([self.ask(*turns, whole=whole)])
        return {key.partition(":")[2]: reading for key, reading in readings.items()}

    def matched(self, *turns, whole=False):
        return {name for name, reading in self.read(*turns, whole=whole).items() if reading.matched}


def nested(path, block):
    for key in reversed(path.split(".")):
        block = {key: block}
    return block


def tuned(**keys):
    return nested("embeddings.semantic.embedding_config", keys)


@pytest.mark.parametrize(
    ("rule", "score"),
    [
        ({"candidates": ["a", "b", "c"]}, 0.75 * 0.8 + 0.25 * 0.7),
        ({"candidates": ["b", "b", " b"]}, 0.8),
        ({"candidates": ["a", "b", "c"], "aggregation_method": "Mean"}, 1.4 / 3),
        ({"candidates": ["a", "b", "c"], "prototype_scoring": {"best_weight": 0, "top_m": 3}}, 1.4 / 3),
        ({"candidates": ["b"], "negative_candidates": ["a"]}, 0.2),
        # Two texts of one direction are one prototype, unless clustering is off.
        ({"candidates": ["b", "b b", "c"]}, 0.75 * 0.8 + 0.25 * 0.4),
        ({"candidates": ["b", "b b", "c"], "prototype_scoring": {"enabled": False}}, 0.8),
        # The largest cluster is kept, and then the text that sorts first.
        ({"candidates": ["a", "b", "b b"], "prototype_scoring": {"max_prototypes": 1}}, 0.8),
        ({"candidates": ["b", "a"], "prototype_scoring": {"max_prototypes": 1}}, 0.6),
        # All three are one cluster, whose medoid is `a b`.
        (
            {"candidates": ["a", "b", "a b"], "prototype_scoring": {"cluster_similarity_threshold": 0.7}},
            1.4 / 2**0.5,
        ),
    ],
)
def test_the_score_of_a_bank(rule, score):
    assert Rig({"embeddings": [{"name": "e", **rule}]}).read(A3B4)["e"].value == pytest.approx(
        score, abs=1e-5
    )


@pytest.mark.parametrize(
    ("threshold", "keys", "whole", "matched"),
    [
        (0.6, {}, False, "b"),
        (0.6, {"top_k": 0}, False, "ab"),
        (0.61, {"top_k": 0}, False, "b"),
        (0.9, {}, False, "b"),
        (0.9, {"min_score_threshold": 0.81}, False, ""),
        (0.9, {"enable_soft_matching": False}, False, ""),
        (0.6, {}, True, "ab"),
        (0.9, {}, True, ""),
    ],
)
def test_which_embedding_rules_match(threshold, keys, whole, matched):
    rules = [{"name": name, "candidates": [name], "threshold": threshold} for name in "abc"]
    assert Rig({"embeddings": rules}, tuned(**keys)).matched(A3B4, whole=whole) == set(matched)


def test_a_rule_that_nothing_reads_still_competes():
    rules = [{"name": name, "candidates": [name], "threshold": 0.5} for name in "ab"]
    assert Rig({"embeddings": rules}, used=["embedding:a"]).read(A3B4) == {"a": Reading(False, 0.6, 0.6)}


@pytest.mark.parametrize(
    ("keys", "prompt", "level", "margin"),
    [
        ({"threshold": 0.1}, A3B4, "hard", 0.2),
        ({"threshold": 0.2}, A3B4, "medium", 0.2),
        ({"threshold": 0.2}, "a", "easy", -1),
        ({"threshold": 0.5, "hard_above": 0.1}, A3B4, "hard", 0.2),
        ({"hard_above": 0.5, "easy_below": 0.3}, A3B4, "easy", 0.2),
    ],
)
def test_complexity(keys, prompt, level, margin):
    rule = {"name": "t", "hard": {"candidates": ["b"]}, "easy": {"candidates": ["a"]}, **keys}
    rig = Rig({"complexity": [rule]}, used=[f"complexity:t:{each}" for each in ("hard", "medium", "easy")])
    assert rig.matched(prompt) == {f"t:{level}"}
    assert rig.read(prompt)[f"t:{level}"] == Reading(True, abs(margin), margin)


@pytest.mark.parametrize(
    ("turns", "matched"),
    [
        (["a"], {}),
        (["a", "c", "a"], {"once": 1}),
        ([A3B4, "c", "b", "c", "b"], {"twice": 0.8}),
        (["a", "c", "b", "c", "a"], {}),
        (["b", "c", "a", "c", "a"], {"once": 1}),
    ],
)
def test_reask(turns, matched):
    readings = Rig({"reasks": [{"name": "once"}, {"name": "twice", "lookback_turns": 2}]}).read(*turns)
    assert readings.keys() == {"once", "twice"}
    assert {name: each.confidence for name, each in readings.items() if each.matched} == matched


def test_equal_tool_results_are_no_reask():
    result = [{"type": "tool_result", "tool_use_id": "1", "content": "a"}]
    assert Rig({"reasks": [{"name": "once"}]}).read("b", "c", result, "c", result) == {"once": NO}


@pytest.mark.parametrize(
    ("threshold", "margin", "matched"), [(0.8, 0.2, {"b"}), (0.81, 0, set()), (0, 0.21, set())]
)
def test_only_the_best_preference_matches(threshold, margin, matched):
    rules = [{"name": "a", "description": "a"}, {"name": "b", "examples": ["b"], "threshold": threshold}]
    catalog = nested("modules.classifier.preference.prototype_scoring.margin_threshold", margin)
    assert Rig({"preferences": rules}, catalog).matched(A3B4) == matched


LABELS = json.dumps({"labels": {name: {"exemplars": [name]} for name in "abc"}})
KB = {
    "name": "k",
    "source": {"path": "kb/"},
    "threshold": 0.5,
    "label_thresholds": {"b": 0.9},
    "groups": {"ac": ["a", "c"], "bc": ["b", "c"]},
    "metrics": [{"name": "lead", "type": "group_margin", "positive_group": "ac", "negative_group": "bc"}],
}


def kb_rig(content):
    rules = [
        {"name": f"{match} {value}", "kb": "k", "match": match, "target": {"kind": kind, "value": value}}
        for match in ("best", "threshold")
        for kind, value in (("label", "a"), ("label", "b"), ("group", "ac"), ("group", "bc"))
    ]
    metrics = [f"kb_metric:k:{name}" for name in ("lead", "best_score", "best_matched_score")]
    used = [*(f"kb:{rule['name']}" for rule in rules), *metrics]
    return Rig({"kb": rules}, {"kbs": [KB]}, used, Here(files={"kb/labels.json": content}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_knowledge_base(encoding):
    readings = kb_rig(LABELS.encode(encoding)).read(A3B4)
    values = [readings.pop(f"k:{name}").value for name in ("lead", "best_score", "best_matched_score")]
    assert values == [-0.2, 0.8, 0.6]
    matched = {name: each.value for name, each in readings.items() if each.matched}
    assert matched == {"best b": 0.8, "best bc": 0.8, "threshold a": 0.6, "threshold ac": 0.6}


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "is not JSON, at line 1"),
        (b'{"\xe9": 1}', "is not JSON in UTF-8"),
        (b"[" * 100_000, "is not JSON"),
        (b"[]", "should hold a JSON object"),
        (b'{"labels": []}', "has no `labels`"),
        (b'{"labels": {"a": {"exemplars": "a"}}}', "'a' needs `exemplars`"),
        (b'{"labels": {"a": {"exemplars": ["\\ud800"]}}}', "'a' needs `exemplars`"),
        (b'{"labels": {"a": {"exemplars": [" "]}}}', "has no exemplars for 'a'"),
    ],
    ids=range(8),
)
def test_a_broken_knowledge_base_is_named(content, reason):
    learned = kb_rig(content).learned
    assert not learned.computable
    assert [reason in each for each in set(learned.lacking.values())] == [True]


CONTRASTIVE = {
    "name": "j",
    "method": "contrastive",
    "jailbreak_patterns": ["b", "c"],
    "benign_patterns": ["a"],
}


def test_a_contrastive_jailbreak_takes_its_worst_window():
    rig = Rig({"jailbreak": [CONTRASTIVE, CONTRASTIVE | {"name": "history", "include_history": True}]})
    assert rig.read("a " * 800 + A3B4 + " d" + " a" * 800)["j"].value == pytest.approx(1 / 26**0.5, abs=1e-5)
    assert rig.read("a")["j"] == Reading(False, 0, -1)
    assert rig.matched("b " * 8, "a", "a") == {"history"}
    assert rig.matched("b " * 8, "a", "a", whole=True) == {"history", "j"}


@pytest.mark.parametrize("filler", ["a " * 2000, "a" + " " * 40_000], ids=["windows", "characters"])
def test_a_text_too_long_to_scan_is_unknown_unless_a_hit_is_found(filler):
    rig, hit = Rig({"jailbreak": [CONTRASTIVE]}), " b" * 16 + " "
    assert rig.read(filler + hit + filler) == {}
    assert rig.matched(hit + filler + filler) == rig.matched(filler + filler + hit) == {"j"}


def test_a_guard_reads_the_middle_that_a_route_skips():
    rig = Rig({"embeddings": [{"name": "e", "candidates": ["b"], "threshold": 0.9}]})
    text = "a " * 400 + "b " * 16 + "a " * 1500
    assert (rig.read(text)["e"].value, rig.read(text, whole=True)["e"].value) == (0, 1)


def test_a_jailbreak_classifier_sums_its_positive_labels():
    catalog = nested("modules.prompt_guard", {"model_id": "x/y", "positive_labels": ["One", "two"]})
    rig = Rig(
        {"jailbreak": [{"name": "j", "threshold": 0.6}]}, catalog, here=Here(Classifier("ok", "one", "TWO"))
    )
    assert rig.read("a " * 8 + "0.4 0.3 0.3") == {"j": Reading(True, 0.6)}
    assert rig.read("0.5 0.3 0.2") == {"j": Reading(False, 0.5)}


PII = {"pii": [{"name": "all"}, {"name": "mail_is_fine", "pii_types_allowed": ["email_address"]}]}


def test_pii_by_patterns_alone():
    rig = Rig(PII)
    assert (rig.here.asked, rig.learned.quick_kinds) == ([], {"pii"})
    assert "names, street addresses" in rig.learned.methods["pii:all"]
    readings = rig.read("x " * 100_000 + MAIL)
    assert (readings["all"].types, readings["mail_is_fine"]) == (("EMAIL_ADDRESS",), NO)
    assert (rig.matched(MAIL, "ok", "hi"), rig.matched(MAIL, "ok", "hi", whole=True)) == (set(), {"all"})


def test_pii_joins_the_classifier_and_the_patterns():
    rig = Rig(PII, {"system": {"pii_classifier": "x/y"}}, here=Here(Tagger("O", "B-PERSON")))
    assert not rig.learned.quick_kinds
    assert [each.types for each in rig.read(f"Ann {MAIL}").values()] == [
        ("EMAIL_ADDRESS", "PERSON"),
        ("PERSON",),
    ]
    assert rig.read("Bo") == {"all": NO, "mail_is_fine": NO}
    assert rig.read("x " * 50_000).keys() == set()


@pytest.mark.parametrize("here", [Here(), Here(Classifier("a")), Here(Tagger("LABEL_0"))])
def test_pii_fails_closed_when_the_policys_own_classifier_is_missing(here):
    rig = Rig(PII, {"system": {"pii_classifier": "x/y"}}, here=here)
    assert (rig.read("Ann"), rig.read(MAIL).keys()) == ({}, {"all"})
    assert ["unknown wherever the patterns find nothing" in each for each in rig.policy.warnings] == [True]


def test_their_models_are_not_downloaded_and_stop_nothing():
    catalog = {
        "system": {"pii_classifier": "models/mmbert32k-pii", "domain_classifier": "models/mmbert32k-intent"},
        "embeddings": {"semantic": {"mmbert_model_path": "models/mmbert", "endpoint": {"model": "m"}}},
    }
    rig = Rig(
        PII | {"domains": [{"name": "x", "examples": ["a"]}], "fact_check": [{"name": "needs_fact_check"}]},
        catalog,
    )
    assert rig.here.asked == ["Xenova/all-MiniLM-L6-v2"]
    assert rig.read("hi")["all"] == NO
    assert list(rig.learned.lacking) == ["fact_check:needs_fact_check"]
    told = "\n".join(rig.policy.warnings)
    for part in (
        "is never called",
        "check every threshold",
        "mmbert32k-intent is not here",
        "fact_check.model_id",
    ):
        assert part in told


@pytest.mark.parametrize(
    ("prompt", "threshold", "matched"),
    [
        ("0.1 0.6 0.3", 0.5, {"science"}),
        ("0.4 0.3 0.3", 0.5, set()),
        ("0.4 0.3 0.3", 0.3, {"law", "science"}),
        ("0.9 0.1 0.0", 0.1, {"law"}),  # the entropy is 0.296 of its greatest value
    ],
)
def test_domain_by_a_classifier_with_a_mapping_file(prompt, threshold, matched):
    mapping = json.dumps({"idx_to_category": {"0": "law", "1": "physics", "2": "chemistry"}}).encode()
    rules = [
        {"name": "law"},
        {"name": "science", "mmlu_categories": ["physics", "chemistry"]},
        {"name": "art"},
    ]
    module = {"model_id": "x/y", "threshold": threshold, "category_mapping_path": "m.json"}
    here = Here(Classifier("LABEL_0", "LABEL_1", "LABEL_2"), {"m.json": mapping})
    rig = Rig({"domains": rules}, nested("modules.classifier.domain", module), here=here)
    assert (rig.matched(prompt), list(rig.learned.lacking)) == (matched, ["domain:art"])


@pytest.mark.parametrize(
    ("shares", "threshold", "matched"),
    [
        ((0.4, 0.3), None, {"x"}),
        ((0.3, 0.2), None, set()),
        ((0.3, 0.2), 0.2, {"x", "y"}),
        ((0.4, 0.3), 0.5, set()),
    ],
)
def test_domain_by_the_encoder(monkeypatch, shares, threshold, matched):
    monkeypatch.setattr(DomainModel, "probabilities", lambda *_: dict(zip("xy", shares, strict=True)))
    catalog = threshold and nested("modules.classifier.domain.threshold", threshold)
    assert Rig({"domains": named("x", "y")}, catalog).matched("a") == matched


@pytest.mark.parametrize(
    ("files", "reason"), [({}, "d.json is missing"), ({"d.json": b"x"}, "cannot be used")]
)
def test_a_bad_domain_artifact_leaves_the_domain_unknown(files, reason):
    rig = Rig(
        {"domains": named("x")},
        nested("modules.classifier.domain.artifact", "d.json"),
        here=Here(files=files),
    )
    assert reason in rig.learned.lacking["domain:x"]


def named(*names):
    return [{"name": name} for name in names]


@pytest.mark.parametrize(
    ("prompt", "name"), [("0.4 0.6", "needs_fact_check"), ("0.41 0.59", "no_fact_check_needed")]
)
def test_fact_check(prompt, name):
    signals = {"fact_check": named("needs_fact_check", "no_fact_check_needed", "other")}
    rig = Rig(signals, {"system": {"fact_check_classifier": "x/y"}}, here=Here(Classifier("no", "yes")))
    assert rig.matched(prompt) == {name}
    assert "must be called" in rig.learned.lacking["fact_check:other"]


def test_user_feedback_follows_an_answer():
    signals, here = (
        {"user_feedbacks": named("satisfied", "wrong_answer")},
        Here(Classifier("SAT", "WRONG_ANSWER")),
    )
    rig = Rig(signals, {"system": {"feedback_detector": "x/y"}}, here=here)
    assert rig.read("0.3 0.7") == {"satisfied": NO, "wrong_answer": NO}
    assert rig.matched("q", "a", "0.3 0.7") == {"wrong_answer"}
    assert rig.matched("q", "a", "0.31 0.69") == {"satisfied"}


@pytest.mark.parametrize(
    ("method", "prompt", "name"),
    [
        ("keyword", "Redraw it", "DIFFUSION"),
        ("keyword", "Draw and explain", "BOTH"),
        ("keyword", "explain", "AR"),
        ("classifier", "draw 0.4 0.3 0.3", "AR"),
        ("hybrid", "draw 0.48 0.3 0.22", "DIFFUSION"),
        ("hybrid", "draw 0.49 0.3 0.21", "AR"),
    ],
)
def test_modality(method, prompt, name):
    module = {
        "method": method,
        "keywords": ["draw"],
        "both_keywords": ["Explain"],
        "classifier": {"model_path": "x/y"},
    }
    here = Here(Classifier("AR", "DIFFUSION", "BOTH"))
    rig = Rig({"modality": named(*here.model.labels)}, nested("modules.modality_detector", module), here=here)
    assert rig.matched(prompt) == {name}
    assert bool(rig.learned.quick_kinds) == (method == "keyword") == (not here.asked)


@pytest.mark.parametrize("labels", [("LABEL_0", "LABEL_1"), ("safe", "risky"), ("benign", "attack")])
def test_a_local_classifier(labels):
    rules = [
        {"name": "c", "model_path": "x/y", "labels": ["SAFE", "RISKY"]},
        {"name": "remote", "type": "llm"},
    ]
    used = [f"classifier:{name}" for name in ("c:SAFE", "c:RISKY", "c:ODD", "remote:X")]
    rig = Rig({"classifiers": rules}, used=used, here=Here(Classifier(*labels)))
    assert rig.read("0.3 0.7") == {"c:SAFE": Reading(False, 0.3), "c:RISKY": Reading(True, 0.7)}
    assert list(rig.learned.lacking) == ["classifier:c:ODD", "classifier:remote:X"]


def test_language():
    pytest.importorskip("lingua")
    rig = Rig({"language": named("en", "de", "zh", "german")})
    for prompt, code in (
        ("Wie spät ist es jetzt in Berlin?", "de"),
        ("请解释量子力学", "zh"),
        ("12345", "en"),
    ):
        assert rig.matched(prompt) == {code}
    assert rig.matched("¿Cómo puedo cambiar mi contraseña?") == set()
    assert "ISO 639-1" in rig.learned.lacking["language:german"]


def test_language_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "lingua", None)
    assert "route-selector[language]" in Rig({"language": named("de")}).learned.lacking["language:de"]


MANY = {
    "embeddings": [{"name": "e", "candidates": ["a"]}],
    "reasks": named("r"),
    "jailbreak": [CONTRASTIVE],
} | PII


def test_a_batch_takes_one_call_with_each_text_once():
    rig = Rig(MANY)
    asks = [rig.ask("a"), rig.ask("a", "c", "b"), rig.ask("d")._replace(kinds=frozenset({"pii"}))]
    rig.here.fake.calls.clear()
    together = rig.learned.compute(asks)
    assert rig.here.fake.calls == [["a", "b"]]
    assert together == [rig.learned.compute([ask])[0] for ask in asks]


def test_a_failed_model_or_a_missing_text_is_unknown():
    rig = Rig(MANY)
    assert rig.read("b", "c", "crash").keys() == {"all", "mail_is_fine"}
    assert rig.learned.compute([rig.ask("a")._replace(request=Request(request_id="r"))]) == [{}]


def test_no_model_is_loaded_for_a_type_that_nothing_reads():
    assert Rig(MANY, used=["pii:all"]).here.asked == []


@pytest.mark.parametrize(
    ("signals", "catalog", "warning"),
    [
        (
            {"embeddings": [{"name": "e", "candidates": "a"}]},
            None,
            "embeddings[0].candidates: should be a list",
        ),
        ({"embeddings": [{"name": "e", "candidates": ["a"] * 2001}]}, None, "at most 2000"),
        ({"embeddings": [{"name": "e", "candidate": ["a"]}]}, None, "did you mean 'candidates'"),
        ({"embeddings": named("e")}, None, "it has no candidates"),
        (
            {"embeddings": [{"name": "e", "candidates": ["a"]}]},
            tuned(top_k="x"),
            "top_k: should be a whole number",
        ),
        ({"complexity": [{"name": "t", "hard": ["a"]}]}, None, "complexity[0].hard: should be a block"),
        ({"complexity": [{"name": "t", "composer": {"x": 1}}]}, None, "composer.x: unknown key"),
        ({"pii": [{"name": "p", "include_history": "often"}]}, None, "its include_history is wrong"),
        ({"kb": [{"name": "k", "kb": "mmlu_kb"}]}, {"kbs": "x"}, "has no knowledge base 'mmlu_kb'"),
        ({"modality": named("AR")}, {"modules": {"modality_detector": ["x"]}}, "should be a block"),
    ],
)
def test_a_wrong_key_warns_and_leaves_the_signal_unknown(signals, catalog, warning):
    rig = Rig(signals, catalog)
    assert not rig.learned.computable
    assert warning in "\n".join(rig.policy.warnings)


def test_a_wrong_threshold_is_still_a_fault():
    with pytest.raises(ConfigError, match="threshold: should be a plain number"):
        Rig({"embeddings": [{"name": "e", "threshold": "high", "candidates": "a"}]})


def test_the_version_follows_what_is_read_and_not_what_could_be_loaded():
    def version(word="a", catalog=None, used=None, here=None):
        return policy_of(
            config({"embeddings": [{"name": "e", "candidates": [word]}]}, catalog, used), here
        ).version

    assert version() == version(here=Here()) == version(catalog=tuned(top_k=1, backend="candle"))
    assert len({version(), version("b"), version(catalog=tuned(top_k=2))}) == 3
    bare = policy_of(config({"embeddings": named("e")}, used=[]))
    assert version(used=[]) == version("b", tuned(top_k=2), used=[]) == bare.version
    assert (
        kb_rig(LABELS.encode()).policy.version
        != kb_rig(LABELS.replace('["c"]', '["d"]').encode()).policy.version
    )


def test_a_catalogue_that_nothing_reads_is_listed_as_unused():
    assert policy_of(config({}, tuned(top_k="${UNSET}"))).unused == ("global.model_catalog",)
    assert policy_of(config({}, tuned(top_k="${UNSET}"))).warnings == ()
