"""What a worker keeps for as long as its process lives, whichever partitions it has."""

import logging
import secrets
from collections.abc import Mapping

from selector import Engine, Policy
from selector.analysis.shadow import Shadow
from streams.kafka.topics import prepare_topics
from streams.wire.dead_letters import DeadLetters
from streams.wire.journal import SourceTracker
from streams.worker.counters import Counters
from streams.worker.settings import WorkerSettings
from streams.worker.spend_counters import SpendCounters

log = logging.getLogger(__name__)


class WorkerState:
    """Owns the engine and the counters. All that ends with a rebalance is in an `Assignment` instead."""

    def __init__(self, policy: Policy, settings: WorkerSettings, shadow: Policy | None = None) -> None:
        run_id = secrets.token_hex(6)
        self.settings = settings
        self.engine = Engine(policy, seed=settings.seed, worker=settings.worker_id, run_id=run_id)
        self.exchange = self.engine.join_cluster()
        self.is_usage_feed_down = False
        self.shadow = Shadow(self.engine, shadow) if shadow else None
        self.counters = Counters()
        self.spend = SpendCounters(self.engine)
        self.sources = SourceTracker(run_id, settings.seed)
        self.dead_letters = DeadLetters(settings.cluster.topic("dead-letters"), self.counters.dead_letters)
        # By partition, the offset below which the completions' samples are in some digest that the engine holds.
        self.sampled_until: dict[int, int] = {}
        self.partition_count = 0  # until the topics have been checked
        # It stays set, since jobs may be left in the topic when a later policy has none.
        self.needs_jobs = policy.needs_jobs
        self.has_job_topics = False  # looked at only while no job has been needed

    @property
    def can_write_jobs(self) -> bool:
        return self.needs_jobs or self.has_job_topics

    def mark_sampled(self, offsets: Mapping[int, int]) -> None:
        for partition, offset in offsets.items():
            self.sampled_until[partition] = max(offset, self.sampled_until.get(partition, 0))

    def warn_of_worker_limits(self) -> None:
        owned = len(self.engine.telemetry().get("partitions", ()))
        if self.engine.policy.limits_scope == "worker" and 0 < owned < self.partition_count:
            log.warning(
                "This worker owns %d of %d partitions, and each worker admits the whole of max_inflight, rpm and tpm."
                " To make them totals, add `limits: {scope: cluster}` to the policy.",
                owned,
                self.partition_count,
            )

    async def prepare_topics(self, policy: Policy | None = None) -> None:
        """For this policy, or the one in force. Raises Failure if they are unfit, and then nothing has changed."""
        policy = policy or self.engine.policy
        optional = {
            "shadow": self.shadow is not None,
            "fleet": self.settings.scope == "fleet",
            "usage": policy.shares_limits,
        }
        kinds = [kind for kind, is_used in optional.items() if is_used]
        with_jobs = policy.needs_jobs or self.needs_jobs
        self.partition_count = await prepare_topics(self.settings.topics, kinds, with_jobs)
        self.needs_jobs = with_jobs
