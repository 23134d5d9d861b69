"""Signals that read what a prompt means, with an encoder or a classifier."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from selector.model.events import Request
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath
from selector.signals.facts import Reading
from selector.signals.schema import Rule, Signals


class Ask(NamedTuple):
    request: Request
    kinds: frozenset[str]
    is_whole: bool = False


class LearnedSignals:
    def __init__(
        self,
        signals: Signals,
        used: Collection[str],
        model_catalog: Any,
        default_encoder: str | None,
        resources: Any,
        path: KeyPath,
        diagnostics: Diagnostics,
    ) -> None:
        self.computable: frozenset[str] = frozenset()
        self.lacking: dict[str, str] = dict.fromkeys(used, "is not computed here")
        self.quick_kinds: frozenset[str] = frozenset()
        self.identity: object = None

    def compute(self, asks: Sequence[Ask]) -> list[dict[str, Reading]]:
        return [{} for _ in asks]


def composers(signals: Signals) -> dict[str, Rule]:
    return {}
