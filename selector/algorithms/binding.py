"""What an algorithm may know and load while its route is compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from selector.model.resources import Resources
from selector.model.specs import Candidate, Model
from selector.schema.section import KeyPath, Section


@dataclass(frozen=True)
class BindContext:
    """Paths given to `fault` and `warn` begin inside the algorithm's block."""

    candidates: Sequence[Candidate]
    models: Mapping[str, Model]
    own: Section  # the route's block, before the shared defaults filled it in
    shared: Callable[[], Any]  # `global.router.model_selection`, typed on first use
    resources: Resources
    fault: Callable[[KeyPath, str], None]
    warn: Callable[[KeyPath, str], None]
