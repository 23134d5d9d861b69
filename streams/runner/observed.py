"""A job consumer that can say how it is doing. Nothing here changes its state."""

import time
from dataclasses import dataclass

from aiokafka import TopicPartition

from streams.kafka import internals
from streams.runner.consumer import JobConsumer


@dataclass(slots=True)
class PartitionLoad:
    unread_records: int | None  # None before the first fetch
    running_jobs: int = 0
    waiting_jobs: int = 0
    oldest_wait_s: float = 0.0


class ObservedConsumer(JobConsumer):
    def problem(self) -> str | None:
        """Why some partition that this runner should serve is not being served, or None if all are."""
        if not self.settled.is_set():
            return "It is joining the group."
        assigned = {tp.partition for tp in self._consumer.assignment()}
        # A standby has nothing to commit, and so no commit can confirm it.
        if not (self._tracker.is_confirmed if assigned else internals.has_coordinator(self._consumer)):
            return "The group's coordinator has not confirmed its place."
        return (
            "It is reading the jobs of its partitions." if assigned - self._queues.open_partitions else None
        )

    def loads(self) -> dict[int, PartitionLoad]:
        """Of each partition that this runner reads."""
        loads, now_s, assigned = {}, time.time(), self._consumer.assignment()
        for partition, position in self._next.items():
            if (tp := TopicPartition(self._topic, partition)) in assigned:
                end = self._consumer.highwater(tp)
                loads[partition] = PartitionLoad(None if end is None else max(0, end - position))
        for queue in self._queues.all():
            if load := loads.get(queue.partition):
                load.running_jobs += len(queue.running)
                load.waiting_jobs += len(queue.loaded) + len(queue.unloaded)
                # The first of the heap is the oldest. Unloaded jobs are younger, and their times are not kept.
                if queue.loaded:
                    waited_s = now_s - queue.loaded[0].record.timestamp / 1000
                    load.oldest_wait_s = max(load.oldest_wait_s, waited_s)
        return loads
