"""Sliding-window latency percentiles, from rings of t-digests.

Reading a t-digest compresses it, and so changes its later answers. To keep reads free of
effects, samples wait in plain lists and are folded in by a rule that depends on writes alone.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from operator import attrgetter

from fastdigest import TDigest, merge_all

from selector.model.specs import Target, TelemetrySettings

METRICS = ("ttft", "tpot", "total")
TPOT_THEN_TTFT = "tpot_then_ttft"
OWN_TTFT = "own_ttft"  # unknown where `ttft` would come from a view's fallback
_READS = {TPOT_THEN_TTFT: ("tpot", "ttft"), OWN_TTFT: ("ttft",)}  # the metrics that these two are made of
SLICES_PER_WINDOW = 6
CENTROIDS = 200
MAX_SLICES = 2048  # of one series, from all runs
# At most one sample in this many waits to be folded, which bounds the rank error that waiting adds.
_FOLD_SHARE = 256

PercentileKey = tuple[str, int]  # a metric and a percentile


@dataclass(slots=True)
class Slice:
    """The samples that one process run saw in one stretch of time."""

    newest_s: float
    digest: TDigest = field(default_factory=lambda: TDigest(CENTROIDS))
    waiting: list[float] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.digest.n_values + len(self.waiting)

    def frozen(self) -> "Slice":
        """A copy that holds every sample, made without disturbing this one."""
        digest = self.digest.copy()
        digest.batch_update(self.waiting)
        return Slice(self.newest_s, digest)


class Readers(dict[tuple[int, PercentileKey], "Percentiles"]):
    """The percentiles that views hold of one metric of one model, by the view's id and the key."""

    def __init__(self, table: "LatencyTable") -> None:
        self._table = table

    def outdate(self) -> None:
        self._table.revision += 1
        for (_, key), view in self.items():
            view.pop(key, None)
        self.clear()


class Series:
    """One metric of one target. Slices are keyed by origin run and position in time."""

    __slots__ = ("_merged", "folded", "newest_s", "readers", "slices", "waiting")

    def __init__(self, readers: Readers) -> None:
        self.slices: dict[tuple[str, int], Slice] = {}
        self.folded = 0
        self.waiting = 0
        self.newest_s = 0.0
        self.readers = readers
        self._merged: TDigest | None = None

    def fold(self) -> None:
        folded, newest_s = 0, 0.0
        for piece in self.slices.values():
            if piece.waiting:
                piece.digest.batch_update(piece.waiting)
                piece.waiting = []
            folded += piece.digest.n_values
            if piece.newest_s > newest_s:
                newest_s = piece.newest_s
        self.folded, self.newest_s, self.waiting = folded, newest_s, 0
        self._merged = None
        if self.readers:
            self.readers.outdate()

    def merged(self) -> TDigest:
        if self._merged is None:
            self._merged = _merge(piece.digest for piece in self.slices.values())
        return self._merged


def _merge(digests: Iterable[TDigest]) -> TDigest:
    return merge_all([digest for digest in digests if digest], max_centroids=2 * CENTROIDS)


class Percentiles(dict[PercentileKey, float | None]):
    """A view of some of a model's targets: `view["ttft", 95]` is milliseconds, or None when unknown.

    With too few samples of its own it answers from `fallback`. It is its own cache.
    """

    def __init__(self, table: "LatencyTable", model: str, match: dict[str, str | None]) -> None:
        self._table = table
        self._model = model
        self._fields = attrgetter("model", *match)
        self._wanted = (model, *match.values()) if match else model
        self.fallback: Percentiles | None = None

    def __missing__(self, key: PercentileKey) -> float | None:
        metric, percentile = key
        if metric == TPOT_THEN_TTFT:
            value = self["tpot", percentile]
            if value is None:
                value = self["ttft", percentile]
        elif metric == OWN_TTFT:
            value = self["ttft", percentile] if self.is_measured("ttft") else None
        elif self._are_enough(own := self._own(metric)):
            digest = _merge([series.merged() for series in own])
            value = digest.percentile(percentile)
        else:
            value = None if self.fallback is None else self.fallback[key]
        self[key] = value
        for name in _READS.get(metric) or (metric,):
            self._table.readers(self._model)[name][id(self), key] = self
        return value

    def is_measured(self, metric: str) -> bool:
        """Whether the view has enough samples without its fallback."""
        return self._are_enough(self._own(metric))

    def _are_enough(self, own: list[Series]) -> bool:
        return sum([series.folded for series in own]) >= self._table.settings.min_samples

    def samples(self, metric: str) -> tuple[int, float]:
        """How many samples stand behind the metric, and the time of the newest."""
        if self.fallback is not None and not self.is_measured(metric):
            return self.fallback.samples(metric)
        own = self._own(metric)
        return sum(s.folded + s.waiting for s in own), max((s.newest_s for s in own), default=0.0)

    def _own(self, metric: str) -> list[Series]:
        position, wanted = METRICS.index(metric), self._wanted
        by_target = self._table.by_model.get(self._model, {})
        return [series[position] for target, series in by_target.items() if self._fields(target) == wanted]


