"""What each process needs of Kafka. The table of access rights in docs/kafka.md says the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from selector import Policy
from streams.kafka.cluster import Cluster


@dataclass(frozen=True)
class Setup:
    """The options of the processes that are checked."""

    cluster: Cluster | None  # None for a standalone gateway
    processes: tuple[str, ...]
    group: str | None = None
    scope: str = "local"
    has_shadow: bool = False
    bridge_topics: tuple[str, ...] = ()
    reply_topic: str | None = None


class Right(NamedTuple):
    resource: Literal["topic", "group"]
    name: str
    operation: str
    only_for: str | None = None  # what is lost without it, if the process can still run


def needed_rights(setup: Setup, cluster: Cluster, policy: Policy | None) -> list[Right]:
    rights = dict.fromkeys(_rights(setup, cluster, policy))
    return [each for each in rights if not (each.only_for and each._replace(only_for=None) in rights)]


def _rights(setup: Setup, cluster: Cluster, policy: Policy | None) -> Iterator[Right]:
    def on_topics(operation: str, kinds: str, only_for: str | None = None) -> list[Right]:
        return [Right("topic", cluster.topic(kind), operation, only_for) for kind in kinds.split()]

    group = setup.group or cluster.prefix
    for_jobs = None if policy and policy.needs_jobs else "jobs, such as calls with `execute`"
    for_replies = "replies on that topic"
    if "worker" in setup.processes:
        yield from on_topics("READ", "requests completions decisions checkpoints")
        yield from on_topics("WRITE", "decisions checkpoints dead-letters")
        yield from on_topics("WRITE", "replies", for_replies)
        yield from on_topics("WRITE", "jobs", for_jobs) + on_topics("DESCRIBE", "results", for_jobs)
        yield Right("group", group, "READ")
        yield Right("group", f"{group}.jobs", "DESCRIBE", "noticing, with --no-jobs, that no runner is up")
        if setup.scope == "fleet":
            yield from on_topics("READ", "fleet") + on_topics("WRITE", "fleet")
        if policy and policy.shares_limits:
            yield from on_topics("READ", "usage") + on_topics("WRITE", "usage")
        if setup.has_shadow:
            yield from on_topics("WRITE", "shadow")
        if setup.bridge_topics:
            yield from (Right("topic", name, "READ") for name in setup.bridge_topics)
            yield from on_topics("WRITE", "completions")
            yield Right("group", f"{group}.bridge", "READ")
    if "runner" in setup.processes:
        yield from on_topics("READ", "jobs results")
        yield from on_topics("WRITE", "jobs results requests completions dead-letters")
        yield from on_topics("WRITE", "replies", for_replies)
        yield from (Right("group", f"{group}.{name}", "READ") for name in ("jobs", "jobs.selection"))
    if "gateway" in setup.processes:
        yield from on_topics("WRITE", "requests completions")
        if setup.reply_topic:
            yield Right("topic", setup.reply_topic, "READ")
        else:
            yield from on_topics("READ", "decisions") + on_topics("READ", "results", for_jobs)
