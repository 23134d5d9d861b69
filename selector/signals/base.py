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
    """The value must be greater than this."""
    gte: float | None = None
    """The value must be at least this."""
    lt: float | None = None
    """The value must be less than this."""
    lte: float | None = None
    """The value must be at most this."""

    def limits(self) -> list[float]:
        return [limit for limit in (self.gt, self.gte, self.lt, self.lte) if limit is not None]

    def hold(self, value: float) -> bool:
        above = (self.gt is None or value > self.gt) and (self.gte is None or value >= self.gte)
        return above and (self.lt is None or value < self.lt) and (self.lte is None or value <= self.lte)


class Signal(Section):
    unused_keys = "description"
    name: Label
    """This is the name by which rules refer to the signal."""

    def detector(self) -> Detector:
        """Raises ValueError for an entry that cannot work."""
        raise NotImplementedError


class Learned(Signal):
    """A signal that needs a model. `selector.signals.learned` computes it, unless the request supplies it.

    Keys marked `OPTIONAL_PART` say how. A wrong one leaves the signal unknown, and the file still loads.
    """

    is_open = True
    threshold: float | None = None
    """This is the score at which the signal matches. Each type of signal has a default of its own."""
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
    """With `true`, examples that are nearly the same are represented by one of them, the prototype. With
    `false`, every example counts."""
    cluster_similarity_threshold: Fraction = 0.9
    """This is the cosine at which two examples count as nearly the same."""
    max_prototypes: Count = 8
    """This is the most prototypes that are kept. Raise it if you have more distinct examples than this."""
    best_weight: Fraction = 0.75
    """This is the share of the score that comes from the most similar prototype."""
    top_m: Count = 2
    """The rest of the score is the mean of this many of the most similar prototypes."""
    margin_threshold: float = 0.0
    """This is the lead over the next best that a `preference` signal needs in order to match."""

    def under(self, own: "PrototypeScoring | None") -> "PrototypeScoring":
        """These settings, where a rule does not have its own."""
        return self.model_copy(update=own.model_dump(exclude_unset=True)) if own else self


class Candidates(Block):
    candidates: list[str] = Field(default_factory=list, max_length=MAX_BANK_TEXTS)
    """These are the example prompts."""


class Target(Block):
    kind: Annotated[Literal["label", "group"], lower]
    """This says whether `value` names a label or a group of labels."""
    value: Label
    """This is the name of the label or the group."""


class ModelScore(Section):
    unused_keys = "use_reasoning reasoning_effort reasoning_description lora_name"
    model: Label
    """This is the name of a model."""
    score: float
    """This is the model's score on this subject. Higher is better."""


class Domain(Learned):
    mmlu_categories: list[Label] = Field(default_factory=list)
    """These are other names of the subject, such as a classifier's labels for it."""
    model_scores: list[ModelScore] = Field(default_factory=list)
    """This says how well each model does on this subject. The `static` and `hybrid` algorithms read them on a
    route with the domain's name."""
    description: Text = ""
    """This is a description of the subject, which the encoder compares with the prompt."""
    examples: Texts
    """These are prompts that belong to the subject."""

    def detector(self) -> Detector:
        keys = [f"domain:{category}" for category in self.mmlu_categories]
        return lambda facts: max(filter(None, map(facts.given, keys)), key=lambda r: r[:2], default=UNKNOWN)


class Embedding(Learned):
    candidates: Texts
    """These are examples of the prompts that should match."""
    negative_candidates: Texts
    """These are examples of prompts that should not match. Their score is subtracted."""
    aggregation_method: Annotated[Literal["max", "any", "mean"], OPTIONAL_PART] = "max"
    """`mean` averages the prompt's similarity to the examples. `max` and `any` go by the most similar
    examples."""
    query_modality: Annotated[Text, lower] = "text"
    """This says what is compared with the examples. Only `text` is computed."""
    prototype_scoring: Annotated[PrototypeScoring | None, OPTIONAL_PART] = None
    """This says how this signal's examples are condensed and scored."""


class Complexity(Learned):
    hard: Annotated[Candidates, OPTIONAL_PART] = Candidates()
    """These are examples of hard prompts."""
    easy: Annotated[Candidates, OPTIONAL_PART] = Candidates()
    """These are examples of easy prompts."""
    hard_above: Annotated[float | None, OPTIONAL_PART] = None
    """`NAME:hard` matches when the hard score less the easy score is above this. It replaces `threshold`."""
    easy_below: Annotated[float | None, OPTIONAL_PART] = None
    """`NAME:easy` matches when that difference is below this. Between the two bounds, `NAME:medium`
    matches."""
    prototype_scoring: Annotated[PrototypeScoring | None, OPTIONAL_PART] = None
    """This says how this signal's examples are condensed and scored."""
    composer: Annotated[Any, OPTIONAL_PART] = None  # a rule, which `composers` types
    """This is a rule over signals of other types, which must also hold for this signal to match."""


class Reask(Learned):
    lookback_turns: Annotated[int, Field(ge=0, le=32), OPTIONAL_PART] = 1
    """This says how many user turns in a row before the last must each be like the last."""


class Preference(Learned):
    description: Text = ""
    """This is a description of the style that the user may want."""
    examples: Texts
    """These are prompts that ask for this style."""


class Kb(Learned):
    kb: Text = ""
    """This is the name of a knowledge base in `global.model_catalog.kbs`."""
    target: Annotated[Target | None, OPTIONAL_PART] = None
    """This is the label or the group of labels that the signal is about."""
    match: Annotated[Literal["threshold", "best"], OPTIONAL_PART] = "threshold"
    """With `threshold`, the target matches when its score reaches its threshold. With `best`, it matches when
    it has the top score."""


class Jailbreak(Learned):
    method: Annotated[Text, lower] = "classifier"
    """`classifier` uses the model in `modules.prompt_guard`. `contrastive` compares the prompt with the two
    lists of examples."""
    include_history: Annotated[bool, OPTIONAL_PART] = False
    """With `true`, the whole conversation is read, and not only the last user message."""
    jailbreak_patterns: Texts
    """For `contrastive`, these are examples of attacks."""
    benign_patterns: Texts
    """For `contrastive`, these are examples of harmless prompts. Give many that are like your own traffic."""


class Pii(Learned):
    include_history: Annotated[bool, OPTIONAL_PART] = False
    """With `true`, the whole conversation is read, and not only the last user message."""
    pii_types_allowed: Texts
    """These are the types of personal data that do not count as a match, such as `EMAIL_ADDRESS`."""


class Classifier(Learned):
    type: Annotated[Text, lower] = "local"
    """This says where the classifier runs. Only `local` is computed, and a request must supply any other."""
    model_path: Text = ""
    """This is the classifier's folder or its Hugging Face name."""
    labels: Texts
    """These are names for the model's outputs, in order, if the model does not name them so itself."""
