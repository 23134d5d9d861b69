"""The parts of a LiteLLM proxy's config that bear on routing. Every other key is named in a note."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from selector.config.litellm.notes import Notes, printable_key
from selector.schema.diagnostics import ConfigError, dotted
from selector.schema.section import Label
from selector.schema.typed import PLAIN_WORDS

Data = dict[str, Any]
FROM_ENVIRONMENT = "os.environ/"
_PLAIN_WORDS = PLAIN_WORDS | {"too_short": "should not be empty"}


class _Block(BaseModel):
    model_config = ConfigDict(
        extra="allow", coerce_numbers_to_str=True, str_strip_whitespace=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {str(key): value for key, value in data.items() if value is not None}

    @property
    def others(self) -> Data:
        return self.model_extra or {}


class Parameters(_Block):
    model: Label


class Entry(_Block):
    model_name: Label
    litellm_params: Parameters
    model_info: _Block = Field(default_factory=_Block)


class _Target(_Block):
    model: Label


# A group, as its name or as `{model: NAME}` with further keys.
Target = Annotated[_Target, BeforeValidator(lambda it: it if isinstance(it, dict) else {"model": it})]


def _as_rules(items: Any) -> Any:
    """A plain list of groups holds for every group."""
    if isinstance(items, list) and items and all(map(_is_target, items)):
        return [{"*": items}]
    return items


def _is_target(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, dict) and isinstance(item.get("model"), str))


FallbackRules = Annotated[list[dict[Label, list[Target]]], BeforeValidator(_as_rules)]


class _SharedSettings(_Block):
    fallbacks: FallbackRules = Field(default_factory=list)
    context_window_fallbacks: FallbackRules = Field(default_factory=list)
    default_fallbacks: list[Target] = Field(default_factory=list)
    max_fallbacks: int | None = None


class RouterSettings(_SharedSettings):
    routing_strategy: str = "simple-shuffle"
    model_group_alias: dict[Label, Target] = Field(default_factory=dict)
    default_litellm_params: _Block = Field(default_factory=_Block)
    default_max_parallel_requests: Any = None
    enable_pre_call_checks: bool = False


class LibrarySettings(_SharedSettings):
    model_alias_map: dict[Label, Target] = Field(default_factory=dict)


class GeneralSettings(_Block):
    completion_model: str | None = None
    master_key: Any = Field(None, repr=False)


class Proxy(_Block):
    model_list: list[Entry] = Field(min_length=1)
    router_settings: RouterSettings = Field(default_factory=RouterSettings)
    litellm_settings: LibrarySettings = Field(default_factory=LibrarySettings)
    general_settings: GeneralSettings = Field(default_factory=GeneralSettings)

    def setting(self, key: str) -> Any:
        """One of those that both blocks have. LiteLLM does not merge them."""
        return getattr(self.router_settings, key) or getattr(self.litellm_settings, key)


def read_proxy(data: Any, source: str, notes: Notes) -> Proxy:
    try:
        proxy = Proxy.model_validate(data)
    except ValidationError as error:
        raise ConfigError(
            f"{source}: {_path(fault['loc'])}: {_PLAIN_WORDS.get(fault['type'], fault['msg'])}"
            for fault in error.errors(include_input=False)
        ) from None
    notes.left_out("the top level", proxy.others)
    for section in ("router_settings", "litellm_settings", "general_settings"):
        notes.left_out(section, getattr(proxy, section).others)
    for key in _SharedSettings.model_fields:
        if getattr(proxy.router_settings, key) and getattr(proxy.litellm_settings, key):
            notes.add(
                f"litellm_settings.{key} was left out, since LiteLLM takes router_settings.{key} instead."
            )
    return proxy


def _path(steps: tuple[int | str, ...]) -> str:
    told = tuple(step if isinstance(step, int) or step == "*" else printable_key(step) for step in steps)
    return dotted(told) or "the file"
