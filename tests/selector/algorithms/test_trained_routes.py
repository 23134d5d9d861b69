"""Trained selectors as routes: what is refused at load, and how predictions become decisions."""

import numpy as np
import orjson
import pytest

from harness.builders import ROOT, Driver
from selector import ConfigError
from selector.trained import Artifact
from selector.trained.format import write_artifact
from selector.trained.knn import Knn
from tests.selector.algorithms.test_selectors import Compass

MODELS = {"A": {"price": 1}, "B": {"price": 4}}


def ours(labels=("A", "B"), dimension=2, **header):
    rows = np.eye(2, dimension, dtype=np.float32)
    predictor = Knn(k=1, embeddings=rows, scores=np.array([[0.8, 0.9], [0.1, 0.7]], np.float32))
    return write_artifact(Artifact("knn", labels, dimension, predictor, **header))


def upstream(*winners):
    """One cluster for mathematics, and one for everything else."""
    centroids = [[1, 0, 1, *[0] * 13], [1, 0, *[0] * 12, 1, 0]]
    layout = {"num_clusters": 2, "centroids": centroids, "cluster_models": winners}
    return orjson.dumps({"algorithm": "kmeans", "trained": True} | layout)


def route(content, kind="knn", models=MODELS, refs=None, shared=None, **block):
    algorithm = {"type": kind, kind: {"pretrained_path": "f.json"} | block}
    top = {"global": {"router": {"model_selection": shared or {}}}}
    return Driver(models, algorithm, refs, resources=Compass({"f.json": content} if content else {}), **top)


@pytest.mark.parametrize(
    ("header", "block", "embedding", "scores"),
    [
        ({}, {}, [1, 0], {"A": 0.8, "B": 0.9}),
        ({"costs": (1, 2), "cost_weight": 0.4}, {}, [1, 0], {"A": 0.6, "B": 0.5}),
        ({"costs": (1, 2), "cost_weight": 0.4}, {}, [0, 1], {"A": -0.1, "B": 0.3}),
        ({"costs": (1, 2), "cost_weight": 0.4}, {"cost_weight": 0}, [1, 0], {"A": 0.8, "B": 0.9}),
        ({}, {"cost_weight": 0.4}, [1, 0], {"A": 0.7, "B": 0.5}),  # by the policy's prices
    ],
)
def test_the_score_is_the_expected_score_less_cost(header, block, embedding, scores):
    decision = route(ours(**header), **block).ask(embedding=embedding)
    assert decision["scores"] == pytest.approx(scores, abs=1e-6)
    assert (decision["model"], decision["reason"]) == (max(scores, key=scores.get), "predicted_best")


def test_efforts_of_one_model_are_kept_apart():
    refs = [{"model": "A", "use_reasoning": True, "reasoning_effort": effort} for effort in ("low", "high")]
    decision = route(ours(("A[effort=low]", "A[effort=high]")), refs=refs).ask(embedding=[1, 0])
    assert (decision["model"], decision["reasoning_effort"]) == ("A", "high")
    with pytest.raises(ConfigError, match="two candidates share"):
        route(ours(), refs=refs)


def test_an_upstream_artifact_reads_the_domain_and_yields_to_constraints():
    driver = route(upstream("C", "B"), "kmeans", MODELS | {"C": {}})
    maths = {"embedding": [1, 0], "signals": {"domain": ["math"]}}
    assert [driver.ask(**fields)["model"] for fields in ({"embedding": [1, 0]}, maths)] == ["B", "C"]
    assert driver.ask(exclude=("C",), **maths)["model"] == "B"
    assert any("knows nothing of A" in warning for warning in driver.engine.policy.warnings)


@pytest.mark.parametrize(
    ("content", "options", "fault"),
    [
        (ours(("A", "Z")), {}, "knows nothing of B"),
        (upstream("A", "Z"), {"kind": "kmeans"}, "knows nothing of B"),
        (ours(), {"kind": "svm"}, "is for knn, not svm"),
        (ours(dimension=3, encoder="e"), {}, "takes 3 dimensions, and e gives 2"),
        (ours(), {"shared": {"ml": {"embedding_dim": 384}}}, "embedding_dim is 384"),
        (ours(encoder="e"), {"shared": {"encoder": "other"}}, "trained with the encoder e"),
        (ours(encoder="e", encoder_digest="sha256:old"), {}, "other weights"),
        (b"\x80\x04pickle", {}, "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_artifact_that_does_not_fit_is_refused_at_load(content, options, fault):
    with pytest.raises(ConfigError, match=fault):
        route(content, **options)


def test_the_same_weights_under_another_name_are_the_same_encoder():
    driver = route(ours(encoder="e", encoder_digest=Compass.digest), shared={"encoder": "a/folder"})
    assert driver.engine.policy.needs_jobs


def test_a_missing_artifact_is_a_warning_and_a_labelled_fallback():
    driver = route(None)
    assert "cannot read f.json" in driver.engine.policy.warnings[0]
    decision = driver.ask(embedding=[0, 1])
    assert (decision["model"], decision["reason"], decision["scores"]) == ("A", "selector_unavailable", {})


def test_the_conventional_file_name_is_found_and_its_content_is_part_of_the_version():
    top = {"global": {"router": {"model_selection": {"ml": {"models_path": "m"}}}}}
    drivers = [
        Driver(MODELS, {"type": "knn"}, resources=Compass({"m/knn_model.json": ours(labels)}), **top)
        for labels in (("A", "B"), ("B", "A"))
    ]
    assert [driver.ask(embedding=[1, 0])["model"] for driver in drivers] == ["B", "A"]
    assert drivers[0].engine.policy.version != drivers[1].engine.policy.version


# At 100 tokens the three rows weigh 4, 3 and 0, and at 200 they weigh 0, 1 and 0. The trend is 0.5 and 0.8.
SHORT = {"A": ((4 * 0.9 + 3 * 0.1) / 7 + 0.5) / 2 - 0.1 * 1 / 4, "B": 0.8 - 0.1}
LONG = {"A": (0.1 + 0.5) / 2 - 0.1 * 2 / 4, "B": 0.8 - 0.1 * 6 / 4}


@pytest.mark.parametrize(
    ("size", "scores"),
    [
        ({"input_tokens": 100}, SHORT),
        ({}, SHORT),
        ({"input_tokens": 200}, LONG),
        ({"input_tokens": 9000}, LONG),
        ({"input_estimate": {"prompt": [120, 200, 400]}}, LONG),  # as the gateway sends it
        ({"prompt": "word " * 500}, LONG),
    ],
)
def test_a_stored_artifact_of_version_2_reads_the_size_and_prices_it(size, scores):
    driver = route((ROOT / "tests/samples/artifact-v2-knn.json").read_bytes())
    assert driver.ask(embedding=[1, 0], **size)["scores"] == pytest.approx(scores, abs=1e-3)
