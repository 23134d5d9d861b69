"""`fusion`: a panel answers, and a judge compares the answers and writes the final one."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import Field

from selector.config.section import Count, Label, Seconds
from selector.content import KNOWN_CAPABILITIES
from selector.loopers.base import BaseLooper, Notes
from selector.loopers.settings import Block, Labels, OnError, Temperature, Text
from selector.policy import Model


class Override(Block):
    model: Label
    temperature: Temperature | None = None
    max_completion_tokens: Count | None = None


class Grounding(Block):
    unused_keys = "reference policy min_score min_keep nli_contradiction_penalty on_error"

    enabled: bool = False


class FusionSettings(Block):
    model: Label | None = None
    analysis_models: Labels = Field(default_factory=list)
    analysis_mode: Literal["separate", "one_call", "none"] = "separate"
    analysis_overrides: list[Override] = Field(default_factory=list)
    max_concurrent: Count | None = None
    min_successful_responses: Count | None = None
    temperature: Temperature | None = None
    max_completion_tokens: Count | None = None
    round_timeout_seconds: Seconds | None = None
    on_error: OnError = "skip"
    quorum_failure_policy: Literal["fail", "fallback"] = "fail"
    quorum_fallback_target: Label | None = None
    analysis_template: Text | None = None
    synthesis_template: Text | None = None
    include_analysis: bool = True
    include_intermediate_responses: bool = True
    judge_prompt_version: Label = "fusion-v1"
    grounding: Grounding = Field(default_factory=Grounding)


class Fusion(BaseLooper[FusionSettings]):
    settings_model = FusionSettings

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        settings = self.settings
        panel, target = set(settings.analysis_models or refs), settings.quorum_fallback_target
        if panel and (settings.min_successful_responses or 0) > len(panel):
            yield ("min_successful_responses",), f"is more than the panel's {len(panel)} models"
        for position, override in enumerate(settings.analysis_overrides):
            if panel and override.model not in panel:
                yield ("analysis_overrides", position, "model"), "is not on the panel"
        if settings.analysis_template and settings.analysis_mode != "separate":
            yield ("analysis_template",), "is read only with analysis_mode: separate"
        if (settings.quorum_failure_policy == "fallback") != bool(target):
            yield ("quorum_fallback_target",), "and quorum_failure_policy: fallback need each other"
        if target in panel:
            yield ("quorum_fallback_target",), "should be a model outside the panel"
        elif target and target in models and (offered := models[target].capabilities) is not None:
            needed = {need for name in panel & models.keys() for need in models[name].capabilities or ()}
            if missing := sorted((needed & KNOWN_CAPABILITIES) - offered):
                yield ("quorum_fallback_target",), f"lacks the panel's capabilities: {', '.join(missing)}"

    def warnings(self) -> Notes:
        if self.settings.grounding.enabled:
            yield (
                ("grounding", "enabled"),
                "is accepted but not honoured: the judge sees every answer, unscored",
            )

    def named_models(self) -> Notes:
        for key in ("model", "quorum_fallback_target"):
            if name := getattr(self.settings, key):
                yield (key,), name
        for position, name in enumerate(self.settings.analysis_models):
            yield ("analysis_models", position), name
