"""Sequence and token classifiers through ONNX Runtime."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from selector.model.bounded import BoundedDict
from streams.policy.model_files import GRAPHS, ModelFiles, ModelUnavailable, first_line, read_json
from streams.policy.onnx_model import MAX_TOKENS, OnnxModel, missing_extra

CACHE_ENTRIES = 4096
# Semantic Router names a model's outputs by these files, whatever `config.json` says.
_MAPPING_FILES = (
    "category_mapping.json",
    "jailbreak_type_mapping.json",
    "pii_type_mapping.json",
    "label_mapping.json",
)
_LABELS_BY_INDEX = ("idx_to_category", "idx_to_label", "id_to_label", "id2label")
_INDICES_BY_LABEL = ("category_to_idx", "label_to_idx", "label_to_id", "label2id")
# Besides B and I, the tags of the BIOES and BILOU schemes.
_BEGINS, _CONTINUES = ("B-", "S-", "U-"), ("I-", "E-", "L-")

Scores = list[tuple[str, float]]


class Classifier:
    """Labels a whole text, or each of its tokens. Threads may share one.

    Texts run one at a time. Padding would make a result depend on its batch, and gains little on a CPU.
    """

    def __init__(self, name_or_folder: str) -> None:
        if problem := missing_extra("Classifying text"):
            raise ModelUnavailable(problem)
        self.name = name_or_folder
        # Each turn of a conversation repeats the windows of the earlier ones.
        self._cache: BoundedDict[bytes, Scores] = BoundedDict(CACHE_ENTRIES)
        self._lock = threading.Lock()
        files = ModelFiles("classifier", name_or_folder)
        graph, tokenizer, config = (
            files.find(*GRAPHS),
            files.find("tokenizer.json"),
            files.find("config.json"),
        )
        mapping = files.find_optional(*_MAPPING_FILES)
        try:
            self._load(graph, tokenizer, config, mapping or config)
        except Exception as error:  # neither library has a narrower base class
            raise ModelUnavailable(
                f"Cannot load the classifier {name_or_folder}: {first_line(error)}"
            ) from None

    def _load(self, graph: Path, tokenizer: Path, config: Path, mapping: Path) -> None:
        settings, self.labels = read_json(config), _labels(mapping)
        self._is_multi_label = settings.get("problem_type") == "multi_label_classification"
        self._model = OnnxModel(graph, tokenizer, _max_tokens(settings))
        self._output = "logits" if "logits" in self._model.outputs else self._model.outputs[0]
        self._markers = frozenset(self._model.tokens([""])[0])  # such as [CLS] and [SEP]
        shape = self._model.run(self._model.tokens(["a b"]), self._output)[0].shape
        if len(shape) not in (2, 3) or shape[-1] != len(self.labels):
            raise ValueError(
                f"{mapping.name} has {len(self.labels)} labels, but the graph's output is {shape}"
            )
        self.is_token_level = len(shape) == 3

    def probabilities(self, texts: Sequence[str]) -> list[dict[str, float]]:
        if self.is_token_level:
            raise ValueError(f"The classifier {self.name} labels tokens, not texts.")
        return [dict(self._scores(text)) for text in texts]

    def entities(self, text: str) -> Scores:
        """An entity that lies in the overlap of two windows is listed twice."""
        if not self.is_token_level:
            raise ValueError(f"The classifier {self.name} labels texts, not tokens.")
        return [entity for window in self.windows(text) for entity in self._scores(window)]

    def windows(self, text: str) -> list[str]:
        return self._model.windows(text)

    def _scores(self, text: str) -> Scores:
        cut = text[: self._model.max_characters]
        key = hashlib.blake2b(cut.encode(errors="replace"), digest_size=16).digest()
        with self._lock:
            scores = self._cache.get(key)
        if scores is None:
            scores = self._classify(cut)
        with self._lock:
            self._cache.put_last(key, scores)
        return scores

    def _classify(self, text: str) -> Scores:
        (tokens,) = self._model.tokens([text])
        logits = self._model.run([tokens], self._output)[0][0].astype(np.float64)
        # NaN is under every threshold, so it would pass for a clean text.
        if not np.isfinite(logits).all():
            raise ValueError(f"The classifier {self.name} gave a score that is not a number.")
        is_independent = self._is_multi_label or len(self.labels) == 1
        shares = (1 + np.tanh(logits / 2)) / 2 if is_independent else _softmax(logits)
        if not self.is_token_level:
            return list(zip(self.labels, shares.tolist(), strict=True))
        tags = zip(tokens, shares.argmax(axis=1).tolist(), shares.max(axis=1).tolist(), strict=False)
        return join_tags(
            (self.labels[best], share) for token, best, share in tags if token not in self._markers
        )


def join_tags(tags: Iterable[tuple[str, float]]) -> Scores:
    """Each further token's probability is averaged into the entity's, as Semantic Router does.

    An I tag with no B tag before it begins an entity too, since a window can start in the middle of one.
    """
    entities: Scores = []
    current = None
    for tag, share in tags:
        kind = None if tag == "O" else tag[2:] if tag.startswith(_BEGINS + _CONTINUES) else tag
        if kind and kind == current and not tag.startswith(_BEGINS):
            entities[-1] = kind, (entities[-1][1] + share) / 2
        elif kind:
            entities.append((kind, share))
        current = kind
    return entities


def _softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: NDArray[np.float64] = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def _max_tokens(settings: dict[str, Any]) -> int:
    positions = int(settings.get("max_position_embeddings") or MAX_TOKENS)
    # RoBERTa's count includes two positions that no token can have.
    return positions - 2 if "roberta" in str(settings.get("model_type")) else positions


def _labels(path: Path) -> list[str]:
    document = read_json(path)
    for key in (*_LABELS_BY_INDEX, *_INDICES_BY_LABEL):
        if isinstance(table := document.get(key), dict) and table:
            pairs = table.items() if key in _LABELS_BY_INDEX else zip(table.values(), table, strict=True)
            by_index = {str(index): str(label) for index, label in pairs}
            labels = [by_index.get(str(index), "") for index in range(len(table))]
            if not all(labels) or len(set(labels)) < len(labels):
                raise ValueError(
                    f"{key} in {path.name} should number distinct labels from 0 to {len(table) - 1}"
                )
            return labels
    raise ValueError(f"{path.name} has no {'id2label' if path.name == 'config.json' else 'idx_to_label'}")
