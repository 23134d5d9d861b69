"""Loads the models and files that one recipe's signals need, each once and only when asked."""

import json
import re
from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

from selector.model.resources import DEFAULT_ENCODER, ResourceMissing, Resources, TextClassifier, TextEncoder
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath
from selector.signals.base import PrototypeScoring
from selector.signals.learned.banks import Bank
from selector.signals.learned.catalog import CATALOG, Catalog
from selector.signals.learned.scorer import Lacking, Model

MAX_EXAMPLES = 20_000  # in all the banks of a recipe
MAX_FILE_BYTES = 16 * 2**20
# Semantic Router's folders. They look like hub names, and the hub's user `models` could be anyone.
_FOLDER_ONLY = re.compile(r"(?:/app/|\./)?models/")
_THEIRS = re.compile(_FOLDER_ONLY.pattern + r".*(?:mmbert|modernbert|mom-|vela)", re.IGNORECASE)
_GENERIC_LABEL = re.compile(r"LABEL_\d+")


class NoClassifier(Lacking):
    """None is named, or only one of Semantic Router's that is not here. A signal may do without."""


class Models:
    def __init__(
        self, catalog: Catalog, encoder_name: str | None, resources: Resources, diagnostics: Diagnostics
    ) -> None:
        self.catalog, self._resources, self._diagnostics = catalog, resources, diagnostics
        self._encoder_name = encoder_name
        self._encoder: tuple[TextEncoder, Model] | Lacking | None = None
        self._classifiers: dict[str, tuple[TextClassifier, Model]] = {}
        self._examples = 0
        self.files: dict[str, str] = {}  # the digest of each that was read

    def warn(self, path: KeyPath, message: str) -> None:
        self._diagnostics.warn((*CATALOG, *path), message)

    def encoder(self) -> tuple[TextEncoder, Model]:
        if self._encoder is None:
            name = self._encoder_name or DEFAULT_ENCODER
            try:
                encoder = self._resources.encoder(name)
            except ResourceMissing as problem:
                self._encoder = Lacking(f"the encoder {name} is missing: {problem}")
            else:
                model = Model(
                    f"the encoder {name}", lambda texts: list(encoder.encode(texts)), encoder.windows
                )
                self._encoder = encoder, model
                self._warn_of_their_encoder(name)
        if isinstance(self._encoder, Lacking):
            raise self._encoder
        return self._encoder

    def _warn_of_their_encoder(self, name: str) -> None:
        path = ("embeddings", "semantic")
        if not isinstance(block := self.catalog.raw(*path), dict):
            return
        if block.get("endpoint"):
            self.warn((*path, "endpoint"), f"is never called: prompts are encoded here, by {name}")
        names_one = any(value and key.endswith(("_model_path", "endpoint")) for key, value in block.items())
        if names_one and not self._encoder_name:
            self.warn(
                path,
                f"names another encoder than {name}, which is used, so check every threshold;"
                " global.router.model_selection.encoder chooses the encoder",
            )

    def bank(self, texts: Iterable[str], scoring: PrototypeScoring, key: str) -> Bank:
        """`key` is what the file calls these texts."""
        if not (distinct := sorted({text.strip() for text in texts} - {""})):
            raise Lacking(f"it has no {key}")
        encoder, _ = self.encoder()
        self.count_examples(len(distinct))
        return Bank(encoder.encode(distinct), scoring)

    def count_examples(self, count: int) -> None:
        if self._examples + count > MAX_EXAMPLES:
            raise Lacking(f"the recipe has over {MAX_EXAMPLES:,} examples")
        self._examples += count

    def classifier(self, name: str, key: str, is_token_level: bool = False) -> tuple[TextClassifier, Model]:
        """`key` is where the file would name it."""
        if not name:
            raise NoClassifier(f"{key} names no classifier")
        if name not in self._classifiers:
            self._classifiers[name] = self._load(name)
        if self._classifiers[name][0].is_token_level != is_token_level:
            raise Lacking(f"{name} is not a {'token' if is_token_level else 'sequence'} classifier")
        return self._classifiers[name]

    def _load(self, name: str) -> tuple[TextClassifier, Model]:
        if _FOLDER_ONLY.match(name):
            try:
                self._resources.file(f"{name}/tokenizer.json", 0)
            except ResourceMissing:
                kind = NoClassifier if _THEIRS.match(name) else Lacking
                raise kind(f"the classifier {name} is not here") from None
        try:
            classifier = self._resources.classifier(name)
        except ResourceMissing as problem:
            raise Lacking(f"the classifier {name} is missing: {problem}") from None

        def run(texts: Sequence[str]) -> Sequence[Any]:
            if classifier.is_token_level:
                return [classifier.entities(text) for text in texts]
            return [[each[label] for label in classifier.labels] for each in classifier.probabilities(texts)]

        return classifier, Model(f"the classifier {name}", run, classifier.windows)

    def labels(self, classifier: TextClassifier, mapping_path: str) -> list[str]:
        """In lower case. A mapping file is read only for a model that calls them LABEL_0, LABEL_1 and so on."""
        labels = classifier.labels
        if mapping_path and has_generic_labels(classifier):
            data = parsed_json(self._read(mapping_path), mapping_path)
            keys = ("idx_to_category", "idx_to_label", "id_to_label")
            names: dict[str, Any] = next((data[key] for key in keys if isinstance(data.get(key), dict)), {})
            labels = [str(names.get(str(position), label)) for position, label in enumerate(labels)]
        return [label.lower() for label in labels]

    def file(self, path: str) -> bytes:
        """Its content counts towards `policy_version`."""
        content = self._read(path)
        self.files[path] = sha256(content).hexdigest()
        return content

    def _read(self, path: str) -> bytes:
        try:
            content = self._resources.file(path, MAX_FILE_BYTES)
        except ResourceMissing as problem:
            raise Lacking(f"the file {path} is missing: {problem}") from None
        if len(content) > MAX_FILE_BYTES:
            raise Lacking(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return content


def has_generic_labels(classifier: TextClassifier) -> bool:
    return all(map(_GENERIC_LABEL.fullmatch, classifier.labels))


def parsed_json(content: bytes, path: str) -> dict[str, Any]:
    try:
        data = json.loads(content)
    except json.JSONDecodeError as error:
        raise Lacking(f"{path} is not JSON, at line {error.lineno}") from None
    except (ValueError, RecursionError):
        raise Lacking(f"{path} is not JSON in UTF-8 or UTF-16") from None
    if not isinstance(data, dict):
        raise Lacking(f"{path} should hold a JSON object")
    return data
