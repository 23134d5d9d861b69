"""Reading the user's files."""

import logging
from pathlib import Path

from selector import ConfigError, Policy, load_policy
from selector.config.document import MAX_BYTES
from streams.errors import BadInput

log = logging.getLogger(__name__)


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    """At most one byte past the limit, which is enough for the reader to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def read_policy(path: Path) -> Policy:
    try:
        policy = load_policy(read_bytes(path), source=str(path))
    except ConfigError as error:
        raise BadInput(str(error)) from None
    for warning in policy.warnings:
        log.warning("%s", warning)
    return policy
