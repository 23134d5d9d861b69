"""One value of an outcomes file. A ValueError never quotes it: a stray cell may hold a prompt."""

from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selector.model.json_text import read_json
from streams.tools.traffic.table import number

MAX_DIMENSION = 4096
_UNKNOWN = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_VERDICTS = {
    **dict.fromkeys(("true", "yes", "pass", "correct"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "incorrect"), 0.0),
}


def is_unknown(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _UNKNOWN)


def score(value: Any, top: float) -> float:
    """In 0..1. Only a bare number is on the scale that ends at `top`."""
    word = str(value).strip().lower()
    if word in _VERDICTS:
        return _VERDICTS[word]
    try:
        result = number(word.removesuffix("%"), "") / (100 if word.endswith("%") else top)
    except ValueError:
        result = np.nan
    if isnan(result):
        raise ValueError(f"should be a number from 0 to {top:g}, or true or false")
    if result > 1:
        raise ValueError(f"is above {top:g}; give the top of the scale with --max-score")
    return result


def _from_json(value: Any) -> Any:
    """A CSV cell holds a list or an object as JSON text."""
    try:
        return read_json(value) if isinstance(value, str) else value
    except ValueError:
        return None


def by_model(value: Any) -> dict[str, Any]:
    if not isinstance(scores := _from_json(value), dict):
        raise ValueError("scores: should be a JSON object from model name to score")
    return scores


def text(value: Any, name: str) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{name}: should be text")
    return str(value).strip()


def tokens(value: Any, name: str) -> float | None:
    return None if is_unknown(value) else number(value, name, whole=True)


def embedding(value: Any) -> NDArray[np.float32]:
    try:
        with np.errstate(over="ignore"):
            vector = np.array(_from_json(value), np.float32)
    except (TypeError, ValueError):
        vector = np.zeros(0, np.float32)
    if vector.ndim != 1 or not np.isfinite(vector).all() or not vector.any():
        raise ValueError("embedding: should be a JSON list of finite numbers, not all zero")
    if len(vector) > MAX_DIMENSION:
        raise ValueError(f"embedding: has more than the limit of {MAX_DIMENSION:,} dimensions")
    return vector
