"""The signals that compare a prompt's embedding with those of examples, or of earlier turns."""

from collections.abc import Callable, Sequence
from typing import Any

from selector.signals.base import Complexity, Embedding, Preference, Reask
from selector.signals.facts import NO, Reading
from selector.signals.learned.build import Build
from selector.signals.learned.catalog import EmbeddingConfig, PreferenceModule, Scored
from selector.signals.learned.scorer import Lacking, Piece, Readings, Scorer, rounded, scored

_LEVELS = ("hard", "medium", "easy")


def embedding(rules: Sequence[Embedding], build: Build) -> None:
    models = build.models
    config = models.catalog.block(EmbeddingConfig, "embeddings", "semantic", "embedding_config")

    def prepare(rule: Embedding) -> tuple[Callable[[Any], float], float]:
        if rule.query_modality != "text":
            raise Lacking("it needs an encoder of images or sound")
        scoring = config.prototype_scoring.under(rule.prototype_scoring)
        bank = models.bank(rule.candidates, scoring, "candidates")
        score = bank.mean if rule.aggregation_method == "mean" else bank.score
        threshold = config.min_score_threshold if rule.threshold is None else rule.threshold
        if not rule.negative_candidates:
            return score, threshold
        negative = models.bank(rule.negative_candidates, scoring, "negative_candidates")
        return lambda vector: rounded(score(vector) - negative.score(vector)), threshold

    def read(piece: Piece) -> Readings:
        scores = {key: score(piece.output) for key, (score, _) in banks.items()}
        matched = [key for key, (_, threshold) in banks.items() if scores[key] >= threshold]
        # A guard goes by its own threshold alone: no other rule may hide its match, or make one.
        if not piece.for_guard:
            if not matched and config.enable_soft_matching:
                matched = [key for key in banks if scores[key] >= config.min_score_threshold]
            matched = sorted(matched, key=lambda key: -scores[key])[: config.top_k or None]
        return {key: scored(key in matched, score) for key, score in scores.items()}

    if banks := build.each(rules, prepare):
        build.scorers.append(Scorer(banks, models.encoder()[1], read))


def complexity(rules: Sequence[Complexity], build: Build) -> None:
    models = build.models
    shared = models.catalog.block(Scored, "modules", "complexity").prototype_scoring

    def prepare(rule: Complexity) -> Scorer:
        scoring = shared.under(rule.prototype_scoring)
        hard = models.bank(rule.hard.candidates, scoring, "hard.candidates")
        easy = models.bank(rule.easy.candidates, scoring, "easy.candidates")
        threshold = 0.1 if rule.threshold is None else rule.threshold
        above = threshold if rule.hard_above is None else rule.hard_above
        below = -threshold if rule.easy_below is None else rule.easy_below
        keys = {level: build.key(rule.name, level) for level in _LEVELS}

        def read(piece: Piece) -> Readings:
            margin = rounded(hard.score(piece.output) - easy.score(piece.output))
            found = "hard" if margin > above else "easy" if margin < below else "medium"
            return {
                key: Reading(level == found, min(1.0, abs(margin)) * (level == found), margin)
                for level, key in keys.items()
            }

        build.lacking[build.key(rule.name)] = f"a rule must name a level, such as {rule.name}:hard"
        return Scorer(keys.values(), models.encoder()[1], read)

    build.scorers += build.each(build.in_use(rules), prepare).values()


def reask(rules: Sequence[Reask], build: Build) -> None:
    lookbacks = {build.key(rule.name): rule.lookback_turns or 1 for rule in rules}
    thresholds = {build.key(rule.name): rule.threshold or 0.8 for rule in rules}

    def read(piece: Piece) -> Readings:
        cosines = [rounded(piece.output @ earlier) for earlier in piece.earlier]
        lowest = {key: min(cosines[:turns]) for key, turns in lookbacks.items() if turns <= len(cosines)}
        matched = [key for key, cosine in lowest.items() if cosine >= thresholds[key]]
        longest = max((lookbacks[key] for key in matched), default=0)
        kept = [key for key in matched if piece.for_guard or lookbacks[key] == longest]
        return {key: scored(key in kept, lowest[key]) if key in lowest else NO for key in lookbacks}

    build.scorers.append(Scorer(lookbacks, build.models.encoder()[1], read, "turns", max(lookbacks.values())))


def preference(rules: Sequence[Preference], build: Build) -> None:
    models = build.models
    module = models.catalog.block(PreferenceModule, "modules", "classifier", "preference")
    if not module.use_contrastive:
        raise Lacking("`use_contrastive: false` asks an external LLM, which is never called")
    scoring, thresholds = module.prototype_scoring, {build.key(r.name): r.threshold or 0.0 for r in rules}
    banks = build.each(
        rules,
        lambda rule: models.bank([rule.description, *rule.examples], scoring, "description or examples"),
    )

    def read(piece: Piece) -> Readings:
        scores = {key: bank.score(piece.output) for key, bank in banks.items()}
        best, *others = sorted(scores, key=lambda key: -scores[key])
        leads = not others or rounded(scores[best] - scores[others[0]]) >= scoring.margin_threshold
        return {
            key: scored(key == best and leads and score >= thresholds[key], score)
            for key, score in scores.items()
        }

    if banks:
        build.scorers.append(Scorer(banks, models.encoder()[1], read))
