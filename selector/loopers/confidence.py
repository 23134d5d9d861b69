"""`confidence`: a cascade that stops at the first answer which passes its checks."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field
from pydantic_core import to_json

from selector.loopers import prompts, schemas, scores
from selector.loopers.base import (
    Answer,
    BaseLooper,
    ChatCall,
    LooperFailure,
    LooperInput,
    Member,
    Notes,
    Run,
    Steps,
    Verification,
    ask,
)
from selector.loopers.conversation import (
    asking,
    call_for,
    messages_of,
    question_of,
)
from selector.loopers.orders import Order, in_order
from selector.loopers.reply import Reply
from selector.loopers.settings import Block, Labels, OnError, Url
from selector.model.events import Request
from selector.model.specs import Model, admits_data_class, admits_tenant
from selector.schema.section import Count, Fraction, Label, Seconds, lower

Method = Literal["avg_logprob", "margin", "hybrid", "self_verify", "automix_entailment", "json_schema"]
_THRESHOLDS = {
    "avg_logprob": 0.8,
    "margin": 0.5,
    "hybrid": 0.5,
    "self_verify": 0.7,
    "automix_entailment": 0.7,
}
_TOP_LOGPROBS = {"avg_logprob": 0, "margin": 2, "hybrid": 2}


class HybridWeights(Block):
    logprob_weight: Fraction = 0.5
    """This is the weight of the `avg_logprob` measure."""
    margin_weight: Fraction = 0.5
    """This is the weight of the `margin` measure."""


class ConfidenceSettings(Block):
    confidence_method: Method = "avg_logprob"
    """This says how confidence in an answer is measured. `avg_logprob`, `margin` and `hybrid` read token
    probabilities. `self_verify` has the model grade itself, `automix_entailment` asks a verifier, and
    `json_schema` checks only the schema."""
    threshold: Fraction | None = None
    """The first answer with at least this confidence is returned. Without this key it is 0.8 for
    `avg_logprob`, 0.5 for `margin` and `hybrid`, and 0.7 for a grade or a verifier."""
    hybrid_weights: HybridWeights = Field(default_factory=HybridWeights)
    """This says how the method `hybrid` averages its two measures."""
    escalation_order: Order = "size"
    """This is the order in which candidates are tried: by `param_size`, by input price, as declared, or by a
    blend of quality and cheapness (`automix`)."""
    cost_quality_tradeoff: Fraction = 0.3
    """For the order `automix`, this says how much cheapness counts against quality. A high value puts cheap
    models last."""
    token_filter: Literal["all", "tool_call_args"] = "all"
    """With `tool_call_args`, only the tokens of tool arguments are scored, if the answer has any."""
    json_schema: dict[str, Any] | None = None
    """This is a JSON Schema that an answer must satisfy. It is not shown to the model. Without this key, the
    request's `response_format` gives the schema."""
    verifier_server_url: Url | None = None
    """This is the address of the verifier, to whose path `/verify` the question and the answer are sent."""
    verifier_region: Label | None = None
    """This says where the verifier runs. A request that names another region is refused."""
    verifier_tenants: Labels | None = None
    """These are the tenants whose requests the verifier may see. Without this key, it may see all."""
    verifier_data_classes: Annotated[list[Annotated[Label, lower]], Field(max_length=256)] | None = None
    """These are the classes of data that the verifier may see. Without this key, it may see all."""
    verifier_timeout_seconds: Seconds = 60
    """This says how long the verifier may take."""
    max_response_bytes: Count | None = None
    """This is the largest reply that is read from the verifier. Without this key, `max_response_bytes_mb`
    holds."""
    on_error: OnError = "skip"
    """`skip` goes on after a failed call or an answer that cannot be scored. `fail` ends the job."""


