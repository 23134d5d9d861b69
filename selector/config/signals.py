"""Gives each recipe the models for the learned signals that its rules and the guards read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from selector.config.schema import Global, Profile
from selector.model.resources import Resources
from selector.policy import Recipe
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath
from selector.signals.facts import Detector, Facts, Reading, reading_of
from selector.signals.guards import Guard
from selector.signals.learned import LearnedSignals, composers
from selector.signals.library import SignalLibrary, Source
from selector.signals.rules import MISS, Condition, compile_rules


def signal_library(profile: Profile, path: KeyPath, diagnostics: Diagnostics) -> SignalLibrary:
    library = SignalLibrary(profile.signals, profile.projections, path, diagnostics)
    rules = composers(profile.signals)
    for position, entry in enumerate(profile.signals.complexity):
        if entry.name not in rules:
            continue
        at, before = (*path, "signals", "complexity", position, "composer"), len(diagnostics.faults)
        condition = compile_rules(rules[entry.name], library, at, diagnostics)
        # Composers were once not read at all, so a file with a faulty one must still load.
        is_faulty = len(diagnostics.faults) > before
        del diagnostics.faults[before:]
        if is_faulty or (condition and any(key.startswith("complexity:") for key in condition.needs)):
            diagnostics.warn(at, "is not applied: it must be a valid rule over signals of other types")
        elif condition:
            library.composers[entry.name] = Source(_passes(condition), condition.needs)
    return library


def _passes(condition: Condition) -> Detector:
    def detect(facts: Facts) -> Reading:
        reading = reading_of(condition.test(facts) not in (None, MISS))
        return reading._replace(known=condition.sure_test(facts) is not None)

    return detect


@dataclass(frozen=True)
class SignalModels:
    block: Global
    resources: Resources
    diagnostics: Diagnostics

    def add_to(
        self, recipe: Recipe, library: SignalLibrary, profile: Profile, path: KeyPath, guards: Sequence[Guard]
    ) -> Recipe:
        conditions = [
            *(route.condition for route in recipe.routes.values()),
            *(guard.condition for guard in guards),
        ]
        used = {key for condition in conditions if condition for key in condition.needs}
        names = {key.partition(":")[2].rpartition(":")[0] for key in used if key.startswith("complexity:")}
        for_composers = {
            key for name in names & library.composers.keys() for key in library.composers[name].needs
        }
        if not used:
            return recipe
        selection = self.block.router.model_selection
        encoder = selection.get("encoder") if isinstance(selection, dict) else None
        learned = LearnedSignals(
            profile.signals,
            sorted(used | for_composers),
            self.block.model_catalog,
            encoder if isinstance(encoder, str) else None,
            self.resources,
            path,
            self.diagnostics,
        )
        return replace(
            recipe, learned=learned, composer_kinds=frozenset(key.partition(":")[0] for key in for_composers)
        )
