"""What the builder of one signal type is given."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from selector.signals.base import Learned
from selector.signals.learned.models import Models
from selector.signals.learned.scorer import Lacking, Scorer

RuleT = TypeVar("RuleT", bound=Learned)
T = TypeVar("T")


@dataclass
class Build:
    """A builder adds scorers, or raises Lacking for its whole type."""

    kind: str
    used: Collection[str]  # the keys of this type that are read
    models: Models
    scorers: list[Scorer] = field(default_factory=list)
    lacking: dict[str, str] = field(default_factory=dict)  # by key, or by the key of a whole rule
    caveat: str = ""  # what the reader of `validate` should know about the signals that are computed

    def key(self, *names: str) -> str:
        return ":".join((self.kind, *names))

    def in_use(self, rules: Sequence[RuleT]) -> list[RuleT]:
        """For a type whose rules do not compete. Where they do, one that nothing reads can still win."""
        keys = {*self.used, *(key.rpartition(":")[0] for key in self.used)}
        return [rule for rule in rules if self.key(rule.name) in keys]

    @contextmanager
    def trying(self, *names: str) -> Iterator[None]:
        """What one signal lacks does not stop the others."""
        try:
            yield
        except Lacking as problem:
            self.lacking[self.key(*names)] = str(problem)

    def each(self, rules: Sequence[RuleT], prepare: Callable[[RuleT], T]) -> dict[str, T]:
        prepared = {}
        for rule in rules:
            with self.trying(rule.name):
                prepared[self.key(rule.name)] = prepare(rule)
        return prepared
