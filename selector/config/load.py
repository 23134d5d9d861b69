"""Runs the steps from text to policy."""

import json
from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256

from selector.config import lints
from selector.config.access import ACCESS_KEYS, AccessReader
from selector.config.algorithms import AlgorithmBuilder, drop_stray_blocks
from selector.config.catalog import Catalog, enrich
from selector.config.dialect import modernise
from selector.config.document import read_yaml
from selector.config.embedded import POLICY_KEYS, PROXY_KEYS
from selector.config.guards import compile_guards, warn_of_unservable_routes
from selector.config.models import Declared, compile_models
from selector.config.routes import RouteCompiler
from selector.config.schema import Document, Profile
from selector.config.shared import SharedBlocks
from selector.config.signals import SignalModels, signal_library
from selector.config.tenants import compile_tenants
from selector.config.upstreams import share_limits
from selector.model.resources import Resources
from selector.model.specs import Requirements, TelemetrySettings
from selector.model.wildcards import by_specificity
from selector.policy import Policy, Recipe, Route
from selector.quality.book import QualityBook
from selector.schema.diagnostics import ConfigError, Diagnostics, suggest
from selector.schema.section import KeyPath
from selector.schema.typed import to_section
from selector.signals.library import SignalLibrary

_LOOPER_NAMES = ("vllm-sr/remom", "vllm-sr/fusion", "vllm-sr/flow")


def load_policy(
    text: str | bytes,
    *,
    source: str = "config",
    environ: Mapping[str, str] | None = None,
    catalog: Catalog | None = None,
    resources: Resources | None = None,
) -> Policy:
    """Compile the text of a YAML configuration, or raise ConfigError with every fault in it.

    `source` is the name that messages call the file by. `environ` fills in its `${VARIABLES}`.
    `resources` fetches trained artifacts and encoders; `streams.policy.files.PolicyReader` supplies it.
    """
    data, diagnostics = read_yaml(text, source, environ or {}, POLICY_KEYS | PROXY_KEYS)
    if isinstance(data, dict) and "model_list" in data:
        raise ConfigError([f"{source}: this is a LiteLLM config; convert it with `selector config import`"])
    modernise(data, diagnostics)
    drop_stray_blocks(data, diagnostics)
    access = AccessReader(data, environ or {}, diagnostics)
    document = to_section(Document, data, diagnostics)
    policy = (
        _compile(
            enrich(document, catalog or Catalog(), diagnostics), resources or Resources(), access, diagnostics
        )
        if document
        else None
    )
    if policy is None or diagnostics.faults:
        raise ConfigError(diagnostics.render(diagnostics.faults))
    return policy


