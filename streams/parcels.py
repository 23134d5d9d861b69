"""Records on their way to Kafka."""

from collections.abc import Sequence

from aiokafka.errors import KafkaError, KafkaTimeoutError

Headers = Sequence[tuple[str, bytes]]
Record = tuple[bytes | None, bytes, Headers]  # key, value, headers
Parcels = dict[tuple[str, int], list[Record]]  # by topic and partition


def is_transient(error: BaseException) -> bool:
    """Whether Kafka may well do later what it has just failed to."""
    return isinstance(error, KafkaTimeoutError | TimeoutError) or (
        isinstance(error, KafkaError) and error.retriable
    )
