"""`remom`: rounds of parallel answers, each round reading the last, and then one synthesis."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Annotated, Literal

from pydantic import Field

from selector.loopers import prompts
from selector.loopers.base import (
    Answer,
    BaseLooper,
    LooperFailure,
    LooperInput,
    Message,
    Notes,
    Round,
    Run,
    raise_first_failure,
)
from selector.loopers.conversation import (
    asking,
    call_for,
    messages_of,
    question_of,
    with_contract,
)
from selector.loopers.orders import Distribution, distribute
from selector.loopers.reply import Reply
from selector.loopers.settings import Block, OnError, Temperature, Text
from selector.loopers.template import compile_template
from selector.model.specs import Model
from selector.schema.section import Count, Label, Seconds

_SAMPLE = {"OriginalContent": "", "ReferenceResponses": [{"Content": "", "Reasoning": "", "Model": ""}]}
_BYTES_PER_TOKEN = 4


class RemomSettings(Block):
    breadth_schedule: list[Annotated[int, Field(ge=1, le=256)]] = Field(min_length=1, max_length=32)
    """This is the number of calls in each round, such as `[3, 2]`. A final round of one call is always
    added."""
    model_distribution: Distribution = "weighted"
    """This says how a round's calls are shared among the candidates. `weighted` goes by each candidate's
    `weight`."""
    temperature: Temperature = 1.0
    """This is the temperature of the calls."""
    shuffle_seed: int = 42
    """This seeds the order in which a round is shown the answers of the round before."""
    compaction_strategy: Literal["full", "last_n_tokens"] = "full"
    """`full` passes whole answers on to the next round. `last_n_tokens` passes on only the end of each."""
    compaction_tokens: Count = 1000
    """This says how much of each answer `last_n_tokens` keeps, at four bytes a token."""
    include_reasoning: bool = False
    """This says whether a model's reasoning is passed on with its answer."""
    include_intermediate_responses: bool = True
    """This says whether the result's `trace` holds each round's answers."""
    synthesis_model: Label | None = None
    """This is the candidate that serves the final round. Without this key, `model_distribution` chooses
    it."""
    synthesis_template: Text | None = None
    """This is your own prompt for every round after the first, in a subset of Go's template language."""
    max_concurrent: Count | None = None
    """This is the most calls that are open at once. Without this key, a round's calls are made together."""
    min_successful_responses: Count | None = None
    """A round ends once it has this many answers. Without this key, it waits for all."""
    max_responses_per_round: Count | None = None
    """This is the most answers that are passed on to the next round. Without this key, all are."""
    max_completion_tokens: Count | None = None
    """This is the output budget of the calls."""
    round_timeout_seconds: Seconds | None = None
    """This says how long one round may take."""
    on_error: OnError = "skip"
    """`skip` goes on after a failed call, and returns an earlier answer if a later round gives none. `fail`
    ends the job."""


class Remom(BaseLooper[RemomSettings]):
    name = "remom"
    settings_model = RemomSettings
    drops_tools = True

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        if refs and self.settings.synthesis_model not in (None, *refs):
            yield ("synthesis_model",), "should be one of the route's modelRefs"
        try:
            compile_template(self.settings.synthesis_template or "", _SAMPLE)
        except ValueError as error:
            yield ("synthesis_template",), str(error)

    def named_models(self) -> Notes:
        if self.settings.synthesis_model:
            yield ("synthesis_model",), self.settings.synthesis_model

    def run(self, inputs: LooperInput) -> Run:
        settings, original = self.settings, messages_of(inputs)
        messages, rounds = original, list[list[Reply]]()
        for breadth in settings.breadth_schedule:
            replies = yield self._round(inputs, messages, breadth, is_final=False)
            usable = [reply for reply in replies if reply.is_usable]
            if settings.on_error == "fail":
                raise_first_failure(replies)
            if not usable:
                return self._fall_back(rounds, replies[0])
            usable.sort(key=lambda reply: -len(reply.content.encode()))
            Random(settings.shuffle_seed).shuffle(usable)
            rounds.append(usable[: settings.max_responses_per_round])
            messages = asking(
                original, with_contract(self._prompt(question_of(original), rounds[-1]), inputs)
            )
        (reply,) = yield self._round(inputs, messages, 1, is_final=True)
        if not reply.is_usable:
            return self._fall_back(rounds, reply)
        return self._answer(
            reply, rounds, "synthesized", f"{reply.model} wrote the answer in round {len(rounds) + 1}."
        )

    def _round(self, inputs: LooperInput, messages: list[Message], breadth: int, is_final: bool) -> Round:
        settings = self.settings
        members = distribute(inputs.pool, breadth, settings.model_distribution, settings.shuffle_seed)
        if is_final and settings.synthesis_model:
            members = [inputs.member(settings.synthesis_model)]
        calls = [
            call_for(
                inputs,
                "synthesis" if is_final else "worker",
                member,
                messages,
                is_final=is_final,
                keeps_format=True,
                temperature=settings.temperature,
                max_tokens=settings.max_completion_tokens,
                reasoning_suffices=settings.include_reasoning and not is_final,
            )
            for member in members
        ]
        enough, timeout_s = settings.min_successful_responses, settings.round_timeout_seconds
        return Round(calls, settings.max_concurrent, enough, timeout_s, settings.on_error == "fail")

    def _compact(self, text: str) -> str:
        if self.settings.compaction_strategy == "full":
            return text
        return text.encode()[-_BYTES_PER_TOKEN * self.settings.compaction_tokens :].decode(errors="ignore")

    def _prompt(self, question: str, replies: list[Reply]) -> str:
        references = [
            {
                "Content": self._compact(reply.content),
                "Reasoning": self._compact(reply.reasoning) if self.settings.include_reasoning else "",
                "Model": reply.model,
            }
            for reply in replies
        ]
        template = self.settings.synthesis_template or ""
        if "{{" in template:
            return compile_template(template, _SAMPLE)(
                {"OriginalContent": question, "ReferenceResponses": references}
            )
        attempts = prompts.listed(
            (
                f"Attempt {number}",
                (f"Reasoning: {entry['Reasoning']}\nAnswer: " if entry["Reasoning"] else "")
                + entry["Content"],
            )
            for number, entry in enumerate(references, 1)
        )
        return prompts.fill(f"{prompts.REFINE}\n\n{template}", original=question, responses=attempts)

    def _fall_back(self, rounds: list[list[Reply]], failed: Reply) -> Answer:
        earlier = [reply for replies in reversed(rounds) for reply in replies if reply.content.strip()]
        if self.settings.on_error == "fail" or not earlier:
            raise LooperFailure.of(failed)
        message = f"Round {len(rounds) + 1} gave nothing ({failed.problem}). This is an earlier answer."
        return self._answer(earlier[0], rounds, "earlier_round", message)

    def _answer(self, reply: Reply, rounds: list[list[Reply]], reason: str, message: str) -> Answer:
        trace = {"rounds": [[kept.model for kept in replies] for replies in rounds]}
        texts = [
            {"round": number, "model": kept.model, "content": kept.content}
            for number, replies in enumerate(rounds, 1)
            for kept in replies
        ]
        shown = {"responses": texts} if self.settings.include_intermediate_responses else {}
        return Answer([reply], reason, message, reason != "synthesized", trace, shown)
