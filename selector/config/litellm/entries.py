"""What one entry of `model_list` says about its deployment."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from selector.config.catalog import Catalog, listed_facts
from selector.config.litellm.addresses import AddressReader
from selector.config.litellm.notes import ADDRESS_KEYS, CONNECTION, Notes
from selector.config.litellm.proxy import FROM_ENVIRONMENT, Data, Entry, RouterSettings

SHARE_KEYS = ("weight", "rpm", "tpm")
_LIMITS = {"rpm": "rpm", "tpm": "tpm", "max_parallel_requests": "max_inflight"}
_REGIONS = ("region_name", "aws_region_name", "vertex_location")
_REASONING = ("reasoning_effort", "thinking")
_PROVIDER_BY_PREFIX = {"claude": "anthropic", "gemini": "vertex_ai"}
_MAX_FACTS = 200  # keys of one entry that are tried one by one


@dataclass(frozen=True)
class Member:
    """One deployment of a model group."""

    pricing: Data
    card: Data
    reasoning: Data  # keys of a reference to it
    backend: Data
    order: int | None
    shares: tuple[float, ...]  # by `SHARE_KEYS`, with 0 for one that is not given
    # Equal for entries that call the same model at the same place with the same key.
    upstream: int
    litellm_id: str | None


class MemberReader:
    """Owns the connections seen so far, so that a member holds a number in place of an address and a key."""

    def __init__(
        self, settings: RouterSettings, catalog: Catalog, notes: Notes, with_addresses: bool
    ) -> None:
        self._settings, self._catalog, self._notes = settings, catalog, notes
        self._upstreams: dict[str, int] = {}
        self._addresses = AddressReader(notes) if with_addresses else None
        defaults = settings.default_litellm_params.others
        self._defaults = {key: defaults[key] for key in _REASONING if key in defaults}
        notes.left_out("router_settings.default_litellm_params", defaults, _REASONING)

    def provider_of(self, name: str) -> str:
        """Of a model that is named without one."""
        listed = str(self._catalog.price_list.get(name, {}).get("litellm_provider", "")).partition("-")[0]
        usual = _PROVIDER_BY_PREFIX.get(name.partition("-")[0], "openai")
        return "any" if name == "*" else listed.removesuffix("_converse") or usual

    def read(self, entry: Entry, model: str) -> Member:
        """`model` is the entry's own, or what its wildcard stands for."""
        group, info = entry.model_name, entry.model_info.others
        given = self._defaults | entry.others | entry.litellm_params.others
        provider, served_as = self._split(model, given)
        is_hidden = model.startswith(FROM_ENVIRONMENT) or "://" in model
        if is_hidden:
            self._notes.add("litellm_params.model is a variable or an address; set provider_model_id.", group)
        spellings = (
            str(info.get("base_model", given.get("base_model"))),
            model,
            f"{provider}/{served_as}",
            served_as,
        )
        price_list = self._catalog.price_list
        listed = next((price_list[name] for name in spellings if name in price_list), {})
        facts = info | {key: value for key, value in given.items() if "cost" in key or "pricing" in key}
        pricing, card = listed_facts(listed | facts)

        numbers = {
            key: self._number(key, given.get(key, info.get(key)), group) for key in ("order", *_LIMITS)
        }
        if all(numbers[key] is None for key in _LIMITS):
            default = self._settings.default_max_parallel_requests
            numbers["max_parallel_requests"] = self._number("default_max_parallel_requests", default, group)
        region_key = next((key for key in _REGIONS if _is_plain(given.get(key))), None)
        litellm_id = str(info["id"]).strip() if _is_plain(info.get("id")) else None
        backend = {
            "provider": provider,
            "provider_model_id": None if is_hidden else served_as or None,
            "region": str(given[region_key]) if region_key else None,
            "enabled": False if info.get("blocked") is True else None,
            **{ours: self._limit(theirs, numbers[theirs], group) for theirs, ours in _LIMITS.items()},
        }
        if self._addresses and not model.startswith("auto_router/"):
            backend |= self._addresses.read(entry.litellm_params.others, provider, group)
        reasoning = self._reasoning(given, group)

        carried = {"order", *_LIMITS, *_read_by_listed_facts(facts, listed)}
        carried |= {"base_model"} if spellings[0] in price_list else set()
        own = carried | {"weight", "custom_llm_provider", region_key, *_REASONING}
        copied = ADDRESS_KEYS if self._addresses else ()
        self._notes.left_out("litellm_params", entry.litellm_params.others, {*own, *copied})
        self._notes.left_out("model_list", entry.others, own)
        self._notes.left_out("model_info", info, carried | {"blocked", "id" if litellm_id else None})
        return Member(
            pricing,
            card,
            reasoning,
            {key: value for key, value in backend.items() if value is not None},
            None if numbers["order"] is None else int(numbers["order"]),
            tuple(max(0.0, self._number(key, given.get(key), group) or 0.0) for key in SHARE_KEYS),
            self._upstream(provider, served_as, given),
            litellm_id,
        )

    def _split(self, model: str, given: Data) -> tuple[str, str]:
        """The provider, and its name for the model."""
        if _is_plain(provider := given.get("custom_llm_provider")):
            return str(provider), model.removeprefix(f"{provider}/")
        provider, slash, served_as = model.partition("/")
        if not slash or model.startswith(FROM_ENVIRONMENT) or ":" in provider:
            return self.provider_of(model), model
        return provider, served_as

    def _upstream(self, provider: str, served_as: str, given: Data) -> int:
        connection = {
            key: str(value).rstrip("/") for key, value in given.items() if CONNECTION.fullmatch(key)
        }
        if "base_url" in connection:
            connection.setdefault("api_base", connection.pop("base_url"))
        for key in ("api_key", "api_base"):
            # LiteLLM reads this variable when the key is not given.
            if connection.get(key) == FROM_ENVIRONMENT + f"{provider}_{key}".upper():
                del connection[key]
        identity = repr((provider, served_as, sorted(connection.items())))
        return self._upstreams.setdefault(identity, len(self._upstreams))

    def _number(self, key: str, value: Any, group: str) -> float | None:
        if value is None:
            return None
        with suppress(TypeError, ValueError, OverflowError):
            if abs(number := float(value)) <= 1e12:
                return number
        self._notes.add(f"{key} was left out, since it is a variable or no usable number.", group)
        return None

    def _limit(self, key: str, number: float | None, group: str) -> int | None:
        if number is not None and number < 1:
            self._notes.add(f"{key} is below 1, and was not made a limit.", group)
            return None
        return None if number is None else int(number)

    def _reasoning(self, given: Data, group: str) -> Data:
        effort, thinking = (given.get(key) for key in _REASONING)
        for key, block, read in (("reasoning_effort", effort, "effort"), ("thinking", thinking, "type")):
            if isinstance(block, dict):
                inner = (f"{key}.{name}" for name in block if name != read)
                self._notes.left_out("litellm_params", inner)
        level = effort.get("effort") if isinstance(effort, dict) else effort
        mode = thinking.get("type") if isinstance(thinking, dict) else thinking
        keys: Data = {}
        if mode in ("enabled", "adaptive", True):
            keys["use_reasoning"] = True
        elif thinking is not None and mode not in ("disabled", False):
            self._notes.add("thinking was left out, since its type is not known.", group)
        if isinstance(level, str) and _is_plain(level):
            keys |= {} if level in ("none", "disable") else {"use_reasoning": True}
            keys["reasoning_effort"] = level
        elif effort is not None:
            self._notes.add("reasoning_effort was left out, since it is a variable or no word.", group)
        return keys


def _is_plain(value: Any) -> bool:
    """Whether it is a name that may be copied."""
    text = str(value) if isinstance(value, str | int) else ""
    return 0 < len(text.strip()) <= 256 and not text.startswith(FROM_ENVIRONMENT) and "://" not in text


def _read_by_listed_facts(facts: Data, listed: Data) -> set[str]:
    """The keys that make a difference to the pricing or the card, found by trying each."""
    if len(facts) > _MAX_FACTS:
        return set()
    whole = listed | facts
    nothing, everything = listed_facts({}), listed_facts(whole)
    return {
        key
        for key, value in facts.items()
        if listed_facts({key: value}) != nothing
        or listed_facts({other: each for other, each in whole.items() if other != key}) != everything
    }
