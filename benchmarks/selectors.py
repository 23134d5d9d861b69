"""The learned selectors on two public sets of outcomes. Nothing is chosen on the prompts that it is scored on."""

import json
import time
from dataclasses import replace
from statistics import median

import numpy as np
import orjson

from benchmarks.embeddings import embeddings, encoder
from harness.builders import Driver, public_data
from selector import Request, parse_event
from selector.model.events import REQUESTS
from selector.model.resources import Resources
from selector.trained import Artifact
from selector.trained.arrays import unit_length
from selector.trained.format import write_artifact
from streams.tools.training.evaluation import Choices, Estimate, best_single
from streams.tools.training.learners import LEARNERS
from streams.tools.training.reading import OutcomeReader
from streams.tools.training.report import HEADER, HeldOut, spell
from streams.tools.training.tradeoff import Goal
from streams.tools.training.validation import predictions, tune

SEED = 0
WEAK, STRONG = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"
MMLU_PARTS = 5
UNTRAINED = ("router_dc", "hybrid", "automix", "gmtrouter")
GOALS = {"--match-best": Goal(match_best=True), "--budget 0.8": Goal(budget=0.8), "--cost-weight 0": Goal()}


class Given(Resources):
    def __init__(self, artifact=b""):
        self.artifact = artifact

    def file(self, path, max_bytes):
        return self.artifact

    def encoder(self, name):
        return encoder()


def embeddings_of(outcomes):
    return embeddings([prompt.text for prompt in outcomes.prompts])


def llmrouter_prices():
    """USD per million tokens, by model. The set's input and output rates are equal."""
    listed = json.loads(public_data("llmrouter/default_llm.json").read_text())
    return {name: entry["input_price"] for name, entry in listed.items()}


def llmrouter_outcomes():
    """(train, test) as `selector train --test` has them: shuffled, cheapest label first, and no leaked prompt."""
    prices = llmrouter_prices()
    train, test = (
        OutcomeReader().read([str(public_data(f"llmrouter/{n}.jsonl"))]) for n in ("train", "test")
    )
    labels = sorted(train.labels, key=lambda label: (prices[label], label))
    return train.with_labels(labels).shuffled(SEED), test.without(train).with_labels(labels).shuffled(SEED)


def llmrouter_held_out(train, test):
    """Its `line(name, choices)` scores any selector on the test part, and `baselines()` the simple ones."""
    costs = tuple(map(llmrouter_prices().get, train.labels))
    return HeldOut(train.labels, costs, embeddings_of(test), test.scores, best_single(train.scores), SEED)


def mmlu_outcomes():
    folder = public_data("routellm/mmlu")
    lines = (folder / "contaminated_prompts.jsonl").read_text().splitlines()
    contaminated = {json.loads(line)["eval_prompt"].strip() for line in lines}
    outcomes = OutcomeReader().read(map(str, sorted(folder.glob("*.csv")))).with_labels((WEAK, STRONG))
    return outcomes.where(lambda prompt: prompt.text not in contaminated).shuffled(SEED)


def apgr(preference, gains):
    """The area under the share of the quality gap recovered, against the share of calls to the strong model.

    Prompts go to it by falling `preference`, and `gains` is its score less the weak model's. Ties go in any order.
    """
    _, level, counts = np.unique(-preference, return_inverse=True, return_counts=True)
    steps = np.bincount(level, gains) / gains.sum()
    return float((np.cumsum(steps) - steps / 2) @ counts / len(gains))


def _apgr_estimate(preference, gains):
    random = np.random.default_rng(SEED)
    resamples = (random.integers(len(gains), size=len(gains)) for _ in range(1000))
    draws = [apgr(preference[rows], gains[rows]) for rows in resamples]
    return Estimate(apgr(preference, gains), *np.percentile(draws, [2.5, 97.5]))


def _table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _settings(tuned):
    return ", ".join(f"{key} {value}" for key, value in tuned.settings.items())


