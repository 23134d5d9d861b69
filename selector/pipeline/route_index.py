"""Which of a recipe's routes a request can reach, so that a decision's work does not grow with their number."""

from collections import Counter
from collections.abc import Sequence

from selector.policy import Recipe, Route
from selector.signals.facts import Facts

# With more routes than this that can be ruled out, a decision stops listing the indexed signals that missed.
MAX_TESTED_ROUTES = 32


def _are_keywords_unknown(facts: Facts) -> bool:
    """Without a text or the caller's whole list, a keyword that is not found is no miss."""
    return facts.text is None and not facts.is_given_whole("keyword")


class RouteIndex:
    """Owns one recipe's routes by their triggers: the signals of which one must match for the route to match."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self.routes = [route for route in recipe.routes.values() if not route.is_only_named]
        self._by_trigger: dict[str, list[int]] = {}  # the positions of the routes
        self._always: list[int] = []
        self._by_keyword: set[int] = set()
        for position, route in enumerate(self.routes):
            if not (triggers := route.condition.triggers if route.condition else ()):
                self._always.append(position)
            for key in triggers:
                self._by_trigger.setdefault(key, []).append(position)
                if key.startswith("keyword:"):
                    self._by_keyword.add(position)
        self._counts = dict(Counter(key.partition(":")[0] for key in recipe.indexed_signals))
        self.is_in_use = len(self.routes) - len(self._always) > MAX_TESTED_ROUTES

    def reachable(self, facts: Facts) -> Sequence[Route]:
        """In the recipe's order. Every indexed signal that may match is read, so that the decision names all that do."""
        recipe, positions = self._recipe, set(self._always)
        possible = [*facts.given_keys(), *recipe.metadata_index.found(facts)]
        if facts.text is not None:
            possible += sorted(recipe.keyword_index.found(facts))
        if _are_keywords_unknown(facts):
            positions |= self._by_keyword
        for key in possible:
            if read := recipe.indexed_signals.get(key):
                read(facts)
                positions.update(self._by_trigger.get(key, ()))
        return [self.routes[position] for position in sorted(positions)]

    def leave_out_misses(self, listed: dict[str, object], facts: Facts) -> dict[str, int]:
        """After `reachable`: take the indexed signals that missed off the list, and count all such by type."""
        counts = self._counts.copy()
        if _are_keywords_unknown(facts):
            counts.pop("keyword", None)
        for key in listed.keys() & self._recipe.indexed_signals.keys():
            if (kind := key.partition(":")[0]) not in counts:
                continue
            if listed[key] is False:
                del listed[key]
            else:
                counts[kind] -= 1
        return {kind: count for kind, count in counts.items() if count}
