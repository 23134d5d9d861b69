"""Findings about the policy, and the addresses and keys that it names."""

from collections.abc import Iterator
from pathlib import Path

from selector import Policy
from selector.config.access import KNOWN_PROVIDERS
from streams.errors import Failure
from streams.policy.files import PolicyReader
from streams.tools.doctor.findings import Finding
from streams.tools.doctor.needs import Setup


def read_policy(path: Path, catalogs: tuple[Path, ...]) -> tuple[Policy | None, list[Finding]]:
    try:
        policy = PolicyReader.with_catalogs(catalogs).read(path, quietly=True)
    except Failure as failure:
        remedy = "Mend the file, or name another. No process starts with it."
        return None, [Finding("policy", "problem", line, remedy) for line in str(failure).splitlines()]
    routes = sum(1 for _ in policy.all_routes())
    message = f"{path} is valid. Models: {len(policy.models)}. Routes: {routes}. Version: {policy.version}."
    remedy = "Change the file there, unless this is meant."
    warnings = (Finding("policy", "warning", warning, remedy) for warning in policy.warnings)
    return policy, [Finding("policy", "ok", message), *warnings]


def check_keys(policy: Policy | None, setup: Setup) -> list[Finding]:
    if policy is None:
        return [
            Finding("keys", "unchecked", "The policy did not load.", "Mend it, and run the doctor again.")
        ]
    findings = [*_faults(policy, setup), *_addresses(policy, setup)]
    if "gateway" in setup.processes and not (policy.tenant_by_key or policy.access_faults):
        message = "No tenant has a key, so a gateway serves beyond loopback only with --allow-anonymous."
        findings.append(Finding("keys", "warning", message, "Give the tenants an api_key_env."))
    return findings or [Finding("keys", "ok", "No key that these processes need is missing.")]


def _faults(policy: Policy, setup: Setup) -> Iterator[Finding]:
    makes_calls = "runner" in setup.processes or policy.needs_jobs
    for fault in policy.access_faults:
        remedy = "Set the variable where the process runs, or mend the file there."
        if "gateway" in setup.processes or (makes_calls and "backend_refs" in fault):
            yield Finding("keys", "problem", fault, remedy)
        else:
            yield Finding("keys", "warning", fault, f"{remedy} These processes can run without it.")


def _addresses(policy: Policy, setup: Setup) -> Iterator[Finding]:
    """A known provider's key that is missing is no fault of the file: the deployment just has no address."""
    is_gateway = "gateway" in setup.processes
    has_endpoint = policy.looper_integration and policy.looper_integration.endpoint
    if not (is_gateway or ("runner" in setup.processes and not has_endpoint)):
        return
    labels: dict[str | None, list[str]] = {}
    for model in policy.models.values():
        for spec in model.deployments:
            if spec.enabled and spec.address is None:
                _, variable = KNOWN_PROVIDERS.get((spec.provider or "").lower(), (None, None))
                labels.setdefault(variable, []).append(f"{model.name}/{spec.name}")
    for variable, names in labels.items():
        remedy = "Give each a base_url, and set the variable in its api_key_env if it has one."
        if variable:
            remedy = (
                f"Set {variable}, or the variable in api_key_env if there is one. Or give each a base_url."
            )
        message = f"These deployments lack an address or a key, and cannot be called: {', '.join(names)}."
        yield Finding("keys", "problem" if is_gateway or policy.needs_jobs else "warning", message, remedy)
