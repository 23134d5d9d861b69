"""What a check reports."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """No field holds a secret, a backend's address or a provider's own words."""

    check: Literal["policy", "keys", "broker", "topics", "rights", "deployments"]
    status: Literal["ok", "warning", "problem", "unchecked"]
    message: str
    remedy: str | None = None  # only `ok` has none

    def __post_init__(self) -> None:
        assert (self.status == "ok") == (self.remedy is None)
