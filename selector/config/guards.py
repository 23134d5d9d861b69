"""Compiles the guards, and warns of those that keep nothing out, or leave a request nowhere to go."""

from collections.abc import Iterable, Mapping, Sequence

from selector.model.specs import Model, admits_data_class
from selector.model.wording import listed
from selector.policy import Recipe
from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath
from selector.signals.guards import Guard, GuardEntry, Requirement
from selector.signals.library import SignalLibrary
from selector.signals.rules import compile_rules

_REFUSED = "every request that matches is refused"


def compile_guards(
    entries: Sequence[GuardEntry],
    library: SignalLibrary,
    models: Mapping[str, Model],
    diagnostics: Diagnostics,
) -> tuple[Guard, ...]:
    guards = []
    for position, entry in enumerate(entries):
        path: KeyPath = ("guards", position)
        if entry.when.on_unknown:
            diagnostics.fault((*path, "when", "on_unknown"), "belongs beside `when`")
        rule = entry.when.model_copy(update={"on_unknown": entry.on_unknown})
        condition = compile_rules(rule, library, (*path, "when"), diagnostics)
        _warn(entry.require, models, (*path, "require"), diagnostics)
        name = entry.name or (f"{rule.type}:{rule.name}" if rule.type else f"guards[{position}]")
        guards.append(
            Guard(name, condition, None if entry.refuse else entry.require, entry.on_unknown == "match")
        )
    return tuple(guards)


def warn_of_unservable_routes(
    guards: Sequence[Guard], recipes: Iterable[Recipe], models: Mapping[str, Model], diagnostics: Diagnostics
) -> None:
    """A route's own rules excuse nothing: they read the last message, and a guard reads the whole conversation."""
    if not guards:
        return
    routes: dict[str, set[str]] = {}
    for recipe in recipes:
        where = "" if recipe.name == "default" else f" in the recipe {recipe.name!r}"
        for route in (*recipe.routes.values(), recipe.default_route):
            if route and route.candidates and route.fixed_response is None and not route.cannot_run:
                name = f"the route {route.name!r}{where}" if route.name else "the default model"
                routes[name] = {each.model.name for each in route.candidates}
    for position, guard in enumerate(guards):
        meeting = {name for name, model in models.items() if guard.require and _meets(model, guard.require)}
        # If no model at all meets it, `_warn` has said so.
        if meeting and (names := [name for name, own in routes.items() if meeting.isdisjoint(own)]):
            diagnostics.warn(
                ("guards", position, "require"),
                f"cannot be met by {listed(names)}: a request there that matches the guard is refused, and"
                " does not move to another route",
            )


def _meets(model: Model, require: Requirement) -> bool:
    return admits_data_class(model.data_classes, require.data_class) and any(
        admits_data_class(spec.data_classes, require.data_class)
        and require.region in (None, (spec.region or "").lower())
        and require.provider in (None, (spec.provider or "").lower())
        for spec in model.deployments
    )


def _warn(require: Requirement, models: Mapping[str, Model], path: KeyPath, diagnostics: Diagnostics) -> None:
    deployments = [(model, spec) for model in models.values() for spec in model.deployments]
    unknown = False
    for key in ("region", "provider"):
        known = {value.lower() for _, spec in deployments if (value := getattr(spec, key))}
        if (wanted := getattr(require, key)) and wanted not in known:
            diagnostics.warn((*path, key), f"no deployment has that {key}{suggest(wanted, known)}")
            unknown = True
    if not any(_meets(model, Requirement(data_class=require.data_class)) for model in models.values()):
        if require.data_class:
            classes = {name for pair in deployments for each in pair for name in each.data_classes or ()}
            problem = f"no deployment takes that class, so {_REFUSED}{suggest(require.data_class, classes)}"
            diagnostics.warn((*path, "data_class"), problem)
    elif not unknown and not any(_meets(model, require) for model in models.values()):
        diagnostics.warn(path, f"no one deployment meets all of this, so {_REFUSED}")
    if require.data_class:
        silent = sorted(
            {m.name for m, spec in deployments if m.data_classes is None and spec.data_classes is None}
        )
        if silent:
            names = ", ".join(silent[:8]) + " and more" * (len(silent) > 8)
            problem = (
                f"does not keep a request from {names}: a model that lists no data_classes takes every class"
            )
            diagnostics.warn((*path, "data_class"), problem)
