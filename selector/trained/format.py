"""An artifact as JSON: our own versioned format, and vLLM Semantic Router's four layouts."""

from typing import Annotated, Any, TypeVar

import numpy as np
import orjson
from pydantic import Field, NonNegativeFloat, PositiveInt, ValidationError

from selector.model.fail_fast import FrozenItems
from selector.model.json_text import read_json
from selector.trained.arrays import Name, Part, Predictor, Upstream
from selector.trained.artifact import DOMAINS, Artifact, ArtifactError
from selector.trained.kmeans import Kmeans, UpstreamKmeans
from selector.trained.knn import Knn, UpstreamKnn
from selector.trained.mlp import Mlp, UpstreamMlp
from selector.trained.sizes import FEATURES, SizeScale
from selector.trained.svm import Svm, UpstreamSvm

FORMAT = "route-selector-artifact"
VERSION = 2
MAX_ARTIFACT_BYTES = 256 * 2**20
MAX_LABELS = 256
_LAYOUTS: dict[str, tuple[type[Predictor], type[Upstream]]] = {
    "knn": (Knn, UpstreamKnn),
    "kmeans": (Kmeans, UpstreamKmeans),
    "svm": (Svm, UpstreamSvm),
    "mlp": (Mlp, UpstreamMlp),
}
AnyPart = TypeVar("AnyPart", bound=Part)


class _Header(Part):
    labels: FrozenItems[Name]
    dimension: PositiveInt
    encoder: str | None = None
    encoder_digest: str | None = None
    costs: FrozenItems[NonNegativeFloat] | None = None
    cost_weight: NonNegativeFloat = 0.0
    size_scale: SizeScale | None = None
    input_shares: FrozenItems[Annotated[float, Field(ge=0, le=1)]] | None = None


def read_artifact(data: bytes) -> Artifact:
    if len(data) > MAX_ARTIFACT_BYTES:
        raise ArtifactError(f"the artifact is larger than the limit of {MAX_ARTIFACT_BYTES // 2**20} MiB")
    try:
        document = read_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ArtifactError(f"the artifact is not valid JSON: {error}") from None
    if not isinstance(document, dict) or not (document.get("format") == FORMAT or "trained" in document):
        raise ArtifactError("this is not an artifact from `selector train` or from vLLM Semantic Router")
    artifact = _ours(document) if document.get("format") == FORMAT else _upstream(document)
    labels, predictor = artifact.labels, artifact.predictor
    if len(labels) > MAX_LABELS:
        raise ArtifactError(f"the artifact has {len(labels):,} labels, and the limit is {MAX_LABELS}")
    if len(set(labels)) < len(labels):
        raise ArtifactError("the artifact names a label twice")
    if predictor.outputs != len(labels):
        raise ArtifactError(f"the artifact has {len(labels)} labels, but predicts {predictor.outputs} values")
    # Builds the predictor's tables now, so that the first request does not wait for them.
    artifact.predict(np.zeros(artifact.dimension, np.float32))
    return artifact


def write_artifact(artifact: Artifact, training: dict[str, Any] | None = None) -> bytes:
    """Our format. `training` is a note for people, which no reader needs."""
    header = {key: getattr(artifact, key) for key in _Header.model_fields}
    header["size_scale"] = artifact.size_scale and artifact.size_scale.model_dump()
    document = {"format": FORMAT, "version": VERSION, "algorithm": artifact.algorithm} | header
    document |= {"training": training, "parameters": artifact.predictor.model_dump()}
    return orjson.dumps(document, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _ours(document: dict[str, Any]) -> Artifact:
    if (version := document.get("version")) not in (1, VERSION):
        raise ArtifactError(
            f"the artifact has format version {version!r:.20}, and this release reads up to version {VERSION}; "
            "upgrade route-selector, or train it again"
        )
    algorithm, header = _algorithm(document), _parsed(_Header, document)
    predictor = _parsed(_LAYOUTS[algorithm][0], document.get("parameters"), "parameters")
    if (inputs := predictor.inputs - FEATURES * bool(header.size_scale)) != header.dimension:
        raise ArtifactError(
            f"the artifact's dimension is {header.dimension}, but its parameters take {inputs}"
        )
    for key, values in (("costs", header.costs), ("input_shares", header.input_shares)):
        if values is not None and len(values) != len(header.labels):
            raise ArtifactError(f"the artifact has {len(header.labels)} labels, but {len(values)} {key}")
    return Artifact(algorithm=algorithm, predictor=predictor, **dict(header))


def _upstream(document: dict[str, Any]) -> Artifact:
    if (version := document.get("format_version", 1)) != 1:
        raise ArtifactError(
            f"the artifact has vLLM Semantic Router's format_version {version!r:.20}, which this release cannot "
            "read; train one with `selector train`"
        )
    if document["trained"] is not True:
        raise ArtifactError("the artifact says that it is not trained")
    algorithm = _algorithm(document)
    predictor = _parsed(_LAYOUTS[algorithm][1], document)
    if predictor.inputs <= len(DOMAINS):
        raise ArtifactError(
            f"the artifact takes {predictor.inputs} features: too few for an embedding and {len(DOMAINS)} domain slots"
        )
    return Artifact(algorithm, predictor.names, predictor.inputs - len(DOMAINS), predictor, is_upstream=True)


def _algorithm(document: dict[str, Any]) -> str:
    if not isinstance(name := document.get("algorithm"), str) or name not in _LAYOUTS:
        raise ArtifactError(f"the artifact's algorithm is {name!r:.40}, not one of {', '.join(_LAYOUTS)}")
    return name


def _parsed(kind: type[AnyPart], value: Any, *path: str) -> AnyPart:
    try:
        return kind.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        where = ".".join(map(str, (*path, *first["loc"])))
        problem = first["msg"].removeprefix("Value error, ")
        raise ArtifactError(f"the artifact is malformed{where and ' at '}{where}: {problem:.200}") from None