def _compile(
    document: Document, resources: Resources, access: AccessReader, diagnostics: Diagnostics
) -> Policy:
    models, defaults = (
        compile_models(share_limits(document, diagnostics), access, diagnostics),
        document.providers.defaults,
    )
    lints.warn_of_prices(models, diagnostics)
    book = QualityBook(document.evaluation, diagnostics)
    shared = SharedBlocks(document.global_, diagnostics)
    builder = AlgorithmBuilder(
        {name: each.model for name, each in models.items()}, shared, resources, diagnostics
    )
    compiler = RouteCompiler(models, defaults, book, diagnostics, document.global_.router.learning, builder)
    if defaults.model and compiler.reference_to(defaults.model) is None:
        problem = f"{defaults.model!r} is not in providers.models{suggest(defaults.model, models)}"
        diagnostics.fault(("providers", "defaults", "model"), problem)

    diagnostics.unique(("recipes",), (recipe.name for recipe in document.recipes))
    profiles: dict[str, tuple[Profile, KeyPath]] = {"default": (document.routing, ("routing",))}
    for position, entry in enumerate(document.recipes):
        if entry.name == "@global" or (entry.name == "default" and document.routing.decisions):
            diagnostics.fault(("recipes", position, "name"), f"{entry.name} is taken")
        profiles[entry.name] = entry.routing, ("recipes", position, "routing")
    strategy = document.global_.router.strategy
    libraries = {
        name: signal_library(profile, path, diagnostics) for name, (profile, path) in profiles.items()
    }
    guards = compile_guards(document.guards, libraries["default"], builder.models, diagnostics)
    signal_models = SignalModels(document.global_, resources, diagnostics)
    recipes = {
        name: signal_models.add_to(
            _recipe(name, *profile, strategy, compiler, libraries[name]),
            libraries[name],
            *profile,
            guards if name == "default" else (),
        )
        for name, profile in profiles.items()
    }
    shared.list_unread()
    lints.warn_of_routes([(recipes[name], *profile) for name, profile in profiles.items()], diagnostics)
    warn_of_unservable_routes(guards, recipes.values(), builder.models, diagnostics)
    if not models and not diagnostics.faults and not any(recipe.routes for recipe in recipes.values()):
        # Upstream's first-run template has only listeners, and must still load.
        report = diagnostics.warn if diagnostics.unused else diagnostics.fault
        report((), "declares no models and no routes, so no request can be served")

    pinner = replace(compiler, requirements=_requirements(profiles["default"][0]))
    entrypoints = _entrypoints(document, recipes, set(models), diagnostics)
    route_names = _route_names(document, profiles, diagnostics)
    foreign_names = _foreign_names(document, models, diagnostics)
    tenants = compile_tenants(document, builder.models, diagnostics)
    is_limited = any(spec.is_limited for model in builder.models.values() for spec in model.deployments)
    diagnostics.warn_of_unset_variables()
    return Policy(
        version=document.policy_version or _fingerprint(document, recipes, shared),
        settings=document.model_dump(mode="json", exclude_defaults=True, by_alias=True),
        models=builder.models,
        recipes=recipes,
        entry_names=entrypoints,
        pinned={name: pinner.single(name, "pinned") for name in models},
        telemetry=TelemetrySettings(
            **{key.replace("_seconds", "_s"): value for key, value in document.telemetry if key != "names"}
        ),
        foreign_names=foreign_names,
        warnings=diagnostics.render_warnings(),
        unused=tuple(sorted(diagnostics.unused - ACCESS_KEYS)),
        looper_integration=(integration := shared.looper_if_read()),
        needs_jobs=any(route.needs_jobs for each in recipes.values() for route in each.routes.values()),
        guards=guards,
        computes_signals=any(each.learned and each.learned.computable for each in recipes.values()),
        aliases=_aliases(integration.aliases() if integration else {}, recipes["default"]),
        route_names=route_names,
        patterns=by_specificity(route_names),
        tenants=tenants,
        limits_scope=document.limits.scope if is_limited else None,
        has_tenant_limits=any(tenant.is_limited for tenant in tenants.values()),
        tenant_by_key=access.tenant_by_key([entry.name for entry in document.tenants]),
        access_faults=access.faults(),
    )


def _aliases(looper_by_name: Mapping[str, str], recipe: Recipe) -> dict[str, Recipe]:
    return {
        name: replace(recipe, routes=routes, default_route=None)
        for name, looper in looper_by_name.items()
        if (routes := {key: route for key, route in recipe.routes.items() if route.algorithm == looper})
    }


def _requirements(profile: Profile) -> Requirements:
    strict = profile.candidate_requirements
    return Requirements(strict.capabilities is not None, strict.context is not None)


def _recipe(
    name: str, profile: Profile, path: KeyPath, strategy: str, shared: RouteCompiler, library: SignalLibrary
) -> Recipe:
    diagnostics, default_model = shared.diagnostics, shared.defaults.model
    compiler = replace(shared, recipe=name, requirements=_requirements(profile))
    diagnostics.unique((*path, "decisions"), (entry.name for entry in profile.decisions))
    scores = {
        domain.name: {each.model: each.score for each in domain.model_scores}
        for domain in profile.signals.domains
    }
    routes = [
        compiler.route(entry, library, scores.get(entry.name, {}), (*path, "decisions", position))
        for position, entry in enumerate(profile.decisions)
    ]
    in_order = sorted(routes, key=lambda route: (-route.priority, route.name))
    by_confidence, has_tiers = (
        (profile.strategy or strategy) == "confidence",
        any(route.tier for route in routes),
    )
    can_fail = any(route.condition and route.condition.on_unknown == "fail_request" for route in routes)
    return Recipe(
        name=name,
        routes={route.name: route for route in in_order if route.name},
        default_route=compiler.single(default_model, "default_model") if default_model else None,
        thresholds=library.thresholds,
        keyword_index=library.keyword_index,
        metadata_index=library.metadata_index,
        indexed_signals=library.indexed,
        content_signals=library.content_signals,
        by_confidence=by_confidence,
        has_tiers=has_tiers,
        priority_decides=not (by_confidence or has_tiers or can_fail),
    )


