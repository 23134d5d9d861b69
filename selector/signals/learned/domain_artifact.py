"""The file that `selector train --domains` writes: a kernel regression from an embedding to a score for each label."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError

from selector.model.fail_fast import FrozenItems
from selector.model.json_text import read_json

FORMAT = "route-selector-domains"
VERSION = 1
Rows = NDArray[np.float32]


class _Stored(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)
    labels: Annotated[FrozenItems[str], Field(min_length=1)]
    encoder: str
    encoder_digest: str
    dimension: PositiveInt
    gamma: Annotated[float, Field(gt=0, le=1e6)]
    centres: str
    coefficients: str


def kernel(embeddings: Rows, centres: Rows, gamma: float) -> Rows:
    """For rows of unit length."""
    values: Rows = np.exp(gamma * np.minimum(embeddings @ centres.T - 1, 0))
    return values


@dataclass(frozen=True, eq=False)
class DomainArtifact:
    labels: tuple[str, ...]
    encoder: str
    encoder_digest: str
    gamma: float
    centres: Rows = field(repr=False)
    coefficients: Rows = field(repr=False)  # a row for each centre, a column for each label

    def scores(self, embeddings: Rows) -> Rows:
        """Near 1 for the label that a prompt has, and near 0 for the others."""
        return kernel(embeddings, self.centres, self.gamma) @ self.coefficients

    def to_bytes(self) -> bytes:
        document = {"format": FORMAT, "version": VERSION, "dimension": self.centres.shape[1]}
        document |= {key: getattr(self, key) for key in ("labels", "encoder", "encoder_digest", "gamma")}
        for key in ("centres", "coefficients"):
            document[key] = b64encode(getattr(self, key).astype("<f4").tobytes()).decode()
        return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def read_domain_artifact(data: bytes) -> DomainArtifact:
    """Raises ValueError."""
    try:
        document = read_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ValueError(f"the artifact is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("this is not an artifact from `selector train --domains`")
    if (version := document.get("version")) != VERSION:
        raise ValueError(
            f"the artifact has format version {version!r:.20}, and this release reads version {VERSION}; "
            "upgrade route-selector, or train it again"
        )
    try:
        stored = _Stored.model_validate(document)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise ValueError(f"the artifact is malformed at {first['loc'][0]}: {first['msg']:.200}") from None
    if len(set(stored.labels)) < len(stored.labels):
        raise ValueError("the artifact names a label twice")
    centres = _rows("centres", stored.centres, stored.dimension)
    coefficients = _rows("coefficients", stored.coefficients, len(stored.labels))
    if len(centres) != len(coefficients):
        raise ValueError(f"the artifact has {len(centres)} centres, but coefficients for {len(coefficients)}")
    return DomainArtifact(
        stored.labels, stored.encoder, stored.encoder_digest, stored.gamma, centres, coefficients
    )


def _rows(key: str, text: str, width: int) -> Rows:
    try:
        rows = np.frombuffer(b64decode(text, validate=True), "<f4").reshape(-1, width)
    except ValueError:
        rows = np.zeros((0, 0), np.float32)
    # The bound keeps every sum finite, and NaN fails it.
    if not (rows.size and np.abs(rows).max() < 1e15):
        raise ValueError(
            f"the artifact is malformed at {key}: should be rows of {width} finite numbers, in base64"
        )
    return rows
