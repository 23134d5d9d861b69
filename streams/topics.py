"""Creates missing topics, and refuses a layout in which completions could miss their worker."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import KafkaError, for_code

from streams.errors import Failure
from streams.settings import Cluster, WorkerSettings

ALIGNED = ("requests", "completions", "decisions")
_OTHERS = ("dead-letters", "replies")
_CONNECT_S = 10
_APPEAR_S = 10


@asynccontextmanager
async def connect(cluster: Cluster) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**cluster.connection())
    try:
        try:
            await asyncio.wait_for(admin.start(), _CONNECT_S)
        except (KafkaError, OSError, ValueError):
            raise Failure(
                f"Cannot reach Kafka at {cluster.broker}. Is it running, and is --broker right?"
            ) from None
        yield admin
    finally:
        await admin.close()


async def partition_counts(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, int]:
    described = await admin.describe_topics(list(topics))
    return {each["topic"]: len(each["partitions"]) for each in described if each["partitions"]}


async def prepare_topics(settings: WorkerSettings) -> int:
    """Returns the number of partitions."""
    cluster = settings.cluster
    aligned = [cluster.topic(kind) for kind in ALIGNED]
    wanted = aligned + [cluster.topic(kind) for kind in _OTHERS]
    async with connect(cluster) as admin:
        # Listed first, because describing a missing topic makes some brokers create it their own way.
        present = set(await admin.list_topics())
        counts = await partition_counts(admin, [topic for topic in aligned if topic in present])
        partitions = next((counts[topic] for topic in aligned if topic in counts), settings.partitions)
        missing = [topic for topic in wanted if topic not in present]
        refusal = await _create(admin, missing, partitions) if missing else ""
        with suppress(TimeoutError):
            async with asyncio.timeout(_APPEAR_S):
                while len(counts := await partition_counts(admin, wanted)) < len(wanted):
                    await asyncio.sleep(0.1)
    if absent := [topic for topic in wanted if topic not in counts]:
        raise Failure(
            f"Cannot create {', '.join(absent)}{refusal}. Create them with {partitions} partitions."
        )
    most = max(counts[topic] for topic in aligned)
    if short := [topic for topic in aligned if counts[topic] < most]:
        found = ", ".join(f"{topic} has {counts[topic]}" for topic in aligned)
        fixes = [
            f"  kafka-topics.sh --bootstrap-server {cluster.broker} --alter --topic {topic} --partitions {most}"
            for topic in short
        ]
        raise Failure(
            "\n".join([f"These topics need the same number of partitions: {found}. To fix it:", *fixes])
        )
    return most


async def _create(admin: AIOKafkaAdminClient, names: list[str], partitions: int) -> str:
    """Returns the broker's reason for refusing, if it did. Another worker may have been faster."""
    cluster = await admin.describe_cluster()
    if all(broker["node_id"] != cluster["controller_id"] for broker in cluster["brokers"]):
        return " (the cluster has no controller)"  # the embedded broker, which makes topics on first use
    replicas = min(3, len(cluster["brokers"]))
    try:
        response = await admin.create_topics([NewTopic(name, partitions, replicas) for name in names])
    except KafkaError as error:
        return f" ({type(error).__name__})"
    return next((f" ({for_code(code).__name__})" for _, code, *_ in response.topic_errors if code), "")
