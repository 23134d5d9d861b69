import json
from math import exp, inf, nan, sqrt

import numpy as np
import pytest
from pytest import approx

from harness.builders import ROOT
from selector.trained import ArtifactError, read_artifact, utilities
from selector.trained.format import write_artifact

KNN = {"k": 2, "embeddings": [[1, 0], [0.6, 0.8], [-1, 0]], "scores": [[1, 0.2], [0.5, None], [0, None]]}
KMEANS = {"centroids": [[1, 0], [0, 1]], "scores": [[0.9, 0.1], [0.3, None]]}
SVM = {
    "gamma": 0.5,
    "support_vectors": [[1, 0], [0, 1]],
    "coefficients": [[0.4, -0.2], [0.1, 0.3]],
    "intercepts": [0.2, 0.5],
}
MLP = {
    "feature_dim": 2,
    "layers": [
        {"type": "linear", "weight": [[1, 1], [1, -1]], "bias": [-0.4, 0]},
        {"type": "relu"},
        {"type": "linear", "weight": [[0.5, 9], [2, 0]], "bias": [0.1, 0]},
    ],
}


def ours(algorithm="knn", parameters=KNN, **keys):
    header = {"format": "route-selector-artifact", "version": 1, "labels": ["a", "b"], "dimension": 2}
    return header | {"algorithm": algorithm, "parameters": parameters} | keys


def theirs(algorithm, **keys):
    return {"algorithm": algorithm, "trained": True} | keys


def row(x, y, slot=12):
    """An embedding and the 14 domain slots. 0 is math and 12 is other."""
    return [x, y, *(float(at == slot) for at in range(14))]


def read(document):
    return read_artifact(json.dumps(document).encode())


def predict(document, embedding, domain=None):
    return read(document).predict(np.array(embedding, np.float32), domain).tolist()


@pytest.mark.parametrize(
    ("algorithm", "parameters", "embedding", "expected"),
    [
        ("knn", KNN, [5, 0], [0.75, 0.2]),
        ("knn", KNN, [-1, 1], [0.25, nan]),
        ("knn", KNN | {"k": 9}, [1, 0], [0.5, 0.2]),
        ("knn", KNN | {"projection": [[0, 1], [1, 0]]}, [1, -1], [0.25, nan]),
        ("kmeans", KMEANS, [4, 3], [0.9, 0.1]),
        ("kmeans", KMEANS, [3, 4], [0.3, nan]),
        ("svm", SVM, [2, 0], [0.2 + 0.4 + 0.1 * exp(-1), 0.5 - 0.2 + 0.3 * exp(-1)]),
        ("mlp", MLP, [3, 4], [0.6, 1]),  # the hidden units are 1 and 0, and an output of 2 is cut to 1
        ("mlp", MLP, [inf, 0], [nan, nan]),
        ("kmeans", KMEANS, [nan, 0], [nan, nan]),
    ],
)
def test_our_format_before_and_after_writing(algorithm, parameters, embedding, expected):
    document = ours(algorithm, parameters)
    for each in (document, json.loads(write_artifact(read(document)))):
        assert predict(each, embedding) == approx(expected, abs=1e-6, nan_ok=True)


THEIR_KNN = theirs("knn", k=3, embeddings=[row(x, 0) for x in (0, 1, 2, 9)], labels=["a", "b", "b", "c"])
THEIR_KMEANS = theirs(
    "kmeans", centroids=[row(3, 4), row(0, 0, 0), row(9, 9)], cluster_models=["a", "b", "a"]
)
THEIR_LINEAR = theirs(
    "svm",
    kernel_type="Linear",
    linear_classifiers=[
        {"model_name": "a", "weights": row(6, 0, None), "rho": 1},
        {"model_name": "b", "weights": row(0, 0), "rho": 4 / 3},
    ],
    rbf_classifiers=[],
)
THEIR_RBF = theirs(
    "svm",
    kernel_type="Rbf",
    rbf_classifiers=[
        {
            "model_name": "a",
            "alpha": [2, -1],
            "support_vectors": [row(0, 0), row(1, 0)],
            "rho": 0,
            "gamma": 1,
        },
        {"model_name": "b", "alpha": [1], "support_vectors": [row(1, 0)], "rho": 1, "gamma": 2},
    ],
)
THEIR_MLP = theirs(
    "mlp",
    model_names=["a", "b"],
    feature_dim=16,
    layers=[
        {"type": "linear", "weight": [row(1, 0), row(0, -1, None)], "bias": [1, 0]},
        {
            "type": "batch_norm",
            "weight": [2, 1],
            "bias": [-1, 0],
            "running_mean": [3, 0],
            "running_var": [3, 0],
            "eps": 1,
        },
        {"type": "relu"},
        {"type": "dropout", "p": 0.5},
    ],
)


def squeezed(margin):
    return 0.5 + 0.5 * margin / (1 + abs(margin))


