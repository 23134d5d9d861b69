"""The `guards` section: rules that are read for every request, on all of its text."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import model_validator

from selector.schema.section import Label, Section, lower
from selector.signals.rules import Condition
from selector.signals.schema import Rule


class Requirement(Section):
    data_class: Annotated[Label, lower] | None = None
    """The model and its deployment must allow this class of data. One that lists no `data_classes` allows
    every class."""
    region: Annotated[Label, lower] | None = None
    """The deployment must declare this region."""
    provider: Annotated[Label, lower] | None = None
    """The deployment must be at this provider."""


class GuardEntry(Section):
    unused_keys = "description"
    name: Label | None = None
    """This is the guard's name in decisions. Without this key, it is named after its signal."""
    when: Rule
    """This is the rule that makes the guard apply. It tests the signals of the top-level `routing`, on the
    whole conversation."""
    require: Requirement = Requirement()
    """This says where a request that matches may go. Give this or `refuse`."""
    refuse: bool = False
    """With `true`, a request that matches is refused."""
    on_unknown: Literal["match", "no_match"] = "match"
    """This says what happens when the rule cannot be settled. With `match` the guard applies, and with
    `no_match` the request passes."""

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.refuse == (self.require != Requirement()):
            raise ValueError(
                "needs either `refuse: true`, or `require` with a data_class, a region or a provider"
            )
        return self


@dataclass(frozen=True, slots=True)
class Guard:
    name: str
    condition: Condition | None  # None matches every request
    require: Requirement | None  # None refuses
    matches_unknown: bool
