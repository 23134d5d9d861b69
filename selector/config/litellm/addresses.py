"""An entry's address and the name of its key's variable. What may be a secret becomes a variable for the user to set."""

import re
from typing import Any

from selector.config.access import KNOWN_PROVIDERS
from selector.config.litellm.notes import Notes, printable_key
from selector.config.litellm.proxy import FROM_ENVIRONMENT, Data
from selector.model.tenants import EVERY_OTHER

_NAME = re.compile(r"[A-Za-z_]\w{0,63}", re.ASCII)
_VERSION = r"(?:\d{4}-\d\d-\d\d(?:-preview)?|v\d|preview|latest)"
# It has no user, password or fragment, no query but Azure's, and no step in its path that begins as keys do.
_PLAIN_URL = re.compile(
    rf"https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d{{1,5}})?(?:/(?!sk-)[\w.~-]*)*(?:\?api-version={_VERSION})?",
    re.ASCII,
)


class Variable(str):
    """`${NAME}`. It is written as it is, while any other text has its `$` escaped."""


def _named_variable(text: str) -> str | None:
    name = text.removeprefix(FROM_ENVIRONMENT)
    # People also paste a key after the prefix.
    is_name = name != text and _NAME.fullmatch(name) and (name.isupper() or printable_key(name) == name)
    return name if is_name else None


def master_key_tenants(master_key: Any, with_addresses: bool, notes: Notes) -> Data:
    """The policy's `tenants`, if any. Calls with the key of `*` have no tenant, and so are routed as before."""
    if not master_key:
        return {}
    name = _named_variable(str(master_key).strip())
    if name and with_addresses:
        notes.add(f"general_settings.master_key is now under `tenants`. Callers need the key in {name}.")
        return {"tenants": [{"name": EVERY_OTHER, "api_key_env": name}]}
    steps = "add" if name else "put it in the variable LITELLM_MASTER_KEY, and add"
    notes.add(
        f"general_settings.master_key was left out, so the gateway accepts any key. To require it, {steps} this line"
        f" to the policy: tenants: [{{name: '*', api_key_env: {name or 'LITELLM_MASTER_KEY'}}}]"
    )
    return {}


class AddressReader:
    """Owns the variables that it made up. Entries with the same hidden value share one."""

    def __init__(self, notes: Notes) -> None:
        self._notes = notes
        self._made_up: dict[str, dict[str, str]] = {}  # by key, and then by value

    def read(self, given: Data, provider: str, group: str) -> Data:
        """The keys of a backend, from an entry's `litellm_params`."""
        keys: Data = {}
        # An address is never just dropped, or the calls and the key would go to the provider's own.
        if url := given.get("api_base") or given.get("base_url"):
            keys["base_url"] = self._text("api_base", url, _PLAIN_URL, group)
        elif provider.lower() not in KNOWN_PROVIDERS:
            self._notes.add("an entry has no api_base, so give its backend a base_url.", group)
        if version := given.get("api_version"):
            keys["api_version"] = self._text("api_version", version, re.compile(_VERSION), group)
        if key := given.get("api_key"):
            keys["api_key_env"] = self._variable("api_key", key, group)
        return keys

    def _text(self, key: str, value: Any, plain: re.Pattern[str], group: str) -> str:
        text = str(value).strip()
        return text if plain.fullmatch(text) else Variable(f"${{{self._variable(key, value, group)}}}")

    def _variable(self, key: str, value: Any, group: str) -> str:
        text = str(value).strip()
        if name := _named_variable(text):
            return name
        names = self._made_up.setdefault(key, {})
        name = names.setdefault(text, f"IMPORTED_{key.upper()}_{len(names) + 1}")
        self._notes.add(f"{key} may hold a secret, and was not copied. Put it in the variable {name}.", group)
        return name