def mmlu():
    """Each fifth is predicted by selectors that were tuned and fitted on the other four."""
    outcomes = mmlu_outcomes()
    features, scores = embeddings_of(outcomes), outcomes.scores
    preferences, kept = {name: [] for name in (*LEARNERS, "auto")}, []
    for part in np.array_split(np.arange(len(scores)), MMLU_PARTS):
        rest = np.delete(features, part, axis=0), np.delete(scores, part, axis=0)
        tuned = {name: tune(name, outcomes.labels, *rest, SEED) for name in LEARNERS}
        tuned["auto"] = min(tuned.values(), key=lambda each: each.error)
        kept.append(tuned["auto"].artifact.algorithm)
        for name, each in tuned.items():
            preferences[name].append(predictions(each.artifact, features[part]) @ [-1, 1])
    gains = scores @ [-1, 1]
    orders = {name: np.concatenate(parts) for name, parts in preferences.items()}
    orders |= {"random": np.zeros(len(gains)), "oracle": gains}
    weak, strong = scores.mean(axis=0)
    _table(
        f"routellm MMLU, {len(gains):,} prompts. Alone, the weak model scores {weak:.3f} and the strong {strong:.3f}; "
        f"the oracle {scores.max(axis=1).mean():.3f}. auto kept {', '.join(kept)}.",
        ("Choice", "APGR"),
        ((name, spell(_apgr_estimate(order, gains), ".3f")) for name, order in orders.items()),
    )


def untrained_choices(name, train, test_embeddings):
    """From the engine, with the set's own descriptions and sizes, and every training score as one user's feedback."""
    listed = json.loads(public_data("llmrouter/default_llm.json").read_text())
    models = {
        label: {
            "description": listed[label]["feature"],
            "param_size": listed[label]["size"],
            "price": listed[label]["input_price"],
            "quality_score": float(mean),
        }
        for label, mean in zip(train.labels, np.nanmean(train.scores, axis=0), strict=True)
    }
    driver = Driver(models, {"type": name}, resources=Given())
    for (_, column), score in np.ndenumerate(train.scores):
        if not np.isnan(score):
            driver.rate(model=train.labels[column], score=float(score), user_id="all")
    decisions = [driver.ask(preview=True, embedding=each.tolist(), user_id="all") for each in test_embeddings]
    return Choices(np.eye(len(models))[[train.labels.index(each["model"]) for each in decisions]])


def llmrouter():
    train, test = llmrouter_outcomes()
    held_out, features = llmrouter_held_out(train, test), embeddings_of(train)
    costs, best = held_out.costs, held_out.best
    tuned = {name: tune(name, train.labels, features, train.scores, SEED) for name in LEARNERS}
    lines = []
    for flag, goal in GOALS.items():
        weights = {n: goal.weight(each.expected, each.scores, costs, best, SEED) for n, each in tuned.items()}
        kept = min(tuned, key=lambda name: (not weights[name][1], tuned[name].error))
        lines += held_out.selectors(
            {
                f"{flag}: {name}{' (kept)' * (name == kept)}, {_settings(each)}, weight {weights[name][0]:g}": replace(
                    each.artifact, costs=costs, cost_weight=weights[name][0]
                )
                for name, each in tuned.items()
            }
        )
    for name in UNTRAINED:
        lines.append(held_out.line(name, untrained_choices(name, train, held_out.embeddings)))
    lines += held_out.baselines()
    _table(
        f"llmrouter, {len(train):,} prompts to train on and {len(test)} to test on",
        (*HEADER, "Of best single's cost"),
        ((*line.cells(), f"{line.cost.value / costs[best]:.0%}") for line in lines),
    )


def decision_time(runs):
    """With the largest settings that training can choose, on random rows."""
    random = np.random.default_rng(SEED)
    features, scores = unit_length(random.normal(size=(5000, 384))), random.random((5000, 9))
    queries, rows = unit_length(random.normal(size=(1000, 384))), []
    for name, learner in LEARNERS.items():
        (predictor,) = learner.fit(features, scores, learner.grid(len(scores))[-1:], SEED)
        content = write_artifact(Artifact(name, tuple("abcdefghi"), 384, predictor))
        block = {"type": name, name: {"pretrained_path": "given"}}
        engine = Driver({label: {} for label in "abcdefghi"}, block, resources=Given(content)).engine
        times_ms = np.zeros((runs, len(queries)))
        for run, at in np.ndindex(times_ms.shape):
            data = orjson.dumps({"request_id": f"{run}-{at}", "embedding": queries[at].tolist()})
            start = time.perf_counter()
            answer = orjson.dumps(engine.route(parse_event(data, REQUESTS, Request), 1000.0))
            times_ms[run, at] = (time.perf_counter() - start) * 1000
            assert b"predicted_best" in answer
        p50s, p99s = np.percentile(times_ms, [50, 99], axis=1)
        spread = spell(Estimate(median(p50s), min(p50s), max(p50s)), ".3f")
        rows.append((name, spread, f"{median(p99s):.3f}", f"{len(content) / 2**20:.1f}"))
    _table(
        "One decision, bytes in to bytes out: 5,000 rows, 384 dimensions, 9 models",
        ("Algorithm", "p50, ms", "p99, ms", "File, MiB"),
        rows,
    )


def selectors(runs):
    decision_time(runs)
    llmrouter()
    mmlu()
