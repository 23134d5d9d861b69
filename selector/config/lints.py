"""Warnings about configurations that are valid, and unlikely to do what was meant."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median_low

from selector.config.models import Declared
from selector.config.schema import Profile
from selector.model.wording import listed
from selector.policy import Recipe, Route
from selector.schema.diagnostics import Diagnostics, dotted
from selector.schema.section import KeyPath
from selector.signals.learned.catalog import CATALOG
from selector.signals.schema import Rule

_PLAUSIBLE_PER_1M = (0.001, 1000.0)
_FAR_OFF = 500


def warn_of_prices(models: Mapping[str, Declared], diagnostics: Diagnostics) -> None:
    rates = [each.model.price.prompt or each.model.price.completion for each in models.values()]
    for position, rate in enumerate(rates):
        if not rate:
            continue
        usual = median_low(filter(None, rates))
        if (
            not _PLAUSIBLE_PER_1M[0] <= rate <= _PLAUSIBLE_PER_1M[1]
            or not 1 / _FAR_OFF < rate / usual < _FAR_OFF
        ):
            problem = f"a price of {rate:g} looks a thousand times off or more; rates are per million tokens"
            diagnostics.warn(("providers", "models", position, "pricing"), problem)


def warn_of_routes(recipes: Sequence[tuple[Recipe, Profile, KeyPath]], diagnostics: Diagnostics) -> None:
    _warn_of_signals(recipes, diagnostics)
    for recipe, profile, path in recipes:
        unconditional = [
            route for route in recipe.routes.values() if route.condition is None and not route.is_only_named
        ]
        alike: dict[tuple[int, int, str], list[tuple[str, KeyPath]]] = {}
        for position, entry in enumerate(profile.decisions):
            if (route := recipe.routes.get(entry.name)) is None:
                continue
            at = (*path, "decisions", position)
            for inner, message in _route_lints(route):
                diagnostics.warn((*at, *inner), message)
            if route.is_only_named:
                continue
            if (other := _shadowing(route, recipe, unconditional)) is None:
                rules = _rules_text(entry.rules) if route.condition else ""
                alike.setdefault((route.tier, route.priority, rules), []).append((entry.name, at))
            # A route with neither key was written to be asked for by name.
            elif entry.model_fields_set & {"rules", "priority"}:
                problem = (
                    f"is unreachable except by name: {other.name!r} matches every request and comes first"
                )
                diagnostics.warn(at, problem)
        for tied in (sorted(routes) for routes in alike.values() if len(routes) > 1):
            (winner, at), *losers = tied
            diagnostics.warn(
                at,
                f"{winner!r} ties with {listed([repr(name) for name, _ in losers])}: they match the same"
                " requests at the same priority, and it wins only because its name sorts first",
            )


def _warn_of_signals(recipes: Sequence[tuple[Recipe, Profile, KeyPath]], diagnostics: Diagnostics) -> None:
    # Most of the catalogue is never read, so a variable that is not set in it is no news.
    diagnostics.ignored.add(CATALOG)
    if CATALOG in diagnostics.lines and not any(recipe.learned for recipe, _, _ in recipes):
        diagnostics.unused.add(dotted(CATALOG))
    for recipe, _, path in recipes:
        for reason, keys in keys_by_text(recipe.learned.lacking if recipe.learned else {}).items():
            diagnostics.warn((*path, "signals"), f"unknown unless the request supplies it: {keys} ({reason})")


def keys_by_text(text_by_key: Mapping[str, str]) -> dict[str, str]:
    """Each text, with a short list of the signals that it holds for."""
    keys: dict[str, list[str]] = {}
    for key, text in sorted(text_by_key.items()):
        keys.setdefault(text, []).append(key)
    return {text: listed(each) for text, each in keys.items()}


def _rules_text(rule: Rule) -> str:
    """The same for rules that differ only in the order of their conditions, or in a needless AND or OR."""
    inner = sorted({_rules_text(each) for each in rule.conditions})
    own = rule.model_dump(exclude={"conditions"}, exclude_defaults=True)
    if len(inner) == 1 and own.keys() <= {"operator"} and rule.operator != "NOT":
        return inner[0]
    return f"{own}({','.join(inner)})"


def _route_lints(route: Route) -> Iterator[tuple[KeyPath, str]]:
    currencies = {c.model.price.currency for c in route.candidates if c.model.price.cost(0, 0) is not None}
    if len(currencies) > 1:
        yield (
            ("modelRefs",),
            f"mixes the currencies {' and '.join(sorted(currencies))}, which are never converted",
        )
    if route.looper and route.first_order is not None:
        yield ("modelRefs",), "`order` has no effect on a looper, which calls all its models"
    gates, where = route.ranker.gates, ("algorithm", route.algorithm)
    scores = [candidate.evidence.score for candidate in route.candidates if candidate.evidence]
    if (
        gates
        and route.candidates
        and gates.min_score is not None
        and all(score < gates.min_score for score in scores)
    ):
        best = f"the best is {max(scores):g}" if scores else "none has evidence"
        yield (
            (*where, "quality", "min_score"),
            f"no candidate clears this floor ({best}), so on_no_candidates always decides",
        )
    elif gates and route.candidates and gates.needs_evidence and not scores:
        yield (
            (*where, "quality", "index"),
            "no candidate has evidence for it, so on_no_candidates always decides",
        )
    if len(route.candidates) > 1:
        yield from (((*where, *path), message) for path, message in route.ranker.warnings())


def _shadowing(route: Route, recipe: Recipe, unconditional: Sequence[Route]) -> Route | None:
    """A route without conditions that wins whenever this one matches, by more than its name."""
    priority_decides = not recipe.by_confidence and not recipe.has_tiers
    for other in unconditional:
        if other.tier < route.tier:
            return other
        if other.priority > route.priority and (
            priority_decides or (route.condition is None and other.tier == route.tier)
        ):
            return other
    return None
