"""Compiles the guards, and warns of those that could not keep anything from anywhere."""

from collections.abc import Mapping, Sequence

from selector.model.specs import Model
from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath
from selector.signals.guards import Guard, GuardEntry, Requirement
from selector.signals.library import SignalLibrary
from selector.signals.rules import compile_rules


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


def _warn(require: Requirement, models: Mapping[str, Model], path: KeyPath, diagnostics: Diagnostics) -> None:
    deployments = [(model, spec) for model in models.values() for spec in model.deployments]
    for key in ("region", "provider"):
        known = {value.lower() for _, spec in deployments if (value := getattr(spec, key))}
        if (wanted := getattr(require, key)) and wanted not in known:
            diagnostics.warn((*path, key), f"no deployment has that {key}{suggest(wanted, known)}")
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
