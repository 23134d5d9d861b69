"""All the checks, in the order in which they are reported."""

from dataclasses import replace
from pathlib import Path

from streams.tools.doctor.deployments import check_deployments
from streams.tools.doctor.findings import Finding
from streams.tools.doctor.kafka import check_kafka
from streams.tools.doctor.needs import Setup
from streams.tools.doctor.policy import check_keys, read_policy


async def examine(
    config: Path, catalogs: tuple[Path, ...], shadow: Path | None, setup: Setup, call_timeout_s: float | None
) -> tuple[Setup, list[Finding]]:
    """Deployments are called only with a timeout. With no process named, it checks what `selector run` starts."""
    policy, findings = read_policy(config, catalogs)
    if not setup.processes:
        has_jobs = policy and (policy.needs_jobs or policy.computes_signals)
        setup = replace(setup, processes=("worker", "runner") if has_jobs else ("worker",))
    if shadow:
        findings += read_policy(shadow, catalogs)[1]
    findings += check_keys(policy, setup)
    if setup.cluster:
        findings += await check_kafka(setup, setup.cluster, policy)
    if policy and call_timeout_s:
        findings += await check_deployments(policy, call_timeout_s)
    else:
        first_step = "Add" if policy else "Mend the policy, and add"
        remedy = f"{first_step} --call-deployments. Each call costs a few tokens."
        findings.append(Finding("deployments", "unchecked", "No deployment was called.", remedy))
    return setup, findings
