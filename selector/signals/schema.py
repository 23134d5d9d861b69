"""The `signals` and `projections` sections, and a decision's `rules`."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field

from selector.schema.section import Label, Section, lower
from selector.signals.base import (
    Bounds,
    Classifier,
    Complexity,
    Domain,
    Embedding,
    Jailbreak,
    Kb,
    Learned,
    Pii,
    Preference,
    Reask,
)
from selector.signals.envelope import Context, Conversation, InputModality, Metadata, RoleBinding
from selector.signals.keywords import Keyword
from selector.signals.structure import EventSignal, Structure

T = TypeVar("T")
Listed = Annotated[list[T], Field(default_factory=list)]


class Signals(Section):
    unused_keys = "hallucination"
    keywords: Listed[Keyword]
    """These are signals of the type `keyword`, which look for words or patterns in the last user message."""
    context: Listed[Context]
    """These are signals of the type `context`, which test the number of input tokens."""
    metadata: Listed[Metadata]
    """These are signals of the type `metadata`, which test a value in the request's `metadata`."""
    structure: Listed[Structure]
    """These are signals of the type `structure`, which count words or patterns in the last user message."""
    conversation: Listed[Conversation]
    """These are signals of the type `conversation`, which count messages, tools and images."""
    events: Listed[EventSignal]
    """These are signals of the type `event`, which look for the words of an incident or an alert in the last
    user message."""
    role_bindings: Listed[RoleBinding]
    """These are signals of the type `authz`, which test who the user is."""
    input_modality: Listed[InputModality]
    """These are signals of the type `input_modality`, which test whether the request holds text, images,
    audio or video."""
    domains: Listed[Domain]
    """These are signals of the type `domain`, which tell the prompt's subject."""
    embeddings: Listed[Embedding]
    """These are signals of the type `embedding`, which tell whether the prompt is like some examples. The
    default threshold is 0.5."""
    user_feedbacks: Listed[Learned]
    """These are signals of the type `user_feedback`, which tell what the user thinks of the last answer. They
    need a classifier, and are named `satisfied`, `need_clarification`, `wrong_answer` or `want_different`."""
    reasks: Listed[Reask]
    """These are signals of the type `reask`, which tell whether the user is asking the same thing again. The
    default threshold is 0.8."""
    preferences: Listed[Preference]
    """These are signals of the type `preference`, which tell which of several styles the user wants. The
    default threshold is 0."""
    classifiers: Listed[Classifier]
    """These are signals of the type `classifier`, which give the labels of a classifier of your own."""
    fact_check: Listed[Learned]
    """These are signals of the type `fact_check`, which tell whether the answer needs checking. They need a
    classifier, and are named `needs_fact_check` or `no_fact_check_needed`."""
    language: Listed[Learned]
    """These are signals of the type `language`, which tell the prompt's language. Each is named by an ISO
    639-1 code, such as `de`."""
    complexity: Listed[Complexity]
    """These are signals of the type `complexity`, which tell whether the prompt is more like hard or easy
    examples. The default threshold is 0.1."""
    modality: Listed[Learned]
    """These are signals of the type `modality`, which tell whether the prompt asks for an image. They are
    named `AR` (text), `DIFFUSION` (an image) or `BOTH`."""
    jailbreak: Listed[Jailbreak]
    """These are signals of the type `jailbreak`, which tell whether the prompt tries to override its
    instructions. The default threshold is 0.7 with a classifier, and 0.1 with examples."""
    safety: Listed[Learned]
    """These are signals of the type `safety`, which tell whether the prompt is harmful. They are never
    computed, so the request must supply them."""
    pii: Listed[Pii]
    """These are signals of the type `pii`, which tell whether the prompt holds personal data. The default
    threshold is 0.5."""
    kb: Listed[Kb]
    """These are signals of the type `kb`, which tell which labels of a knowledge base fit the prompt."""


