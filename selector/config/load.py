"""Runs the steps from text to policy."""

import json
from hashlib import sha256

from selector.config.document import read_yaml
from selector.config.faults import ConfigError, Findings, suggest
from selector.config.models import compile_models
from selector.config.routes import RouteCompiler
from selector.config.schema import Document
from selector.config.typed import to_section
from selector.policy import Policy, Requirements, TelemetrySettings
from selector.quality.book import QualityBook


def load_policy(text: str | bytes, *, source: str = "config") -> Policy:
    """Compile the text of a YAML configuration, or raise ConfigError with every fault in it.

    `source` is the name that messages call the file by.
    """
    data, findings = read_yaml(text, source)
    document = to_section(Document, data, findings)
    policy = _compile(document, findings) if document else None
    if policy is None or findings.faults:
        raise ConfigError(findings.render(findings.faults))
    return policy


def _compile(document: Document, findings: Findings) -> Policy:
    models = compile_models(document, findings)
    defaults = document.providers.defaults
    strict = document.routing.candidate_requirements
    requirements = Requirements(strict.capabilities is not None, strict.context is not None)
    book = QualityBook(document.evaluation, findings)
    compiler = RouteCompiler(models, defaults, book, findings, document.global_.router.learning, requirements)
    if defaults.model and defaults.model not in models:
        problem = f"{defaults.model!r} is not in providers.models{suggest(defaults.model, models)}"
        findings.fault(("providers", "defaults", "model"), problem)

    entries = document.routing.decisions
    findings.unique(("routing", "decisions"), (entry.name for entry in entries))
    if not models and not entries and not findings.faults:
        findings.fault((), "declares no models and no routes")
    routes = [compiler.route(entry, ("routing", "decisions", n)) for n, entry in enumerate(entries)]
    routes.sort(key=lambda route: (-route.priority, route.name))
    return Policy(
        version=document.policy_version or _fingerprint(document),
        models={name: declared.model for name, declared in models.items()},
        routes={route.name: route for route in routes if route.name},
        pinned={name: compiler.single(name, "pinned") for name in models},
        default_route=compiler.single(defaults.model, "default_model") if defaults.model else None,
        auto_names=frozenset({"auto", "vllm-sr/auto", "MoM"} - models.keys()),
        telemetry=TelemetrySettings(
            **{key.replace("_seconds", "_s"): value for key, value in document.telemetry}
        ),
        warnings=findings.render(findings.warnings),
        unused=tuple(sorted(findings.unused)),
    )


def _fingerprint(document: Document) -> str:
    """Comments, key order, secrets, unused keys and spelt-out defaults leave it unchanged."""
    effective = document.model_dump(mode="json", exclude_defaults=True)
    return sha256(json.dumps(effective, sort_keys=True).encode()).hexdigest()[:12]
