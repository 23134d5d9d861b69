"""`knn`, `kmeans`, `svm` and `mlp`: rank by what a trained artifact expects of each model."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from math import isnan
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.binding import BindContext
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.embeddings import NoEmbedding, embedding_of
from selector.algorithms.rankings import alone, by_score, fallback
from selector.model.resources import ResourceMissing
from selector.model.specs import Candidate
from selector.schema.section import NonNegative, Section
from selector.signals.facts import Facts

if TYPE_CHECKING:
    from selector.trained import Artifact
    from selector.trained.arrays import Floats

_PATH = ("pretrained_path",)


class TrainedSettings(Section):
    unused_keys = "k num_clusters efficiency_weight kernel gamma device"  # the artifact has its own
    pretrained_path: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    """This is the file that `selector train` wrote, relative to the policy's folder."""
    cost_weight: NonNegative | None = None
    """This says how much better the most expensive model must score than a free one in order to be chosen.
    Without this key, the trained file's own weight holds."""


class Trained(BaseRanker[TrainedSettings]):
    settings_model = TrainedSettings
    is_experimental = True
    algorithm: ClassVar[str]
    _artifact: "Artifact | None" = None

    def bind(self, binding: BindContext) -> None:
        from selector.trained import MAX_ARTIFACT_BYTES, ArtifactError, read_artifact

        folder = binding.shared().ml.models_path
        try:
            if not (
                path := self.settings.pretrained_path or (folder and f"{folder}/{self.algorithm}_model.json")
            ):
                raise ResourceMissing("none is named; make one with `selector train`")
            artifact = read_artifact(content := binding.resources.file(path, MAX_ARTIFACT_BYTES))
        except ResourceMissing as missing:
            binding.warn(_PATH, f"without an artifact this route falls back to declared order: {missing}")
            return
        except ArtifactError as error:
            binding.fault(_PATH, str(error))
            return
        self._artifact, self.identity = artifact, sha256(content).hexdigest()
        self._columns = {
            each.label: column
            for each in binding.candidates
            if (column := _column(each, artifact)) is not None
        }
        for problem in (*self._misfits(artifact, binding), *self._choose_encoder(artifact, binding)):
            binding.fault(_PATH, problem)

    def _misfits(self, artifact: "Artifact", binding: BindContext) -> Iterator[str]:
        if artifact.algorithm != self.algorithm:
            yield f"the artifact is for {artifact.algorithm}, not {self.algorithm}"
        if (declared := binding.shared().ml.embedding_dim) not in (None, artifact.dimension):
            yield f"the artifact takes {artifact.dimension} dimensions, and ml.embedding_dim is {declared}"
        if len(set(self._columns.values())) < len(self._columns):
            yield "two candidates share one of the artifact's labels; train with the labels of `config validate`"
        if unknown := ", ".join(each.label for each in binding.candidates if each.label not in self._columns):
            problem = (
                f"the artifact knows nothing of {unknown}; its labels are {', '.join(artifact.labels[:20])}"
            )
            # Upstream's layouts list only the models that won some example.
            if artifact.is_upstream and self._columns and binding.models.keys() >= set(artifact.labels):
                binding.warn(_PATH, problem)
            else:
                yield problem

    def _choose_encoder(self, artifact: "Artifact", binding: BindContext) -> Iterator[str]:
        if (name := binding.shared().encoder or artifact.encoder) is None:
            binding.warn(
                _PATH, "neither it nor model_selection names an encoder, so requests need an embedding"
            )
            return
        try:
            encoder = binding.resources.encoder(name)
        except ResourceMissing as missing:
            if artifact.encoder not in (None, name):
                yield f"the artifact was trained with the encoder {artifact.encoder}, not {name}"
            binding.warn(_PATH, f"only requests with their own embedding can be ranked: {missing}")
            return
        if encoder.dimension != artifact.dimension:
            yield f"the artifact takes {artifact.dimension} dimensions, and {name} gives {encoder.dimension}"
        elif artifact.encoder_digest not in (None, encoder.digest) or (
            artifact.encoder_digest is None and artifact.encoder not in (None, name)
        ):
            yield f"the artifact was trained with the encoder {artifact.encoder}, and {name} has other weights"
        self.encoder = name

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        if len(pool) == 1:
            return alone(pool)
        if (artifact := self._artifact) is None:
            return fallback(pool, "selector_unavailable", "The route has no trained artifact")
        try:
            embedding = embedding_of(context, artifact.dimension, self.encoder is not None)
        except NoEmbedding as problem:
            return fallback(pool, problem.reason, str(problem))
        sizes = _sizes(context) if artifact.size_scale else None
        values = artifact.predict(
            embedding, _domain(context) if artifact.is_upstream else None, sizes
        ).tolist()
        columns = {c.label: column for c in pool if (column := self._columns.get(c.label)) is not None}
        expected = {label: values[column] for label, column in columns.items() if not isnan(values[column])}
        if not expected:
            return fallback(pool, "selector_undeclared_candidate", "The artifact favours no eligible model")
        weight = artifact.cost_weight if self.settings.cost_weight is None else self.settings.cost_weight
        relative_cost = self._relative_costs(artifact, pool, context, sizes) if weight else {}
        scores = {label: value - weight * relative_cost.get(label, 0.0) for label, value in expected.items()}
        ranking = by_score(pool, scores, "predicted_best", "is expected to do best on requests like this")
        if relative_cost:
            contributions = {
                label: {"expected": value, "cost": -weight * relative_cost[label]}
                for label, value in expected.items()
            }
            ranking.evidence = {"contributions": contributions}
        return ranking

    def _relative_costs(
        self,
        artifact: "Artifact",
        pool: Sequence[LiveCandidate],
        context: RoutingContext,
        sizes: "Floats | None",
    ) -> dict[str, float]:
        """Cost as a share of the dearest. The artifact's own costs come first: its weight was chosen on them."""
        costs: dict[str, float | None]
        if artifact.costs:
            own = artifact.costs if sizes is None else artifact.costs_for(sizes)[0].tolist()
            costs = {label: own[column] for label, column in self._columns.items()}
        else:
            costs = {candidate.label: context.cost(candidate) for candidate in pool}
        if not (dearest := max(filter(None, artifact.costs or costs.values()), default=0.0)):
            return {}
        return {label: 1.0 if cost is None else cost / dearest for label, cost in costs.items()}


def _column(candidate: Candidate, artifact: "Artifact") -> int | None:
    names = (candidate.label, candidate.lora, candidate.model.name)
    return next((artifact.labels.index(name) for name in names if name in artifact.labels), None)


def _sizes(context: RoutingContext) -> "Floats":
    import numpy as np

    from selector.trained.sizes import measures

    return np.array([measures(context.input_tokens, context.size)])


def _domain(context: RoutingContext) -> str | None:
    from selector.trained.artifact import DOMAINS

    facts = Facts(context.request, {})
    readings = {name: reading for name in DOMAINS if (reading := facts.given(f"domain:{name}"))}
    matched = {name: reading.confidence for name, reading in readings.items() if reading.matched}
    return max(matched, key=matched.__getitem__, default=None)


class Knn(Trained):
    algorithm = "knn"


class KMeans(Trained):
    algorithm = "kmeans"


class Svm(Trained):
    algorithm = "svm"


class Mlp(Trained):
    algorithm = "mlp"
