"""`knn`, `kmeans`, `svm` and `mlp`: rank by what a trained artifact expects of each model."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from math import isnan
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.embeddings import NoEmbedding, embedding_of
from selector.algorithms.site import Missing, Site
from selector.algorithms.verdicts import alone, by_score, fallback
from selector.config.section import NonNegative, Section
from selector.policy import Candidate
from selector.query import Option, Query
from selector.signals.facts import Facts

if TYPE_CHECKING:
    from selector.trained import Artifact

_PATH = ("pretrained_path",)


class TrainedSettings(Section):
    unused_keys = "k num_clusters efficiency_weight kernel gamma device"  # the artifact has its own
    pretrained_path: Annotated[str, Field(min_length=1, max_length=4096)] | None = None
    cost_weight: NonNegative | None = None


class Trained(BaseRanker[TrainedSettings]):
    settings_model = TrainedSettings
    is_experimental = True
    algorithm: ClassVar[str]
    _artifact: "Artifact | None" = None

    def bind(self, site: Site) -> None:
        from selector.trained import MAX_ARTIFACT_BYTES, ArtifactError, read_artifact

        folder = site.shared().ml.models_path
        try:
            if not (
                path := self.settings.pretrained_path or (folder and f"{folder}/{self.algorithm}_model.json")
            ):
                raise Missing("none is named; make one with `selector train`")
            artifact = read_artifact(content := site.resources.file(path, MAX_ARTIFACT_BYTES))
        except Missing as missing:
            site.warn(_PATH, f"without an artifact this route falls back to declared order: {missing}")
            return
        except ArtifactError as error:
            site.fault(_PATH, str(error))
            return
        self._artifact, self.identity = artifact, sha256(content).hexdigest()
        self._columns = {
            each.label: column for each in site.candidates if (column := _column(each, artifact)) is not None
        }
        for problem in (*self._misfits(artifact, site), *self._choose_encoder(artifact, site)):
            site.fault(_PATH, problem)

    def _misfits(self, artifact: "Artifact", site: Site) -> Iterator[str]:
        if artifact.algorithm != self.algorithm:
            yield f"the artifact is for {artifact.algorithm}, not {self.algorithm}"
        if (declared := site.shared().ml.embedding_dim) not in (None, artifact.dimension):
            yield f"the artifact takes {artifact.dimension} dimensions, and ml.embedding_dim is {declared}"
        if len(set(self._columns.values())) < len(self._columns):
            yield "two candidates share one of the artifact's labels; train with the labels of `config validate`"
        if unknown := ", ".join(each.label for each in site.candidates if each.label not in self._columns):
            problem = (
                f"the artifact knows nothing of {unknown}; its labels are {', '.join(artifact.labels[:20])}"
            )
            # Upstream's layouts list only the models that won some example.
            if artifact.is_upstream and self._columns and site.models.keys() >= set(artifact.labels):
                site.warn(_PATH, problem)
            else:
                yield problem

    def _choose_encoder(self, artifact: "Artifact", site: Site) -> Iterator[str]:
        if (name := site.shared().encoder or artifact.encoder) is None:
            site.warn(_PATH, "neither it nor model_selection names an encoder, so requests need an embedding")
            return
        try:
            encoder = site.resources.encoder(name)
        except Missing as missing:
            if artifact.encoder not in (None, name):
                yield f"the artifact was trained with the encoder {artifact.encoder}, not {name}"
            site.warn(_PATH, f"only requests with their own embedding can be ranked: {missing}")
            return
        if encoder.dimension != artifact.dimension:
            yield f"the artifact takes {artifact.dimension} dimensions, and {name} gives {encoder.dimension}"
        elif artifact.encoder_digest not in (None, encoder.digest) or (
            artifact.encoder_digest is None and artifact.encoder not in (None, name)
        ):
            yield f"the artifact was trained with the encoder {artifact.encoder}, and {name} has other weights"
        self.encoder = name

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        if len(pool) == 1:
            return alone(pool)
        if (artifact := self._artifact) is None:
            return fallback(pool, "selector_unavailable", "The route has no trained artifact")
        try:
            embedding = embedding_of(query, artifact.dimension, self.encoder is not None)
        except NoEmbedding as problem:
            return fallback(pool, problem.reason, str(problem))
        values = artifact.predict(embedding, _domain(query) if artifact.is_upstream else None).tolist()
        columns = {o.label: column for o in pool if (column := self._columns.get(o.label)) is not None}
        expected = {label: values[column] for label, column in columns.items() if not isnan(values[column])}
        if not expected:
            return fallback(pool, "selector_undeclared_candidate", "The artifact favours no eligible model")
        weight = artifact.cost_weight if self.settings.cost_weight is None else self.settings.cost_weight
        dearness = self._dearness(artifact, pool, query) if weight else {}
        scores = {label: value - weight * dearness.get(label, 0.0) for label, value in expected.items()}
        ranking = by_score(pool, scores, "predicted_best", "is expected to do best on requests like this")
        if dearness:
            ranking.contributions = {
                label: {"expected": value, "cost": -weight * dearness[label]}
                for label, value in expected.items()
            }
        return ranking

    def _dearness(self, artifact: "Artifact", pool: Sequence[Option], query: Query) -> dict[str, float]:
        """Cost as a share of the dearest. The artifact's own costs come first: its weight was chosen on them."""
        costs: dict[str, float | None]
        if artifact.costs:
            costs = {label: artifact.costs[column] for label, column in self._columns.items()}
        else:
            costs = {option.label: query.cost(option) for option in pool}
        if not (dearest := max(filter(None, artifact.costs or costs.values()), default=0.0)):
            return {}
        return {label: 1.0 if cost is None else cost / dearest for label, cost in costs.items()}


def _column(candidate: Candidate, artifact: "Artifact") -> int | None:
    names = (candidate.label, candidate.lora, candidate.model.name)
    return next((artifact.labels.index(name) for name in names if name in artifact.labels), None)


def _domain(query: Query) -> str | None:
    from selector.trained.artifact import DOMAINS

    facts = Facts(query.request, {})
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
