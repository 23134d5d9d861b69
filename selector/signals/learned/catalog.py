"""The parts of `global.model_catalog` that learned signals read."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from selector.schema.diagnostics import Diagnostics, dotted
from selector.schema.section import Fraction, KeyPath, Label, lower
from selector.signals.base import Block, PrototypeScoring, problems_of
from selector.signals.learned.scorer import Lacking

CATALOG: KeyPath = ("global", "model_catalog")
BlockT = TypeVar("BlockT", bound=Block)
Path = Annotated[str, Field(max_length=4096)]


class Scored(Block):
    prototype_scoring: PrototypeScoring = PrototypeScoring()


class EmbeddingConfig(Scored):
    enable_soft_matching: bool = True
    min_score_threshold: float = 0.5
    top_k: Annotated[int, Field(ge=0)] = 1


class PreferenceModule(Scored):
    use_contrastive: bool = True


class Module(Block):
    enabled: bool = True
    model_id: Path = ""
    model_ref: str | None = None
    threshold: Fraction | None = None


class DomainModule(Module):
    category_mapping_path: Path = ""
    artifact: Path = ""


class PromptGuard(Module):
    jailbreak_mapping_path: Path = ""
    positive_labels: list[str] = Field(default_factory=list)


class FeedbackModule(Module):
    feedback_mapping_path: Path = ""


class ModelPath(Block):
    model_path: Path = ""


class ModalityModule(Block):
    enabled: bool = True
    method: Annotated[Literal["keyword", "classifier", "hybrid", ""], lower] = ""
    classifier: ModelPath = ModelPath()
    keywords: list[Label] = Field(default_factory=list, max_length=256)
    both_keywords: list[Label] = Field(default_factory=list, max_length=256)
    confidence_threshold: Fraction = 0.7
    lower_threshold_ratio: Fraction = 0.7


class Source(Block):
    path: Path
    manifest: Path = "labels.json"


class Metric(Block):
    name: Label
    type: Annotated[Literal["group_margin"], lower] = "group_margin"
    positive_group: Label
    negative_group: Label


class KbEntry(Scored):
    source: Source
    threshold: float = 0.5
    label_thresholds: dict[str, float] = Field(default_factory=dict)
    groups: dict[str, list[str]] = Field(default_factory=dict)
    metrics: list[Metric] = Field(default_factory=list)


class Catalog:
    """Types a block when a signal first needs it, so that a file loads whatever the other blocks hold."""

    def __init__(self, data: Any, diagnostics: Diagnostics) -> None:
        self._data, self._diagnostics = data, diagnostics
        self.read: dict[str, object] = {}  # all that was asked for, which counts towards `policy_version`

    def raw(self, *path: str | int) -> Any:
        data = self._data
        for step in path:
            is_item = isinstance(data, list) and isinstance(step, int)
            data = data[step] if is_item else data.get(step) if isinstance(data, dict) else None
        return data

    def block(self, kind: type[BlockT], *path: str | int) -> BlockT:
        try:
            block = kind.model_validate(self.raw(*path) or {})
        except ValidationError as error:
            for inner, problem in problems_of(error):
                self._diagnostics.warn((*CATALOG, *path, *inner), problem)
            raise Lacking(f"{dotted((*CATALOG, *path))} has a wrong value") from None
        if own := block.model_dump(mode="json", exclude_defaults=True):
            self.read[dotted(path)] = own
        return block

    def model_name(self, module: Module, default_ref: str) -> str:
        """Empty if the module names none."""
        ref = default_ref if module.model_ref is None else module.model_ref
        name = module.model_id or self.raw("system", ref)
        if not module.enabled or not isinstance(name, str) or not name.strip():
            return ""
        self.read[default_ref] = name.strip()
        return name.strip()
