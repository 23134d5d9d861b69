"""The `guards` section: rules that are read for every request, on all of its text."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import model_validator

from selector.schema.section import Label, Section, lower
from selector.signals.rules import Condition
from selector.signals.schema import Rule


class Requirement(Section):
    data_class: Annotated[Label, lower] | None = None
    region: Annotated[Label, lower] | None = None
    provider: Annotated[Label, lower] | None = None


class GuardEntry(Section):
    unused_keys = "description"
    name: Label | None = None
    when: Rule
    require: Requirement = Requirement()
    refuse: bool = False
    on_unknown: Literal["match", "no_match"] = "match"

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
