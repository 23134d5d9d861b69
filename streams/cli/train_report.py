"""What `selector train` prints."""

import click

from streams.cli.output import print_json, print_table, printable
from streams.tools.training.report import HEADER, ReportRow, spell
from streams.tools.training.run import Run


def print_as_json(
    result: Run,
    selectors: list[ReportRow],
    baselines: list[ReportRow],
    counts: dict[str, int],
    config_line: str,
) -> None:
    kept = result.kept.artifact
    print_json(
        {
            key: getattr(kept, key)
            for key in ("algorithm", "labels", "costs", "cost_weight", "dimension", "encoder")
        }
        | {
            "prompts": counts,
            "cost_unit": result.held_out.cost_unit if kept.costs else None,
            **result.savings.summary(),
            "selectors": [line.summary() | result.selectors[line.name].summary() for line in selectors],
            "baselines": [line.summary() for line in baselines],
            "config": config_line,
        }
    )


def print_in_words(
    result: Run,
    selectors: list[ReportRow],
    baselines: list[ReportRow],
    counts: dict[str, int],
    config_line: str,
) -> None:
    print_table(
        ("Algorithm", "Settings", "Error", "Cost weight"),
        (
            (
                name,
                ", ".join(f"{key} {value}" for key, value in each.tuned.settings.items()),
                f"{each.tuned.error:.4f}",
                f"{each.artifact.cost_weight:g}" + ("" if each.meets_goal else " (misses the goal)"),
            )
            for name, each in result.selectors.items()
        ),
        "Chosen by cross-validation",
    )
    title = f"On {counts['test']:,} held-out prompts, with 95% intervals"
    header = (*HEADER[:-1], f"Cost {result.held_out.cost_unit}") if result.kept.artifact.costs else HEADER
    print_table(header, (line.cells() for line in (*selectors, *baselines)), title)
    if counts["dropped_from_test"]:
        click.echo(
            f"Left out {counts['dropped_from_test']:,} test prompts that are also in the training files."
        )
    kept = next(line for line in selectors if line.name == result.kept.artifact.algorithm)
    shares = sorted(kept.shares.items(), key=lambda item: -item[1])
    click.echo(
        f"Kept {kept.name}. It sends "
        + ", ".join(f"{share:.1%} to {printable(name)}" for name, share in shares)
        + "."
    )
    _print_savings(result)
    click.echo(f"Put this in a route. The path is relative to the config file.\n\n{config_line}")


def _print_savings(result: Run) -> None:
    savings = result.savings
    weak, strong = printable(savings.weak), printable(savings.strong)
    note = (
        "A random choice has 0.5."
        if savings.apgr
        else "The second is not surely the better on these prompts."
    )
    click.echo(f"APGR between {weak} and {strong}: {spell(savings.apgr, '.3f')}. {note}")
    if savings.matched_cost is not None:
        click.echo(
            f"Cost at matched quality: {savings.matched_cost:.0%} of {strong}'s, with the cost weight that suits "
            "these prompts best."
        )
    elif (costs := result.kept.artifact.costs) and costs[result.held_out.best]:
        click.echo(f"Cost at matched quality: none, since no cost weight matches {strong} on these prompts.")
