"""Rule trees. A test gives a confidence when it matches, MISS when it does not, and None when it cannot tell."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath
from selector.signals.facts import Detector, Facts
from selector.signals.library import SignalLibrary
from selector.signals.schema import Rule

MISS = -1.0
Test = Callable[[Facts], float | None]


@dataclass(frozen=True, slots=True)
class Condition:
    test: Test
    on_unknown: str | None
    needs: frozenset[str]
    # If there are any, the test is sure to miss unless one of these signals matches. An index finds those that do.
    triggers: frozenset[str]
    # The same test, but None wherever an unknown signal could change its result.
    sure_test: Test


def compile_rules(
    root: Rule, library: SignalLibrary, path: KeyPath, diagnostics: Diagnostics
) -> Condition | None:
    """None matches every request."""
    if root.type is None and not root.conditions and root.operator in (None, "AND"):
        return None
    needs: set[str] = set()

    def build(rule: Rule, here: KeyPath) -> tuple[Test, Test]:
        if rule.on_unknown and rule is not root:
            diagnostics.fault((*here, "on_unknown"), "belongs at the root of the rules")
        if rule.type is not None and rule.name is not None and not rule.conditions:
            source = library.source(rule.type, f"{rule.name}:{rule.label}" if rule.label else rule.name, here)
            needs.update(source.needs)
            return _leaf(rule, source.read, root.on_unknown is not None), _leaf(
                rule, source.read, three_valued=True
            )
        if rule.type is not None or rule.name is not None:
            diagnostics.fault(here, "needs either type and name, or operator and conditions")
        if rule.operator == "NOT" and len(rule.conditions) != 1:
            diagnostics.fault((*here, "conditions"), "NOT takes exactly one condition")
        children = [build(child, (*here, "conditions", n)) for n, child in enumerate(rule.conditions)]
        combine = {"AND": _all, "OR": _any, "NOT": _not}[rule.operator or "AND"]
        return combine([test for test, _ in children]), combine([sure for _, sure in children])

    test, sure_test = build(root, path)
    return Condition(test, root.on_unknown, frozenset(needs), _triggers(root, library.indexed), sure_test)


def _triggers(rule: Rule, indexed: Container[str]) -> frozenset[str]:
    """An OR needs those of all its parts. An AND needs those of any one part, and takes the fewest."""
    if not rule.conditions:
        key = f"{rule.type}:{rule.name}"
        return frozenset([key] if key in indexed and rule.predicate is None and not rule.label else ())
    parts = [_triggers(child, indexed) for child in rule.conditions]
    if rule.operator == "OR":
        return frozenset[str]().union(*parts) if all(parts) else frozenset()
    return frozenset() if rule.operator == "NOT" else min(filter(None, parts), key=len, default=frozenset())


def _leaf(rule: Rule, read: Detector, three_valued: bool) -> Test:
    predicate, if_unknown = rule.predicate, 0.0 if rule.on_error == "match" else MISS

    def test(facts: Facts) -> float | None:
        matched, confidence, value, known, _ = read(facts)
        if not known and three_valued:
            return None
        if not known and value is None:
            return if_unknown
        if predicate is None:
            return confidence if matched else MISS
        return (confidence or 1.0) if predicate.hold(confidence if value is None else value) else MISS

    return test


def _all(children: list[Test]) -> Test:
    def test(facts: Facts) -> float | None:
        total, is_unknown = 0.0, False
        for child in children:
            if (result := child(facts)) == MISS:
                return MISS
            total, is_unknown = total + (result or 0.0), is_unknown or result is None
        return None if is_unknown else total / max(1, len(children))

    return test


def _any(children: list[Test]) -> Test:
    def test(facts: Facts) -> float | None:
        results = [child(facts) for child in children]
        best = max((result for result in results if result is not None), default=MISS)
        return None if best == MISS and None in results else best

    return test


def _not(children: list[Test]) -> Test:
    def test(facts: Facts) -> float | None:
        result = children[0](facts)
        return None if result is None else 1.0 if result == MISS else MISS

    return test