class Partition(Section):
    name: Label
    """This is the group's name."""
    semantics: Literal["exclusive", "softmax_exclusive"] = "exclusive"
    """With either value, only the most confident member matches. `softmax_exclusive` also turns its
    confidence into a share among the members that matched."""
    members: list[Label]
    """These are the names of the signals in the group."""
    temperature: Annotated[float, Field(ge=0)] = 1.0
    """For `softmax_exclusive`, a lower value gives the winner a larger share."""
    default: Label | None = None
    """This is the member that matches when no other does."""


class ScoreInput(Section):
    type: Annotated[Label, lower]
    """This is the type of the signal, or `projection` for another score, or `kb_metric` for a knowledge
    base's metric."""
    name: Label | None = None
    """This is the name of the signal or the score."""
    kb: Label | None = None
    """For `kb_metric`, this is the name of the knowledge base."""
    metric: Label | None = None
    """For `kb_metric`, this is the name of the metric."""
    weight: float = 0.0
    """The input's value is multiplied by this."""
    value_source: Literal["binary", "confidence", "raw", "score"] = "binary"
    """`binary` uses `match` or `miss`. `confidence` uses the confidence of a match, and `raw` and `score` use
    the signal's own number."""
    match: float = 1.0
    """For `binary`, this is the value when the signal matches."""
    miss: float = 0.0
    """For `binary`, this is the value when the signal does not match."""


class Score(Section):
    name: Label
    """This is the name by which a mapping or another score refers to this score."""
    method: Literal["weighted_sum"] = "weighted_sum"
    """This says how the inputs are combined. There is only one way."""
    inputs: list[ScoreInput]
    """These are the signals that are added up."""


class Output(Bounds):
    name: Label
    """This is the name by which rules refer to the band."""


class Calibration(Section):
    unused_keys = "method"
    slope: Annotated[float, Field(ge=0)] = 12.0
    """This says how quickly a band's confidence rises as the score moves away from the band's edge."""


class OutputMapping(Section):
    name: Label
    """This is the mapping's name."""
    source: Label
    """This is the name of the score that is cut into bands."""
    method: Literal["threshold_bands", "multi_emit"] = "threshold_bands"
    """With `threshold_bands`, only the first band that holds the score matches. With `multi_emit`, all that
    hold it do."""
    calibration: Calibration = Calibration()
    """This says how the confidence of a match is computed."""
    outputs: list[Output]
    """These are the bands."""


class Projections(Section):
    partitions: Listed[Partition]
    """These are groups of `domain` or `embedding` signals of which only one can match. They have nothing to
    do with Kafka's partitions."""
    scores: Listed[Score]
    """These are numbers that are computed as weighted sums of signals."""
    mappings: Listed[OutputMapping]
    """These cut a score into named bands. A rule tests a band as `{type: projection, name: BAND}`."""


class Rule(Section):
    operator: Literal["AND", "OR", "NOT"] | None = None
    """This says how the `conditions` are combined. Without this key, all must hold. `NOT` takes exactly one
    condition."""
    conditions: list["Rule"] = Field(default_factory=list)
    """These are the rules that `operator` combines. A rule has either these, or a `type` and a `name`."""
    type: Annotated[Label, lower] | None = None
    """This is the type of the signal that is tested, such as `keyword`, `domain` or `projection`."""
    name: Label | None = None
    """This is the name of the signal that is tested."""
    label: Label | None = None
    """For a `classifier` signal, this is the label that is tested."""
    predicate: Bounds | None = None
    """These are bounds on the signal's value or confidence. They replace the signal's own verdict."""
    on_error: Literal["no_match", "match"] | None = None
    """This says whether this one test counts as a match when its signal is unknown. It does not by default,
    and `on_unknown` overrides it."""
    on_unknown: Literal["no_match", "match", "fail_request"] | None = None
    """This says what happens when an unknown signal leaves the whole rule unsettled: it does not match, it
    matches, or the request is refused. It belongs at the root of the rules."""
