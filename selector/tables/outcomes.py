"""What callers have said of each route's answers, by model. Adaptation learns from it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from selector.model.bounded import BoundedDict
from selector.model.events import Feedback
from selector.model.fail_fast import Items
from selector.tables.affinity import opaque

MAX_ROWS = 50_000
MAX_REMEMBERED_IDS = 50_000
_Count = Annotated[int, Field(ge=0, le=10**15)]

RouteKey = tuple[str, str]  # the recipe and the route


class OutcomeCounts(NamedTuple):
    """Checkpoints store the fields in this order."""

    good_fit: _Count = 0
    underpowered: _Count = 0
    overprovisioned: _Count = 0
    failed: _Count = 0


class _Stored(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)
    version: Literal[1]
    rows: Items[tuple[str, str, str, OutcomeCounts]]
    counted: Items[str]


class OutcomeTable:
    """Owns a row for each model that a route has tried. One request has one outcome for a model, the first that comes."""

    checkpoint_key: ClassVar[str] = "Outcomes"

    def __init__(self) -> None:
        self.adapting: Mapping[RouteKey, frozenset[str]] = {}  # the models of each route that learns
        self.rows: BoundedDict[tuple[str, str, str], OutcomeCounts] = BoundedDict(MAX_ROWS)
        self._counted: BoundedDict[str, None] = BoundedDict(MAX_REMEMBERED_IDS)
        self._route_by_request: BoundedDict[str, RouteKey] = BoundedDict(MAX_REMEMBERED_IDS)

    def picked(self, request_id: str, route: RouteKey, model: str) -> None:
        if model in self.adapting.get(route, ()):
            self._route_by_request.put(opaque(request_id), route)
            if (*route, model) not in self.rows:
                self.rows.put((*route, model), OutcomeCounts())

    def add(
        self, event: Feedback, model: str
    ) -> Literal["applied", "duplicate", "unmatched", "unknown_model", "unused"]:
        """For an event that has an outcome."""
        route = self._route_by_request.get(opaque(event.request_id))
        if route is None and event.route is not None:
            route = event.recipe or "default", event.route
        if route is None:
            return "unmatched"
        if route not in self.adapting:
            return "unused"
        if model not in self.adapting[route]:
            return "unknown_model"
        if (key := opaque(event.request_id, model)) in self._counted:
            return "duplicate"
        self._counted.put(key, None)
        counts = self.rows.get((*route, model), OutcomeCounts())
        added = (count + (name == event.outcome) for name, count in counts._asdict().items())
        self.rows.put_last((*route, model), OutcomeCounts(*added))
        return "applied"

    def snapshot(self) -> dict[str, Any]:
        rows = [[*key, list(counts)] for key, counts in self.rows.items()]
        return {"version": 1, "rows": rows, "counted": list(self._counted)}

    def restore(self, data: dict[str, Any]) -> None:
        """Two rows for a model may share outcomes, so the one with more replaces the other and none counts twice."""
        stored = _Stored.model_validate(data)
        for recipe, route, model, theirs in stored.rows:
            key = recipe, route, model
            self.rows.put(key, max(self.rows.get(key, theirs), theirs, key=sum))
        for counted in stored.counted:
            self._counted.put(counted, None)
