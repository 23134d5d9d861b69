"""The signals that put a prompt in one of a few classes."""

from collections.abc import Callable, Mapping, Sequence
from math import log

from selector.signals.base import Classifier, Domain, Learned
from selector.signals.facts import NO, Reading
from selector.signals.learned.build import Build
from selector.signals.learned.catalog import DomainModule, FeedbackModule, ModalityModule, Module
from selector.signals.learned.models import NoClassifier, has_generic_labels
from selector.signals.learned.scorer import Lacking, Model, Piece, Readings, Scope, Scorer, rounded

_MODULES = "global.model_catalog.modules"
_FEEDBACK = ("satisfied", "need_clarification", "wrong_answer", "want_different")
_MODALITIES = ("ar", "diffusion", "both")
_KEYWORDS = Model("keywords", lambda texts: texts, max_characters=2**20, is_quick=True)


def _best(probabilities: Sequence[float]) -> int:
    return max(range(len(probabilities)), key=probabilities.__getitem__)


def _plain(name: str) -> str:
    return name.lower().replace("_", " ")


def domain(rules: Sequence[Domain], build: Build) -> None:
    models = build.models
    module = models.catalog.block(DomainModule, "modules", "classifier", "domain")
    name = models.catalog.model_name(module, "domain_classifier")
    artifact = models.file(module.artifact) if module.artifact else None
    try:
        classifier, model = models.classifier(name, f"{_MODULES}.classifier.domain.model_id")
    except NoClassifier as problem:
        if name:
            models.warn(("modules", "classifier", "domain"), f"{problem}, so the encoder tells the domain")
        # A threshold beside the name of a classifier was meant for that classifier.
        _domain_by_encoder(rules, build, artifact, None if name else module.threshold)
        build.caveat = (
            f"fitted in {module.artifact}" if artifact else "from each rule's name, description and examples"
        )
        return
    if artifact:
        models.warn(
            ("modules", "classifier", "domain", "artifact"), "is not used, since a classifier is named"
        )
    labels = [_plain(label) for label in models.labels(classifier, module.category_mapping_path)]

    def prepare(rule: Domain) -> tuple[list[int], float]:
        wanted = {_plain(each) for each in (rule.name, *rule.mmlu_categories)}
        if not (positions := [position for position, label in enumerate(labels) if label in wanted]):
            raise Lacking(f"{name} has no label like its name or its mmlu_categories")
        return positions, next(each for each in (rule.threshold, module.threshold, 0.5) if each is not None)

    def read(piece: Piece) -> Readings:
        shares = piece.output
        is_sure = -sum(p * log(p) for p in shares if p > 0) < 0.4 * log(len(shares))
        readings = {}
        for key, (positions, threshold) in prepared.items():
            share = rounded(max(shares[position] for position in positions))
            readings[key] = Reading(share >= threshold and (not is_sure or _best(shares) in positions), share)
        return readings

    prepared = build.each(rules, prepare)
    build.scorers.append(Scorer(prepared, model, read))


def _domain_by_encoder(
    rules: Sequence[Domain], build: Build, artifact: bytes | None, default: float | None
) -> None:
    """With no threshold, the likeliest rule matches unless the undeclared subjects together are likelier."""
    from selector.signals.learned.domains import DomainModel, DomainRule

    encoder, model = build.models.encoder()
    build.models.count_examples(sum(len(rule.examples) for rule in rules))
    described = [DomainRule(r.name, r.description or None, r.examples, r.mmlu_categories) for r in rules]
    try:
        domains = DomainModel(described, encoder, artifact)
    except ValueError as problem:
        raise Lacking(f"its artifact cannot be used: {problem}") from None
    thresholds = {rule.name: default if rule.threshold is None else rule.threshold for rule in rules}

    def read(piece: Piece) -> Readings:
        shares = {name: rounded(share) for name, share in domains.probabilities(piece.output).items()}
        likeliest = max(*shares.values(), 1 - sum(shares.values()))
        return {
            build.key(name): Reading(
                share >= (likeliest if (own := thresholds[name]) is None else own), share
            )
            for name, share in shares.items()
        }

    build.scorers.append(Scorer([build.key(name) for name in thresholds], model, read))


def _add_choice(
    rules: Sequence[Learned],
    build: Build,
    classes: Sequence[str],
    model: Model,
    choose: Callable[[Piece], tuple[str, float]],
    scope: Scope = "summary",
) -> None:
    """For a type whose rules bear the names of its classes, of which one matches."""

    def prepare(rule: Learned) -> str:
        if rule.name.lower() not in classes:
            raise Lacking(f"a rule of this type must be called {', '.join(classes[:-1])} or {classes[-1]}")
        return rule.name.lower()

    def read(piece: Piece) -> Readings:
        chosen, confidence = choose(piece)
        return {
            key: Reading(True, rounded(confidence)) if name == chosen else NO for key, name in names.items()
        }

    names = build.each(rules, prepare)
    build.scorers.append(Scorer(names, model, read, scope))


