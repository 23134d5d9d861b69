"""Finds a model's files, in a folder or on the Hugging Face hub."""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import orjson

from selector.model.resources import DEFAULT_ENCODER

GRAPHS = ("onnx/model.onnx", "model.onnx")
# `models/NAME` is where Semantic Router keeps its downloads, and is no repository.
_HUB_NAME = re.compile(r"(?!models/)\w[\w.-]*/\w[\w.-]*")


class ModelUnavailable(Exception):
    """Its text names the cause."""


class ModelFiles:
    """`kind` is what messages call the model."""

    def __init__(self, kind: str, name_or_folder: str) -> None:
        self._kind, self._name = kind, name_or_folder
        self._folder = Path(name_or_folder) if os.path.isdir(name_or_folder) else None
        if self._folder is None and not _HUB_NAME.fullmatch(name_or_folder):
            example = DEFAULT_ENCODER if kind == "encoder" else "owner/model"
            raise ModelUnavailable(
                f"The {kind} {name_or_folder} is neither a folder nor a hub name such as {example}."
            )

    def find(self, *names: str) -> Path:
        """The first of these files that the model has."""
        if self._folder is None:
            return self._from_hub(names)
        if path := self.find_optional(*names):
            return path
        raise ModelUnavailable(f"The {self._kind} folder {self._folder} has no {' or '.join(names)}.")

    def find_optional(self, *names: str) -> Path | None:
        if self._folder is None:
            return next(filter(None, map(self._from_hub_if_there, names)), None)
        try:
            return next((self._folder / name for name in names if (self._folder / name).is_file()), None)
        except OSError as error:
            raise ModelUnavailable(f"Cannot read the {self._kind} {self._name}: {error.strerror}.") from None

    def _from_hub(self, names: tuple[str, ...]) -> Path:
        from huggingface_hub import hf_hub_download

        problems = []
        # A copy on disk comes first: a restart needs no network, and does not pick up a changed model.
        for is_local in (True, False):
            for name in names:
                try:
                    return Path(hf_hub_download(self._name, name, local_files_only=is_local))
                except (
                    Exception
                ) as error:  # the HTTP library's errors pass through, and it differs by version
                    if not is_local:
                        problems.append(first_line(error))
        raise ModelUnavailable(
            f"The {self._kind} {self._name} is not a folder here, and its {names[0]} cannot be downloaded: {problems[0]}"
        )

    def _from_hub_if_there(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        # The cache also remembers that a file does not exist, so a restart does not ask again.
        if (known := try_to_load_from_cache(self._name, name)) is not None:
            return Path(known) if isinstance(known, str) else None
        try:
            return self._from_hub((name,))
        except ModelUnavailable:
            return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = orjson.loads(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise ValueError(f"{path.name} is not JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{path.name} is not a JSON object")
    return document


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
