"""`gmtrouter`: quality evidence, and once a user has rated enough answers, mostly that user's own taste."""

from collections.abc import Iterator, Mapping, Sequence
from math import hypot
from statistics import fmean
from typing import Annotated

from pydantic import Field

from selector.algorithms.base import BaseRanker, Ranking
from selector.algorithms.verdicts import by_score
from selector.config.section import Count, KeyPath, Section
from selector.query import Option, Query
from selector.tables.opinions import MAX_RATINGS_PER_USER, Opinions, opinions_in, user_key

_PEERS_COMPARED = 32  # the users who gave feedback last
_LEAST_LIKENESS = 0.3


class GmtRouterSettings(Section):
    unused_keys = "storage_path"  # the checkpoints hold it
    enable_personalization: bool = True
    min_interactions_for_personalization: Count = 3
    max_interactions_per_user: Annotated[int, Field(ge=1, le=MAX_RATINGS_PER_USER)] = 100


class GmtRouter(BaseRanker[GmtRouterSettings]):
    settings_model = GmtRouterSettings
    estimator_kind = Opinions
    is_experimental = True

    def faults(self) -> Iterator[tuple[KeyPath, str]]:
        if self.settings.min_interactions_for_personalization > self.settings.max_interactions_per_user:
            yield ("min_interactions_for_personalization",), "is more than max_interactions_per_user"

    def rank(self, pool: Sequence[Option], query: Query) -> Ranking:
        settings, opinions = self.settings, opinions_in(query.estimators)
        known = {o.label: merit for o in pool if (merit := o.candidate.merit) is not None}
        usual = fmean(known.values()) if known else 0.5
        scores = {option.label: known.get(option.label, usual) for option in pool}
        user = user_key(query.request.user_id)
        rated = len(opinions.by_user.get(user, ()))
        if not settings.enable_personalization or rated < settings.min_interactions_for_personalization:
            return by_score(pool, scores, "highest_quality", "has the best evidence, with no personal taste")
        preferences = self._preferences(opinions, user)
        gains = {
            option.label: {"quality": 0.9 * scores[option.label]}
            if (liking := preferences.get(option.candidate.model.name)) is None
            else {"quality": 0.3 * scores[option.label], "preference": 0.7 * liking}
            for option in pool
        }
        scores = {label: sum(each.values()) for label, each in gains.items()}
        ranking = by_score(pool, scores, "user_preference", "suits this user best")
        ranking.contributions = gains
        return ranking

    def _preferences(self, opinions: Opinions, user: str) -> dict[str, float]:
        newest = self.settings.max_interactions_per_user
        own = opinions.taste(user, newest)
        others = (opinions.taste(each, newest) for each in opinions.latest(_PEERS_COMPARED) if each != user)
        peers = [(like, taste) for taste in others if (like := _cosine(own, taste)) >= _LEAST_LIKENESS]
        preferences = {}
        for model, liking in own.items():
            if views := [(like, taste[model]) for like, taste in peers if model in taste]:
                liking += 0.1 * sum(like * view for like, view in views) / sum(like for like, _ in views)
            preferences[model] = min(1.0, liking)
        return preferences


def _cosine(one: Mapping[str, float], other: Mapping[str, float]) -> float:
    lengths = hypot(*one.values()) * hypot(*other.values())
    return sum(value * other.get(model, 0.0) for model, value in one.items()) / lengths if lengths else 0.0