def fact_check(rules: Sequence[Learned], build: Build) -> None:
    catalog = build.models.catalog
    module = catalog.block(Module, "modules", "hallucination_mitigation", "fact_check")
    name = catalog.model_name(module, "fact_check_classifier")
    classifier, model = build.models.classifier(
        name, f"{_MODULES}.hallucination_mitigation.fact_check.model_id"
    )
    if len(classifier.labels) != 2:
        raise Lacking(f"{name} should have two labels, of which the second means that a check is needed")
    threshold = 0.6 if module.threshold is None else module.threshold

    def choose(piece: Piece) -> tuple[str, float]:
        needless, needed = piece.output
        is_needed = needed > needless and rounded(needed) >= threshold
        return ("needs_fact_check", needed) if is_needed else ("no_fact_check_needed", needless)

    _add_choice(rules, build, ("needs_fact_check", "no_fact_check_needed"), model, choose)


def user_feedback(rules: Sequence[Learned], build: Build) -> None:
    models = build.models
    module = models.catalog.block(FeedbackModule, "modules", "feedback_detector")
    name = models.catalog.model_name(module, "feedback_detector")
    classifier, model = models.classifier(name, f"{_MODULES}.feedback_detector.model_id")
    labels = [
        "satisfied" if each == "sat" else each
        for each in models.labels(classifier, module.feedback_mapping_path)
    ]
    if not set(labels) & set(_FEEDBACK):
        raise Lacking(
            f"{name} has none of the labels SAT, NEED_CLARIFICATION, WRONG_ANSWER and WANT_DIFFERENT"
        )
    threshold = 0.7 if module.threshold is None else module.threshold

    def choose(piece: Piece) -> tuple[str, float]:
        best = _best(piece.output)
        if rounded(piece.output[best]) >= threshold or labels[best] == "satisfied":
            return labels[best], piece.output[best]
        return "satisfied", 1 - piece.output[best]

    _add_choice(rules, build, _FEEDBACK, model, choose, "reply")


def modality(rules: Sequence[Learned], build: Build) -> None:
    path = ("modules", "modality_detector")
    module = build.models.catalog.block(ModalityModule, *path)
    if not module.enabled:
        raise Lacking(f"{_MODULES}.modality_detector is not enabled")
    name = module.classifier.model_path
    method = module.method or ("hybrid" if module.keywords else "classifier")
    image, both = ([word.lower() for word in words] for words in (module.keywords, module.both_keywords))

    def by_keywords(piece: Piece) -> tuple[str, float]:
        text = piece.text.lower()
        if not any(word in text for word in image):
            return "ar", 1.0
        return "both" if any(word in text for word in both) else "diffusion", 1.0

    if method != "keyword":
        try:
            classifier, model = build.models.classifier(
                name, f"{_MODULES}.modality_detector.classifier.model_path"
            )
        except NoClassifier as problem:
            if method == "classifier" or not image:
                raise
            method = "keyword"
            if name:
                build.models.warn(path, f"{problem}, so the keywords tell the modality")
    if method == "keyword":
        if not image:
            raise Lacking(f"{_MODULES}.modality_detector has no keywords")
        _add_choice(rules, build, _MODALITIES, _KEYWORDS, by_keywords)
        return
    labels = [label.lower() for label in classifier.labels]
    if not set(labels) & set(_MODALITIES):
        raise Lacking(f"{name} has none of the labels AR, DIFFUSION and BOTH")
    floor = rounded(module.confidence_threshold * module.lower_threshold_ratio) if method == "hybrid" else 0.0

    def choose(piece: Piece) -> tuple[str, float]:
        label, share = labels[best := _best(piece.output)], piece.output[best]
        other = by_keywords(piece)
        return (label, share) if share >= floor or label == other[0] else other

    _add_choice(rules, build, _MODALITIES, model, choose)


def classifier(rules: Sequence[Classifier], build: Build) -> None:
    def prepare(rule: Classifier) -> Scorer:
        if rule.type != "local":
            raise Lacking("it needs an external model, which is never called; `type: local` runs here")
        loaded, model = build.models.classifier(rule.model_path, "its model_path")
        own = [label.lower() for label in loaded.labels]
        by_name: Mapping[str, int] = {label: position for position, label in enumerate(own)}
        if has_generic_labels(loaded) or not by_name.keys() & {label.lower() for label in rule.labels}:
            # The rule's labels then name the model's outputs in order.
            if rule.labels and len(rule.labels) != len(own):
                raise Lacking(
                    f"it lists {len(rule.labels)} labels, and {rule.model_path} has {len(own)} others"
                )
            by_name = {**by_name, **{label.lower(): position for position, label in enumerate(rule.labels)}}
        prefix = build.key(rule.name, "")
        asked = {key: key.removeprefix(prefix).lower() for key in build.used if key.startswith(prefix)}
        positions = {key: by_name[label] for key, label in asked.items() if label in by_name}
        build.lacking[build.key(rule.name)] = (
            f"a rule must name one of its labels: {', '.join(list(by_name)[:16])}"
        )

        def read(piece: Piece) -> Readings:
            readings = {}
            for key, position in positions.items():
                share = rounded(piece.output[position])
                matched = (
                    position == _best(piece.output) if rule.threshold is None else share >= rule.threshold
                )
                readings[key] = Reading(matched, share)
            return readings

        return Scorer(positions, model, read)

    build.scorers += build.each(build.in_use(rules), prepare).values()