def _route_names(
    document: Document, profiles: Mapping[str, tuple[Profile, KeyPath]], diagnostics: Diagnostics
) -> dict[str, tuple[str, str]]:
    taken = {name for entry in document.entrypoints for name in entry.model_names}
    names: dict[str, tuple[str, str]] = {}
    for recipe, (profile, path) in profiles.items():
        for position, entry in enumerate(profile.decisions):
            for n, name in enumerate(entry.model_names):
                if name in taken or name in names:
                    at = (*path, "decisions", position, "model_names", n)
                    diagnostics.fault(at, f"{name!r} already names something else")
                names[name] = recipe, entry.name
    return names


def _entrypoints(
    document: Document, recipes: Mapping[str, Recipe], models: set[str], diagnostics: Diagnostics
) -> dict[str, str]:
    router = document.global_.router
    automatic = router.auto_model_names or ["vllm-sr/auto", "auto", router.auto_model_name]
    names = {name: "default" for name in automatic if name not in models}
    cards = document.routing.model_cards
    taken = {
        *models,
        *_LOOPER_NAMES,
        *(card.name for card in cards),
        *(lora.name for c in cards for lora in c.loras),
    }
    for position, entry in enumerate(document.entrypoints):
        if entry.recipe not in recipes:
            diagnostics.fault(
                ("entrypoints", position, "recipe"),
                f"no recipe has that name{suggest(entry.recipe, recipes)}",
            )
        for n, name in enumerate(entry.model_names):
            if name in taken or name in names:
                diagnostics.fault(
                    ("entrypoints", position, "model_names", n), f"{name!r} already names something else"
                )
            names[name] = entry.recipe
    return names


def _foreign_names(
    document: Document, models: Mapping[str, Declared], diagnostics: Diagnostics
) -> dict[str, tuple[str, str | None]]:
    ours: dict[str, tuple[str, str | None]] = {name: (name, None) for name in models}
    ours |= {
        f"{name}/{spec.name}": (name, spec.name)
        for name, each in models.items()
        for spec in each.model.deployments
    }
    for theirs, name in document.telemetry.names.items():
        if name not in ours:
            diagnostics.fault(
                ("telemetry", "names", theirs), f"should be a model or model/backend{suggest(name, ours)}"
            )
    return {theirs: ours[name] for theirs, name in document.telemetry.names.items() if name in ours}


def _fingerprint(document: Document, recipes: Mapping[str, Recipe], shared: SharedBlocks) -> str:
    """Comments, key order, secrets, unused keys and spelt-out defaults leave it unchanged."""
    effective = document.model_dump(mode="json", exclude_defaults=True)
    # A block that holds only optional parts differs from its default, yet dumps as empty.
    if kept := {key: block for key, block in effective.pop("global_", {}).items() if block}:
        effective["global_"] = kept
    routes = [route for recipe in recipes.values() for route in recipe.routes.values()]
    if shared.typed:
        effective["shared"] = [
            each.model_dump(mode="json", exclude_defaults=True) for each in shared.typed.values()
        ]
        effective["read"] = [_what_it_reads(route) for route in routes]
    if learned := [each.learned.identity for each in recipes.values() if each.learned]:
        effective["learned"] = learned
    if any(route.adaptation for route in routes):
        effective["adaptation"] = [route.adaptation for route in routes]
    plugins = [_plugins_text(route) for route in routes if route.edits or route.fixed_response]
    return sha256(
        json.dumps([effective, plugins] if plugins else effective, sort_keys=True).encode()
    ).hexdigest()[:12]


def _plugins_text(route: Route) -> str:
    """This text is hashed into `policy_version`, so its wording is fixed, whatever the classes are called."""
    if (edits := route.edits) is None:
        return f"(None, {route.fixed_response!r})"
    return (
        f"(Edits(dropped={edits.dropped!r}, default_budget={edits.default_budget},"
        f" budget_is_automatic={edits.budget_is_automatic}, budget_limit={edits.budget_limit},"
        f" added_tokens={edits.added_tokens}), {route.fixed_response!r})"
    )


def _what_it_reads(route: Route) -> object:
    """The parts of the file, and the artifact, that count only where a route uses them."""
    if route.looper is None:
        return route.ranker.identity
    members = [(each.weight, each.model.billions) for each in route.candidates]
    return members, route.output_contract, route.edits and route.edits.system_prompt, route.call_rules
