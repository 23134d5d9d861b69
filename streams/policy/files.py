"""Reading the user's policies and catalogues."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from selector import ConfigError, Policy, load_catalog, load_policy
from selector.config.catalog import Catalog
from selector.config.document import MAX_BYTES
from selector.model.resources import ResourceMissing, Resources, TextClassifier, TextEncoder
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
class FileResources(Resources):
    """A policy's relative paths start at its own folder."""

    folder: Path

    def file(self, path: str, max_bytes: int) -> bytes:
        try:
            with (self.folder / path).open("rb") as file:
                return file.read(max_bytes + 1)
        except (OSError, ValueError) as error:
            raise ResourceMissing(
                f"cannot read {self.folder / path}: {getattr(error, 'strerror', error)}"
            ) from None

    def encoder(self, name: str) -> TextEncoder:
        return _encoder(self._folder_or_name(name))

    def classifier(self, name: str) -> TextClassifier:
        return _classifier(self._folder_or_name(name))

    def _folder_or_name(self, name: str) -> str:
        return str(self.folder / name) if os.path.isdir(self.folder / name) else name


@lru_cache(maxsize=4)
def _encoder(name_or_folder: str) -> TextEncoder:
    from streams.policy.encoder import Encoder, EncoderUnavailable

    try:
        return Encoder(name_or_folder)
    except EncoderUnavailable as problem:
        raise ResourceMissing(str(problem)) from None


@lru_cache(maxsize=8)  # one policy can name six
def _classifier(name_or_folder: str) -> TextClassifier:
    from streams.policy.classifier import Classifier
    from streams.policy.model_files import ModelUnavailable

    try:
        return Classifier(name_or_folder)
    except ModelUnavailable as problem:
        raise ResourceMissing(str(problem)) from None


@dataclass(frozen=True)
class PolicyReader:
    catalog: Catalog

    @classmethod
    def with_catalogs(cls, paths: Iterable[Path]) -> "PolicyReader":
        with faults_as_bad_input():
            return cls(load_catalog({str(path): read_bytes(path) for path in paths}))

    def read(self, path: Path, quietly: bool = False) -> Policy:
        policy = self.compile(read_bytes(path), str(path), FileResources(path.parent))
        for warning in () if quietly else policy.warnings:
            log.warning("%s", warning)
        return policy

    def compile(self, text: bytes | str, source: str, resources: Resources | None = None) -> Policy:
        with faults_as_bad_input():
            return load_policy(
                text, source=source, environ=os.environ, catalog=self.catalog, resources=resources
            )
