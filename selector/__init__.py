"""Chooses the model and the deployment for an LLM request. Pure: no I/O, no clock.

The names below are the whole public API of this package.
"""

from selector.config.catalog import load_catalog
from selector.config.load import load_policy
from selector.engine import Engine
from selector.model.decision import Decision
from selector.model.events import Completion, Feedback, Request, Started
from selector.model.parsing import InvalidEvent, parse_event
from selector.model.prefix_hashes import conversation_key, prefix_hashes
from selector.policy import Policy
from selector.schema.diagnostics import ConfigError

__all__ = [
    "Completion",
    "ConfigError",
    "Decision",
    "Engine",
    "Feedback",
    "InvalidEvent",
    "Policy",
    "Request",
    "Started",
    "conversation_key",
    "load_catalog",
    "load_policy",
    "parse_event",
    "prefix_hashes",
]
