"""Joins each provider model with its card."""

import re
from dataclasses import dataclass, replace
from typing import Any

from selector.config.access import AccessReader
from selector.config.pools import with_pool_keys
from selector.config.schema import Backend, Document, ModelCard, PriceTier, Pricing, ProviderModel, Reasoning
from selector.model.content import KNOWN_CAPABILITIES, capability
from selector.model.specs import Deployment, Model, Price, ReasoningFamily
from selector.schema.diagnostics import Diagnostics, suggest
from selector.schema.section import KeyPath

_CAPABILITY_BY_MODALITY = {"image": "vision", "audio": "audio", "video": "video"}
_COMPILED_APART = {"name", "provider", "provider_model_id", "tenants", "data_classes", "queue_metrics", "dns"}
_RATES = ("prompt", "completion", "cached_input", "cache_write")
# For a policy that names one of these without a catalogue.
_COMMON_FAMILIES = {
    **dict.fromkeys(("qwen3", "glm", "gemma4"), ReasoningFamily("chat_template_kwargs", "enable_thinking")),
    **dict.fromkeys(
        ("deepseek-v3.1", "deepseek-v3.2", "kimi-k2"), ReasoningFamily("chat_template_kwargs", "thinking")
    ),
    "gpt-oss": ReasoningFamily("reasoning_effort", "reasoning_effort", "medium", modes=("enabled",)),
    "gpt": ReasoningFamily("reasoning_effort", "reasoning_effort", "medium", "none"),
}
_SIZE = re.compile(r"(?<![a-z0-9.])(?:(\d{1,3})x)?(\d{1,6}(?:\.\d{1,6})?) ?([mbt])(?![a-z])")


@dataclass(frozen=True)
class Declared:
    """A compiled model, with the file's entries that references to it are checked against."""

    model: Model
    entry: ProviderModel
    card: ModelCard


def compile_models(document: Document, access: AccessReader, diagnostics: Diagnostics) -> dict[str, Declared]:
    entries, cards = document.providers.models, document.routing.model_cards
    diagnostics.unique(("providers", "models"), (entry.name for entry in entries))
    diagnostics.unique(("routing", "modelCards"), (card.name for card in cards))
    if not entries:
        # A file without providers declares its models by naming them.
        names = [card.name for card in cards]
        names += [ref.model for route in document.route_entries() for ref in route.model_refs]
        names += filter(None, [document.providers.defaults.model])
        entries = [ProviderModel(name=name) for name in dict.fromkeys(names)]

    card_by_name = {card.name: card for card in cards}
    declared = {}
    for position, entry in enumerate(entries):
        identity = entry.catalog or entry.name
        card = card_by_name.get(identity) or card_by_name.get(entry.name) or ModelCard(name=identity)
        model = _model(entry, card, ("providers", "models", position), diagnostics)
        model = with_pool_keys(access.addressed(model, position), entry, position, access, diagnostics)
        declared[entry.name] = Declared(model, entry, card)
    used = {each.card.name for each in declared.values()}
    for position, card in enumerate(cards):
        for name in {capability(each) for each in card.capabilities} - KNOWN_CAPABILITIES:
            if hint := suggest(name, KNOWN_CAPABILITIES, likeness=0.82):
                diagnostics.warn(
                    ("routing", "modelCards", position, "capabilities"),
                    f"{name!r} is taken as a label of your own{hint}",
                )
        if card.name not in used:
            problem = f"no provider model uses this card{suggest(card.name, declared)}"
            diagnostics.warn(("routing", "modelCards", position, "name"), problem)
    return declared


