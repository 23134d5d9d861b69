"""Committed offsets, and the fence that rests on them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError, KafkaError

from streams.rights import missing_right

log = logging.getLogger(__name__)

Offsets = dict[TopicPartition, int]


class OffsetTracker:
    """Owns the offsets that may be committed in one generation of the consumer group, and is the fence.

    An offset gets into `committable` only when all that the records below it caused is in Kafka. A commit that the
    coordinator accepts proves our place in the group for one session timeout from when it was sent. A process that
    was frozen or cut off for longer writes nothing until it has new proof.
    """

    def __init__(
        self,
        send_commit: Callable[[dict[TopicPartition, tuple[int, str]]], Awaitable[None]],
        is_member: Callable[[], bool],
        session_timeout_s: float,
        clock: Callable[[], float] = time.time,  # the monotonic one stands still while a machine is suspended
    ) -> None:
        self.committable: Offsets = {}
        self.marks: dict[TopicPartition, str] = {}  # committed with the offsets; see `crash_guard.py`
        self.is_member = is_member
        self._send_commit, self._session_s, self._clock = send_commit, session_timeout_s, clock
        self._owner_until_s = 0.0
        self._changed = asyncio.Event()
        self._committing = asyncio.Lock()
        self._in_touch = True
        self.is_closed = False

    @property
    def is_confirmed(self) -> bool:
        return self._in_touch and self._clock() < self._owner_until_s

    async def wait_until_owner(self) -> None:
        """Raises KafkaError once the partitions have been given up, which makes a producer drop its write."""
        while not self.is_closed:
            if self._clock() < self._owner_until_s:
                return
            self._changed.clear()
            await self._changed.wait()
        raise KafkaError("The partitions have been revoked.")

    def close(self) -> None:
        self.is_closed, self._owner_until_s, self.committable = True, 0.0, {}
        self._changed.set()

    async def commit(self) -> bool:
        """Whether the coordinator accepted it. It commits even when nothing has moved, to renew the fence."""
        async with self._committing:  # so that an older commit cannot land after a newer
            if self.is_closed or not self.committable or not self.is_member():
                return False
            sent_s = self._clock()
            try:
                async with asyncio.timeout(self._session_s / 2):
                    await self._send_commit(
                        {tp: (offset, self.marks.get(tp, "")) for tp, offset in self.committable.items()}
                    )
            except (KafkaError, TimeoutError) as error:
                if self._in_touch and not isinstance(error, CommitFailedError | IllegalStateError):
                    log.warning(
                        "Cannot commit to Kafka (%s). Trying on.",
                        missing_right(error, "READ") or type(error).__name__,
                    )
                    self._in_touch = False
                return False
            if not self._in_touch:
                log.warning("Kafka takes commits again.")
            self._in_touch = True
            if self.is_closed or not self.is_member():
                return False
            self._owner_until_s = sent_s + 0.9 * self._session_s
            self._changed.set()
            return True
