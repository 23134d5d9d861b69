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
    """This says how examples are condensed and scored."""


class EmbeddingConfig(Scored):
    enable_soft_matching: bool = True
    """With `true`, if no `embedding` signal reaches its own threshold, those that reach `min_score_threshold`
    match."""
    min_score_threshold: float = 0.5
    """This is the threshold for such a soft match, and for a signal that has no threshold of its own."""
    top_k: Annotated[int, Field(ge=0)] = 1
    """This says how many of the best `embedding` signals can match at once. With 0, all can."""


class PreferenceModule(Scored):
    use_contrastive: bool = True
    """With `true`, the encoder compares the prompt with each preference. With `false`, the signals are
    unknown."""


class Module(Block):
    enabled: bool = True
    """With `false`, the classifier is not used."""
    model_id: Path = ""
    """This is the classifier's folder or its Hugging Face name."""
    model_ref: str | None = None
    """This is the key under `global.model_catalog.system` that names the classifier, if `model_id` does
    not."""
    threshold: Fraction | None = None
    """This is the probability at which a label matches. Each type of signal has a default of its own."""


class DomainModule(Module):
    category_mapping_path: Path = ""
    """This is a JSON file that names the classifier's labels, if the model does not name them itself."""
    artifact: Path = ""
    """This is a file that `selector train --domains` wrote, which fits the domains to your own labelled
    prompts."""


class PromptGuard(Module):
    jailbreak_mapping_path: Path = ""
    """This is a JSON file that names the classifier's labels, if the model does not name them itself."""
    positive_labels: list[str] = Field(default_factory=list)
    """These are the labels that mean an attack. Without this key, they are `jailbreak` and `injection`."""


class FeedbackModule(Module):
    feedback_mapping_path: Path = ""
    """This is a JSON file that names the classifier's labels, if the model does not name them itself."""


class ModelPath(Block):
    model_path: Path = ""
    """This is the classifier's folder or its Hugging Face name."""


class ModalityModule(Block):
    enabled: bool = True
    """With `false`, `modality` signals are not computed."""
    method: Annotated[Literal["keyword", "classifier", "hybrid", ""], lower] = ""
    """This says whether keywords, a classifier or both decide. Without this key, it is `hybrid` if there are
    keywords."""
    classifier: ModelPath = ModelPath()
    """This is the classifier that tells text from images."""
    keywords: list[Label] = Field(default_factory=list, max_length=256)
    """These are words that show that a prompt asks for an image."""
    both_keywords: list[Label] = Field(default_factory=list, max_length=256)
    """These are words that show that such a prompt also asks for text."""
    confidence_threshold: Fraction = 0.7
    """For `hybrid`, the classifier overrules the keywords when its probability reaches this times
    `lower_threshold_ratio`."""
    lower_threshold_ratio: Fraction = 0.7
    """For `hybrid`, this is the factor by which `confidence_threshold` is multiplied."""


class Source(Block):
    path: Path
    """This is the knowledge base's folder, relative to the policy."""
    manifest: Path = "labels.json"
    """This is the JSON file in that folder, which holds the examples for each label."""


class Metric(Block):
    name: Label
    """This is the name by which a projection reads the metric."""
    type: Annotated[Literal["group_margin"], lower] = "group_margin"
    """This is the kind of metric. It is one group's score less another's."""
    positive_group: Label
    """This is the group whose score is added."""
    negative_group: Label
    """This is the group whose score is subtracted."""


class KbEntry(Scored):
    source: Source
    """This says where the file of examples is."""
    threshold: float = 0.5
    """This is the score at which a label matches."""
    label_thresholds: dict[str, float] = Field(default_factory=dict)
    """This maps a label to a threshold of its own."""
    groups: dict[str, list[str]] = Field(default_factory=dict)
    """This maps the name of each group to its labels. A group scores as its best label does."""
    metrics: list[Metric] = Field(default_factory=list)
    """These are numbers that projections can read, beside the built-in `best_score` and
    `best_matched_score`."""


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
