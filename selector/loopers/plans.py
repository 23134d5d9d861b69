"""A workflow's settings, and the plan that comes from them or from a planner."""

from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from selector.loopers.base import Notes
from selector.loopers.conversation import json_object_in
from selector.loopers.settings import Block, Labels, OnError, Temperature, Text
from selector.model.fail_fast import Items
from selector.schema.diagnostics import dotted
from selector.schema.section import Count, KeyPath, Label, Seconds


class Role(Block):
    name: Label
    """This is the step's name. Its id is this name in lower case, with hyphens for spaces and underscores."""
    models: Labels
    """These are the models that work on the step together. Each must be in the route's `modelRefs`."""
    prompt: Text = ""
    """This says what the step's models are told to do."""
    access_list: Labels | None = None
    """These are the ids of the earlier steps whose output this step sees. Without this key it sees all, and
    with an empty list it sees none."""


class Final(Block):
    model: Label | None = None
    """This is the model that writes the answer. Without this key, it is the plan's choice, the planner, or
    the first model that answered."""
    prompt: Text = ""
    """This says what that model is told to do."""


class Planner(Block):
    model: Label | None = None
    """This is the model that writes the plan. Without this key, it is the first candidate."""
    max_completion_tokens: Count = 2048
    """This is the output budget for the plan."""


class WorkflowsSettings(Block):
    mode: Literal["static", "dynamic"] = "static"
    """With `static`, each of the `roles` is a step. With `dynamic`, a planner writes the steps for each
    request."""
    template: Label = "micro_agent"
    """This is a label, which has no effect."""
    roles: list[Role] = Field(default_factory=list)
    """These are the steps of a static workflow, in order."""
    final: Final = Field(default_factory=Final)
    """This is the call that writes the answer after the last step."""
    planner: Planner = Field(default_factory=Planner)
    """This is the call that writes the plan of a dynamic workflow."""
    max_steps: Annotated[int, Field(ge=1, le=64)] = 3
    """This is the most steps that a plan may have."""
    max_parallel: Annotated[int, Field(ge=1, le=64)] = 2
    """This is the most models that one step may have."""
    max_completion_tokens: Count | None = None
    """This is the output budget of the calls. Without this key, the request's is used."""
    round_timeout_seconds: Seconds | None = None
    """This says how long one step may take."""
    min_successful_responses: Count | None = None
    """A step ends once this many of its models have answered. Without this key, it waits for all."""
    temperature: Temperature | None = None
    """This is the temperature of the calls. Without this key, the request's is used."""
    include_intermediate_responses: bool = True
    """This says whether the result's `trace` holds each step's answers."""
    on_error: OnError = "fail"
    """`fail` ends the job at the first failure. `skip` goes on, replaces a bad plan by one step, and returns
    the last step's answer if the final call fails."""


def step_id(name: str) -> str:
    return name.strip().lower().replace(" ", "-").replace("_", "-")


def entry_id(entry: str) -> str:
    """An access list's entry as ids are spelt. A model's name keeps its own spelling."""
    step, colon, rest = entry.partition(":")
    return step_id(step) + colon + rest.strip()


class Step(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # planners number their steps

    id: Label
    role: Label | None = None
    models: Labels
    prompt: Text = ""
    access_list: Labels | None = None

    def output_ids(self) -> list[str]:
        return [f"{step_id(self.id)}:{index}:{model}" for index, model in enumerate(self.models)]

    def may_read(self, output_id: str) -> bool:
        if self.access_list is None:
            return True
        return not {output_id, output_id.partition(":")[0]}.isdisjoint(map(entry_id, self.access_list))


class Plan(BaseModel):
    steps: Items[Step]
    final: Final | None = None


def static_plan(settings: WorkflowsSettings) -> Plan:
    return Plan(
        steps=[
            Step(
                id=role.name,
                role=role.name,
                models=role.models,
                prompt=role.prompt,
                access_list=role.access_list,
            )
            for role in settings.roles
        ]
    )


def step_faults(steps: Sequence[Step], workers: Collection[str], settings: WorkflowsSettings) -> Notes:
    """Paths start at a step's position. No message quotes the plan, which a model may have written."""
    if not 1 <= len(steps) <= settings.max_steps:
        yield (), f"should have 1 to {settings.max_steps} steps (max_steps)"
    earlier: set[str] = set()
    for position, step in enumerate(steps[: settings.max_steps]):
        here: KeyPath = (position,)
        if not step_id(step.id) or ":" in step.id or step_id(step.id) in earlier:
            yield here, "needs a name of its own, without a colon"
        if not 1 <= len(step.models) <= settings.max_parallel:
            yield (*here, "models"), f"should have 1 to {settings.max_parallel} models (max_parallel)"
        for index, model in enumerate(step.models):
            if workers and model not in workers:
                yield (*here, "models", index), "should be one of the route's modelRefs"
        for index, entry in enumerate(step.access_list or ()):
            if entry_id(entry) not in earlier:
                yield (*here, "access_list", index), "should name an earlier step, or step:index:model"
        earlier.update([step_id(step.id), *step.output_ids()])


def read_plan(text: str, workers: Sequence[str], planner: str, settings: WorkflowsSettings) -> Plan | str:
    """A planner's plan, or what is wrong with it."""
    try:
        plan = Plan.model_validate(json_object_in(text))
    except ValidationError:
        return "it is not a JSON object with a list of steps, each with an id and models"
    for path, message in step_faults(plan.steps, workers, settings):
        return f"{dotted(('steps', *path))} {message}"
    if not settings.final.model and plan.final and plan.final.model not in (None, planner, *workers):
        return "final.model should be one of the route's modelRefs"
    return plan
