"""Finds the reason codes in the product's source, so that a test can compare them with the table of reasons.

A code is a literal that is passed to one of the calls below, assigned to one of the names, or returned by one of the
functions. A new way to give a reason needs an entry here.
"""

import ast
import re
from collections.abc import Iterator
from typing import get_args

from harness.builders import ROOT
from selector.model.content import KNOWN_CAPABILITIES
from selector.model.failures import Status
from selector.policy import Origin
from selector.tables.state import Outcome

# The position of the code among the call's arguments.
_CALLS = {
    **dict.fromkeys(("LooperFailure", "InvalidEvent", "_error", "fail"), 0),
    **dict.fromkeys(("Refusal", "Refused", "Verdict", "CallFailed", "Answer", "fallback"), 1),
    **dict.fromkeys(("dead_letter", "error_result", "_answer", "_fail", "_fault"), 1),
    **dict.fromkeys(("Ranking", "by_score", "BadLine"), 2),
    "refuse": 3,
    "keep": 0,
}
_NAMES = {
    "reason",
    "problem",
    "rule",
    "favoured_by",
    "ending",
    "cannot_run",
    "origin",
    "CRASHED",
    "TOO_UNLIKE",
    "UNKNOWN_REPLICA",
}
_FUNCTIONS = {
    "selector/algorithms/adaptive/__init__.py": "_explain",
    "selector/algorithms/multi_factor/lexicographic.py": "_skip_reason _eliminations",
    "selector/algorithms/prompt.py": "_failure_of",
    "selector/loopers/confidence.py": "_score",
    "selector/loopers/job.py": "_admit",
    "selector/pipeline/constraints.py": "_capability_faults _model_faults _deployment_faults _admission_faults",
    "selector/pipeline/placement.py": "place _quickest _preference",
    "streams/providers/outgoing.py": "excuse",
    "streams/tools/batch/lines.py": "_fault_of",
}

# Codes that no rule above can find, each with the source text that makes it.
_INDIRECT = {
    "fallback_cheapest fallback_first": ("selector/pipeline/gates.py", 'f"fallback_{'),
    "tenant_rpm tenant_tpm tenant_budget": ("selector/pipeline/tenant_limits.py", 'f"tenant_{'),
    "tool_loop nonportable": ("selector/pipeline/protection.py", '"refuse", continuation'),
    "headroom_requests headroom_tokens": ("selector/tables/headroom.py", '"headroom_requests"'),
    "unreliable refusing": ("selector/pipeline/comparison.py", '{"unreliable":'),
    "below_threshold schema_failed": ("selector/loopers/confidence.py", "Answer([reply], verdict"),
    "reserved": ("selector/pipeline/queueing.py", '{"reserved":'),
    "earlier_round": ("selector/loopers/remom.py", '"earlier_round"'),
    "stopping": ("streams/gateway/server.py", '("stopping",'),
}
# Words that stand where a code does, and reach no user as one.
_INTERNAL = {"baseline", "answered", "stop", "budget", "other", "red"}


def _literals(node: ast.AST | None) -> Iterator[str]:
    """The words that an expression can come to, without those that it only tests or looks up."""
    match node:
        case ast.Constant(value=str(text)) if re.fullmatch(r"[a-z][a-z_]+", text):
            yield text
        case ast.IfExp(body=first, orelse=second):
            yield from (*_literals(first), *_literals(second))
        case ast.BoolOp(values=parts) | ast.Tuple(elts=parts) | ast.List(elts=parts):
            for part in parts:
                yield from _literals(part)
        case (
            ast.ListComp(elt=item) | ast.SetComp(elt=item) | ast.Call(func=ast.Name(id="sorted"), args=[item])
        ):
            yield from _literals(item)


def _name(node: ast.AST) -> object:
    match node:
        case (
            ast.Name(id=name)
            | ast.Attribute(attr=name)
            | ast.Subscript(slice=ast.Constant(value=name))
            | ast.Constant(value=name)
        ):
            return name
    return None


def _assigned(target: ast.AST, value: ast.AST | None) -> Iterator[str]:
    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
        for pair in zip(target.elts, value.elts, strict=False):
            yield from _assigned(*pair)
    elif _name(target) in _NAMES:
        yield from _literals(value)
    elif isinstance(target, ast.Subscript) and _name(target.value) == "blocks":
        yield from _literals(target.slice)


def codes_in(source: str, functions: str = "") -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=function, args=arguments):
                if (position := _CALLS.get(str(_name(function)))) is not None and position < len(arguments):
                    yield from _literals(arguments[position])
                elif ast.unparse(function) == "reasons.append":
                    yield from _literals(arguments[0])
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=value):
                yield from _assigned(target, value)
            case ast.keyword(arg=name, value=value) if name in _NAMES:
                yield from _literals(value)
            case ast.Dict(keys=keys, values=values):
                for key, value in zip(keys, values, strict=True):
                    yield from _assigned(key, value) if key else ()
            case ast.FunctionDef(name=name) if name in functions.split():
                for inner in ast.walk(node):
                    if isinstance(inner, ast.Return | ast.Yield):
                        yield from _literals(inner.value)


def codes() -> dict[str, str]:
    """Each code, with a place that gives it."""
    found = dict.fromkeys(
        (*get_args(Status), *get_args(Outcome), *get_args(Origin), *KNOWN_CAPABILITIES - {"chat"}), "a type"
    )
    for path in sorted((*ROOT.glob("selector/**/*.py"), *ROOT.glob("streams/**/*.py"))):
        name = path.relative_to(ROOT).as_posix()
        found |= dict.fromkeys(codes_in(path.read_text(encoding="utf-8"), _FUNCTIONS.get(name, "")), name)
    for words, (name, text) in _INDIRECT.items():
        if text in (ROOT / name).read_text(encoding="utf-8"):
            found |= dict.fromkeys(words.split(), name)
    return {code: place for code, place in found.items() if code not in _INTERNAL}
