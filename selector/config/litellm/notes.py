"""What an import tells its user. A note names keys and model groups, and never any other value."""

import re
from collections.abc import Container, Iterable

# Keys that say where a call goes or who pays for it. Entries that agree on them all are one upstream.
CONNECTION = re.compile(
    r"api_base|base_url|api_key|organization|project|region_name|model_id|deployment_id|litellm_credential_name"
    r"|(extra_)?headers|tenant_id|client_(id|secret)|token|(aws|azure|vertex|watsonx|oci)_.*"
)
ADDRESS_KEYS = ("api_base", "base_url", "api_version", "api_key")
_ADDRESSES = "To copy addresses and the names of key variables, add --addresses."
_HEALTH = "A deployment that keeps failing is rested by route-selector's own rules."
_TIMEOUT = "Give the gateway --reply-timeout and --first-token-timeout, which hold for every deployment."
_RETRIES = "There is no such setting. The gateway tries each fallback once, and a caller's SDK can retry."
_MAX_TOKENS = "Give the route a `request_params` plugin with `default_max_tokens`."
_PARAMETER = "A policy cannot set this, so each application must send it in its calls."
_DROP = "The gateway passes on every parameter. To remove some, give the route a `request_params` plugin with `blocked_params`."
_CALLBACKS = "No callback is run. The gateway serves Prometheus metrics at /metrics, and can send OpenTelemetry traces."
_REDIS = "Redis is not used. To share limits between gateways, run a worker and give them --broker."
_DATABASE = "No database is used. Callers' keys and budgets are `tenants` in the policy, and a worker keeps spend in Kafka."
_ACCESS = "Every caller can reach every model; a card's `tenants` can close one."
_SPEND = "Spend is not limited until you give `tenants` a `budget`."
_CONSEQUENCES = {
    key: consequence
    for keys, consequence in (
        ("allowed_fails allowed_fails_policy cooldown_time disable_cooldowns", _HEALTH),
        ("timeout stream_timeout request_timeout", _TIMEOUT),
        ("num_retries max_retries retry_after retry_policy", _RETRIES),
        ("max_tokens max_completion_tokens", _MAX_TOKENS),
        ("temperature top_p extra_body thinking.budget_tokens", _PARAMETER),
        ("drop_params additional_drop_params", _DROP),
        ("callbacks success_callback failure_callback", _CALLBACKS),
        ("redis_host redis_port redis_password redis_url", _REDIS),
        ("database_url", _DATABASE),
        ("access_groups team_id team_public_model_name", _ACCESS),
        ("max_budget budget_duration provider_budget_config", _SPEND),
        ("tags enable_tag_filtering", "A request's tags do not narrow a group; its `exclude` can."),
        ("guardrails", "No guardrail is run."),
        ("content_policy_fallbacks", "A provider's refusal of the content leads to no other model."),
        ("routing_groups", "Their names reach nothing, and their members use the top-level strategy."),
    )
    for key in keys.split()
}
_MAX_GROUPS = 5
_PLAIN_KEY = re.compile(r"(?!sk-)[A-Za-z_][\w.-]{0,79}", re.ASCII)


def printable_key(key: object) -> str:
    """A slip such as `{api_key:sk-1}` makes a secret part of a key, so only what looks like a name is told."""
    name = re.split("[:= ]", str(key), maxsplit=1)[0]
    is_plain = _PLAIN_KEY.fullmatch(name) and sum(map(str.isdigit, name)) <= 4
    return name if is_plain else "(a key that is not a plain name)"


class Notes:
    def __init__(self) -> None:
        self._sentences: dict[str, dict[str, None]] = {}  # each with the groups that it holds for
        self._left_out: dict[tuple[str, str], set[str]] = {}  # by section and consequence

    def add(self, sentence: str, group: str | None = None) -> None:
        self._sentences.setdefault(sentence, {}).update({} if group is None else {group: None})

    def left_out(self, section: str, keys: Iterable[object], carried: Container[object] = ()) -> None:
        for name in (printable_key(key) for key in keys if key not in carried):
            is_secret = section == "litellm_params" and CONNECTION.fullmatch(name)
            consequence = (
                "Such keys can hold secrets, and are never copied."
                if is_secret
                else _CONSEQUENCES.get(name, "")
            )
            if section == "litellm_params" and name in ADDRESS_KEYS:
                consequence = _ADDRESSES
            if section == "model_info" and consequence in (_TIMEOUT, _RETRIES, _MAX_TOKENS, _PARAMETER):
                consequence = ""  # there such a key describes the model, and is no parameter of the call
            self._left_out.setdefault((section, consequence), set()).add(name)

    def lines(self) -> list[str]:
        lines = []
        for sentence, groups in self._sentences.items():
            names = [repr(name) for name in groups]
            more = f" and {len(names) - _MAX_GROUPS} more" if names[_MAX_GROUPS:] else ""
            lines.append(f"{', '.join(names[:_MAX_GROUPS])}{more}: {sentence}" if names else sentence)
        return lines + [
            f"Left out of {section}: {', '.join(sorted(keys))}. {consequence}".rstrip()
            for (section, consequence), keys in sorted(self._left_out.items())
        ]
