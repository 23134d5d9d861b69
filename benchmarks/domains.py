"""The `domain` signal without a classifier, on MMLU's questions and on domains that users declare."""

import json
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.domain_cases import HELP_DESK, WORKPLACE
from benchmarks.embeddings import embeddings, encoder
from benchmarks.selectors import is_held_out, print_table
from harness.builders import public_data
from selector.signals.learned.domains import DomainModel, DomainRule
from streams.tools.training.domains import fit, matches
from streams.tools.training.reading import OutcomeReader

# Each group's files, by the ends of their names, as MMLU's authors group them. Accounting is business, as in MMLU-Pro.
GROUPS = {
    "math": "algebra mathematics statistics",
    "physics": "physics astronomy",
    "chemistry": "chemistry",
    "biology": "biology",
    "computer science": "computer_science computer_security machine_learning",
    "engineering": "engineering",
    "health": "anatomy clinical_knowledge medicine aging genetics nutrition virology sexuality",
    "psychology": "psychology",
    "economics": "economics econometrics",
    "business": "business_ethics management marketing accounting",
    "law": "law jurisprudence",
    "philosophy": "logic fallacies disputes scenarios philosophy religions",
    "history": "history",
}
PROMPTS_A_GROUP = 80


@cache
def questions():
    """(prompt, group) for each distinct question. The group of the remaining subjects is `other`."""
    folder, found = public_data("routellm/mmlu"), {}
    lines = (folder / "contaminated_prompts.jsonl").read_text().splitlines()
    contaminated = {json.loads(line)["eval_prompt"].strip() for line in lines}
    for path in sorted(folder.glob("*.csv")):
        group = next((g for g, ends in GROUPS.items() if path.stem.endswith(tuple(ends.split()))), "other")
        for prompt in OutcomeReader().read([str(path)]).prompts:
            if prompt.text not in contaminated:
                found.setdefault(prompt.key, (prompt, group))
    return [found[key] for key in sorted(found)]


def part(held_out):
    """(embeddings, groups) of one half of the questions."""
    chosen = [(prompt.text, group) for prompt, group in questions() if is_held_out(prompt) == held_out]
    return embeddings([text for text, _ in chosen]), np.array([group for _, group in chosen])


def _accuracies(found, groups):
    """Over all questions, and as the mean of the groups."""
    is_right = np.array(found) == groups
    return is_right.mean(), np.mean([is_right[groups == group].mean() for group in sorted(set(groups))])


def _matches(rules, vectors, artifact=None):
    return np.array(matches(DomainModel(rules, encoder(), artifact), vectors), object)


def _row(name, draws):
    cells = (
        f"{np.mean(each):.1%}" + f" ({min(each):.1%} to {max(each):.1%})" * (len(each) > 1)
        for each in zip(*draws, strict=True)
    )
    return name, *cells


def _subjects(names, runs, pool, test):
    """Each run trains on another draw from `pool`."""
    rules, is_named = [DomainRule(name) for name in names], np.isin(test[1], names)
    vectors, groups = test[0][is_named], test[1][is_named]
    nearest_name = np.array(names)[(vectors @ encoder().encode(names).T).argmax(axis=1)]
    probes, trained = [], []
    for run in range(runs):
        random = np.random.default_rng(run)
        rows = np.concatenate(
            [random.permutation(np.flatnonzero(pool[1] == name))[:PROMPTS_A_GROUP] for name in names]
        )
        probe = LogisticRegression(C=10, max_iter=300).fit(pool[0][rows], pool[1][rows])
        probes.append(_accuracies(probe.predict(vectors), groups))
        artifact = fit(pool[0][rows], pool[1][rows].tolist(), encoder(), encoder().name).to_bytes()
        trained.append(_accuracies(_matches(rules, vectors, artifact), groups))
    print_table(
        f"MMLU, {len(names)} groups, {len(groups):,} held-out questions; {len(rows):,} others to train on",
        ("Method", "Of questions", "Mean of groups"),
        (
            _row("nearest name", [_accuracies(nearest_name, groups)]),
            _row("rules with only a name", [_accuracies(_matches(rules, vectors), groups)]),
            _row("logistic regression", probes),
            _row("train --domains", trained),
        ),
    )


def _lone_rules(vectors, groups):
    rules = {group: DomainRule(group) for group in ("math", "law", "health")}
    rules["computer science"] = DomainRule("coding", "Programming and software questions")
    rows = []
    for group, rule in rules.items():
        found = _matches([rule], vectors) == rule.name
        rows.append(
            (rule.name, f"{found[groups == group].mean():.1%}", f"{found[groups != group].mean():.1%}")
        )
    print_table("A policy with one rule", ("Rule", "Its questions matched", "Others matched"), rows)


def _two_trained_labels(pool, vectors, groups):
    names = ["math", "computer science"]
    rows = np.concatenate([np.flatnonzero(pool[1] == name)[:PROMPTS_A_GROUP] for name in names])
    artifact = fit(pool[0][rows], pool[1][rows].tolist(), encoder(), encoder().name).to_bytes()
    found, is_own = _matches([DomainRule(name) for name in names], vectors, artifact), np.isin(groups, names)
    print(
        f"\nTrained on {' and '.join(names)} alone: {(found == groups)[is_own].mean():.1%} of their questions match "
        f"the right rule, and {found[~is_own].astype(bool).mean():.1%} of the others match one."
    )


def _own_domains():
    rows = []
    for title, cases in (("help desk (tuned on)", HELP_DESK), ("workplace", WORKPLACE)):
        vectors = encoder().encode([text for texts in cases.values() for text in texts])
        truth = np.array([rule and rule.name for rule, texts in cases.items() for _ in texts], object)
        is_inside, rules = truth.astype(bool), [rule for rule in cases if rule]
        for texts, each in (
            ("description", [r._replace(examples=()) for r in rules]),
            ("and 3 examples", rules),
        ):
            is_right = _matches(each, vectors) == truth
            rows.append(
                (title, texts, *(f"{is_right[p].sum()} of {p.sum()}" for p in (is_inside, ~is_inside)))
            )
    print_table(
        "Domains of a user's own, model-labelled", ("Policy", "Texts", "Right rule", "Rightly none"), rows
    )


def domains(runs):
    _own_domains()
    pool, test = part(held_out=False), part(held_out=True)
    _subjects(list(GROUPS), runs, pool, test)
    _subjects([*GROUPS, "other"], runs, pool, test)
    _lone_rules(*test)
    _two_trained_labels(pool, *test)
