"""Reads the fields of a pydantic model or a TypedDict, each with the docstring that stands under it.

The docstrings are read from the source, so they cost the product nothing and reach no schema or stored format.
"""

import ast
import inspect
import json
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, NotRequired, Required, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter
from typing_extensions import is_typeddict

from harness.reference.markdown import code, listed

_NO_REAL_BOUND = 10**12  # a bound this high only keeps sums finite
_NOUNS = {
    "string": ("text", "texts"),
    "integer": ("whole number", "whole numbers"),
    "number": ("number", "numbers"),
    "boolean": ("`true` or `false`", "flags"),
    "object": ("map", "maps"),
    "array": ("list", "lists"),
}


class Field(NamedTuple):
    name: str
    annotation: Any
    is_required: bool
    default: Any
    text: str | None


@cache
def _docstrings(module: str) -> dict[tuple[str, str], str]:
    return {
        (node.name, ast.unparse(field.target)): after.value.value
        for node in ast.walk(ast.parse(inspect.getsource(sys.modules[module])))
        if isinstance(node, ast.ClassDef)
        for field, after in pairwise(node.body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }


def _docstring(kind: type, name: str) -> str | None:
    if not is_block(kind) or kind is BaseModel:
        return None
    own = _docstrings(kind.__module__).get((kind.__name__, name))
    bases = kind.__orig_bases__ if is_typeddict(kind) else kind.__bases__
    return own or next(filter(None, (_docstring(base, name) for base in bases)), None)


def is_block(kind: Any) -> bool:
    return is_typeddict(kind) or (
        get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, BaseModel)
    )


def fields_of(kind: Any) -> Iterator[Field]:
    if is_typeddict(kind):
        for name, hint in get_type_hints(kind, include_extras=True).items():
            bare = get_args(hint)[0] if get_origin(hint) in (Required, NotRequired) else hint
            yield Field(name, bare, name in kind.__required_keys__, None, _docstring(kind, name))
        return
    kind.model_rebuild()  # resolves a model that holds itself
    for name, info in kind.model_fields.items():
        annotation = Annotated[info.annotation, *info.metadata] if info.metadata else info.annotation
        default = None if info.is_required() else info.get_default(call_default_factory=True)
        yield Field(info.alias or name, annotation, info.is_required(), default, _docstring(kind, name))


def block_in(annotation: Any) -> tuple[Any, str] | None:
    """The block that a field holds, and what its path gains: `[]` in a list, and `.*` in a map."""
    if is_block(annotation):
        return annotation, ""
    for argument in get_args(annotation):
        if found := block_in(argument):
            return found[0], {list: "[]", dict: ".*"}.get(get_origin(annotation), "") + found[1]
    return None


def number(value: float) -> str:
    return f"{value:,.12g}"


def value_in_words(value: Any) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return number(value)
    return code(value if isinstance(value, str) else json.dumps(value))


def type_in_words(annotation: Any) -> str:
    return _words(TypeAdapter(annotation).json_schema())


def _words(schema: dict[str, Any], is_plural: bool = False) -> str:
    if "anyOf" in schema:
        outer = {key: value for key, value in schema.items() if key != "anyOf"}
        parts = [_words(outer | each, is_plural) for each in schema["anyOf"] if each.get("type") != "null"]
        # A count may be written as 100.0, which is still a whole number.
        return ", or ".join(dict.fromkeys(part for part in parts if f"whole {part}" not in parts))
    if choices := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return listed(value_in_words(each) for each in choices if each != "")
    if isinstance(kind := schema.get("type"), list):
        return " or ".join(_NOUNS[each][is_plural] for each in kind)
    if kind is None:
        return "any values" if is_plural else "any value"
    noun = _NOUNS[kind][is_plural]
    if kind == "array":
        items = schema.get("items") or next(iter(schema.get("prefixItems", ())), {})
        if is_plural and "prefixItems" in schema:
            return "pairs"
        return f"{noun} of {_count(schema.get('minItems'), schema.get('maxItems'))}{_words(items, True)}"
    if kind == "object":
        values, most = schema.get("additionalProperties"), schema.get("maxProperties")
        noun += f" of up to {number(most)} keys" if most else ""
        return f"{noun} of {_words(values, True)}" if isinstance(values, dict) and "type" in values else noun
    if kind == "string":
        most = schema.get("maxLength")
        if most == 256:
            return "names" if is_plural else "name"
        return f"{noun} of up to {number(most)} characters" if most else noun
    return noun + _range(schema)


def _count(least: int | None, most: int | None) -> str:
    if least and most:
        return f"{least} " if least == most else f"{least} to {number(most)} "
    return f"up to {number(most)} " if most else f"{least} or more " if least else ""


def _range(schema: dict[str, Any]) -> str:
    low, high = schema.get("minimum"), schema.get("maximum")
    high = None if high is None or high >= _NO_REAL_BOUND else high
    if (above := schema.get("exclusiveMinimum")) is not None:
        return f" above {number(above)}" + ("" if high is None else f" and up to {number(high)}")
    if low is None or low <= -_NO_REAL_BOUND:
        return "" if high is None else f" up to {number(high)}"
    return f" from {number(low)}" + (" up" if high is None else f" to {number(high)}")
