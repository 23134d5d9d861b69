"""`remom`: rounds of parallel answers, each round reading the last, and then one synthesis."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from selector.config.section import Count, Label, Seconds
from selector.loopers.base import BaseLooper, Notes
from selector.loopers.settings import Block, OnError, Temperature, Text
from selector.policy import Model


class RemomSettings(Block):
    breadth_schedule: list[Annotated[int, Field(ge=1, le=256)]] = Field(min_length=1, max_length=32)
    model_distribution: Literal["weighted", "equal", "round_robin", "first_only"] = "weighted"
    temperature: Temperature = 1.0
    shuffle_seed: int = 42
    compaction_strategy: Literal["full", "last_n_tokens"] = "full"
    compaction_tokens: Count = 1000
    include_reasoning: bool = False
    include_intermediate_responses: bool = True
    synthesis_model: Label | None = None
    synthesis_template: Text | None = None
    max_concurrent: Count | None = None
    min_successful_responses: Count | None = None
    max_responses_per_round: Count | None = None
    max_completion_tokens: Count | None = None
    round_timeout_seconds: Seconds | None = None
    on_error: OnError = "skip"


class Remom(BaseLooper[RemomSettings]):
    settings_model = RemomSettings
    drops_tools = True

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        if refs and self.settings.synthesis_model not in (None, *refs):
            yield ("synthesis_model",), "should be one of the route's modelRefs"

    def named_models(self) -> Notes:
        if self.settings.synthesis_model:
            yield ("synthesis_model",), self.settings.synthesis_model
