"""`gmtrouter`: quality evidence, and once a user has rated enough answers, mostly that user's own taste."""

from collections.abc import Iterator, Mapping, Sequence
from math import hypot
from statistics import fmean
from typing import Annotated

from pydantic import Field

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.context import LiveCandidate, RoutingContext
from selector.algorithms.rankings import by_score
from selector.schema.section import Count, KeyPath, Section
from selector.tables.feedback import MAX_RATINGS_PER_USER, FeedbackStore, user_key

_PEERS_COMPARED = 32  # the users who gave feedback last
_MIN_SIMILARITY = 0.3


class GmtRouterSettings(Section):
    unused_keys = "storage_path"  # the checkpoints hold it
    enable_personalization: bool = True
    """With `false`, the model with the best quality evidence always wins."""
    min_interactions_for_personalization: Count = 3
    """A user's own ratings count once the user has given this many."""
    max_interactions_per_user: Annotated[int, Field(ge=1, le=MAX_RATINGS_PER_USER)] = 100
    """This says how many of each user's latest ratings are used."""


class GmtRouter(BaseRanker[GmtRouterSettings]):
    settings_model = GmtRouterSettings
    uses_feedback = True
    is_experimental = True

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        if self.settings.min_interactions_for_personalization > self.settings.max_interactions_per_user:
            yield ("min_interactions_for_personalization",), "is more than max_interactions_per_user"

    def rank(self, pool: Sequence[LiveCandidate], context: RoutingContext) -> Ranking:
        settings, feedback = self.settings, context.feedback
        known = {c.label: merit for c in pool if (merit := c.spec.merit) is not None}
        usual = fmean(known.values()) if known else 0.5
        scores = {candidate.label: known.get(candidate.label, usual) for candidate in pool}
        user = user_key(context.request.user_id)
        rated = len(feedback.by_user.get(user, ()))
        if not settings.enable_personalization or rated < settings.min_interactions_for_personalization:
            return by_score(pool, scores, "highest_quality", "has the best evidence, with no personal taste")
        preferences = self._preferences(feedback, user)
        gains = {
            candidate.label: {"quality": 0.9 * scores[candidate.label]}
            if (liking := preferences.get(candidate.spec.model.name)) is None
            else {"quality": 0.3 * scores[candidate.label], "preference": 0.7 * liking}
            for candidate in pool
        }
        scores = {label: sum(each.values()) for label, each in gains.items()}
        ranking = by_score(pool, scores, "user_preference", "suits this user best")
        ranking.evidence = {"contributions": gains}
        return ranking

    def _preferences(self, feedback: FeedbackStore, user: str) -> dict[str, float]:
        newest = self.settings.max_interactions_per_user
        own = feedback.preferences(user, newest)
        others = (
            feedback.preferences(each, newest) for each in feedback.latest(_PEERS_COMPARED) if each != user
        )
        peers = [
            (like, preferences)
            for preferences in others
            if (like := _cosine(own, preferences)) >= _MIN_SIMILARITY
        ]
        preferences = {}
        for model, liking in own.items():
            if views := [(like, preferences[model]) for like, preferences in peers if model in preferences]:
                liking += 0.1 * sum(like * view for like, view in views) / sum(like for like, _ in views)
            preferences[model] = min(1.0, liking)
        return preferences


def _cosine(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    lengths = hypot(*one.values()) * hypot(*other.values())
    return sum(value * other.get(model, 0.0) for model, value in one.items()) / lengths if lengths else 0.0
