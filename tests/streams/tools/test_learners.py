from math import nan

import numpy as np
import pytest
from pytest import approx
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from threadpoolctl import threadpool_limits

from selector.trained import Artifact, read_artifact
from selector.trained.arrays import unit_length
from selector.trained.artifact import features_of
from selector.trained.format import write_artifact
from streams.tools.training import evaluation
from streams.tools.training.learners import LEARNERS, network
from streams.tools.training.sizes import fit_scale
from streams.tools.training.tradeoff import Goal
from streams.tools.training.validation import gap_error, tune

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def data(rows=150, dimension=8):
    random = np.random.default_rng(0)
    features = unit_length(random.normal(size=(rows + 20, dimension)))
    return features[20:], 0.5 + 0.4 * features[20:, :3].astype(float), features[:20]


def ours(algorithm, settings, features, scores, queries):
    """By way of the file, as a worker has it."""
    *_, predictor = LEARNERS[algorithm].fit(features, scores, settings, 0)
    artifact = Artifact(algorithm, ("a", "b", "c"), features.shape[1], predictor)
    return read_artifact(write_artifact(artifact)).predict_many(queries)


@pytest.mark.parametrize(("rows", "dimension"), [(150, 8), (1100, 140)])
def test_knn_equals_scikit_learn(rows, dimension):
    features, scores, queries = data(rows, dimension)
    reduction = [TruncatedSVD(128, random_state=0), Normalizer()] if dimension > 128 else []
    peer = make_pipeline(*reduction, KNeighborsRegressor(7)).fit(features, scores)
    assert ours("knn", [{"k": 7}], features, scores, queries) == approx(peer.predict(queries), abs=1e-6)


def test_kmeans_equals_scikit_learn():
    features, scores, queries = data()
    peer = KMeans(6, n_init=1, random_state=0).fit(features)
    means = [np.vstack([scores[peer.labels_ == n], scores.mean(axis=0)]).mean(axis=0) for n in range(6)]
    expected = np.array(means)[peer.predict(queries)]
    assert ours("kmeans", [{"clusters": 6}], features, scores, queries) == approx(expected, abs=1e-6)


def test_svm_equals_scikit_learn_on_the_known_scores():
    features, scores, queries = data()
    scores[::3, 1] = nan
    grid = [{"gamma": 1.5, "alpha": alpha} for alpha in (10, 0.3)]
    kernel = Nystroem(gamma=1.5, n_components=150, random_state=0).fit(features.astype(float))
    for found, column in zip(ours("svm", grid, features, scores, queries).T, scores.T, strict=True):
        known = ~np.isnan(column)
        peer = Ridge(0.3).fit(kernel.transform(features[known]), column[known])
        assert found == approx(peer.predict(kernel.transform(queries)), abs=1e-5)


def test_mlp_equals_scikit_learn_on_the_known_scores():
    features, scores, queries = data()
    scores[::3, 1] = nan
    found = ours("mlp", [{"alpha": 0.1}], features, scores, queries)
    for columns, known in (([0, 2], slice(None)), (1, np.arange(150) % 3 > 0)):
        targets = scores[known][:, columns]
        mean = targets.mean(axis=0)
        peer = network(0.1, len(targets), 0).fit(features[known], (targets - mean).astype(np.float32))
        assert found[:, columns] == approx(peer.predict(queries) + mean, abs=1e-5)


def test_validation_never_sees_the_row_that_it_predicts():
    features, _, _ = data(400)
    noise = np.random.default_rng(1).random((400, 2))
    tuned = tune("knn", ("a", "b"), features, noise, 0)
    assert tuned.settings["k"] >= 25
    assert abs(np.corrcoef(tuned.expected.ravel(), noise.ravel())[0, 1]) < 0.12


def test_an_error_that_all_models_share_is_no_error():
    assert gap_error(np.array([[0.9, 0.7]]), np.array([[0.4, 0.2]])) == approx(0)
    assert gap_error(np.array([[0.9, 0.7]]), np.array([[0.7, 0.9]])) == approx(0.04)


def test_baselines():
    scores, costs = np.array([[1, 1], [0, 1], [0, 0], [nan, 1.0]]), [1, 4]
    choices, quality = evaluation.oracle(scores, costs)
    assert (quality.of(), choices.cost(costs).of()) == approx((2 / 3, 2))
    assert evaluation.best_single(scores) == 1
    assert evaluation.always(0, scores).quality(scores).of() == approx(1 / 3)
    assert evaluation.at_random(scores).quality(scores).of() == approx((1 / 3 + 3 / 4) / 2)
    unscored = np.array([[nan, 1.0]])
    assert evaluation.always(0, unscored).quality(unscored).estimate(0) is None


def test_an_interval_is_about_two_standard_errors_and_a_paired_one_is_narrower():
    flips = np.arange(400.0) % 2
    mean = evaluation.Mean(flips, np.ones(400))
    assert mean.estimate(0) == approx((0.5, 0.451, 0.549), abs=0.006)
    assert mean.estimate(0, less=evaluation.Mean(flips - 0.1, np.ones(400))) == approx((0.1, 0.1, 0.1))


@pytest.mark.parametrize(
    ("goal", "cost", "is_met"),
    [
        (Goal(), 3, True),
        (Goal(match_best=True), 2, True),
        (Goal(budget=0.8), 3, True),
        (Goal(budget=0.6), 2, True),
        (Goal(budget=0.1), 1, False),
    ],
)
def test_a_goal_finds_its_weight(goal, cost, is_met):
    scores, costs = np.tile([[0.9, 0.7], [0.7, 0.8], [0.1, 0.9]], (50, 1)), [1, 4]
    weight, met = goal.weight(scores, scores, costs, 1, 0)
    assert (evaluation.chosen(scores, costs, weight).cost(costs).of(), met) == (approx(cost), is_met)


@pytest.mark.parametrize(("order", "area"), [([4, 3, 2, 1], 0.75), ([1, 2, 3, 4], 0.25), ([0, 0, 0, 0], 0.5)])
def test_apgr(order, area):
    assert evaluation.apgr(np.array(order), np.array([1.0, 1, 0, 0])) == approx(area)


def test_apgr_is_unknown_unless_the_strong_model_is_surely_better():
    order = np.arange(40.0)
    assert evaluation.apgr_estimate(order, np.tile([1, -1, 0.1, 0], 10), 0) is None
    assert evaluation.apgr_estimate(order, np.full(40, nan), 0) is None
    assert evaluation.apgr_estimate(order, np.repeat([nan, 0, 1, 1], 10), 0).value == approx(1 / 3 + 1 / 3)


@pytest.mark.parametrize(("algorithm", "at"), [("knn", 3), ("svm", 0)])
def test_a_projection_leaves_the_size_features_alone(algorithm, at):
    features, _, queries = data(1100, 140)
    sizes = np.column_stack([np.tile([50, 500], 550), np.full((1100, 2), nan)])
    scale = fit_scale(sizes)
    learner = LEARNERS[algorithm]
    scores = np.tile([[0.9, 0.5], [0.1, 0.5]], (550, 1))
    (predictor,) = learner.fit(features_of(features, sizes, scale), scores, [learner.grid(1100)[at]], 0, 3)
    assert predictor.projection.shape[1] == 140
    artifact = read_artifact(
        write_artifact(Artifact(algorithm, ("a", "b"), 140, predictor, size_scale=scale))
    )
    means = artifact.predict_many(queries, sizes=sizes[:20]).reshape(10, 2, 2).mean(axis=0)
    assert means == approx(scores[:2], abs=0.2)