@pytest.mark.parametrize(
    ("document", "embedding", "domain", "expected"),
    [
        (THEIR_KNN, [0, 0], None, [1 / 3, 2 / 3, nan]),
        # a votes 0.9 + 0.1, and b 0.9 * 0.01 + 0.1 * 0.5 and 0.9 * 0.5 + 0.1 * 0.75.
        (
            THEIR_KNN | {"qualities": [1, 0, 0.5, 1], "latencies": [100, 300, 200, 500]},
            [0, 0],
            None,
            [1 / 1.584, 0.584 / 1.584, nan],
        ),
        (THEIR_KMEANS, [0, 0], "cooking", [1 / 6, 1 / (1 + sqrt(2))]),
        (THEIR_KMEANS, [0, 0], "math", [1 / (1 + sqrt(27)), 1]),
        (THEIR_LINEAR, [2, 2], None, [0.875, 0.25]),  # the input has length 3, so the margins are 3 and -1
        (THEIR_RBF, [0, 0], None, [squeezed(2 - exp(-1)), squeezed(exp(-2) - 1)]),
        (THEIR_MLP, [3, 4], None, [1 / (1 + exp(-1)), 1 / (1 + exp(1))]),  # (5, -4), (1, -4), (1, 0)
    ],
)
def test_upstream_layouts(document, embedding, domain, expected):
    artifact = read(document)
    assert (artifact.is_upstream, artifact.dimension, artifact.labels[:2]) == (True, 2, ("a", "b"))
    assert predict(document, embedding, domain) == approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "not an artifact"),
        (ours(version=3), "format version 3, and this release reads up to version 2"),
        (ours("forest"), "'forest', not one of knn, kmeans, svm, mlp"),
        (ours(dimension=3), "dimension is 3, but its parameters take 2"),
        (ours(labels=["a"]), "1 labels, but predicts 2"),
        (ours(labels=["a", "a"]), "names a label twice"),
        (ours(labels=list(map(str, range(257)))), "the limit is 256"),
        (ours(costs=[1]), "2 labels, but 1 costs"),
        (ours(cost_weight=-1), "malformed at cost_weight"),
        (ours(parameters=None), "malformed at parameters"),
        (ours(parameters=KNN | {"k": 0}), "parameters.k"),
        (ours(parameters=KNN | {"scores": [[1, 0]]}), "embeddings 3, scores 1"),
        (ours(parameters=KNN | {"scores": [[90, 20]] * 3}), "scores from 0 to 1"),
        (ours("kmeans", KMEANS | {"scores": [[-1, 0]] * 2}), "scores from 0 to 1"),
        (ours(parameters=KNN | {"embeddings": [[1, 0], [1], [0, 1]]}), "all of one length"),
        (ours(parameters=KNN | {"embeddings": [[1e300, 0]] * 3}), "not finite"),
        (ours(parameters=KNN | {"embeddings": {"shape": [3, 2], "float32": "AAAAAA=="}}), "4 bytes"),
        (ours(parameters=KNN | {"embeddings": {"shape": [3, 2], "float32": "?"}}), "base64"),
        (ours("svm", SVM | {"intercepts": [0]}), "coefficient_columns 2, intercepts 1"),
        (ours("mlp", MLP | {"feature_dim": 3}), r"layers\[0\]: .* input 3, weight_columns 2"),
        (ours("mlp", MLP | {"layers": [{"type": "tanh"}]}), "tanh"),
        (ours("mlp", {"feature_dim": 10**12, "layers": [{"type": "relu"}]}, dimension=10**12), "2 labels"),
        (THEIR_KNN | {"trained": False}, "not trained"),
        (THEIR_KNN | {"format_version": 2}, "format_version 2"),
        (THEIR_KNN | {"qualities": [1]}, "labels 4, qualities 1"),
        (THEIR_KNN | {"embeddings": [[1, 0]] * 4}, "too few for an embedding and 14 domain slots"),
        (theirs("svm"), "neither linear_classifiers nor rbf_classifiers"),
        (THEIR_MLP | {"model_names": ["a"]}, "1 labels, but predicts 2"),
    ],
)
def test_a_malformed_artifact_is_refused(document, message):
    with pytest.raises(ArtifactError, match=message):
        read(document)


@pytest.mark.parametrize("content", [b"", b"\x80\x04K\x01.", json.dumps(ours()).encode()[:-9]])
def test_an_empty_pickled_or_cut_file_is_refused(content):
    with pytest.raises(ArtifactError, match="not valid JSON"):
        read_artifact(content)


def test_a_byte_order_mark_is_passed_over():
    assert read_artifact(json.dumps(ours()).encode("utf-8-sig")).labels == ("a", "b")


def test_an_embedding_of_another_size_is_refused():
    with pytest.raises(ArtifactError, match="has 3 dimensions, and the artifact needs 2"):
        predict(ours(), [1, 2, 3])


@pytest.mark.parametrize(
    ("costs", "expected"), [([1, 4], [0.5, 0.4]), ([0, 0], [0.6, 0.8]), (None, [0.6, 0.8])]
)
def test_utilities(costs, expected):
    assert utilities(np.array([0.6, 0.8]), costs, 0.4).tolist() == approx(expected)


@pytest.mark.parametrize("algorithm", ["knn", "kmeans", "svm", "mlp"])
def test_a_stored_artifact_opens(algorithm):
    """Trained on two groups of prompts, where the models score 0.9 and 0.8, and 0.2 and 0.7."""
    artifact = read_artifact((ROOT / f"tests/samples/artifact-v1-{algorithm}.json").read_bytes())
    assert (artifact.algorithm, artifact.labels, artifact.dimension) == (algorithm, ("small", "large"), 4)
    assert (artifact.costs, artifact.cost_weight) == ((1, 4), 0.1)
    assert artifact.predict_many(np.eye(2, 4)) == approx(np.array([[0.9, 0.8], [0.2, 0.7]]), abs=0.05)
