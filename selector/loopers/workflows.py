"""`workflows`: steps in sequence, set by the config or by a planner, and then a synthesis."""

from collections.abc import Mapping, Sequence

from selector.loopers.base import BaseLooper, Notes
from selector.loopers.plans import WorkflowsSettings, static_plan, step_faults
from selector.policy import Model


class Workflows(BaseLooper[WorkflowsSettings]):
    settings_model = WorkflowsSettings

    def faults(self, refs: Sequence[str], models: Mapping[str, Model]) -> Notes:
        if self.settings.mode == "static":
            for path, message in step_faults(static_plan(self.settings).steps, refs, self.settings):
                yield ("roles", *path), message

    def warnings(self) -> Notes:
        if self.settings.mode == "dynamic" and self.settings.roles:
            yield ("roles",), "is not read with mode: dynamic"

    def named_models(self) -> Notes:
        settings = self.settings
        if settings.final.model:
            yield ("final", "model"), settings.final.model
        if settings.mode == "static":
            for position, role in enumerate(settings.roles):
                for index, name in enumerate(role.models):
                    yield ("roles", position, "models", index), name
        elif settings.planner.model:
            yield ("planner", "model"), settings.planner.model