def _model(entry: ProviderModel, card: ModelCard, path: KeyPath, diagnostics: Diagnostics) -> Model:
    diagnostics.unique((*path, "backend_refs"), (backend.name for backend in entry.backend_refs))
    rates = entry.pricing
    if (rates.prompt_per_1m is None) != (rates.completion_per_1m is None):
        problem = "has only one of the two rates, so requests that need the other have an unknown cost"
        diagnostics.warn((*path, "pricing"), problem)
    backends = entry.backend_refs or [Backend()]
    return Model(
        name=entry.name,
        deployments=tuple(
            _deployment(entry, backend, entry.name if len(backends) == 1 else f"{entry.name}-{number}")
            for number, backend in enumerate(backends, 1)
        ),
        price=_price(rates, (*path, "pricing"), diagnostics),
        context_tokens=card.context_window_size or None,
        min_context_tokens=None if card.context_window_size else card.min_context_window_size or None,
        input_tokens=card.max_input_tokens or None,
        output_tokens=card.max_output_tokens or None,
        capabilities=(capabilities := _capabilities(card)),
        unknown_capabilities=frozenset(map(capability, card.unknown_capabilities)) - (capabilities or set()),
        api_format=entry.api_format,
        **_admitted(card),
        description=card.description,
        labels=tuple(card.capabilities),
        billions=_billions(card.param_size) or _billions(entry.name),
        reasoning=_family(entry.reasoning) if entry.reasoning else None,
    )


def _family(entry: Reasoning) -> ReasoningFamily | None:
    if entry.type is None:
        return _COMMON_FAMILIES.get(entry.family or "")
    return ReasoningFamily(
        entry.type,
        entry.parameter
        or ("enable_thinking" if entry.type == "chat_template_kwargs" else "reasoning_effort"),
        entry.default,
        entry.disabled or None,
        tuple(entry.modes),
        entry.activation_parameter or None,
        tuple((entry.effort_flags or {}).items()),
    )


def _admitted(entry: ModelCard | Backend) -> dict[str, Any]:
    return {
        "tenants": None if entry.tenants is None else frozenset(entry.tenants),
        "data_classes": None if entry.data_classes is None else frozenset(map(str.lower, entry.data_classes)),
    }


def _price(pricing: Pricing, path: KeyPath, diagnostics: Diagnostics) -> Price:
    def rates_of(block: Pricing | PriceTier) -> dict[str, float]:
        given = {name: getattr(block, f"{name}_per_1m") for name in _RATES}
        return {name: rate for name, rate in given.items() if rate is not None}

    sizes = (str(tier.above_input_tokens) for tier in pricing.tiers)
    diagnostics.unique((*path, "tiers"), sizes, "above_input_tokens")
    rates: dict[str, Any] = {"currency": pricing.currency, **rates_of(pricing)}
    base, tiers = Price(**rates), []
    for tier in sorted(pricing.tiers, key=lambda tier: tier.above_input_tokens):
        rates |= rates_of(tier)
        tiers.append((tier.above_input_tokens, Price(**rates)))
    return replace(base, tiers=tuple(reversed(tiers)))


def _billions(text: str) -> float | None:
    """The first size in `7b`, `135M`, `8x7B` or `122B-A10B`."""
    if (found := _SIZE.search(text.lower())) is None:
        return None
    return int(found[1] or 1) * float(found[2]) * {"m": 0.001, "b": 1, "t": 1000}[found[3]]


def _deployment(entry: ProviderModel, backend: Backend, default_name: str) -> Deployment:
    return Deployment(
        name=backend.name or default_name,
        provider=backend.provider if entry.backend_refs else None,
        **backend.model_dump(exclude=_COMPILED_APART),
        **_admitted(backend),
        provider_model_id=backend.provider_model_id
        or entry.external_model_ids.get(backend.provider)
        or entry.provider_model_id
        or entry.name,
    )


def _capabilities(card: ModelCard) -> frozenset[str] | None:
    names = {capability(name) for name in card.capabilities}
    if not names & KNOWN_CAPABILITIES:
        return None
    names.update(filter(None, (_CAPABILITY_BY_MODALITY.get(kind.lower()) for kind in card.modalities.input)))
    return frozenset(names)
