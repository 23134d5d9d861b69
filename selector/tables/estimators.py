"""The contract of an algorithm's own memory, which the engine feeds and checkpoints blindly."""

from typing import Any, Protocol

from selector.events import Completion, Status
from selector.tables.deployments import DeploymentState
from selector.tables.leases import Lease


class Estimator(Protocol):
    """One instance serves all the routes of a process. It must bound its own size."""

    def picked(self, key: str, lease: Lease, deployment: DeploymentState) -> None:
        """A call has begun. The deployment's count already includes it."""

    def observe(
        self, key: str, event: Completion, status: Status, deployment: DeploymentState, at_s: float
    ) -> None:
        """A call has ended. Each is reported once."""

    def forget(self, key: str) -> None:
        """A call has ended, and nothing will be heard of how."""

    def advance(self, now_s: float) -> None:
        """Many small steps must end as one large step does."""

    def snapshot(self) -> dict[str, Any]:
        """Plain JSON data."""

    def restore(self, data: dict[str, Any]) -> None:
        """Fill in what has not been learnt first hand. Raises ValueError for data that is not a snapshot."""
