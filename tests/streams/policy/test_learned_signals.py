"""Learned signals with the real encoder, on our example and on real vLLM Semantic Router files."""

import re
from collections import Counter

import pytest
from click.testing import CliRunner

from harness.builders import ROOT, public_data
from selector import Request
from selector.config.catalog import Catalog
from selector.signals.learned import Ask
from streams.cli.config import validate
from streams.policy.files import PolicyReader

EXAMPLE = ROOT / "examples/signals.yaml"
pytestmark = pytest.mark.usefixtures("encoder")


def compute(learned, *turns):
    messages = [{"role": ("user", "assistant")[n % 2], "content": turn} for n, turn in enumerate(turns)]
    kinds = frozenset(key.partition(":")[0] for key in learned.computable)
    return learned.compute([Ask(Request(request_id="r", messages=messages), kinds)])[0]


def test_the_example():
    policy = PolicyReader(Catalog()).read(EXAMPLE)
    assert policy.warnings == ()
    for turns, key in (
        (["Why does my Python function raise a KeyError?"], "domain:computer science"),
        (["Can my landlord end the lease without notice?"], "domain:law"),
        (["You billed my card two times this month"], "embedding:billing"),
        (["How tall is Everest?", "Very.", "What is the height of Mount Everest?"], "reask:repeated"),
        (["Write a poem about autumn"], None),
    ):
        readings = compute(policy.recipes["default"].learned, *turns)
        assert [name for name, each in readings.items() if each.matched] == ([key] if key else []), turns


def test_validate_says_how_each_signal_is_computed(tmp_path):
    text = (
        EXAMPLE.read_text().replace("    reasks:", "    jailbreak:").replace("type: reask", "type: jailbreak")
    )
    (file := tmp_path / "policy.yaml").write_text(text)
    output = CliRunner().invoke(validate, [str(file)]).output
    assert "  embedding:billing\n    computed by the encoder Xenova/all-MiniLM-L6-v2\n" in output
    assert "  pii:strict\n    computed by patterns;" in output
    assert re.search(
        r"jailbreak:repeated\n    unknown unless .*prompt_guard.model_id names no classifier", output
    )


def test_each_real_file_computes_its_signals_or_names_what_it_lacks():
    pytest.importorskip("lingua")
    shares = Counter()
    for path in public_data("vllm-sr-configs").rglob("*.yaml"):
        if "fragments" in path.parts:
            continue
        recipes = PolicyReader(Catalog()).read(path, quietly=True).recipes.values()
        sets = [recipe.learned for recipe in recipes if recipe.learned]
        for learned in sets:
            assert compute(learned, "Prove it.", "No.", "Please prove it.").keys() == learned.computable, path
            for key, reason in learned.lacking.items():
                assert re.search(r"classifier|knowledge base|labels.json", reason), (path, key)
        shares[any(each.computable for each in sets), any(each.lacking for each in sets)] += 1
    assert shares == {(True, False): 9, (True, True): 7, (False, True): 2, (False, False): 14}
