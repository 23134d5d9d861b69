"""Asks Kafka about its brokers, topics and groups. No request here creates or changes anything."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import AIOKafkaClient
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IncompatibleBrokerVersion,
    KafkaError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.protocol.metadata import MetadataRequest

from streams.errors import Failure
from streams.kafka.cluster import Cluster
from streams.kafka.topics import connect
from streams.tools.doctor.needs import Right
from streams.tools.doctor.protocol import GroupsRequest, TopicsRequest, operations_in

_CONNECT_S = 5.0
_SETTINGS = ("cleanup.policy", "max.message.bytes", "min.insync.replicas", "retention.ms")


@dataclass
class Topic:
    exists: bool | None  # None if this user may not even describe it
    partitions: list[dict[str, Any]] = field(default_factory=list)  # each with `leader`, `replicas` and `isr`
    settings: dict[str, str] | None = None
    creation_error: str | None = None  # the name of the error that creating it would meet


@dataclass
class Survey:
    brokers: int
    unreachable: list[str]
    topics: dict[str, Topic] = field(default_factory=dict)
    # By resource and name. None where the broker did not say.
    operations: dict[tuple[str, str], frozenset[str] | None] = field(default_factory=dict)


async def survey(cluster: Cluster, rights: list[Right], to_create: set[str]) -> Survey:
    """`to_create` are the topics that a worker would make. Raises Failure if Kafka cannot be used at all."""
    topics, groups = (
        list(dict.fromkeys(each.name for each in rights if each.resource == resource))
        for resource in ("topic", "group")
    )
    client = AIOKafkaClient(**cluster.connection())
    try:
        async with connect(cluster) as admin:
            await client.bootstrap()
            brokers = sorted(client.cluster.brokers())
            reached = await asyncio.gather(*(_reaches(client, each.nodeId) for each in brokers))
            nodes = [each.nodeId for each, is_up in zip(brokers, reached, strict=True) if is_up]
            found = Survey(len(brokers), [f"{b.host}:{b.port}" for b in brokers if b.nodeId not in nodes])
            if nodes:
                await _describe_topics(client, nodes[0], topics, found)
                await _describe_groups(client, nodes, groups, found)
                await _read_settings(admin, found)
                # The embedded broker has no controller, and makes topics on first use.
                if client.cluster.controller is not None:
                    await _rehearse_creation(admin, cluster, to_create, found)
            return found
    except (KafkaError, OSError) as error:
        raise Failure(f"Kafka at {cluster.broker} failed a request with {type(error).__name__}.") from None
    finally:
        await client.close()


async def _reaches(client: AIOKafkaClient, node: int) -> bool:
    with suppress(KafkaError, OSError):
        return bool(await asyncio.wait_for(client.ready(node), _CONNECT_S))
    return False


async def _describe_topics(client: AIOKafkaClient, node: int, names: list[str], found: Survey) -> None:
    try:
        response = await client.send(node, TopicsRequest(names))
    except (IncompatibleBrokerVersion, NotImplementedError):
        response = await client.send(node, MetadataRequest(None))  # naming a topic could create it
    described = {each["topic"]: each for each in response.to_object()["topics"]}
    for name in names:
        each = described.get(name, {"error_code": UnknownTopicOrPartitionError.errno, "partitions": []})
        if (error := for_code(each["error_code"])) is TopicAuthorizationFailedError:
            found.topics[name], found.operations["topic", name] = Topic(None), frozenset()
        else:
            found.topics[name] = Topic(error is not UnknownTopicOrPartitionError, each["partitions"])
            found.operations["topic", name] = operations_in(each.get("authorized_operations", 0))


async def _describe_groups(client: AIOKafkaClient, nodes: list[int], names: list[str], found: Survey) -> None:
    """Every broker is asked, because looking for a group's coordinator has a new cluster create its offsets topic."""
    for node in nodes if names else ():
        with suppress(IncompatibleBrokerVersion, NotImplementedError):
            for code, name, *_, bits in (await client.send(node, GroupsRequest(names))).groups:
                if for_code(code) is GroupAuthorizationFailedError:
                    found.operations["group", name] = frozenset()
                elif not code:
                    found.operations["group", name] = operations_in(bits)


async def _read_settings(admin: AIOKafkaAdminClient, found: Survey) -> None:
    resources = [
        ConfigResource(ConfigResourceType.TOPIC, name, dict.fromkeys(_SETTINGS))
        for name, topic in found.topics.items()
        if topic.exists
    ]
    with suppress(KafkaError, NotImplementedError):  # the settings are then reported as unchecked
        for response in await admin.describe_configs(resources):
            for code, _, _, name, entries in response.resources:
                if not code:
                    found.topics[name].settings = {key: value for key, value, *_ in entries if value}


async def _rehearse_creation(
    admin: AIOKafkaAdminClient, cluster: Cluster, to_create: set[str], found: Survey
) -> None:
    """With the least that a worker settles for."""
    needed = {cluster.topic("checkpoints"): {"cleanup.policy": "compact"}}
    plans = [
        NewTopic(name, 1, min(3, found.brokers), None, needed.get(name, {}))
        for name, topic in found.topics.items()
        if topic.exists is False and name in to_create
    ]
    if plans:
        for name, code, *_ in (await admin.create_topics(plans, validate_only=True)).topic_errors:
            found.topics[name].creation_error = for_code(code).__name__ if code else None
