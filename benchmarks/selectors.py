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
from selector.model.specs import Price
from selector.trained import Artifact
from selector.trained.arrays import unit_length
from selector.trained.artifact import features_of
from selector.trained.format import write_artifact
from selector.trained.sizes import FEATURES
from streams.tools.training.evaluation import Choices, Estimate, TokenCosts, apgr, apgr_estimate, best_single
from streams.tools.training.learners import LEARNERS
from streams.tools.training.reading import OutcomeReader
from streams.tools.training.report import HEADER, HeldOut, spell
from streams.tools.training.run import with_costs
from streams.tools.training.sizes import fit_scale, sizes_of, tariff_of
from streams.tools.training.tradeoff import Goal, frontier, matched_cost
from streams.tools.training.validation import predictions, tune

SEED = 0
WEAK, STRONG = "mistralai/Mixtral-8x7B-Instruct-v0.1", "gpt-4-1106-preview"
MMLU_PARTS = 5
MMLU_PRICES = Price(0.6, 0.6), Price(10, 30)  # USD per million tokens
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
    best, sizes = best_single(train.scores), sizes_of(test.prompts)
    return HeldOut(train.labels, costs, embeddings_of(test), test.scores, best, SEED, sizes)


def is_held_out(prompt):
    """Half of the prompts, by a hash. The methods and their constants were chosen on the other half alone."""
    return prompt.key[-1] % 2 == 1


def mmlu_outcomes():
    folder = public_data("routellm/mmlu")
    lines = (folder / "contaminated_prompts.jsonl").read_text().splitlines()
    contaminated = {json.loads(line)["eval_prompt"].strip() for line in lines}
    outcomes = OutcomeReader().read(map(str, sorted(folder.glob("*.csv")))).with_labels((WEAK, STRONG))
    return outcomes.where(lambda prompt: prompt.text not in contaminated).shuffled(SEED)


def routellm_apgr(preference, gains):
    """As RouteLLM's own evaluation has it: trapezoids between 11 thresholds, a tenth of the calls apart."""
    recovered = np.cumsum([0, *gains[np.argsort(-preference, kind="stable")]]) / gains.sum()
    points = recovered[np.linspace(0, len(gains), 11).round().astype(int)]
    return float((points[:-1] + points[1:]).mean() / 2)


def print_table(title, header, rows):
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _settings(tuned):
    return ", ".join(f"{key} {value}" for key, value in tuned.settings.items())


def mmlu():
    """Each fifth is predicted by selectors that were tuned and fitted on the other four."""
    outcomes = mmlu_outcomes()
    features, sizes, scores = embeddings_of(outcomes), sizes_of(outcomes.prompts), outcomes.scores
    tariff = tariff_of(outcomes, sizes, MMLU_PRICES, output_tokens=1)
    predicted, kept = {}, []
    for part in np.array_split(np.arange(len(scores)), MMLU_PARTS):
        rest = np.delete(features, part, axis=0), np.delete(scores, part, axis=0)
        own_sizes = np.delete(sizes, part, axis=0)
        tuned = {name: tune(name, outcomes.labels, *rest, SEED, sizes=own_sizes) for name in LEARNERS}
        tuned["auto"] = min(tuned.values(), key=lambda each: each.error)
        kept.append(tuned["auto"].artifact.algorithm)
        tuned["knn --ignore-size"] = tune("knn", outcomes.labels, *rest, SEED)
        for name, each in tuned.items():
            artifact = with_costs(each.artifact, MMLU_PRICES, tariff)
            both = predictions(artifact, features[part], sizes[part]), artifact.costs_for(sizes[part])
            predicted.setdefault(name, []).append(both)
    gains, billed = scores @ [-1, 1], tariff.billed(outcomes, sizes)
    is_unseen = np.array([is_held_out(prompt) for prompt in outcomes.prompts])

    def row(name):
        expected, foreseen = map(np.concatenate, zip(*predicted[name], strict=True))
        order, costs = expected @ [-1, 1], TokenCosts(tariff.mean_costs.max(), foreseen, billed)
        matched = matched_cost(expected, scores, costs, 1)
        near = min(
            point.cost
            for point in frontier(expected, scores, costs)
            if point.quality >= strong - 0.2 * (strong - weak)
        )
        return (
            name,
            spell(apgr_estimate(order, gains, SEED), ".3f"),
            spell(apgr_estimate(order[is_unseen], gains[is_unseen], SEED), ".3f"),
            f"{routellm_apgr(order, gains):.3f}",
            "none" if matched is None else f"{matched:.0%}",
            f"{near / tariff.mean_costs[1]:.0%}",
        )

    weak, strong = scores.mean(axis=0)
    print_table(
        f"routellm MMLU, {len(gains):,} prompts. Alone, the weak model scores {weak:.3f} and the strong {strong:.3f}; "
        f"the oracle {scores.max(axis=1).mean():.3f}, with an APGR of {apgr(gains, gains):.3f}. "
        f"auto kept {', '.join(kept)}.",
        (
            "Choice",
            "APGR",
            "On the held-out half",
            "At 11 thresholds",
            "Cost, matched",
            "Cost, 80% of the gap",
        ),
        map(row, predicted),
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
    sizes = sizes_of(train.prompts)
    tuned = {name: tune(name, train.labels, features, train.scores, SEED, sizes=sizes) for name in LEARNERS}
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
    print_table(
        f"llmrouter, {len(train):,} prompts to train on and {len(test)} to test on",
        (*HEADER, "Of best single's cost"),
        ((*line.cells(), f"{line.cost.value / costs[best]:.0%}") for line in lines),
    )


def decision_time(runs):
    """With the largest settings that training can choose, on random rows."""
    random = np.random.default_rng(SEED)
    scale = fit_scale(sizes := random.uniform((10, 0.4, 1.5), (1000, 0.7, 2.5), (5000, 3)))
    features, scores = features_of(random.normal(size=(5000, 384)), sizes, scale), random.random((5000, 9))
    queries, rows = unit_length(random.normal(size=(1000, 384))), []
    for name, learner in LEARNERS.items():
        (predictor,) = learner.fit(features, scores, learner.grid(len(scores))[-1:], SEED, FEATURES)
        content = write_artifact(Artifact(name, tuple("abcdefghi"), 384, predictor, size_scale=scale))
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
    print_table(
        "One decision, bytes in to bytes out: 5,000 rows, 384 dimensions, 9 models",
        ("Algorithm", "p50, ms", "p99, ms", "File, MiB"),
        rows,
    )


def selectors(runs):
    decision_time(runs)
    llmrouter()
    mmlu()
