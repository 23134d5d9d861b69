"""Findings about the brokers, the topics and this user's rights."""

from collections.abc import Iterator

from selector import Policy
from streams.errors import Failure
from streams.kafka.cluster import Cluster
from streams.kafka.topics import ALIGNED, JOB_KINDS
from streams.tools.doctor.findings import Finding
from streams.tools.doctor.needs import Right, Setup, needed_rights
from streams.tools.doctor.survey import Survey, Topic, survey

_BATCH_BYTES = 1_000_000
_MADE_BY_WORKERS = (*ALIGNED, *JOB_KINDS, "dead-letters", "replies", "shadow", "usage", "fleet")
# Each of these holds several records with one key, or records with none.
_NEVER_COMPACTED = ("requests", "completions", "decisions", "jobs", "dead-letters")


async def check_kafka(setup: Setup, cluster: Cluster, policy: Policy | None) -> list[Finding]:
    rights = needed_rights(setup, cluster, policy)
    to_create = {cluster.topic(kind) for kind in _MADE_BY_WORKERS if "worker" in setup.processes}
    try:
        found = await survey(cluster, rights, to_create)
    except Failure as failure:
        remedy = "Give the doctor the --broker, TLS and SASL options that the cluster's listener takes."
        findings = [Finding("broker", "problem", str(failure), remedy)]
    else:
        findings = [_brokers(cluster, found)]
        if found.topics:
            return [
                *findings,
                *check_topics(cluster, policy, rights, to_create, found),
                *check_rights(cluster, rights, found),
            ]
    remedy = "Mend the connection, and run the doctor again."
    return [
        *findings,
        Finding("topics", "unchecked", "No broker could be asked about topics.", remedy),
        Finding("rights", "unchecked", "No broker could be asked about rights.", remedy),
    ]


def _brokers(cluster: Cluster, found: Survey) -> Finding:
    if found.unreachable:
        message = (
            f"Kafka at {cluster.broker} names brokers that cannot be reached: {', '.join(found.unreachable)}."
        )
        remedy = (
            "Set their advertised.listeners to addresses that this host can reach, or open the way to them."
        )
        return Finding("broker", "problem", message, remedy)
    return Finding("broker", "ok", f"Kafka at {cluster.broker} answers. Brokers reached: {found.brokers}.")


def check_topics(
    cluster: Cluster, policy: Policy | None, rights: list[Right], to_create: set[str], found: Survey
) -> Iterator[Finding]:
    required = {each.name for each in rights if each.resource == "topic" and not each.only_for}
    present = {name: topic for name, topic in found.topics.items() if topic.exists}
    faults = [*_partition_counts(cluster, required, present)]
    for name, topic in present.items():
        faults += [*_replicas(cluster, name, topic, found.brokers), *_settings(cluster, policy, name, topic)]
    if present and not faults:
        yield Finding("topics", "ok", f"No fault was found in {', '.join(present)}.")
    yield from faults
    yield from _missing(cluster, required, to_create, found)
    if unread := [name for name, topic in present.items() if topic.settings is None]:
        message = f"The settings of {', '.join(unread)} could not be read."
        remedy = "Run the doctor once as a user with DESCRIBE_CONFIGS on them. No process needs that right."
        yield Finding("topics", "unchecked", message, remedy)
    if hidden := [name for name, topic in found.topics.items() if topic.exists is None]:
        message = f"This Kafka user may not see whether these exist: {', '.join(hidden)}."
        yield Finding("topics", "unchecked", message, "Grant the rights below, and run the doctor again.")


def _missing(cluster: Cluster, required: set[str], to_create: set[str], found: Survey) -> Iterator[Finding]:
    missing = {name: topic for name, topic in found.topics.items() if topic.exists is False}
    if made := [name for name, topic in missing.items() if name in to_create and not topic.creation_error]:
        yield Finding("topics", "ok", f"A worker may create the missing topics: {', '.join(made)}.")
    aligned = (found.topics.get(cluster.topic(kind)) for kind in ALIGNED)
    count = max((len(topic.partitions) for topic in aligned if topic), default=0) or 4
    for name, topic in missing.items():
        if name in made:
            continue
        kind = name.removeprefix(f"{cluster.prefix}.")
        partitions = 1 if kind in ("dead-letters", "usage", "fleet") else count
        remedy = f"{_tool('topics', cluster)} --create --topic {name} --partitions {partitions}"
        remedy += " --config cleanup.policy=compact" * (kind == "checkpoints")
        message = f"{name} does not exist."
        if topic.creation_error:
            message += f" A worker that tried to create it would get {topic.creation_error}."
        elif kind in _MADE_BY_WORKERS:
            remedy = f"Start a worker first, or run: {remedy}"
        yield Finding("topics", "problem" if name in required else "warning", message, remedy)


