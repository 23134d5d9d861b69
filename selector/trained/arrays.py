"""Arrays as an artifact's JSON holds them, and the geometry that the algorithms share."""

from abc import abstractmethod
from base64 import b64decode, b64encode
from functools import partial
from math import prod
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

Floats = NDArray[np.floating[Any]]


def _unpacked(value: dict[str, Any]) -> Floats:
    shape, text = value.get("shape"), value.get("float32")
    if not (
        isinstance(text, str) and isinstance(shape, list) and all(type(n) is int and n > 0 for n in shape)
    ):
        raise ValueError("a packed array needs `shape`, a list of sizes, and `float32`, in base64")
    data = b64decode(text, validate=True)
    if len(data) != 4 * prod(shape):
        raise ValueError(f"holds {len(data)} bytes, which do not fill the shape {shape}")
    return np.frombuffer(data, "<f4").reshape(shape)


def _packed(array: Floats) -> dict[str, Any]:
    return {"shape": list(array.shape), "float32": b64encode(array.astype("<f4").tobytes()).decode()}


def _array(value: Any, axes: int, has_gaps: bool = False) -> Floats:
    wanted = "should be a list of numbers" if axes == 1 else "should be rows of numbers, all of one length"
    if isinstance(value, dict):
        value = _unpacked(value)
    try:
        with np.errstate(over="ignore"):
            array = np.array(value, dtype=np.float32, order="C")
    except (TypeError, ValueError, OverflowError):
        raise ValueError(wanted) from None
    if array.ndim != axes or not array.size:
        raise ValueError(wanted)
    if np.isinf(array).any() or (not has_gaps and np.isnan(array).any()):
        raise ValueError("holds a number that is missing or not finite")
    array.flags.writeable = False
    return array


def _scores(value: Any) -> Floats:
    array = _array(value, axes=2, has_gaps=True)
    if (array < 0).any() or (array > 1).any():
        raise ValueError("should hold scores from 0 to 1")
    return array


_AS_PACKED = PlainSerializer(_packed)
Vector = Annotated[Floats, PlainValidator(partial(_array, axes=1)), _AS_PACKED]
Matrix = Annotated[Floats, PlainValidator(partial(_array, axes=2)), _AS_PACKED]
# NaN, or null in a list, is a score that nobody measured.
Scores = Annotated[Floats, PlainValidator(_scores), _AS_PACKED]
Name = Annotated[str, Field(min_length=1, max_length=512)]


class Part(BaseModel):
    """A piece of an artifact. Keys that it does not know are notes for people, and are passed over."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True)


class Predictor(Part):
    @property
    @abstractmethod
    def inputs(self) -> int: ...

    @property
    @abstractmethod
    def outputs(self) -> int: ...

    @abstractmethod
    def predict(self, features: Floats) -> Floats:
        """A row of `outputs` values for each row of `inputs` features."""


class Upstream(Predictor):
    """One of vLLM Semantic Router's layouts, which names its labels itself."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @property
    def outputs(self) -> int:
        return len(self.names)


def same_size(**sizes: int) -> None:
    if len(set(sizes.values())) > 1:
        raise ValueError("these sizes should agree: " + ", ".join(f"{key} {n}" for key, n in sizes.items()))


def unit_length(rows: Floats) -> NDArray[np.float32]:
    """A row of zeros has no direction, and stays as it is."""
    wide = rows.astype(np.float64)  # the square of a large float32 would overflow
    lengths = np.sqrt((wide * wide).sum(axis=1, keepdims=True))
    return np.asarray(wide / np.where(lengths > 0, lengths, 1), dtype=np.float32)


def projected(features: Floats, projection: Floats | None) -> Floats:
    """The embedding in the projection's fewer dimensions, at unit length, and after it any further features."""
    if projection is None:
        return features
    width = projection.shape[1]
    return np.concatenate((unit_length(features[:, :width] @ projection.T), features[:, width:]), axis=1)


def inputs_before(projection: Floats | None, columns: int) -> int:
    """How many features `projected` turns into this many."""
    if projection is None:
        return columns
    if len(projection) > columns:
        same_size(projection_rows=len(projection), embedding_columns=columns)
    return int(projection.shape[1]) + columns - len(projection)


class Points:
    """Rows to measure from. With their lengths kept, a query is one matrix product."""

    def __init__(self, rows: Floats) -> None:
        self._columns = rows.T
        self._squares = np.einsum("ij,ij->i", rows, rows)

    def squared_distances(self, queries: Floats) -> Floats:
        own = np.einsum("ij,ij->i", queries, queries)[:, None]
        distances: Floats = np.maximum(self._squares - 2 * (queries @ self._columns) + own, 0)
        return distances

    def nearest(self, queries: Floats, count: int) -> NDArray[np.intp]:
        """For each query, the positions of its `count` nearest rows, in no order."""
        count = min(count, len(self._squares))
        return np.argpartition(self.squared_distances(queries), count - 1, axis=1)[:, :count]
