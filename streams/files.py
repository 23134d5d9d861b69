"""Reading the user's policies and catalogues."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from selector import ConfigError, Policy, load_catalog, load_policy
from selector.config.catalog import Catalog
from selector.config.document import MAX_BYTES
from streams.errors import BadInput

log = logging.getLogger(__name__)


@contextmanager
def faults_as_bad_input() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise BadInput(str(error)) from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return content


@dataclass(frozen=True)
class PolicyReader:
    catalog: Catalog

    @classmethod
    def with_catalogs(cls, paths: Iterable[Path]) -> "PolicyReader":
        with faults_as_bad_input():
            return cls(load_catalog({str(path): read_bytes(path) for path in paths}))

    def read(self, path: Path) -> Policy:
        policy = self.compile(read_bytes(path), str(path))
        for warning in policy.warnings:
            log.warning("%s", warning)
        return policy

    def compile(self, text: bytes | str, source: str) -> Policy:
        with faults_as_bad_input():
            return load_policy(text, source=source, environ=os.environ, catalog=self.catalog)
