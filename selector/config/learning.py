"""`global.router.learning` and a decision's `adaptations`: the settings of session protection and of adaptation."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from selector.model.specs import Adaptation, Protection
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import OPTIONAL_PART, KeyPath, NonNegative, Section

Mode = Literal["bypass", "observe", "apply"]
_ACTIVITY = ("bypass", "observe", "apply")
CandidateSet = Literal["decision", "tier", "global"]
# The weight of the price, and the lead that a challenger needs.
_CAUTION = {"decision": (0.04, 0.0), "tier": (0.06, 0.03), "global": (0.10, 0.08)}


class Tuning(Section):
    unhonoured_keys = "progress_gate"
    idle_timeout_seconds: NonNegative = 300.0
    """A session that has been idle for longer than this may move freely. With 0, idleness never frees it."""
    min_turns_before_switch: Annotated[int, Field(ge=0)] = 1
    """A session stays with its model for at least this many turns."""
    switch_margin: NonNegative = 0.05
    """This is added to the lead in score that another model needs in order to take a session over."""
    stability_weight: NonNegative = 1.0
    """This scales how much a long, cached history and earlier switches count against a switch."""


class GlobalProtection(Section):
    unused_keys = "identity"
    enabled: bool = True
    """With `false`, session protection stays off although `learning.enabled` is true."""
    scope: Literal["conversation", "session"] = "conversation"
    """With `conversation`, each `conversation_id` of a session is protected separately, and may move for a
    clear lead. With `session`, the whole session keeps its model."""
    tuning: Tuning = Tuning()
    """This says when a conversation may move to another model."""


class GlobalAdaptation(Section):
    is_open = True
    enabled: bool = True
    """This says whether adaptation is on. Turn it on only if callers send outcomes as feedback, or traffic is
    spread over all of a route's models."""
    mode: Mode = "apply"
    """`apply` lets adaptation overrule the algorithm. `observe` only reports what it would choose, and
    `bypass` turns it off."""
    strategy: Literal["routing_sampling"] = "routing_sampling"
    """This is the method of adaptation. There is only one."""
    candidate_set: CandidateSet = "decision"
    """This sets how much price counts (0.04, 0.06 or 0.10) and the lead that another model needs (0, 0.03 or
    0.08). It never adds models to a route."""


class Learning(Section):
    unhonoured_keys = "state_store"
    enabled: bool = False
    """This turns on session protection, and also adaptation if that block is written."""
    protection: GlobalProtection = GlobalProtection()
    """Session protection keeps a conversation with the model that has served it, unless another is clearly
    better."""
    # Off unless the block is written, since `enabled` alone has always meant session protection alone.
    adaptation: Annotated[GlobalAdaptation | None, OPTIONAL_PART] = None
    """Adaptation learns from callers' feedback which of a route's models suits it, and may overrule the
    algorithm."""

    @model_validator(mode="after")
    def _drop_idle_adaptation(self) -> "Learning":
        """A block that does nothing would still set this section apart from its default, and so move `policy_version`."""
        if self.adaptation and not (self.enabled and self.adaptation.enabled):
            return self.model_copy(update={"adaptation": None})
        return self


class RouteAdaptation(Section):
    is_open = True
    mode: Mode | None = None
    """This is the mode of adaptation on this route. It is never more active than the route's
    `adaptations.mode`."""
    candidate_set: CandidateSet | None = None
    """This replaces the global `candidate_set` on this route."""


class RouteProtection(Section):
    mode: Mode | None = None
    """This is the mode of session protection on this route."""
    switch_margin: NonNegative | None = None
    """This replaces the global `switch_margin` on this route."""
    stability_weight: NonNegative | None = None
    """This replaces the global `stability_weight` on this route."""


class Adaptations(Section):
    mode: Mode = "apply"
    """`apply` lets protection and adaptation change this route's choice. `observe` only reports what they
    would do, and `bypass` turns both off."""
    adaptation: Annotated[RouteAdaptation | None, OPTIONAL_PART] = None
    """These are this route's own settings for adaptation."""
    protection: RouteProtection = RouteProtection()
    """These are this route's own settings for session protection."""


def compile_adaptation(
    learning: Learning,
    adaptations: Adaptations | None,
    priors: dict[str, float],
    path: KeyPath,
    diagnostics: Diagnostics,
) -> Adaptation | None:
    outer, shared, at = adaptations or Adaptations(), learning.adaptation, (*path, "adaptation")
    own = outer.adaptation or RouteAdaptation()
    if shared is None:
        if learning.enabled and own.mode in ("apply", "observe"):
            diagnostics.warn(at, "has no effect until global.router.learning.adaptation is enabled")
        return None
    mode = own.mode or min(outer.mode, shared.mode, key=_ACTIVITY.index)
    if _ACTIVITY.index(mode) > _ACTIVITY.index(outer.mode):
        diagnostics.fault((*at, "mode"), f"cannot be more active than the outer mode, {outer.mode}")
    if mode == "bypass":
        return None
    candidate_set = own.candidate_set or shared.candidate_set
    if candidate_set != "decision":
        diagnostics.warn(
            (*(at if own.candidate_set else ("global", "router", "learning", "adaptation")), "candidate_set"),
            f"{candidate_set} sets the price weight and the margin, but adds no models to a route's own",
        )
    return Adaptation(mode, *_CAUTION[candidate_set], priors)


def compile_protection(
    learning: Learning, adaptations: Adaptations | None, path: KeyPath, diagnostics: Diagnostics
) -> Protection | None:
    outer = adaptations or Adaptations()
    own, tuning = outer.protection, learning.protection.tuning
    mode = own.mode or outer.mode
    if _ACTIVITY.index(mode) > _ACTIVITY.index(outer.mode):
        diagnostics.fault(
            (*path, "protection", "mode"), f"cannot be more active than the outer mode, {outer.mode}"
        )
    if mode == "bypass":
        return None
    if not (learning.enabled and learning.protection.enabled):
        if adaptations is not None and (learning.adaptation is None or own != RouteProtection()):
            diagnostics.warn(
                path, "has no effect until global.router.learning and its protection are enabled"
            )
        return None
    return Protection(
        mode,
        learning.protection.scope,
        tuning.idle_timeout_seconds,
        tuning.min_turns_before_switch,
        tuning.switch_margin if own.switch_margin is None else own.switch_margin,
        tuning.stability_weight if own.stability_weight is None else own.stability_weight,
    )
