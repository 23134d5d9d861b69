"""The `evaluation` section: benchmarks, the indices built on them, and measured records."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from selector.schema.section import Fraction, Label, NonNegative, Section


def _versioned(name: str) -> str:
    return name if "." in name.rpartition("@")[2] else f"{name}.0.0"


# `acme/quality@1` and `acme/quality@1.0.0` are one id.
VersionedId = Annotated[
    str,
    Field(pattern=r"^[a-z0-9][a-z0-9._-]*(/[a-z0-9][a-z0-9._-]*)+@[0-9]+(\.[0-9]+\.[0-9]+)?$"),
    AfterValidator(_versioned),
]


class Point(Section):
    input: float
    """This is a raw value."""
    output: float
    """This says what that value becomes."""


class Normalization(Section):
    type: Literal["identity", "one_minus", "linear_clamp", "piecewise_linear", "logistic", "lookup"] = (
        "identity"
    )
    """This says how a raw value becomes a number from 0 to 1. `identity` keeps it, `one_minus` inverts it,
    and the others use the keys below."""
    min: float | None = None
    """For `linear_clamp`, this is the value that becomes 0."""
    max: float | None = None
    """For `linear_clamp`, this is the value that becomes 1."""
    k: float | None = None
    """For `logistic`, this is the steepness of the curve."""
    x0: float | None = None
    """For `logistic`, this is the value that becomes 0.5."""
    points: list[Point] = Field(default_factory=list)
    """For `piecewise_linear`, these are two or more points with rising inputs."""
    values: dict[float, float] = Field(default_factory=dict)
    """For `lookup`, this maps each raw value to its result."""


class Metric(Section):
    unused_keys = "unit direction"
    id: Label
    """This is the metric's name."""
    range: tuple[float, float] | None = None
    """These are the lowest and the highest value that a record may have."""
    normalization: Normalization | None = None
    """This says how a result is mapped to the range from 0 to 1."""


class Profile(Section):
    unused_keys = "display_name description"
    id: Label
    """This is the profile's name."""


class Benchmark(Section):
    unused_keys = "display_name domain tags source"
    id: VersionedId
    """This is the benchmark's name and version, such as `acme/support@1.0.0`."""
    default_profile: Label | None = None
    """This is the profile of the records and components that name none."""
    profiles: list[Profile] = Field(default_factory=list)
    """These are the ways in which the benchmark can be run, whose results are kept apart."""
    metrics: list[Metric]
    """This says what the benchmark measures."""


class Component(Section):
    weight: NonNegative
    """This is the component's share of the index. The weights of an index must add up to 1."""
    normalization: Normalization | None = None
    """This says how the value is mapped to the range from 0 to 1, in place of the metric's own rule."""
    index: VersionedId | None = None
    """This is the id of another index whose score is this component. Give this or `benchmark`."""
    benchmark: VersionedId | None = None
    """This is the id of the benchmark whose result is this component."""
    metric: Label | None = None
    """This says which of the benchmark's metrics is used."""
    benchmark_profile: Label | None = None
    """This is the profile whose results are used. Without this key, it is the benchmark's
    `default_profile`."""
    benchmark_profiles: list[Label] = Field(default_factory=list)
    """These are several profiles whose results may be used, in order of preference."""


class Missing(Section):
    policy: Literal["require_all", "require_coverage", "reported_only"] = "require_all"
    """`require_all` gives a score only if every component has a result. `require_coverage` needs the share in
    `minimum`, and `reported_only` uses whatever there is."""
    minimum: Fraction = 0.0
    """For `require_coverage`, this is the share of the weights that must have results."""


class Index(Section):
    unused_keys = "display_name description methodology domains"
    id: VersionedId
    """This is the index's name and version, such as `acme/quality@1.0.0`."""
    aggregation: Literal["weighted_mean"] = "weighted_mean"
    """This says how the components are combined. There is only one way."""
    scale: tuple[float, float] = (0.0, 100.0)
    """These are the lowest and the highest score."""
    missing: Missing = Missing()
    """This says what happens when a model lacks results for some components."""
    components: list[Component]
    """These are the results that the index combines."""


class Record(Section):
    unused_keys = "source measured_at metadata"
    model: Label
    """This is the name of the model that was measured."""
    benchmark: VersionedId
    """This is the id of the benchmark."""
    benchmark_profile: Label | None = None
    """This is the profile that was run. Without this key, it is the benchmark's `default_profile`."""
    reasoning_effort: Label = "default"
    """This is the reasoning effort of the run. A candidate with an effort sees only the records of that
    effort."""
    metrics: dict[str, float]
    """This maps the id of each metric to the model's result."""


class Evaluation(Section):
    benchmarks: list[Benchmark] = Field(default_factory=list)
    """These are the benchmarks that you have results for, beside the built-in ones."""
    indices: list[Index] = Field(default_factory=list)
    """These are your own quality indices. An index combines benchmark results into one score for each
    model."""
    records: list[Record] = Field(default_factory=list)
    """These are the results of your models. None are bundled."""
