"""`router_dc`: the model whose description is most like the request wins."""

from collections.abc import Sequence
from math import exp, tanh
from typing import Annotated, Any

from pydantic import Field

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.binding import BindContext
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.embeddings import NoEmbedding, embedding_of
from selector.algorithms.rankings import alone, by_score, fallback
from selector.model.resources import DEFAULT_ENCODER, ResourceMissing
from selector.model.specs import Model
from selector.schema.section import Fraction, Section

TOO_UNLIKE = "below_min_similarity", "No description is similar enough to the request"
_WIDE_QUALITY_GAP = 0.25  # of the evidence's scale


class RouterDcSettings(Section):
    unused_keys = "dimension_size use_query_contrastive use_model_contrastive"
    temperature: Annotated[float, Field(ge=1e-4, le=1e4)] = 0.07
    """A cosine is divided by this before it is turned into a similarity from 0 to 1."""
    min_similarity: Fraction = 0.3
    """If no description is at least this similar to the prompt, the first candidate is taken."""
    use_capabilities: bool = True
    """This says whether a card's capabilities are added to its description."""
    require_descriptions: bool = False
    """With `true`, a candidate whose card has no description is a fault. Otherwise it ranks last."""


class RouterDc(BaseRanker[RouterDcSettings]):
    """Owns the embeddings of the models' descriptions, which are made once, at load."""

    settings_model = RouterDcSettings

    def __init__(self, settings: RouterDcSettings) -> None:
        super().__init__(settings)
        self._rows: dict[str, int] = {}  # by model
        self._vectors: Any = None
        self._texts: dict[str, str] = {}

    def bind(self, binding: BindContext) -> None:
        self.encode_descriptions(binding)
        merits = {each.label: each.merit for each in binding.candidates if each.merit is not None}
        if merits and max(merits.values()) - min(merits.values()) >= _WIDE_QUALITY_GAP:
            worst, *_, best = sorted(merits, key=merits.__getitem__)
            binding.warn(
                (),
                f"router_dc reads descriptions and not quality, and {worst} is rated far below {best}, so it can "
                "choose worse than at random; use hybrid, or a selector from `selector train`",
            )

    def encode_descriptions(self, binding: BindContext) -> None:
        models = {candidate.model.name: candidate.model for candidate in binding.candidates}
        bare = [name for name, model in models.items() if not model.description]
        if bare and self.settings.require_descriptions:
            binding.fault((), f"require_descriptions is set, and these cards have none: {', '.join(bare)}")
        self.identity = self._texts = texts = {
            name: text for name, model in models.items() if (text := self._text(model))
        }
        if len(texts) < len(models):
            unknown = ", ".join(name for name in models if name not in texts)
            binding.warn((), f"no request can be matched to a model whose card has no description: {unknown}")
        if not texts:
            return
        name = binding.shared().encoder or DEFAULT_ENCODER
        try:
            self._vectors = binding.resources.encoder(name).encode(list(texts.values()))
        except ResourceMissing as missing:
            binding.warn((), f"cannot match requests to descriptions: {missing}")
        else:
            self._rows, self.encoder = {model: row for row, model in enumerate(texts)}, name

    def _text(self, model: Model) -> str:
        labels = ", ".join(model.labels) if self.settings.use_capabilities else ""
        return " ".join(filter(None, (model.description, labels and f"Capabilities: {labels}")))

    def cosines(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> dict[str, float]:
        """Of the candidates that have a description. Raises NoEmbedding."""
        rows = {c.label: row for c in pool if (row := self._rows.get(c.spec.model.name)) is not None}
        if not rows:
            has_texts = any(candidate.spec.model.name in self._texts for candidate in pool)
            why = "The encoder could not be loaded" if has_texts else "No eligible model has a description"
            raise NoEmbedding("selector_unavailable", why)
        vector = embedding_of(context, self._vectors.shape[1], can_encode=True)
        cosines = (self._vectors @ vector / float(vector @ vector) ** 0.5).tolist()
        return {label: cosines[row] for label, row in rows.items()}

    def similarity(self, cosine: float) -> float:
        """The logistic function, in a form that cannot overflow."""
        return 0.5 + tanh(cosine / self.settings.temperature / 2) / 2

    def shares(self, pool: Sequence[LiveCandidate], cosines: dict[str, float]) -> dict[str, float] | None:
        """A softmax of the similarities, or None if even the best is too unlike the request."""
        floor, best = self.settings.min_similarity, self.similarity(max(cosines.values()))
        if best < floor:
            return None
        similar = {c.label: self.similarity(cosines[c.label]) if c.label in cosines else floor for c in pool}
        weights = {label: exp((each - best) / self.settings.temperature) for label, each in similar.items()}
        total = sum(weights.values())
        return {label: weight / total for label, weight in weights.items()}

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        if len(pool) == 1:
            return alone(pool)
        try:
            cosines = self.cosines(pool, context)
        except NoEmbedding as problem:
            return fallback(pool, problem.reason, str(problem))
        if (shares := self.shares(pool, cosines)) is None:
            return fallback(pool, *TOO_UNLIKE)
        # By cosine, because the logistic rounds every good match to 1.
        ranking = by_score(pool, cosines, "most_similar", "has the description most like the request")
        ranking.scores = shares
        ranking.evidence = {
            "contributions": {label: {"cosine": round(each, 6)} for label, each in cosines.items()}
        }
        return ranking
