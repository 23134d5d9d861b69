"""The part of Go's template language that ReMoM prompts use.

A template is compiled against sample data, so that every name and type in every branch is checked once, at load.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import Any

Scope = dict[str, Any]  # "." is the dot, "$" the root, and "$name" a variable
Expression = Callable[[Scope], Any]
Piece = Callable[[Scope], str]

_WORD = re.compile(r'"[^"\\]*"|:=|[$.\w]+|-\d+|\S')
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda first, second: sum((first, second)),
    "len": lambda value: len(value.encode() if isinstance(value, str) else value),
    "eq": lambda first, second: first == second,
    "gt": lambda first, second: first > second,
    "not": lambda value: not value,
}
_MAX_DEPTH = 16


def compile_template(source: str, sample: dict[str, Any]) -> Callable[[dict[str, Any]], str]:
    """Lists in `sample` need one item. Raises ValueError, which names the line."""
    parser = _Parser(source)
    try:
        body, ending = parser.block({".": sample, "$": sample}, depth=0, is_in_range=False)
        if ending:
            raise ValueError(f"{{{{{ending[0]}}}}} has nothing to close")
    except ValueError as error:
        raise ValueError(f"line {parser.line}: {error}") from None
    return lambda data: body({".": data, "$": data})


class _Parser:
    def __init__(self, source: str) -> None:
        self._rest, self.line = source, 1

    def _next(self) -> tuple[str, deque[str] | None]:
        """The text up to the next action, and that action's words."""
        text, opening, rest = self._rest.partition("{{")
        self.line += text.count("\n")
        action, closing, self._rest = rest.partition("}}")
        if not opening:
            return text, None
        if not closing:
            raise ValueError("{{ is never closed")
        self.line += action.count("\n")
        if action[:1] == "-" and action[1:2].isspace():
            text, action = text.rstrip(), action[1:]
        if action[-1:] == "-" and action[-2:-1].isspace():
            trimmed = self._rest.lstrip()
            self.line += self._rest.count("\n") - trimmed.count("\n")
            self._rest, action = trimmed, action[:-1]
        is_comment = action.strip().startswith("/*") and action.strip().endswith("*/")
        return text, deque(['""'] if is_comment else _WORD.findall(action))

    def block(self, known: Scope, depth: int, is_in_range: bool) -> tuple[Piece, deque[str] | None]:
        """Up to the end of the template, or to an `else` or `end`, whose words it also returns."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"nested more than {_MAX_DEPTH} levels deep")
        known, pieces = dict(known), list[Piece]()
        while True:
            text, words = self._next()
            pieces.append(_constant(text))
            if words is None or (words and words[0] in ("else", "end")):
                return lambda scope: _render(pieces, dict(scope)), words
            if words and words[0] == "if":
                pieces.append(self._if(words, known, depth + 1, is_in_range))
            elif words and words[0] == "range":
                if is_in_range:
                    raise ValueError("a range inside a range is not supported")
                pieces.append(self._range(words, known, depth + 1))
            else:
                pieces.append(_statement(words, known))

    def _otherwise(self, ending: deque[str] | None, known: Scope, depth: int, is_in_range: bool) -> Piece:
        piece: Piece = _constant("")
        if ending and ending[0] == "else":
            ending.popleft()
            if ending and ending[0] == "if":
                return self._if(ending, known, depth + 1, is_in_range)
            if not ending:
                piece, ending = self.block(known, depth, is_in_range)
        if list(ending or ()) != ["end"]:
            raise ValueError("expected {{end}}")
        return piece

    def _if(self, words: deque[str], known: Scope, depth: int, is_in_range: bool) -> Piece:
        words.popleft()
        test = _whole(words, known)
        body, ending = self.block(known, depth, is_in_range)
        otherwise = self._otherwise(ending, known, depth, is_in_range)
        return lambda scope: body(scope) if test(scope) else otherwise(scope)

    def _range(self, words: deque[str], known: Scope, depth: int) -> Piece:
        words.popleft()
        names = _declared(words)
        items = _whole(words, known)
        if not isinstance(sample := items(known), list):
            raise ValueError("range needs a list")

        def inside(scope: Scope, index: int, item: Any) -> Scope:
            return scope | dict(zip(reversed(names), (item, index), strict=False)) | {".": item}

        body, ending = self.block(inside(known, 0, sample[0]), depth, is_in_range=True)
        otherwise = self._otherwise(ending, known, depth, is_in_range=True)
        return lambda scope: (
            "".join(body(inside(scope, *entry)) for entry in enumerate(items(scope)))
            if items(scope)
            else otherwise(scope)
        )


def _constant(value: Any) -> Expression:
    return lambda scope: value


def _render(pieces: list[Piece], scope: Scope) -> str:
    return "".join(piece(scope) for piece in pieces)


def _declared(words: deque[str]) -> list[str]:
    if ":=" not in words:
        return []
    head = [words.popleft() for _ in range(words.index(":=") + 1)][:-1]
    if not re.fullmatch(r"\$\w+( , \$\w+)?", " ".join(head)):
        raise ValueError("expected one or two $variables before :=")
    return head[::2]


def _statement(words: deque[str], known: Scope) -> Piece:
    names, value = _declared(words), _whole(words, known)
    if names:
        known[names[0]] = value(known)
        return lambda scope: scope.update({names[0]: value(scope)}) or ""
    if isinstance(value(known), dict | list):
        raise ValueError("only text and numbers can be printed")
    if isinstance(value(known), bool):
        return lambda scope: str(value(scope)).lower()
    return lambda scope: str(value(scope))


def _whole(words: deque[str], known: Scope) -> Expression:
    if words.count("(") > _MAX_DEPTH:
        raise ValueError(f"more than {_MAX_DEPTH} brackets")
    expression = _expression(words, known)
    if words:
        raise ValueError(f"unexpected {words[0][:40]}")
    return expression


def _expression(words: deque[str], known: Scope) -> Expression:
    if not words or words[0] not in _FUNCTIONS:
        return _term(words, known)
    name, arguments = words.popleft(), []
    while words and words[0] != ")":
        arguments.append(_term(words, known))

    def apply(scope: Scope) -> Any:
        return _FUNCTIONS[name](*(argument(scope) for argument in arguments))

    try:
        apply(known)
    except TypeError:
        raise ValueError(f"wrong arguments for {name}") from None
    return apply


def _term(words: deque[str], known: Scope) -> Expression:
    if not words:
        raise ValueError("a value is missing")
    word = words.popleft()
    if word == "(":
        inner = _expression(words, known)
        if not words or words.popleft() != ")":
            raise ValueError("( is never closed")
        return inner
    if re.fullmatch(r'-?[0-9]{1,18}|"[^"]*"', word):
        return _constant(word[1:-1] if word[0] == '"' else int(word))
    start, *fields = [word] if word == "." else word.split(".")

    def look_up(scope: Scope) -> Any:
        value = scope[start or "."]
        for field in fields:
            value = value[field]
        return value

    try:
        look_up(known)
    except (KeyError, TypeError):
        raise ValueError(f"{word[:40]} is not known here") from None
    return look_up