def _partition_counts(cluster: Cluster, required: set[str], present: dict[str, Topic]) -> Iterator[Finding]:
    names = (cluster.topic(kind) for kind in (*ALIGNED, *JOB_KINDS, "shadow"))
    counts = {name: len(present[name].partitions) for name in names if name in present}
    # A topic that nothing needs yet does not set the number for those in use.
    most = max((count for name, count in counts.items() if name in required), default=0)
    for name, count in counts.items():
        if count < most:
            yield Finding(
                "topics",
                "problem" if name in required else "warning",
                f"{name} has {count} of the {most} partitions that it needs, to match the other topics.",
                f"{_tool('topics', cluster)} --alter --topic {name} --partitions {most}",
            )
        elif most and count > most:
            message = f"{name} has {count} partitions and the other topics {most}, so no job can run."
            yield Finding("topics", "warning", message, f"Grow the others to {count}, and requests last.")


def _replicas(cluster: Cluster, name: str, topic: Topic, brokers: int) -> Iterator[Finding]:
    least = int((topic.settings or {}).get("min.insync.replicas", 1))
    replicas = min((len(each["replicas"]) for each in topic.partitions), default=0)
    if stuck := sorted(
        each["partition"]
        for each in topic.partitions
        if each["leader"] < 0 or len(each["isr"]) < min(least, len(each["replicas"]))
    ):
        message = f"{name} cannot be written on partitions {stuck}: they have no leader, or too few replicas in sync."
        remedy = (
            f"Bring back their brokers. This names them: {_tool('topics', cluster)} --describe --topic {name}"
        )
        yield Finding("topics", "problem", message, remedy)
    if 0 < replicas < least:
        message = f"{name} has min.insync.replicas={least} and only {replicas} replicas, so a broker may refuse every write."
        yield Finding("topics", "warning", message, _alter(cluster, name, f"min.insync.replicas={replicas}"))
    if 0 < replicas < min(3, brokers):
        message = f"{name} has a replication factor of {replicas}, in a cluster of {brokers} brokers."
        yield Finding("topics", "warning", message, "Add replicas with kafka-reassign-partitions.sh.")


def _settings(cluster: Cluster, policy: Policy | None, name: str, topic: Topic) -> Iterator[Finding]:
    settings, kind = topic.settings or {}, name.removeprefix(f"{cluster.prefix}.")
    if kind not in _MADE_BY_WORKERS:
        return
    if kind == "checkpoints" and "compact" not in settings.get("cleanup.policy", "compact"):
        message = f"{name} is not compacted, so it keeps old checkpoints and recovery slows down."
        yield Finding("topics", "warning", message, _alter(cluster, name, "cleanup.policy=compact"))
    if kind in _NEVER_COMPACTED and "compact" in settings.get("cleanup.policy", ""):
        message = f"{name} is compacted, so it refuses records with no key, and drops some that share one."
        yield Finding("topics", "problem", message, _alter(cluster, name, "cleanup.policy=delete"))
    if (max_bytes := int(settings.get("max.message.bytes", _BATCH_BYTES))) < _BATCH_BYTES:
        message = f"{name} takes batches of {max_bytes:,} bytes, and must take {_BATCH_BYTES:,}."
        yield Finding("topics", "problem", message, _alter(cluster, name, "max.message.bytes=1048588"))
    if kind == "jobs" and policy and policy.looper_integration and _has_workflows(policy):
        ttl_ms = int(policy.looper_integration.flow.state.ttl_seconds * 1000)
        if 0 <= (retention_ms := int(settings.get("retention.ms", -1))) < ttl_ms:
            message = f"{name} keeps records for {retention_ms:,} ms, and a workflow may be paused for {ttl_ms:,} ms."
            yield Finding("topics", "warning", message, _alter(cluster, name, f"retention.ms={ttl_ms}"))


def _has_workflows(policy: Policy) -> bool:
    return any(route.algorithm == "workflows" for route in policy.all_routes())


def check_rights(cluster: Cluster, rights: list[Right], found: Survey) -> Iterator[Finding]:
    granted, untold = [], []
    for right in rights:
        what = f"{right.operation} on the {right.resource} {right.name}"
        if (operations := found.operations.get((right.resource, right.name))) is None:
            untold.append(what)
        elif right.operation in operations:
            granted.append(right)
        else:
            message = f"This Kafka user lacks {what}."
            message += f" It is needed only for {right.only_for}." if right.only_for else ""
            user = cluster.security.get("sasl_plain_username", "NAME")
            remedy = (
                f"{_tool('acls', cluster)} --add --allow-principal User:{user}"
                f" --operation {right.operation.title()} --{right.resource} {right.name}"
            )
            yield Finding("rights", "warning" if right.only_for else "problem", message, remedy)
    if granted:
        message = f"The broker confirms {len(granted)} of the {len(rights)} rights that were looked for."
        yield Finding("rights", "ok", message)
    if untold:
        message = f"The broker does not say whether this user has {', '.join(untold)}."
        yield Finding(
            "rights", "unchecked", message, "Start the process. Its log names any right that it lacks."
        )
    yield Finding(
        "rights",
        "unchecked",
        "Only a write would show WRITE on the reply topics that callers name, and IDEMPOTENT_WRITE before Kafka 2.8.",
        "If either applies, grant it. `selector route` then tries a real request.",
    )


def _tool(name: str, cluster: Cluster) -> str:
    return f"kafka-{name}.sh --bootstrap-server {cluster.broker}"


def _alter(cluster: Cluster, topic: str, setting: str) -> str:
    return f"{_tool('configs', cluster)} --alter --topic {topic} --add-config {setting}"
