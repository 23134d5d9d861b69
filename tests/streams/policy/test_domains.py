"""The domain signal without a classifier. The prompts are model-labelled."""

import numpy as np
import orjson
import pytest
from pytest import approx

from harness.builders import ROOT
from selector.signals.learned.domains import DomainModel, DomainRule

SAMPLE = (ROOT / "tests/samples/domains-v1.json").read_bytes()
MATH, PHYSICS = "Find the derivative of x^3 + 2x", "What is the momentum of a photon?"
REFUND, SOUP = "I was charged twice, please give the money back", "Give me a recipe for soup"
CODE = "Why does my Java loop throw an exception?"
BILLING = DomainRule("billing", "Invoices, payments and refunds")


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ([DomainRule("math")], {MATH: ["math"], PHYSICS: [], REFUND: [], SOUP: []}),
        (
            [DomainRule("Maths"), DomainRule("general")],
            {MATH: ["Maths"], PHYSICS: ["general"], SOUP: ["general"]},
        ),
        ([BILLING], {REFUND: ["billing"], MATH: [], SOUP: []}),
        (
            [DomainRule("x1", examples=["I would like a refund", "My card was charged"])],
            {REFUND: ["x1"], CODE: []},
        ),
        ([DomainRule("coding", "Programming and software questions")], {CODE: ["coding"], MATH: []}),
        (
            [DomainRule("stem", "Science", (), ["math", "physics"]), DomainRule("quant", "", (), ["math"])],
            {MATH: ["stem", "quant"], PHYSICS: ["stem"], CODE: []},
        ),
        (
            [DomainRule("law"), DomainRule("legal", "Our privacy policy and terms of service")],
            {"Where is your privacy policy?": ["legal"], "Is hearsay admissible at trial?": ["law"]},
        ),
    ],
)
def test_a_prompt_matches_its_own_rules_and_no_other(encoder, rules, expected):
    model = DomainModel(rules, encoder)
    for prompt, names in expected.items():
        probabilities = model.probabilities(encoder.encode([prompt])[0])
        assert [name for name, each in probabilities.items() if each >= 0.5] == names, prompt


def test_an_encoder_whose_cosines_are_all_high_gives_the_same_answers(encoder):
    class Crowded:
        def encode(self, texts):
            return np.pad(0.4 * encoder.encode(texts), ((0, 0), (0, 1)), constant_values=0.84**0.5)

    model = DomainModel([DomainRule("math"), BILLING], Crowded())
    found = [list(model.probabilities(each).values()) for each in Crowded().encode([MATH, REFUND, SOUP])]
    assert np.round(found).tolist() == [[1, 0], [0, 1], [0, 0]]


class Plane:
    dimension, digest = 2, "sha256:plane"


def test_the_stored_artifact_by_hand():
    """Billing lies east and law north, with a gamma of 2."""
    model = DomainModel([BILLING, DomainRule("Legal"), DomainRule("other")], Plane(), SAMPLE)
    assert model.probabilities([3, 0]) == approx({"billing": 1, "Legal": 0, "other": 0}, abs=1e-6)
    assert model.probabilities([1, 1]) == approx({"billing": 0.5, "Legal": 0.5, "other": 0}, abs=1e-5)
    # Both score exp(-2 * 1.7071) = 0.0329 against the floor of 0.1, and exp(-0.0671 / 0.03) = 0.1068.
    # The label `other` scores 0, and adds exp(-0.1 / 0.03) = 0.0357.
    assert model.probabilities([-1, -1])["other"] == approx(1.0357 / (1.0357 + 2 * 0.1068), abs=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (b"\x80pickle", "not valid JSON"),
        ({"format": "route-selector-artifact"}, "not an artifact from `selector train --domains`"),
        ({"version": 2}, "format version 2"),
        ({"encoder_digest": "sha256:new"}, "other weights"),
        ({"labels": ["sales", "law", "other"]}, "knows nothing of the domain billing"),
        ({"labels": ["billing", "law", "law"]}, "a label twice"),
        ({"labels": ["billing"]}, "2 centres, but coefficients for 6"),
        ({"gamma": -1}, "malformed at gamma"),
        ({"centres": "!"}, "malformed at centres"),
        ({"centres": "AADAfwAAwH8="}, "finite numbers"),
    ],
)
def test_an_artifact_that_does_not_fit_is_refused(change, message):
    content = change if isinstance(change, bytes) else orjson.dumps(orjson.loads(SAMPLE) | change)
    with pytest.raises(ValueError, match=message):
        DomainModel([BILLING], Plane(), content)
