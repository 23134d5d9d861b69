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
    context: Listed[Context]
    metadata: Listed[Metadata]
    structure: Listed[Structure]
    conversation: Listed[Conversation]
    events: Listed[EventSignal]
    role_bindings: Listed[RoleBinding]
    input_modality: Listed[InputModality]
    domains: Listed[Domain]
    embeddings: Listed[Embedding]
    user_feedbacks: Listed[Learned]
    reasks: Listed[Reask]
    preferences: Listed[Preference]
    classifiers: Listed[Classifier]
    fact_check: Listed[Learned]
    language: Listed[Learned]
    complexity: Listed[Complexity]
    modality: Listed[Learned]
    jailbreak: Listed[Jailbreak]
    safety: Listed[Learned]
    pii: Listed[Pii]
    kb: Listed[Kb]


class Partition(Section):
    name: Label
    semantics: Literal["exclusive", "softmax_exclusive"] = "exclusive"
    members: list[Label]
    temperature: Annotated[float, Field(ge=0)] = 1.0
    default: Label | None = None


class ScoreInput(Section):
    type: Annotated[Label, lower]
    name: Label | None = None
    kb: Label | None = None
    metric: Label | None = None
    weight: float = 0.0
    value_source: Literal["binary", "confidence", "raw", "score"] = "binary"
    match: float = 1.0
    miss: float = 0.0


class Score(Section):
    name: Label
    method: Literal["weighted_sum"] = "weighted_sum"
    inputs: list[ScoreInput]


class Output(Bounds):
    name: Label


class Calibration(Section):
    unused_keys = "method"
    slope: Annotated[float, Field(ge=0)] = 12.0


class OutputMapping(Section):
    name: Label
    source: Label
    method: Literal["threshold_bands", "multi_emit"] = "threshold_bands"
    calibration: Calibration = Calibration()
    outputs: list[Output]


class Projections(Section):
    partitions: Listed[Partition]
    scores: Listed[Score]
    mappings: Listed[OutputMapping]


class Rule(Section):
    operator: Literal["AND", "OR", "NOT"] | None = None
    conditions: list["Rule"] = Field(default_factory=list)
    type: Annotated[Label, lower] | None = None
    name: Label | None = None
    label: Label | None = None
    predicate: Bounds | None = None
    on_error: Literal["no_match", "match"] | None = None
    on_unknown: Literal["no_match", "match", "fail_request"] | None = None
