"""What passes between the engine and the slow work that it never does itself."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from selector.model.decision import JobModels
from selector.model.events import SignalResults
from selector.model.fail_fast import Items

FallbackReason = Literal[
    "selector_unavailable",
    "selector_timeout",
    "selector_invocation_failed",
    "selector_invalid_output",
    "selector_undeclared_candidate",
]


class JobOutput(BaseModel):
    """What a job produced for a selection that waited for it: signals for the rules, and then one thing for the algorithm."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    embedding: Items[float] | None = Field(None, repr=False)
    chosen: Annotated[str, Field(max_length=256)] | None = None
    failure: FallbackReason | None = None
    signals: SignalResults | None = None
    guard_signals: SignalResults | None = None

    @property
    def has_only_signals(self) -> bool:
        """The algorithm may then still need a job of its own."""
        return (
            self.signals is not None
            and self.embedding is None
            and self.chosen is None
            and self.failure is None
        )

    def after(self, earlier: "JobOutput | None") -> "JobOutput":
        """With the signals of the request's earlier job."""
        if earlier is None or earlier.signals is None:
            return self
        return self.model_copy(update={"signals": earlier.signals, "guard_signals": earlier.guard_signals})


class NeedsJob(Exception):
    """The selection needs slow work first. Nothing has changed; route it again with the `JobOutput`."""

    def __init__(
        self,
        step: Literal["embed", "prompt", "signals"],
        job_models: JobModels | None = None,
        kinds: Iterable[str] = (),
        guard_kinds: Iterable[str] = (),
    ) -> None:
        # The types of signal that the rules and the guards need.
        self.kinds, self.guard_kinds = frozenset(kinds), frozenset(guard_kinds)
        self.step = step
        self.job_models = job_models
        # The pipeline fills these in.
        self.recipe, self.route = "", ""
