"""What every signal's entry in the configuration has."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    StringConstraints,
    ValidationError,
    model_validator,
)

from selector.schema.section import OPTIONAL_PART, Count, Fraction, KeyPath, Label, Section, lower
from selector.schema.typed import PLAIN_WORDS
from selector.signals.facts import UNKNOWN, Detector

# Spaces around a keyword or a pattern are part of it.
Word = Annotated[str, StringConstraints(min_length=1, strip_whitespace=False)]
MAX_BANK_TEXTS = 2000
Text = Annotated[str, OPTIONAL_PART]
Texts = Annotated[list[str], Field(default_factory=list, max_length=MAX_BANK_TEXTS, exclude=True)]


class Bounds(Section):
    gt: float | None = None
    gte: float | None = None
    lt: float | None = None
    lte: float | None = None

    def limits(self) -> list[float]:
        return [limit for limit in (self.gt, self.gte, self.lt, self.lte) if limit is not None]

    def hold(self, value: float) -> bool:
        above = (self.gt is None or value > self.gt) and (self.gte is None or value >= self.gte)
        return above and (self.lt is None or value < self.lt) and (self.lte is None or value <= self.lte)


class Signal(Section):
    unused_keys = "description"
    name: Label

    def detector(self) -> Detector:
        """Raises ValueError for an entry that cannot work."""
        raise NotImplementedError


class Learned(Signal):
    """A signal that needs a model. `selector.signals.learned` computes it, unless the request supplies it.

    Keys marked `OPTIONAL_PART` say how. A wrong one leaves the signal unknown, and the file still loads.
    """

    is_open = True
    threshold: float | None = None
    _wrong: tuple[tuple[KeyPath, str], ...] = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _set_wrong_keys_aside(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(data)
        except ValidationError as error:
            optional = {key for key, field in cls.model_fields.items() if field.exclude}
            wrong = tuple((path, text) for path, text in problems_of(error) if path and path[0] in optional)
            if not wrong:
                raise
        dropped = {path[0] for path, _ in wrong}
        entry = handler({key: value for key, value in data.items() if key not in dropped})
        entry._wrong = wrong  # noqa: SLF001
        return entry

    def wrong_keys(self) -> tuple[tuple[KeyPath, str], ...]:
        return self._wrong

    def detector(self) -> Detector:
        return lambda facts: UNKNOWN


def problems_of(error: ValidationError) -> list[tuple[KeyPath, str]]:
    return [
        (each["loc"], PLAIN_WORDS.get(each["type"], each["msg"].removeprefix("Input ")))
        for each in error.errors(include_input=False)
    ]


class Block(BaseModel):
    """Unlike a `Section`, it passes over the keys that it does not know."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, str_strip_whitespace=True, defer_build=True)


class PrototypeScoring(Block):
    enabled: bool = True
    cluster_similarity_threshold: Fraction = 0.9
    max_prototypes: Count = 8
    best_weight: Fraction = 0.75
    top_m: Count = 2
    margin_threshold: float = 0.0

    def under(self, own: "PrototypeScoring | None") -> "PrototypeScoring":
        """These settings, where a rule does not have its own."""
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self


class Candidates(Block):
    candidates: list[str] = Field(default_factory=list, max_length=MAX_BANK_TEXTS)


class Target(Block):
    kind: Annotated[Literal["label", "group"], lower]
    value: Label


class ModelScore(Section):
    unused_keys = "use_reasoning reasoning_effort reasoning_description lora_name"
    model: Label
    score: float


class Domain(Learned):
    mmlu_categories: list[Label] = Field(default_factory=list)
    model_scores: list[ModelScore] = Field(default_factory=list)
    description: Text = ""
    examples: Texts

    def detector(self) -> Detector:
        keys = [f"domain:{category}" for category in self.mmlu_categories]
        return lambda facts: max(filter(None, map(facts.given, keys)), key=lambda r: r[:2], default=UNKNOWN)


class Embedding(Learned):
    candidates: Texts
    negative_candidates: Texts
    aggregation_method: Annotated[Literal["max", "any", "mean"], OPTIONAL_PART] = "max"
    query_modality: Annotated[Text, lower] = "text"
    prototype_scoring: Annotated[PrototypeScoring | None, OPTIONAL_PART] = None


class Complexity(Learned):
    hard: Annotated[Candidates, OPTIONAL_PART] = Candidates()
    easy: Annotated[Candidates, OPTIONAL_PART] = Candidates()
    hard_above: Annotated[float | None, OPTIONAL_PART] = None
    easy_below: Annotated[float | None, OPTIONAL_PART] = None
    prototype_scoring: Annotated[PrototypeScoring | None, OPTIONAL_PART] = None
    composer: Annotated[Any, OPTIONAL_PART] = None  # a rule, which `composers` types


class Reask(Learned):
    lookback_turns: Annotated[int, Field(ge=0, le=32), OPTIONAL_PART] = 1


class Preference(Learned):
    description: Text = ""
    examples: Texts


class Kb(Learned):
    kb: Text = ""
    target: Annotated[Target | None, OPTIONAL_PART] = None
    match: Annotated[Literal["threshold", "best"], OPTIONAL_PART] = "threshold"


class Jailbreak(Learned):
    method: Annotated[Text, lower] = "classifier"
    include_history: Annotated[bool, OPTIONAL_PART] = False
    jailbreak_patterns: Texts
    benign_patterns: Texts


class Pii(Learned):
    include_history: Annotated[bool, OPTIONAL_PART] = False
    pii_types_allowed: Texts


class Classifier(Learned):
    type: Annotated[Text, lower] = "local"
    model_path: Text = ""
    labels: Texts
