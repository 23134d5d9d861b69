"""Turns a LiteLLM proxy's config into a policy that routes as the proxy does. No secret is copied."""

from typing import Any

from selector.config.catalog import Catalog
from selector.config.litellm.addresses import master_key_tenants
from selector.config.litellm.fallbacks import Fallbacks
from selector.config.litellm.groups import Groups
from selector.config.litellm.notes import Notes
from selector.config.litellm.proxy import Data, read_proxy
from selector.config.litellm.writing import write_policy


def from_litellm(
    data: Any, catalog: Catalog, source: str, with_addresses: bool = False
) -> tuple[Data, list[str]]:
    """The policy, and notes that name every key which it does not carry."""
    notes = Notes()
    proxy = read_proxy(data, source, notes)
    groups = Groups(proxy, catalog, source, notes, with_addresses)
    policy = write_policy(proxy, groups, Fallbacks(proxy, groups, notes), notes)
    policy |= master_key_tenants(proxy.general_settings.master_key, with_addresses, notes)
    return policy, notes.lines()
