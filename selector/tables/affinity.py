"""Where each prompt prefix is believed to be cached."""

from collections import OrderedDict
from hashlib import blake2b
from typing import NamedTuple

MAX_KEYS = 50_000
MODELS_PER_KEY = 4
HASHED = "blake2b:"


class Warmth(NamedTuple):
    model: str
    deployment: str
    at_s: float
    # None after an error there: the key then avoids that deployment, which its hash may well prefer.
    cached_tokens: int | None


def opaque(*parts: str) -> str:
    """Callers' keys can be made from prompts, so only this hash of one is ever stored or written."""
    return blake2b("\0".join(parts).encode(), digest_size=12).hexdigest()


def affinity_key(tenant: str | None, name: str) -> str:
    """A recording holds the hash in place of the key, marked so that it is not hashed again."""
    return (
        name.removeprefix(HASHED)
        if name.startswith(HASHED) and len(name) == len(HASHED) + 24
        else opaque(tenant or "", name)
    )


class AffinityTable:
    def __init__(self) -> None:
        self.by_key: OrderedDict[str, tuple[Warmth, ...]] = OrderedDict()

    def since(self, key: str, oldest_s: float) -> tuple[Warmth, ...]:
        return tuple(entry for entry in self.by_key.get(key, ()) if entry.at_s > oldest_s)

    def record(self, key: str, entry: Warmth) -> None:
        earlier = self.by_key.pop(key, ())
        same = next((each for each in earlier if each.model == entry.model), None)
        # An error on one deployment says nothing about what another holds.
        if (
            same
            and entry.cached_tokens is None
            and same.cached_tokens is not None
            and same.deployment != entry.deployment
        ):
            entry = same
        self.by_key[key] = (entry, *(each for each in earlier if each is not same))[:MODELS_PER_KEY]
        if len(self.by_key) > MAX_KEYS:
            self.by_key.popitem(last=False)
