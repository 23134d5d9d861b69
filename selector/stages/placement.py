"""Stage 7: the deployment of the chosen model."""

from selector.query import Option
from selector.tables.state import DeploymentState


def place(option: Option) -> DeploymentState:
    return min(option.deployments, key=lambda deployment: deployment.inflight)
