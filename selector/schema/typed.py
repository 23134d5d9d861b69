"""Plain data to typed sections, reporting every wrong key and value on the way."""

from collections.abc import Iterator
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import ValidationError

from selector.schema.diagnostics import Diagnostics, dotted, suggest
from selector.schema.section import KeyPath, Section

SectionT = TypeVar("SectionT", bound=Section)
PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "should be a block of keys",
    "dict_type": "should be a block of keys",
    "list_type": "should be a list",
    "string_type": "should be text",
    "int_parsing": "should be a whole number, such as 128000",
    "float_parsing": "should be a plain number, such as 0.25",
}


def to_section(
    kind: type[SectionT], data: Any, diagnostics: Diagnostics, at: KeyPath = ()
) -> SectionT | None:
    """Wrong values are reported and then left out, so that the checks which follow can still run."""
    _sift_keys(kind, data, diagnostics, at)
    first_try = True
    while True:
        try:
            return kind.model_validate(data)
        except ValidationError as error:
            faults = error.errors(include_input=False)
        for fault in faults if first_try else ():
            message = PLAIN_WORDS.get(fault["type"], fault["msg"].removeprefix("Input "))
            diagnostics.fault((*at, *fault["loc"]), message.removeprefix("Value error, "))
        first_try = False
        # Each round removes a key, so this ends.
        removed = [_remove(data, fault["loc"]) for fault in faults]
        if not any(removed):
            return None
        diagnostics.removed.update((*at, *path) for path in removed if path)


def _remove(data: Any, path: KeyPath) -> KeyPath:
    """Delete the deepest key on the path. List items stay, so that positions keep their meaning."""
    holder, length = None, 0
    for depth, step in enumerate(path):
        if isinstance(data, dict) and step in data:
            holder, length = data, depth + 1
        elif isinstance(data, dict) and depth < len(path) - 1:
            return ()  # removed already, for another fault
        elif not (isinstance(data, list) and isinstance(step, int)):
            break
        data = data[step]
    if holder is not None:
        del holder[path[length - 1]]
    return path[:length]


def _sift_keys(kind: type[Section], data: Any, diagnostics: Diagnostics, path: KeyPath) -> None:
    if not isinstance(data, dict):
        return
    fields = {field.alias or name: field for name, field in kind.model_fields.items()}
    unused, unhonoured = kind.unused_keys.split(), kind.unhonoured_keys.split()
    for key in list(data):
        here = (*path, key)
        if key in fields:
            if isinstance(data[key], str):
                data[key] = _choices(fields[key].annotation).get(data[key].strip().lower(), data[key])
            for section, child, child_path in _children(fields[key].annotation, data[key], here):
                _sift_keys(section, child, diagnostics, child_path)
            continue
        del data[key]
        diagnostics.ignored.add(here)
        if key in unhonoured:
            diagnostics.warn(here, "is accepted but not honoured")
        elif key in unused or (kind.is_open and not suggest(key, fields, likeness=0.86)):
            diagnostics.unused.add(dotted(tuple(step for step in here if isinstance(step, str))))
        elif kind.is_open and not suggest(key, [k for k in fields if not fields[k].exclude], likeness=0.86):
            # Such a block may have passed over this key before it had the one that the key resembles.
            diagnostics.warn(here, f"is not used{suggest(key, fields)}")
        else:
            diagnostics.fault(here, f"unknown key{suggest(key, [*fields, *unused, *unhonoured])}")


def _choices(annotation: Any) -> dict[str, str]:
    """The words that a key allows, by their lower case."""
    if get_origin(annotation) is Literal:
        return {word.lower(): word for word in get_args(annotation)}
    return {folded: word for argument in get_args(annotation) for folded, word in _choices(argument).items()}


def _children(annotation: Any, data: Any, path: KeyPath) -> Iterator[tuple[type[Section], Any, KeyPath]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is None:
        if isinstance(annotation, type) and issubclass(annotation, Section):
            yield annotation, data, path
    elif origin is list:
        for position, item in enumerate(data if isinstance(data, list) else ()):
            yield from _children(arguments[0], item, (*path, position))
    elif origin is dict:
        for key, item in data.items() if isinstance(data, dict) else ():
            yield from _children(arguments[1], item, (*path, key))
    else:
        for argument in arguments:
            yield from _children(argument, data, path)