class LatencyTable:
    """Owns the samples of the window, by target. Callers bound it by passing only targets that the policy knows."""

    def __init__(self, settings: TelemetrySettings, run_id: str) -> None:
        self.settings = settings
        self.run_id = run_id
        self.by_model: dict[str, dict[Target, tuple[Series, ...]]] = {}
        self._views: dict[tuple[object, ...], Percentiles] = {}
        self._readers: dict[str, dict[str, Readers]] = {}
        self.revision = 0  # while it stands, so does every percentile that has been read
        self._oldest: list[tuple[float, int, Series, tuple[str, int], Slice]] = []
        self._tiebreak = count()

    def view(self, model: str, **match: str | None) -> Percentiles:
        """The model's samples, or those of its targets whose fields equal `match`."""
        key = (model, *match.items())
        if key not in self._views:
            view = self._views[key] = Percentiles(self, model, match)
            view.fallback = self.view(model) if match else None
        return self._views[key]

    def readers(self, model: str) -> dict[str, Readers]:
        """By metric."""
        if model not in self._readers:
            self._readers[model] = {metric: Readers(self) for metric in METRICS}
        return self._readers[model]

    def keep(self, models: Collection[str]) -> None:
        """Forget every other model, and all views: the policy that asked for them has gone."""
        self.by_model = {model: targets for model, targets in self.by_model.items() if model in models}
        self._readers = {model: readers for model, readers in self._readers.items() if model in models}
        self._views.clear()
        for by_metric in self._readers.values():
            for readers in by_metric.values():
                readers.outdate()

    def add(self, target: Target, values_ms: Sequence[float | None], at_s: float, now_s: float) -> None:
        """Add one call's values, in the order of METRICS. They age from `at_s`."""
        window_s = self.settings.window_s
        if at_s + window_s <= now_s:
            return
        key = (self.run_id, int(at_s * SLICES_PER_WINDOW / window_s))
        for position, series in enumerate(self._series(target)):
            if (value_ms := values_ms[position]) is None:
                continue
            piece = series.slices.get(key) or self._insert(series, key, Slice(at_s))
            piece.waiting.append(value_ms)
            if at_s > piece.newest_s:
                piece.newest_s = at_s
            if at_s > series.newest_s:
                series.newest_s = at_s
            series.waiting += 1
            if series.waiting * _FOLD_SHARE > series.folded:
                series.fold()

    def load(self, target: Target, metric: str, key: tuple[str, int], piece: Slice, now_s: float) -> None:
        """Take in another run's slice. It replaces a smaller copy of itself, so nothing counts twice."""
        series = self._series(target)[METRICS.index(metric)]
        held = series.slices.get(key)
        if piece.newest_s + self.settings.window_s <= now_s:
            return
        if held is None and len(series.slices) < MAX_SLICES:
            self._insert(series, key, piece)
        elif held is not None and piece.size > held.size:
            held.digest, held.newest_s = piece.digest, max(held.newest_s, piece.newest_s)
        else:
            return
        series.fold()

    def expire(self, now_s: float) -> None:
        """Drop each slice whose newest sample has left the window."""
        oldest, cutoff_s = self._oldest, now_s - self.settings.window_s
        while oldest and oldest[0][0] <= cutoff_s:
            _, _, series, key, piece = heapq.heappop(oldest)
            if series.slices.get(key) is not piece:
                continue
            if piece.newest_s > cutoff_s:
                self._insert(series, key, piece)
            else:
                del series.slices[key]
                series.fold()

    def _insert(self, series: Series, key: tuple[str, int], piece: Slice) -> Slice:
        series.slices[key] = piece
        heapq.heappush(self._oldest, (piece.newest_s, next(self._tiebreak), series, key, piece))
        return piece

    def _series(self, target: Target) -> tuple[Series, ...]:
        try:
            return self.by_model[target.model][target]
        except KeyError:
            series = tuple(map(Series, self.readers(target.model).values()))
            self.by_model.setdefault(target.model, {})[target] = series
            return series
