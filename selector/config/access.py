"""The backends' addresses and keys, and the tenants' keys.

A worker routes without them, so what is wrong with them stops only a gateway. They are taken from the file before it
is typed, which keeps them out of `policy_version`.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlsplit

from pydantic import Field

from selector.config.dialect import block_of, blocks_of
from selector.loopers.settings import Headers, http_url, sendable
from selector.model.addresses import Address
from selector.model.specs import Deployment, Model
from selector.schema.diagnostics import Diagnostics
from selector.schema.section import KeyPath, Section, lower
from selector.schema.typed import to_section

# Each provider's base URL, and the variable that its own SDK reads its key from.
KNOWN_PROVIDERS = {
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "cerebras": ("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "deepseek": ("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "fireworks": ("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "gemini": ("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "groq": ("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": ("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "together": ("https://api.together.ai/v1", "TOGETHER_API_KEY"),
    "xai": ("https://api.x.ai/v1", "XAI_API_KEY"),
}
_VARIABLE = re.compile("[A-Z_][A-Z0-9_]{0,63}")


class _Backend(Section):
    base_url: str = ""
    """This is the URL of the deployment's API. A URL with no path gets `/v1`. The gateway and the job runner
    need an address, and a worker that only decides does not."""
    endpoint: str = ""
    """This is the host and port of the API, as another way to give `base_url`."""
    protocol: Annotated[Literal["http", "https"], lower] = "http"
    """This is the scheme that goes with `endpoint`."""
    api_key: str = ""
    """This is the API key itself. Prefer `api_key_env`, which keeps the key out of the file."""
    api_key_env: str = ""
    """This is the environment variable that holds the API key. A well-known provider at its own address uses
    its usual variable, such as `OPENAI_API_KEY`."""
    auth_header: str = ""
    """This is the header that carries the key. Without this key it is `Authorization`, or `x-api-key` for the
    format `anthropic`, or `api-key` for Azure."""
    auth_prefix: str | None = None
    """This is the word before the key in that header. Without this key it is `Bearer` in the `Authorization`
    header."""
    extra_headers: Headers = Field(default_factory=dict)
    """These are further headers that are sent with every call."""
    api_version: str = ""
    """This is the value of the query parameter `api-version`, which Azure needs."""
    chat_path: str = ""
    """This is the whole path for chat completions or messages, in place of the usual one."""


class _Tenant(Section):
    api_key_env: str | None = None
    """This is the environment variable that holds the tenant's key for the gateway. Once any tenant has a
    key, every call to the gateway needs one."""
    api_key_sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    """This is the SHA-256 hash of the tenant's key for the gateway, as 64 hexadecimal digits."""


# The typed policy passes over these keys, and yet they are used.
ACCESS_KEYS = frozenset(
    {f"providers.models.backend_refs.{key}" for key in _Backend.model_fields}
    | {f"tenants.{key}" for key in _Tenant.model_fields}
)


