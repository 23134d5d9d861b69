"""The policies that the runner's jobs were started under."""

import asyncio
from collections import OrderedDict
from contextlib import suppress

from selector import Policy
from selector.decision import Choice
from selector.loopers.base import Member
from selector.policy import Route
from streams.jobs.records import Slip

_MOST_KEPT = 4
_CATCH_UP_S = 5.0


class Policies:
    """A worker and its runner each follow the file, so either can be ahead for a moment."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reload_error: str | None = None
        self.reload_asked = asyncio.Event()
        self._by_version = OrderedDict({policy.version: policy})
        self._looked_for: OrderedDict[str, asyncio.Event] = OrderedDict()

    async def adopt(self, policy: Policy) -> None:
        self.policy = self._by_version[policy.version] = policy
        self._by_version.move_to_end(policy.version)
        if len(self._by_version) > _MOST_KEPT:
            self._by_version.popitem(last=False)
        for looked in self._looked_for.values():
            looked.set()

    async def route_of(self, slip: Slip) -> tuple[Policy, Route | None]:
        """Under the job's own policy if that is to be had, and otherwise under the newest."""
        if (version := slip.policy_version) not in self._by_version:
            if version not in self._looked_for:
                self._looked_for[version] = asyncio.Event()
                self.reload_asked.set()
            looked = self._looked_for[version]
            if len(self._looked_for) > 16 * _MOST_KEPT:
                self._looked_for.popitem(last=False)
            with suppress(TimeoutError):
                await asyncio.wait_for(looked.wait(), _CATCH_UP_S)
            looked.set()
        policy = self._by_version.get(version, self.policy)
        recipe = policy.recipes.get(slip.recipe)
        return policy, recipe.routes.get(slip.route) if recipe else None


def members(route: Route | None, choices: dict[str, Choice]) -> dict[str, Member] | None:
    """None if the route no longer has all of them."""
    by_label = {candidate.label: candidate for candidate in route.candidates} if route else {}
    if not by_label.keys() >= choices.keys():
        return None
    return {label: Member(by_label[label], choice) for label, choice in choices.items()}
