"""`fusion`: a panel answers, and a judge compares the answers and writes the final one."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_json

from selector.loopers import prompts
from selector.loopers.base import (
    Answer,
    BaseLooper,
    ChatCall,
    LooperFailure,
    LooperInput,
    Member,
    Message,
    Notes,
    Round,
    Run,
    ask,
    raise_first_failure,
)
from selector.loopers.conversation import (
    asking,
    call_for,
    json_object_in,
    messages_of,
    question_of,
    with_contract,
)
from selector.loopers.reply import Reply
from selector.loopers.settings import Block, Labels, OnError, Temperature, Text
from selector.model.content import KNOWN_CAPABILITIES
from selector.model.specs import Model
from selector.schema.section import Count, Label, Seconds

_FINDINGS = ("consensus", "contradictions", "partial_coverage", "unique_insights", "blind_spots")
_PLACEHOLDERS = {
    "analysis_template": {"original", "responses"},
    "synthesis_template": {"original", "responses", "analysis"},
}


class Override(Block):
    model: Label
    """This is the model of the panel that these settings are for."""
    temperature: Temperature | None = None
    """This is the temperature of this model's call."""
    max_completion_tokens: Count | None = None
    """This is the output budget of this model's call."""


class Grounding(Block):
    unused_keys = "reference policy min_score min_keep nli_contradiction_penalty on_error"

    enabled: bool = False
    """Grounding is not carried out, and `true` gives a warning that says so."""


class FusionSettings(Block):
    model: Label | None = None
    """This is the judge, which writes the final answer. Without this key, it is the first model of the panel
    that can be called."""
    analysis_models: Labels = Field(default_factory=list)
    """This is the panel, whose models each answer the request. Without this key, the panel is the route's
    `modelRefs`."""
    analysis_mode: Literal["separate", "one_call", "none"] = "separate"
    """With `separate`, the judge compares the answers in a call of its own. With `one_call` it compares and
    answers at once, and with `none` it only answers."""
    analysis_overrides: list[Override] = Field(default_factory=list)
    """These are settings for single models of the panel."""
    max_concurrent: Count | None = None
    """This is the most calls that are open at once. Without this key, the whole panel is called together."""
    min_successful_responses: Count | None = None
    """This is the quorum, which is how many answers the judge needs. The other calls are then cancelled.
    Without this key, it is the whole panel."""
    temperature: Temperature | None = None
    """This is the temperature of the calls. Without this key, the request's is used."""
    max_completion_tokens: Count | None = None
    """This is the output budget of the calls. Without this key, the request's is used."""
    round_timeout_seconds: Seconds | None = None
    """This says how long the panel may take."""
    on_error: OnError = "skip"
    """`skip` goes on after a failed call, and `fail` ends the job at the first one."""
    quorum_failure_policy: Literal["fail", "fallback"] = "fail"
    """This says what happens when too few models answer. `fail` ends the job, and `fallback` calls
    `quorum_fallback_target`."""
    quorum_fallback_target: Label | None = None
    """This is a model outside the panel, which answers alone when there is no quorum."""
    analysis_template: Text | None = None
    """This is your own prompt for the comparison, in which `{{original}}` and `{{responses}}` are filled
    in."""
    synthesis_template: Text | None = None
    """This is your own prompt for the final answer, in which `{{original}}`, `{{responses}}` and
    `{{analysis}}` are filled in."""
    include_analysis: bool = True
    """This says whether the result's `trace` holds the judge's comparison."""
    include_intermediate_responses: bool = True
    """This says whether the result's `trace` holds the panel's answers."""
    judge_prompt_version: Label = "fusion-v1"
    """This is a label that is copied to the result's `trace`."""
    grounding: Grounding = Field(default_factory=Grounding)
    """This block is accepted for compatibility, and is not carried out."""


