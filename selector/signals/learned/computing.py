"""Runs the scorers for a batch of requests, with one call to each model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from selector.signals.facts import NO, Ask, Reading
from selector.signals.learned.prompts import Plan, Prompt
from selector.signals.learned.scorer import Model, Piece, Readings, Scorer

Outputs = Mapping[str, Any]  # of one model, by text


def compute(asks: Sequence[Ask], scorers: Mapping[str, Sequence[Scorer]]) -> list[Readings]:
    plans = [list(_plans(ask, scorers)) for ask in asks]
    texts: dict[Model, dict[str, None]] = {}
    for scorer, plan in (pair for pairs in plans for pair in pairs):
        texts.setdefault(scorer.model, {}).update(dict.fromkeys((*plan.texts, *plan.earlier)))
    outputs = {model: _run(model, list(distinct)) for model, distinct in texts.items()}
    return [_settle(pairs, outputs, ask.is_whole) for ask, pairs in zip(asks, plans, strict=True)]


def _plans(ask: Ask, scorers: Mapping[str, Sequence[Scorer]]) -> Iterator[tuple[Scorer, Plan]]:
    prompt = Prompt(ask)
    for scorer in (each for kind in sorted(ask.kinds) for each in scorers.get(kind, ())):
        try:
            plan = prompt.plan(scorer)
        except Exception:  # a tokenizer cuts the windows, and its errors have no narrower base class
            plan = Plan((), is_complete=False)
        yield scorer, plan


def _run(model: Model, texts: list[str]) -> Outputs:
    """A model that fails leaves its signals unknown, and the other models' as they are."""
    with suppress(Exception):
        return dict(zip(texts, model.run(texts) if texts else (), strict=True))
    return {}


def _settle(
    plans: Sequence[tuple[Scorer, Plan]], outputs: Mapping[Model, Outputs], for_guard: bool
) -> Readings:
    """A match in any piece counts. A miss counts only if every piece was read."""
    readings: Readings = {}
    unsettled: set[str] = set()
    for scorer, plan in plans:
        output = outputs[scorer.model]
        if not plan.is_complete or any(text not in output for text in (*plan.texts, *plan.earlier)):
            unsettled.update(scorer.keys)
        elif not plan.texts:
            readings |= dict.fromkeys(scorer.keys, NO)
        earlier = [output[text] for text in plan.earlier if text in output]
        for text in filter(output.__contains__, plan.texts):
            found = scorer.read(Piece(text, output[text], for_guard, earlier))
            unsettled.update(key for key in scorer.keys if key not in found)
            for key, reading in found.items():
                readings[key] = _stronger(readings[key], reading) if key in readings else reading
    return {key: reading for key, reading in readings.items() if reading.matched or key not in unsettled}


def _stronger(one: Reading, other: Reading) -> Reading:
    best = max(one, other, key=lambda each: (each.matched, each.confidence, each.value or 0.0))
    return best._replace(types=tuple(sorted({*one.types, *other.types})))
