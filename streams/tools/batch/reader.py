"""Reads decisions and results, from where an earlier run stopped."""

from collections.abc import Callable
from typing import Literal

from aiokafka import TopicPartition

from streams.kafka.cluster import Cluster
from streams.kafka.tail import Tail

Kind = Literal["decisions", "results"]
KINDS: tuple[Kind, ...] = ("decisions", "results")


class AnswerReader(Tail):
    """A tail that can go back. Its offsets are those after the last batch that it has given."""

    def __init__(self, cluster: Cluster, on_problem: Callable[[str, str], None]) -> None:
        topics = [cluster.topic("decisions")]
        super().__init__(cluster, cluster.topic("results"), topics, cluster.topic("requests"), on_problem)

    def offsets(self, kind: Kind) -> dict[int, int]:
        topic = self._cluster.topic(kind)
        return {tp.partition: offset for tp, offset in self._next.items() if tp.topic == topic}

    async def go_back(self, kind: Kind, offsets: dict[int, int]) -> bool:
        """Call before reading. False if the topic has since dropped some of those records."""
        tps = [tp for tp in self._next if tp.topic == self._cluster.topic(kind)]
        firsts = await self._consumer.beginning_offsets(tps)
        for tp in tps:
            self._next[tp] = max(firsts[tp], offsets.get(tp.partition, 0))
            self._consumer.seek(tp, self._next[tp])
        return all(firsts[tp] <= offsets.get(tp.partition, 0) for tp in tps)

    async def ends(self) -> dict[TopicPartition, int]:
        return dict(await self._consumer.end_offsets(list(self._next)))

    async def has_reached(self, ends: dict[TopicPartition, int]) -> bool:
        # By position, because the last offsets may be transaction markers.
        return all([await self._consumer.position(tp) >= end for tp, end in ends.items()])
