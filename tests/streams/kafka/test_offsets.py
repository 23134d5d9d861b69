"""When a commit opens the fence, and for how long. The session timeout is 10 s."""

import asyncio

import pytest
from aiokafka.errors import CommitFailedError, KafkaConnectionError, KafkaError

from streams.kafka.offsets import OffsetTracker


async def fence_after(*, takes_s=0, error=None, loses_place=False, later_s=0, closes=False):
    now_s, is_member = 0, True

    async def send(offsets):
        nonlocal now_s, is_member
        now_s, is_member = takes_s, not loses_place
        if error:
            raise error

    tracker = OffsetTracker(send, lambda: is_member, 10, lambda: now_s)
    tracker.committable["partition"] = 7
    accepted = await tracker.commit()
    now_s += later_s
    if closes:
        tracker.close()
    waiting = asyncio.create_task(tracker.wait_until_owner())
    await asyncio.sleep(0)
    if not waiting.done():
        return accepted, "waits"
    return accepted, "refuses" if isinstance(waiting.exception(), KafkaError) else "open"


@pytest.mark.parametrize(
    ("case", "accepted", "fence"),
    [
        ({}, True, "open"),
        ({"later_s": 8.9}, True, "open"),
        ({"later_s": 9}, True, "waits"),
        ({"takes_s": 9}, True, "waits"),  # the proof counts from when it was asked for
        ({"loses_place": True}, False, "waits"),
        ({"error": CommitFailedError()}, False, "waits"),
        ({"error": KafkaConnectionError()}, False, "waits"),
        ({"closes": True}, True, "refuses"),
    ],
)
def test_the_fence(case, accepted, fence):
    assert asyncio.run(fence_after(**case)) == (accepted, fence)


def test_commits_are_sent_one_at_a_time_and_none_after_the_close():
    sent = []

    async def send(offsets):
        await asyncio.sleep(0.01 if offsets["partition"][0] == 1 else 0)
        sent.append(offsets["partition"][0])

    async def main():
        tracker = OffsetTracker(send, lambda: True, 10)
        tracker.committable["partition"] = 1
        first = asyncio.create_task(tracker.commit())
        await asyncio.sleep(0)
        tracker.committable["partition"] = 2
        await asyncio.gather(first, tracker.commit())
        tracker.close()
        tracker.committable["partition"] = 3
        await tracker.commit()

    asyncio.run(main())
    assert sent == [1, 2]
