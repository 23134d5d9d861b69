"""The policies that the runner's jobs were started under."""

import asyncio
from contextlib import suppress

from selector import Policy
from selector.loopers.base import Member
from selector.model.bounded import BoundedDict
from selector.model.decision import Choice
from selector.pipeline.routing import Router
from selector.policy import Route
from streams.wire.job_headers import JobHeader

_MAX_KEPT = 4
_CATCH_UP_S = 5.0


class Policies:
    """Owns the last few policies. A worker and its runner each follow the file, so either can be ahead for a moment."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reload_error: str | None = None
        self.reload_asked = asyncio.Event()
        self._by_version: BoundedDict[str, Policy] = BoundedDict(_MAX_KEPT)
        self._by_version.put(policy.version, policy)
        self._routers: BoundedDict[Policy, Router] = BoundedDict(_MAX_KEPT)
        self._looked_for: BoundedDict[str, asyncio.Event] = BoundedDict(16 * _MAX_KEPT)

    def router(self, policy: Policy) -> Router:
        if policy not in self._routers:
            self._routers.put(policy, Router(policy))
        return self._routers[policy]

    async def adopt(self, policy: Policy) -> None:
        self.policy = policy
        self._by_version.put_last(policy.version, policy)
        for looked in self._looked_for.values():
            looked.set()

    async def route_of(self, job_header: JobHeader) -> tuple[Policy, Route | None]:
        """Under the job's own policy if that is to be had, and otherwise under the newest."""
        if (version := job_header.policy_version) not in self._by_version:
            if version not in self._looked_for:
                self._looked_for.put(version, asyncio.Event())
                self.reload_asked.set()
            looked = self._looked_for[version]
            with suppress(TimeoutError):
                await asyncio.wait_for(looked.wait(), _CATCH_UP_S)
            looked.set()
        policy = self._by_version.get(version, self.policy)
        recipe = policy.recipes.get(job_header.recipe)
        return policy, recipe.routes.get(job_header.route) if recipe else None


def members(route: Route | None, choices: dict[str, Choice]) -> dict[str, Member] | None:
    """None if the route no longer has all of them."""
    by_label = {candidate.label: candidate for candidate in route.candidates} if route else {}
    if not by_label.keys() >= choices.keys():
        return None
    return {label: Member(by_label[label], choice) for label, choice in choices.items()}