class AccessReader:
    """Owns the faults of these keys, apart from the policy's own. No message holds an address or a key."""

    def __init__(self, data: Any, environ: Mapping[str, str], diagnostics: Diagnostics) -> None:
        self._environ = environ
        self._found = Diagnostics(diagnostics.source, diagnostics.lines)
        self._blocks: dict[KeyPath, dict[str, Any]] = {}
        data = data if isinstance(data, dict) else {}
        for n, model in blocks_of(block_of(data, "providers"), "models"):
            for m, backend in blocks_of(model, "backend_refs"):
                self._keep(("providers", "models", n, "backend_refs", m), backend, _Backend)
        for n, tenant in blocks_of(data, "tenants"):
            self._keep(("tenants", n), tenant, _Tenant)
        # These backends were meant to have an address of their own, so their calls must not go to the provider's.
        self._unaddressed = {
            path[:-1] for path, _ in diagnostics.unset if path[-1:] in (("base_url",), ("endpoint",))
        }
        for path, variable in diagnostics.unset:
            if any(path[n] in self._blocks.get(path[:n], ()) for n in (2, 5) if n < len(path)):
                self._found.fault(path, f"${variable} is not set")

    def _keep(self, path: KeyPath, block: dict[str, Any], kind: type[Section]) -> None:
        self._blocks[path] = {key: value for key, value in block.items() if key in kind.model_fields}

    def faults(self) -> tuple[str, ...]:
        return self._found.render(self._found.faults)

    def addressed(self, model: Model, position: int) -> Model:
        path = ("providers", "models", position, "backend_refs")
        deployments = (
            replace(spec, address=self._address(model, spec, (*path, n))) if spec.enabled else spec
            for n, spec in enumerate(model.deployments)
        )
        return replace(model, deployments=tuple(deployments))

    def host(self, path: KeyPath) -> str | None:
        """The host in a backend's own address. It is known also where the key is missing, as in a worker."""
        block = self._blocks.get(path, {})
        url = str(block.get("base_url") or block.get("endpoint") or "").strip()
        try:
            return urlsplit(url if "://" in url else f"//{url}").hostname
        except ValueError:
            return None

    def tenant_by_key(self, names: list[str]) -> dict[bytes, str]:
        """By the SHA-256 of the key."""
        found: dict[bytes, str] = {}
        for n, name in enumerate(names):
            if not (block := self._blocks.get(path := ("tenants", n))):
                continue
            keys = to_section(_Tenant, block, self._found, path) or _Tenant()
            digests = [bytes.fromhex(keys.api_key_sha256)] if keys.api_key_sha256 else []
            if keys.api_key_env is not None and (key := self._variable(keys.api_key_env, path)):
                digests.append(sha256(key.encode(errors="surrogateescape")).digest())
            if any(found.setdefault(digest, name) != name for digest in digests):
                self._found.fault(path, "has the same key as another tenant")
        return found

    def _variable(self, name: str, path: KeyPath) -> str:
        if not (value := self._environ.get(name, "").strip()):
            # People paste the key itself here, so only what looks like a variable's name is repeated.
            problem = f"${name} is not set" if _VARIABLE.fullmatch(name) else "names no variable that is set"
            self._found.fault((*path, "api_key_env"), problem)
        return value

    def _address(self, model: Model, spec: Deployment, path: KeyPath) -> Address | None:
        block, before = self._blocks.get(path, {}), len(self._found.faults)
        keys = (to_section(_Backend, block, self._found, path) if block else None) or _Backend()
        provider = (spec.provider or "").lower()
        default_url, default_variable = KNOWN_PROVIDERS.get(provider, ("", ""))
        if not (url := keys.base_url or keys.endpoint or ("" if path in self._unaddressed else default_url)):
            return None
        key = self._variable(keys.api_key_env, path) if keys.api_key_env else keys.api_key
        try:
            parts = urlsplit(http_url(url if "://" in url else f"{keys.protocol}://{url}"))
            # Many servers are declared as `openai` for their format alone, and must not be sent OpenAI's key.
            is_default = default_url and parts[:2] == urlsplit(default_url)[:2]
            if is_default and not (key := key or self._environ.get(default_variable, "").strip()):
                return None
            headers = sendable(_headers(keys, key, provider, model.api_format))
        except ValueError as problem:
            self._found.fault(path, f"its address or key {problem}")
            return None
        host, base_path = (
            f"{parts.scheme}://{parts.netloc}",
            parts.path.rstrip("/").removesuffix("/chat/completions"),
        )
        if not base_path and provider.startswith("azure"):
            deployment = quote(spec.provider_model_id, safe="")
            base_path = f"/openai/deployments/{deployment}" if keys.api_version else "/openai/v1"
        elif not base_path or (model.api_format == "anthropic" and not base_path.endswith("/v1")):
            base_path += "/v1"  # which Anthropic's SDK adds to any base URL
        query = "&".join(
            filter(None, (parts.query, keys.api_version and f"api-version={quote(keys.api_version)}"))
        )
        chat_url = f"{host}/{keys.chat_path.lstrip('/')}" if keys.chat_path else None
        address = Address(host + base_path, headers, query and f"?{query}", chat_url, bool(block))
        return address if len(self._found.faults) == before else None


def _headers(keys: _Backend, key: str, provider: str, api_format: str) -> dict[str, str]:
    headers = {name.lower(): value for name, value in keys.extra_headers.items()}
    if key:
        usual = "x-api-key" if api_format == "anthropic" else "authorization"
        name = keys.auth_header.lower() or ("api-key" if provider.startswith("azure") else usual)
        prefix = "Bearer" * (name == "authorization") if keys.auth_prefix is None else keys.auth_prefix
        headers[name] = f"{prefix} {key}".lstrip()
    return headers