class Confidence(BaseLooper[ConfidenceSettings]):
    name = "confidence"
    settings_model = ConfidenceSettings

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        settings = self.settings
        if settings.confidence_method == "automix_entailment" and not settings.verifier_server_url:
            yield ("verifier_server_url",), "is required by automix_entailment"
        if not settings.hybrid_weights.logprob_weight and not settings.hybrid_weights.margin_weight:
            yield ("hybrid_weights",), "needs a weight above 0"
        if settings.json_schema is not None and (fault := schemas.fault_in(settings.json_schema)):
            yield ("json_schema",), fault

    @property
    def has_verifier(self) -> bool:
        return self.settings.confidence_method == "automix_entailment"

    def refusal(self, request: Request) -> str | None:
        settings, schema = self.settings, self._schema(request)
        method, region = settings.confidence_method, (request.region or "").casefold()
        if method == "automix_entailment":
            if region not in ("", (settings.verifier_region or "").casefold()):
                return "The route's verifier is not known to be in the request's region."
            if not admits_tenant(settings.verifier_tenants, request.tenant):
                return "The route's verifier is kept for other tenants."
            if not admits_data_class(settings.verifier_data_classes, request.data_class):
                return "The route's verifier may not see the request's data class."
        if schema is None and method == "json_schema":
            return "This route checks answers against a schema, so the request needs one in response_format."
        if schema is not None and settings.json_schema is None and (fault := schemas.limit_broken_by(schema)):
            return f"The schema in response_format {fault}."
        return super().refusal(request)

    def _schema(self, request: Request) -> Any:
        if self.settings.json_schema is not None:
            return self.settings.json_schema
        wanted = request.response_format or {}
        wrapper = wanted.get("json_schema") if wanted.get("type") == "json_schema" else None
        return wrapper.get("schema") if isinstance(wrapper, dict) else None

    def run(self, inputs: LooperInput) -> Run:
        settings, messages, schema = self.settings, messages_of(inputs), self._schema(inputs.request)
        if schema is not None and settings.json_schema is None and (fault := schemas.fault_in(schema)):
            raise LooperFailure("invalid_schema", f"The schema in response_format {fault}.")
        method, attempts = settings.confidence_method, list[dict[str, Any]]()
        trace: dict[str, Any] = {"method": method, "attempts": attempts}
        if method in _THRESHOLDS:
            trace["threshold"] = self._threshold
        rejected: list[tuple[Reply, str]] = []
        failed: list[Reply] = []
        for member in in_order(inputs.pool, settings.escalation_order, settings.cost_quality_tradeoff):
            top = _TOP_LOGPROBS.get(method)
            reply = yield from ask(
                call_for(
                    inputs, "candidate", member, messages, is_final=True, offers_tools=True, top_logprobs=top
                )
            )
            attempt: dict[str, Any] = {"verdict": "failed", "problem": reply.problem}
            if reply.is_usable:
                attempt = yield from self._judge(member, question_of(messages), reply, schema)
            attempts.append({"model": member.candidate.label} | attempt)
            if attempt["verdict"] == "accepted":
                return Answer(
                    [reply], "accepted", f"{reply.model} passed on attempt {len(attempts)}.", trace=trace
                )
            if settings.on_error == "fail" and not reply.is_usable:
                raise LooperFailure.of(reply, trace)
            if settings.on_error == "fail" and attempt["verdict"] == "unscored":
                raise LooperFailure(
                    "unscored", f"The answer of {reply.model} has no score: {attempt['problem']}.", trace
                )
            if reply.is_usable:
                rejected.append((reply, attempt["verdict"]))
            else:
                failed.append(reply)
        if not rejected:
            raise LooperFailure.of(failed[-1], trace)
        # A doubtful answer that the caller can parse is worth more than a later one that it cannot.
        reply, verdict = ([entry for entry in rejected if entry[1] != "schema_failed"] or rejected)[-1]
        return Answer([reply], verdict, f"No answer passed. This one is from {reply.model}.", True, trace)

    @property
    def _threshold(self) -> float:
        return self.settings.threshold or _THRESHOLDS[self.settings.confidence_method]

    def _judge(self, member: Member, question: str, reply: Reply, schema: Any) -> Steps[dict[str, Any]]:
        try:
            # A schema describes the answer, and a tool call is only a step towards one.
            if (
                schema is not None
                and not reply.tool_calls
                and (keyword := schemas.failed_keyword(schema, reply.content))
            ):
                return {"verdict": "schema_failed", "keyword": keyword}
        except schemas.UncheckableError:
            return {"verdict": "unscored", "problem": "schema_check_unfinished"}
        if self.settings.confidence_method == "json_schema":
            return {"verdict": "accepted"}
        score, problem = yield from self._score(member, question, reply)
        if score is None:
            return {"verdict": "unscored", "problem": problem}
        score = round(score, 6)
        return {"verdict": "accepted" if score >= self._threshold else "below_threshold", "confidence": score}

    def _score(self, member: Member, question: str, reply: Reply) -> Steps[tuple[float | None, str | None]]:
        """The confidence, and what to blame if there is none."""
        settings, method = self.settings, self.settings.confidence_method
        if method in _TOP_LOGPROBS:
            tokens = (
                scores.argument_tokens(reply) if settings.token_filter == "tool_call_args" else reply.tokens
            )
            mix = settings.hybrid_weights.logprob_weight, settings.hybrid_weights.margin_weight
            weights = {"avg_logprob": (1.0, 0.0), "margin": (0.0, 1.0)}.get(method, mix)
            return scores.blend(tokens, *weights), "no_logprobs"
        answer = "\n".join(
            [
                reply.content,
                *(to_json(call.get("function") or call.get("custom")).decode() for call in reply.tool_calls),
            ]
        ).strip()
        if method == "self_verify":
            prompt = prompts.fill(prompts.GRADE, original=question, answer=answer)
            grade = yield from ask(
                ChatCall(
                    "grader", member, asking([], prompt), temperature=0.1, max_tokens=member.budget_for(256)
                )
            )
            return scores.by_grade(grade.content), grade.problem or "unreadable_grade"
        url = urlsplit(settings.verifier_server_url or "")
        url = url._replace(path=url.path.rstrip("/").removesuffix("/verify") + "/verify")
        body = {"question": question, "answer": answer, "threshold": self._threshold}
        verdict = yield from ask(
            Verification(url.geturl(), body, settings.verifier_timeout_seconds, settings.max_response_bytes)
        )
        return verdict.confidence, verdict.problem
