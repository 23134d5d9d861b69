"""Which of a recipe's routes a request can reach, so that a decision's work does not grow with their number."""

from collections import Counter
from collections.abc import Sequence

from selector.policy import Recipe, Route
from selector.signals.facts import Detector, Facts

# With more routes than this that can be ruled out, a decision stops listing the signals that missed.
MAX_TESTED_ROUTES = 32


class RouteIndex:
    """Owns one recipe's routes by their triggers: the signals of which one must match for the route to match."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.routes = [route for route in recipe.routes.values() if not route.is_only_named]
        self._triggers: dict[str, tuple[Detector, list[int]]] = {}  # with the positions of their routes
        self._always: list[int] = []
        self._by_keyword: set[int] = set()
        for position, route in enumerate(self.routes):
            if not (triggers := route.condition.triggers if route.condition else {}):
                self._always.append(position)
            for key, read in triggers.items():
                self._triggers.setdefault(key, (read, []))[1].append(position)
                if key.startswith("keyword:"):
                    self._by_keyword.add(position)
        self._counts = dict(Counter(key.partition(":")[0] for key in self._triggers))
        self.is_in_use = len(self.routes) - len(self._always) > MAX_TESTED_ROUTES

    def reachable(self, facts: Facts) -> Sequence[Route]:
        """In the recipe's order. Every trigger that may match is read, so that the decision names all that do."""
        positions = set(self._always)
        possible = [*facts.given_keys(), *self._recipe.metadata_index.found(facts)]
        if facts.text is not None:
            possible += sorted(self._recipe.keyword_index.found(facts))
        elif not facts.is_given_whole("keyword"):
            positions |= self._by_keyword  # without a text they are unknown, which is no miss
        for key in possible:
            if trigger := self._triggers.get(key):
                trigger[0](facts)
                positions.update(trigger[1])
        return [self.routes[position] for position in sorted(positions)]

    def unread_misses(self, facts: Facts) -> dict[str, int]:
        """After `reachable`: by type, how many triggers are known to miss and were never read."""
        counts = self._counts.copy()
        for key in facts.readings:
            if key in self._triggers:
                counts[key.partition(":")[0]] -= 1
        if facts.text is None and not facts.is_given_whole("keyword"):
            counts.pop("keyword", None)
        return counts
