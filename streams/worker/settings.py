"""The options of `selector run`."""

from dataclasses import dataclass, field
from typing import Literal

from streams.kafka.cluster import Cluster
from streams.kafka.topics import TopicSettings


@dataclass(frozen=True)
class WorkerSettings:
    cluster: Cluster
    worker_id: str
    group: str | None = None
    http: tuple[str, int] = ("127.0.0.1", 0)
    http_token: str | None = field(default=None, repr=False)
    otlp_topics: tuple[str, ...] = ()
    litellm_topics: tuple[str, ...] = ()
    reply_topics: tuple[str, ...] = ()
    scope: Literal["local", "fleet"] = "local"
    partitions: int = 4
    replication: int | None = None
    retention_hours: float | None = None
    checkpoint_s: float = 10.0
    session_timeout_s: float = 8.0
    seed: int = 0
    has_own_runner: bool = False
    grace_s: float = 3.0  # of that runner

    @property
    def topics(self) -> TopicSettings:
        return TopicSettings(self.cluster, self.partitions, self.replication, self.retention_hours)
