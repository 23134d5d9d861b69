"""Routes that tie, and warnings that hold in several places."""

import pytest

from selector import load_policy

X, Y = "{type: keyword, name: x}", "{type: keyword, name: y}"
TOP = """\
providers: {defaults: {model: A}}
routing:
  signals: {keywords: [{name: x, keywords: [x]}, {name: y, keywords: [y]}], pii: [{name: p}, {name: q}]}
  decisions:
"""


def warnings(*routes):
    return load_policy(TOP + "".join(f"    - {{{route}}}\n" for route in routes), source="f").warnings


@pytest.mark.parametrize(
    ("routes", "tie"),
    [
        (["name: c", "name: a", "name: b"], "f:6: routing.decisions[1]: 'a' ties with 'b', 'c':"),
        (["name: a, priority: 5", "name: b, priority: 5"], "f:5: routing.decisions[0]: 'a' ties with 'b':"),
        (
            [f"name: a, rules: {X}", f"name: b, rules: {{operator: AND, conditions: [{X}]}}"],
            "f:5: routing.decisions[0]: 'a' ties with 'b':",
        ),
        (
            [
                f"name: {n}, rules: {{operator: OR, conditions: [{a}, {b}]}}"
                for n, a, b in (("a", X, Y), ("b", Y, X))
            ],
            "f:5: routing.decisions[0]: 'a' ties with 'b':",
        ),
        ([f"name: a, rules: {X}", f"name: b, rules: {{operator: NOT, conditions: [{X}]}}"], None),
        ([f"name: a, rules: {X}", f"name: b, priority: 1, rules: {X}"], None),
        ([f"name: a, rules: {X}", f"name: b, rules: {Y}"], None),
        (["name: a, priority: 1", "name: b", "name: c"], None),
        (
            ["name: a, priority: 1, model_names: [a]", "name: b, model_names: [b]", "name: c, priority: 0"],
            None,
        ),
    ],
)
def test_ties(routes, tie):
    found = warnings(*routes)
    assert [warning[: len(tie or "")] for warning in found] == ([tie] if tie else [])


def test_a_warning_is_told_once_with_its_other_lines():
    routes = [
        f"name: r{n}, emits: [x], priority: {n}, rules: {{type: pii, name: {'pqp'[n]}}}" for n in range(3)
    ]
    assert warnings(*routes) == (
        "f:5: routing.decisions[0].emits: is accepted but not honoured (and 2 more, on lines 6, 7)",
    )
