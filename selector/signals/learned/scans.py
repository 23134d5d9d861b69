"""The signals that look for something anywhere in a text, and so read all of it: `jailbreak` and `pii`."""

from collections.abc import Iterable, Sequence
from functools import partial

from selector.signals.base import Jailbreak, Pii, PrototypeScoring
from selector.signals.facts import NO, Reading
from selector.signals.learned.build import Build
from selector.signals.learned.catalog import Module, PromptGuard
from selector.signals.learned.models import NoClassifier, has_generic_labels
from selector.signals.learned.personal_data import find_personal_data
from selector.signals.learned.scorer import Lacking, Model, Piece, Readings, Scope, Scorer, rounded, scored

_NEAREST = PrototypeScoring(enabled=False, best_weight=1, top_m=1)
_ATTACK_LABELS = ("jailbreak", "injection")
_PATTERNS = Model(
    "patterns",
    lambda texts: [find_personal_data(text).items() for text in texts],
    max_characters=4 * 2**20,
    is_quick=True,
)
# Stands in for a classifier that the policy relies on and that did not load. It settles nothing.
_ABSENT = Model("", lambda texts: [None] * len(texts), is_quick=True)


def _scope(rule: Jailbreak | Pii) -> Scope:
    return "history" if rule.include_history else "message"


def jailbreak(rules: Sequence[Jailbreak], build: Build) -> None:
    models = build.models

    def contrastive(rule: Jailbreak) -> Scorer:
        key, threshold = build.key(rule.name), 0.1 if rule.threshold is None else rule.threshold
        attacks = models.bank(rule.jailbreak_patterns, _NEAREST, "jailbreak_patterns")
        benign = models.bank(rule.benign_patterns, _NEAREST, "benign_patterns")

        def read(piece: Piece) -> Readings:
            margin = rounded(attacks.score(piece.output) - benign.score(piece.output))
            return {key: scored(margin >= threshold, margin)}

        return Scorer([key], models.encoder()[1], read, _scope(rule))

    def classified(rule: Jailbreak) -> Scorer:
        module = models.catalog.block(PromptGuard, "modules", "prompt_guard")
        name = models.catalog.model_name(module, "prompt_guard")
        try:
            classifier, model = models.classifier(name, "global.model_catalog.modules.prompt_guard.model_id")
        except NoClassifier as problem:
            raise Lacking(f"{problem}; `method: contrastive` needs none") from None
        wanted = [label.lower() for label in module.positive_labels or _ATTACK_LABELS]
        labels = models.labels(classifier, module.jailbreak_mapping_path)
        if not (positive := [position for position, label in enumerate(labels) if label in wanted]):
            raise Lacking(f"{name} has none of the labels in prompt_guard.positive_labels")
        key = build.key(rule.name)
        threshold = next(each for each in (rule.threshold, module.threshold, 0.7) if each is not None)

        def read(piece: Piece) -> Readings:
            probability = min(1.0, rounded(sum(piece.output[position] for position in positive)))
            return {key: Reading(probability >= threshold, probability)}

        return Scorer([key], model, read, _scope(rule))

    build.scorers += build.each(
        build.in_use(rules), lambda rule: (contrastive if rule.method == "contrastive" else classified)(rule)
    ).values()


def pii(rules: Sequence[Pii], build: Build) -> None:
    models, path = build.models, ("modules", "classifier", "pii")
    finders, default = [_PATTERNS], None
    try:
        module = models.catalog.block(Module, *path)
        name, default = models.catalog.model_name(module, "pii_classifier"), module.threshold
        classifier, model = models.classifier(name, "the policy", is_token_level=True)
        if has_generic_labels(classifier):
            raise Lacking(f"{name} does not name its tags in the id2label of its config.json")
        finders.append(model)
    except NoClassifier as problem:
        build.caveat = (
            f"{problem}, so names, street addresses, dates of birth and other free text are not found"
        )
    except Lacking as problem:
        finders.append(_ABSENT)
        build.caveat = f"{problem}, so it is unknown wherever the patterns find nothing"
        models.warn(path, f"pii: {build.caveat}")
    for rule in build.in_use(rules):
        key = build.key(rule.name)
        for model in finders:
            # The module's threshold is for its classifier, and says nothing of the patterns.
            threshold = rule.threshold or (0.0 if model is _PATTERNS else 0.5 if default is None else default)
            allowed = {each.upper() for each in rule.pii_types_allowed}
            build.scorers.append(
                Scorer([key], model, partial(_read_pii, key, threshold, allowed), _scope(rule))
            )


def _read_pii(key: str, threshold: float, allowed: set[str], piece: Piece) -> Readings:
    entities: Iterable[tuple[str, float]] | None = piece.output
    if entities is None:
        return {}
    found = [
        (kind.upper(), sure) for kind, sure in entities if sure >= threshold and kind.upper() not in allowed
    ]
    if not found:
        return {key: NO}
    types = tuple(sorted({kind for kind, _ in found}))
    return {key: Reading(True, rounded(max(sure for _, sure in found)), types=types)}
