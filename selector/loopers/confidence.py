"""`confidence`: a cascade that stops at the first answer which passes its checks."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field

from selector.config.section import Count, Fraction, Label, Seconds
from selector.events import Request
from selector.loopers.base import BaseLooper, Notes
from selector.loopers.settings import Block, OnError, Url
from selector.policy import Model

Method = Literal["avg_logprob", "margin", "hybrid", "self_verify", "automix_entailment", "json_schema"]


class HybridWeights(Block):
    logprob_weight: Fraction = 0.5
    margin_weight: Fraction = 0.5


class ConfidenceSettings(Block):
    confidence_method: Method = "avg_logprob"
    threshold: Fraction | None = None
    hybrid_weights: HybridWeights = Field(default_factory=HybridWeights)
    escalation_order: Literal["size", "small_to_large", "declared", "cost", "automix"] = "size"
    cost_quality_tradeoff: Fraction = 0.3
    token_filter: Literal["all", "tool_call_args"] = "all"
    json_schema: dict[str, Any] | None = None
    verifier_server_url: Url | None = None
    verifier_region: Label | None = None
    verifier_timeout_seconds: Seconds = 60
    max_response_bytes: Count | None = None
    on_error: OnError = "skip"


class Confidence(BaseLooper[ConfidenceSettings]):
    settings_model = ConfidenceSettings

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        settings = self.settings
        if settings.confidence_method == "automix_entailment" and not settings.verifier_server_url:
            yield ("verifier_server_url",), "is required by automix_entailment"

    def refusal(self, request: Request) -> str | None:
        settings = self.settings
        if settings.confidence_method == "automix_entailment" and request.region not in (
            None,
            settings.verifier_region,
        ):
            return "The route's verifier is not known to be in the request's region."
        return super().refusal(request)