class Fusion(BaseLooper[FusionSettings]):
    name = "fusion"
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
        for key, known in _PLACEHOLDERS.items():
            for name in sorted(prompts.placeholders(getattr(self.settings, key) or "") - known):
                yield (key,), f"{{{{{name}}}}} is not one of its placeholders, and is sent as it stands"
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

    def can_run_without(self, absent: set[str], pool: set[str]) -> bool:
        settings, panel = self.settings, set(self.settings.analysis_models) or pool
        quorum = settings.min_successful_responses or len(panel)
        return not absent or (settings.model not in absent and len(panel - absent) >= quorum)

    def run(self, inputs: LooperInput) -> Run:
        settings, messages = self.settings, messages_of(inputs)
        names = dict.fromkeys(settings.analysis_models or [member.name for member in inputs.pool])
        panel = [inputs.member(name) for name in names if inputs.has(name)]
        quorum, is_strict = settings.min_successful_responses or len(names), settings.on_error == "fail"
        replies: list[Reply] = []
        # Nothing is spent on a quorum that cannot be met, before the round or during it.
        if quorum <= len(panel):
            calls = [self._call(inputs, "panel", member, messages) for member in panel]
            needs_all = is_strict or quorum == len(panel)
            replies = yield Round(
                calls, settings.max_concurrent, quorum, settings.round_timeout_seconds, needs_all
            )
        if is_strict:
            raise_first_failure(replies)
        usable = [reply for reply in replies if reply.is_usable]
        trace: dict[str, Any] = {
            "quorum": quorum,
            "answered": [reply.model for reply in usable],
            "judge_prompt_version": settings.judge_prompt_version,
        }
        if len(usable) < quorum:
            causes = ", ".join(dict.fromkeys(reply.problem or "" for reply in replies if reply.has_failed))
            message = f"{len(usable)} of the {quorum} answers needed came in{causes and f' ({causes})'}."
            return (yield from self._fall_back(inputs, message, trace))
        judge = inputs.member(settings.model) if settings.model else panel[0]
        texts = {
            "original": question_of(messages),
            "responses": prompts.listed(
                (f"Attempt {n} ({reply.model})", reply.content) for n, reply in enumerate(usable, 1)
            ),
        }
        shown: dict[str, Any] = {}
        if settings.include_intermediate_responses:
            shown["responses"] = [{"model": reply.model, "content": reply.content} for reply in usable]
        analysis, built_in = (
            None,
            prompts.JUDGE_IN_ONE_CALL if settings.analysis_mode == "one_call" else prompts.JUDGE,
        )
        if settings.analysis_mode == "separate":
            prompt = prompts.fill(_template(settings.analysis_template, prompts.ANALYSE), **texts)
            reply = yield from ask(self._call(inputs, "analysis", judge, asking(messages, prompt)))
            if (analysis := _diagnostics(reply)) is None:
                trace["analysis_problem"] = reply.problem or "unreadable"
            else:
                built_in = prompts.JUDGE_WITH_ANALYSIS
                shown |= {"analysis": analysis} if settings.include_analysis else {}
        compared = to_json(analysis).decode() if analysis else "(none)"
        prompt = prompts.fill(_template(settings.synthesis_template, built_in), analysis=compared, **texts)
        reply = yield from ask(
            self._call(inputs, "synthesis", judge, asking(messages, with_contract(prompt, inputs)))
        )
        if not reply.is_usable:
            raise LooperFailure.of(reply, trace)
        return Answer(
            [reply],
            "synthesized",
            f"{reply.model} judged {len(usable)} of {len(names)} answers.",
            False,
            trace,
            shown,
        )

    def _fall_back(self, inputs: LooperInput, message: str, trace: dict[str, Any]) -> Run:
        if not (target := self.settings.quorum_fallback_target) or not inputs.has(target):
            raise LooperFailure("no_quorum", message, trace)
        reply = yield from ask(self._call(inputs, "fallback", inputs.member(target), messages_of(inputs)))
        if not reply.is_usable:
            raise LooperFailure.of(reply, trace)
        return Answer([reply], "quorum_fallback", f"{message} {target} answered alone.", True, trace)

    def _call(self, inputs: LooperInput, role: str, member: Member, messages: list[Message]) -> ChatCall:
        temperature, max_tokens = self.settings.temperature, self.settings.max_completion_tokens
        for override in self.settings.analysis_overrides if role == "panel" else ():
            if override.model == member.name:
                temperature = temperature if override.temperature is None else override.temperature
                max_tokens = override.max_completion_tokens or max_tokens
        is_final = role in ("synthesis", "fallback")
        return call_for(
            inputs,
            role,
            member,
            messages,
            is_final=is_final,
            keeps_format=role == "panel",
            temperature=temperature,
            max_tokens=max_tokens,
            offers_tools=is_final,
        )


def _template(custom: str | None, built_in: str) -> str:
    """One with no placeholder would hide the panel from the judge, so it adds to ours."""
    if custom and prompts.placeholders(custom) & _PLACEHOLDERS["synthesis_template"]:
        return custom
    return f"{built_in}\n\n{custom or ''}"


def _diagnostics(reply: Reply) -> dict[str, list[str]] | None:
    found = json_object_in(reply.content) or {}
    lists = {key: found[key] for key in _FINDINGS if isinstance(found.get(key), list)}
    return {
        key: [item if isinstance(item, str) else to_json(item).decode() for item in items]
        for key, items in lists.items()
    } or None
