"""What encoders and classifiers share. Their packages are an extra, imported only when a model is loaded."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from streams.policy.model_files import read_json
from streams.policy.windows import windows

MAX_TOKENS = 512
# Far more than a token takes in practice, so the cut spares the tokenizer a megabyte and changes no result.
_CHARACTERS_PER_TOKEN = 32


def missing_extra(work: str = "Encoding text") -> str | None:
    if all(find_spec(name) for name in ("onnxruntime", "tokenizers", "huggingface_hub")):
        return None
    return f"{work} needs the encoder extra: pip install 'route-selector[encoder]'"


class OnnxModel:
    """A graph and its tokenizer. Without `max_tokens`, the tokenizer's own limit holds. Threads may share one."""

    def __init__(self, graph: Path, tokenizer: Path, max_tokens: int | None = None) -> None:
        self._session = _session(graph)
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.outputs: list[str] = [each.name for each in self._session.get_outputs()]
        self._tokenizer, self._max_tokens = _tokenizer(tokenizer, max_tokens)
        self.max_characters = self._max_tokens * _CHARACTERS_PER_TOKEN

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Cut at the model's length. The tokenizer refuses a lone surrogate, so that becomes a question mark."""
        cut = [text[: self.max_characters].encode(errors="replace").decode() for text in texts]
        return [each.ids for each in self._tokenizer.encode_batch(cut)]

    def windows(self, text: str) -> list[str]:
        return windows(
            text, lambda piece: len(self.tokens([piece])[0]), self._max_tokens, self.max_characters
        )

    def run(self, tokens: Sequence[list[int]], output: str) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """The output for a batch that is padded to its longest text, and the mask of what is not padding."""
        ids = np.zeros((len(tokens), max(1, *map(len, tokens))), np.int64)
        mask = np.zeros_like(ids)
        for row, each in enumerate(tokens):
            ids[row, : len(each)], mask[row, : len(each)] = each, 1
        offered = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        feed = {name: offered[name] for name in self._inputs if name in offered}
        return self._session.run([output], feed)[0], mask


def _session(model: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its failures reach us as exceptions
    # Idle threads would otherwise spin, on cores that the worker needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if (os.cpu_count() or 1) <= 2:
        options.intra_op_num_threads = 1  # it would otherwise take both cores at once
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def _tokenizer(path: Path, max_tokens: int | None) -> tuple[Any, int]:
    from tokenizers import Tokenizer

    # Both generations of the library must work, since LiteLLM pins the older. They share the file's terms.
    document = read_json(path)
    max_tokens = min(
        max_tokens or (document.get("truncation") or {}).get("max_length", MAX_TOKENS), MAX_TOKENS
    )
    limit = {"direction": "Right", "max_length": max_tokens, "strategy": "LongestFirst", "stride": 0}
    tokenizer = Tokenizer.from_str(orjson.dumps(document | {"truncation": limit, "padding": None}).decode())
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer, max_tokens
