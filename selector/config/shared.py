"""The global blocks that only some algorithms read. Each is typed when a route first asks for it,
so a file that uses none of those algorithms loads whatever the blocks hold."""

from copy import deepcopy
from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from selector.algorithms.automix import AutomixSettings
from selector.algorithms.gmtrouter import GmtRouterSettings
from selector.algorithms.hybrid import HybridSettings
from selector.algorithms.router_dc import RouterDcSettings
from selector.algorithms.trained import TrainedSettings
from selector.config.schema import Global
from selector.loopers.settings import LooperIntegration
from selector.schema.diagnostics import Diagnostics, dotted
from selector.schema.section import Count, KeyPath, Section
from selector.schema.typed import SectionT, to_section

_SELECTION, _LOOPER = ("global", "router", "model_selection"), ("global", "integrations", "looper")
_Path = Annotated[str, Field(max_length=4096)]


class Ml(Section):
    is_open = True
    models_path: _Path | None = None
    """This is the folder in which a trained selector with no `pretrained_path` looks for
    `TYPE_model.json`."""
    embedding_dim: Count | None = None
    """This is the length of embedding that every trained artifact must take. An artifact of another length is
    a fault."""
    knn: TrainedSettings = TrainedSettings()
    """These are the defaults for all `knn` routes."""
    kmeans: TrainedSettings = TrainedSettings()
    """These are the defaults for all `kmeans` routes."""
    svm: TrainedSettings = TrainedSettings()
    """These are the defaults for all `svm` routes."""
    mlp: TrainedSettings = TrainedSettings()
    """These are the defaults for all `mlp` routes."""


class ModelSelection(Section):
    is_open = True
    encoder: _Path | None = None
    """This is the model that turns prompts into embeddings, as a Hugging Face name or a folder. Without this
    key, it is the one that the trained artifact names, or else `Xenova/all-MiniLM-L6-v2`."""
    router_dc: RouterDcSettings = RouterDcSettings()
    """These are the defaults for all `router_dc` routes."""
    automix: AutomixSettings = AutomixSettings()
    """These are the defaults for all `automix` routes."""
    hybrid: HybridSettings = HybridSettings()
    """These are the defaults for all `hybrid` routes."""
    gmtrouter: GmtRouterSettings = GmtRouterSettings()
    """These are the defaults for all `gmtrouter` routes."""
    ml: Ml = Ml()
    """These are the defaults for the trained selectors."""


class SharedBlocks:
    """Owns the typed blocks. One that no route asked for is not in `typed`, and not in `policy_version`."""

    def __init__(self, block: Global, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._given: dict[KeyPath, Any] = {
            _SELECTION: block.router.model_selection,
            _LOOPER: block.integrations.looper,
        }
        self.typed: dict[KeyPath, Section] = {}

    @cached_property
    def selection(self) -> ModelSelection:
        return self._type(ModelSelection, _SELECTION)

    @cached_property
    def looper(self) -> LooperIntegration:
        return self._type(LooperIntegration, _LOOPER)

    def looper_if_read(self) -> LooperIntegration | None:
        return self.looper if _LOOPER in self.typed else None

    def defaults_of(self, algorithm: str) -> Section | None:
        if algorithm in Ml.model_fields or algorithm in ModelSelection.model_fields:
            holder = self.selection.ml if algorithm in Ml.model_fields else self.selection
            defaults: Section = getattr(holder, algorithm)
            return defaults
        return None

    def list_unread(self) -> None:
        for path, given in self._given.items():
            if given is not None and path not in self.typed:
                self._diagnostics.unused.add(dotted(path))
                self._diagnostics.ignored.add(path)

    def _type(self, kind: type[SectionT], path: KeyPath) -> SectionT:
        self.typed[path] = typed = (
            to_section(kind, deepcopy(self._given[path] or {}), self._diagnostics, path) or kind()
        )
        return typed
