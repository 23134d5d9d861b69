"""An engine for each worker of a recording, since each worker decided by its own knowledge."""

from typing import NamedTuple

from selector import Engine, Policy
from selector.analysis.shadow import Shadow
from selector.replication.handover import load_lines, saved_lines
from selector.tables.accounts import Accounts
from streams.tools.traffic.recording import Entry


class ReplayedWorker(NamedTuple):
    engine: Engine
    shadow: Shadow | None

    def engines(self) -> list[Engine]:
        return [self.engine, self.shadow.engine] if self.shadow else [self.engine]


class ReplayedWorkers:
    """Owns the engines, and which partitions each has. One that is left with no partition is dropped."""

    def __init__(self, policy: Policy, seed: int, other: Policy | None = None) -> None:
        self._policy, self._seed, self._other = policy, seed, other
        self._by_run: dict[str, ReplayedWorker] = {}
        self._partitions: dict[str, frozenset[int]] = {}
        self._unowned: dict[int, list[list[bytes]]] = {}  # for each engine of the last owner, its saved lines
        self._accounts = Accounts(), Accounts()
        self._last: ReplayedWorker | None = None
        self.rebalances = 0

    def of(self, entry: Entry) -> ReplayedWorker:
        worker = self._reader_of(entry)
        if worker is not self._last:
            self._last = worker
            for engine in worker.engines():
                engine.tables.forget_room()  # the others have used the same accounts meanwhile
        return worker

    def _reader_of(self, entry: Entry) -> ReplayedWorker:
        if (author := entry.author) is None:
            owners = (run for run, owned in self._partitions.items() if entry.place.partition in owned)
            return self._worker(next(owners, ""), "offline")
        worker = self._worker(author.run, author.worker)
        if author.partitions != self._partitions.get(author.run):
            self._assign(author.run, author.partitions, entry.place.clock or 0.0)
        return worker

    def _worker(self, run: str, name: str) -> ReplayedWorker:
        if run not in self._by_run:
            engine = Engine(self._policy, seed=self._seed, worker=name, run_id=run)
            self._by_run[run] = ReplayedWorker(engine, Shadow(engine, self._other) if self._other else None)
            # As if the workers had heard of each other's use of the limits at once.
            for each, accounts in zip(self._by_run[run].engines(), self._accounts, strict=False):
                each.tables.ledger.accounts = accounts
                each.reload(each.policy)
        return self._by_run[run]

    def _assign(self, run: str, partitions: frozenset[int], now_s: float) -> None:
        gained, worker = partitions - self._partitions.get(run, frozenset()), self._by_run[run]
        for owner, owned in list(self._partitions.items()):
            if lost := owned - partitions if owner == run else owned & partitions:
                self._revoke(owner, lost)
        self._by_run[run], self._partitions[run] = worker, partitions
        saved = [self._unowned.pop(partition) for partition in sorted(gained) if partition in self._unowned]
        self.rebalances += bool(saved)
        for position, engine in enumerate(worker.engines() if saved else ()):
            engine.advance(now_s)
            load_lines(engine.tables, dict.fromkeys(line for each in saved for line in each[position]))

    def _revoke(self, run: str, lost: frozenset[int]) -> None:
        engines, kept = self._by_run[run].engines(), self._partitions[run] - lost
        saved = [saved_lines(engine.tables, set(lost)) for engine in engines]
        self._unowned |= {partition: [each[partition] for each in saved] for partition in lost}
        for engine in engines:
            engine.own(kept)
        self._partitions[run] = kept
        if not kept:
            del self._by_run[run], self._partitions[run]
