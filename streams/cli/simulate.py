"""`selector simulate`"""

from pathlib import Path

import click

from streams.cli import options
from streams.cli.output import open_output, print_json, print_table


@click.command()
@click.argument("scenario_file", metavar="SCENARIO", type=options.FILE)
@click.option(
    "--config",
    "configs",
    type=options.FILE,
    multiple=True,
    help="A policy to run, in place of the scenario's. Repeat to compare.",
)
@options.catalogs
@click.option(
    "--seed", type=options.SEED, metavar="N", default=0, help="The same seed gives the same result."
)
@click.option(
    "--baselines/--no-baselines",
    default=True,
    help="Also run simple routers for comparison, and an ideal one that knows every queue and incident.",
)
@click.option(
    "--report", "-o", type=options.FILE, default="simulation.html", help="Where to write the HTML report."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def simulate(
    scenario_file: Path,
    configs: tuple[Path, ...],
    catalogs: tuple[Path, ...],
    seed: int,
    baselines: bool,
    report: Path,
    as_json: bool,
) -> None:
    """Run policies against the simulated providers, queues and incidents of the YAML file SCENARIO."""
    from selector.analysis.simulation.scenario import load_scenario
    from streams.policy.files import PolicyReader, faults_as_bad_input, read_bytes
    from streams.tools.traffic import report as html
    from streams.tools.traffic.simulate import arrivals_of, results, samples_of

    folder = scenario_file.parent
    reader = PolicyReader.with_catalogs(catalogs)
    with faults_as_bad_input():
        scenario = load_scenario(read_bytes(scenario_file), str(scenario_file))
        paths = configs or [folder / name for name in scenario.policies]
        if not paths:
            raise click.UsageError("Name a policy with --config, or under `policies` in the scenario.")
        are_distinct = len({path.stem for path in paths}) == len(paths)
        policies = {path.stem if are_distinct else str(path): reader.read(path) for path in paths}
        samples, arrivals = samples_of(scenario, folder), arrivals_of(scenario, folder, seed)
        click.echo(f"Simulating {len(arrivals):,} requests for each router.", err=True)
        outcomes = list(results(scenario, policies, samples, arrivals, seed, baselines))
    summaries = [outcome.summary() for outcome in outcomes]
    for outcome in outcomes[: len(policies)]:
        if outcome.without_text:
            message = f"{outcome.name}: {outcome.without_text:,} requests needed a prompt or signals, which arrivals lack."
            click.echo(f"{message} Its figures are those of its fallbacks.", err=True)
    if as_json:
        print_json(summaries)
    else:
        print_table(*html.table(summaries), f"{scenario.name} (simulated)")
        if baselines:
            click.echo(html.ALL_SEEING)
    with open_output(report) as out:
        out.write(html.report(scenario, outcomes, seed).encode())
    click.echo(f"Wrote {report}", err=True)
