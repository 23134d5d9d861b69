"""`selector train`"""

import json
import logging
import math
import os
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import click

from streams.cli import options
from streams.cli.output import open_output
from streams.errors import BadInput, Failure

log = logging.getLogger(__name__)

ALGORITHMS = ("knn", "kmeans", "svm", "mlp")
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_TEST_SHARE = 0.2
_DOMAIN_OPTIONS = {
    "files",
    "domains",
    "output",
    "encoder",
    "config",
    "tests",
    "test_share",
    "seed",
    "as_json",
}


def _price(text: str) -> tuple[str, tuple[float, float]]:
    name, _, both = text.rpartition("=")
    try:
        rates = [float(rate) for rate in both.split("/", 1)]
        if name.strip() and all(0 <= rate < math.inf for rate in rates):
            return name.strip(), (rates[0], rates[-1])
    except ValueError:
        pass
    raise click.BadParameter("should be MODEL=RATE or MODEL=INPUT/OUTPUT, such as small=0.15/0.6")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--domains",
    is_flag=True,
    help="Fit the domain signal instead, to rows with a prompt and a label. The output is then domains.json.",
)
@click.option(
    "--algorithm",
    type=click.Choice(["auto", *ALGORITHMS], case_sensitive=False),
    default="auto",
    help="The kind of selector to train. auto tries all four, and keeps the best by cross-validation.",
)
@click.option(
    "--output",
    "-o",
    type=options.FILE,
    default="selector.json",
    help="Where to write the trained selector, which a policy names in pretrained_path.",
)
@click.option(
    "--plot",
    type=options.FILE,
    help="Where to draw quality against cost, as a .png, .svg or .pdf file.  [default: the name of --output, as .png]",
)
@click.option(
    "--encoder",
    metavar="NAME",
    help="The model that turns prompts into embeddings, as a Hugging Face name or a folder.  [default: "
    "the rows' embeddings, or else Xenova/all-MiniLM-L6-v2]",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME",
    help="Use only the scores of the models that are named with this option.",
)
@click.option(
    "--max-score",
    type=options.Number(0, 1e9, min_open=True),
    default=1,
    metavar="N",
    help="The highest possible score in the files.",
)
@click.option("--config", type=options.FILE, help="A policy to take the models' names and prices from.")
@options.catalogs
@click.option(
    "--price",
    "given",
    type=_price,
    multiple=True,
    metavar="MODEL=RATE",
    help="A model's price per million tokens, or INPUT/OUTPUT for two rates. It overrides the policy's price.",
)
@click.option(
    "--output-tokens",
    type=options.Number(0, 1e9),
    metavar="N",
    help="The usual length of an answer, if the rows give none. Cost is then counted in tokens.",
)
@click.option("--ignore-size", is_flag=True, help="Choose by the embedding alone, whatever a request's size.")
@click.option(
    "--cost-weight",
    type=options.Number(0, 1000),
    metavar="W",
    help="How much better the most expensive model must score than a free one in order to be chosen.  [default: 0]",
)
@click.option(
    "--match-best", is_flag=True, help="Find the cheapest cost weight that matches the best single model."
)
@click.option(
    "--budget",
    type=options.Number(0, 1000, min_open=True),
    metavar="SHARE",
    help="Find the best cost weight within this share of the best single model's cost, such as 0.8.",
)
@click.option(
    "--test",
    "tests",
    multiple=True,
    metavar="FILE",
    help="A file of outcomes to measure the selector on, in place of a held-out share of the training rows.",
)
@click.option(
    "--test-share",
    type=options.Number(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help=f"The share of prompts to hold out.  [default: {_TEST_SHARE}]",
)
@click.option(
    "--seed", type=options.SEED, metavar="N", default=0, help="The same seed gives the same result."
)
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def train(
    files: tuple[str, ...],
    domains: bool,
    algorithm: str,
    output: Path,
    plot: Path | None,
    encoder: str | None,
    models: tuple[str, ...],
    max_score: float,
    config: Path | None,
    catalogs: tuple[Path, ...],
    given: tuple[tuple[str, tuple[float, float]], ...],
    output_tokens: float | None,
    ignore_size: bool,
    cost_weight: float | None,
    match_best: bool,
    budget: float | None,
    tests: tuple[str, ...],
    test_share: float | None,
    seed: int,
    as_json: bool,
) -> None:
    """Learn which model suits which prompt, from CSV or JSON Lines FILEs of outcomes.

    A row has a prompt or an embedding, and scores: a `scores` object, a column for each model, or `model` and `score`.
    """
    if (cost_weight is not None) + match_best + (budget is not None) > 1:
        raise click.UsageError("Give only one of --cost-weight, --match-best and --budget.")
    if tests and test_share is not None:
        raise click.UsageError("Give only one of --test and --test-share.")
    if domains:
        _check_domain_options()
        output = output if _is_given("output") else Path("domains.json")
    plot = _checked_outputs(output, plot, [*files, *tests, *catalogs, *([config] if config else [])])
    if domains:
        from streams.cli.train_domains import train_domains

        path = _path_in_config(output, config)
        train_domains(files, tests, test_share or _TEST_SHARE, encoder, seed, output, path, as_json)
        return
    if not find_spec("sklearn"):
        raise Failure("Training needs the train extra: pip install 'route-selector[train,encoder]'")

    from selector.model.specs import Price
    from streams.policy.files import PolicyReader
    from streams.tools.training.prices import input_rate, prices, spellings
    from streams.tools.training.reading import OutcomeReader

    policy = PolicyReader.with_catalogs(catalogs).read(config) if config else None
    reader = OutcomeReader(models, spellings(policy, dict(given)), max_score)
    outcomes = reader.read(files)
    reader.check_models(outcomes)
    rates = prices(outcomes.labels, policy, {name: Price(*both) for name, both in given})
    if rates is None and (cost_weight or match_best or budget or output_tokens is not None):
        raise BadInput("A cost trade-off needs prices: give --config, or --price MODEL=RATE for each model.")
    # With the cheapest first, a tie that goes to the earlier label goes to the cheaper one.
    labels = sorted(
        outcomes.labels, key=lambda label: (input_rate(rates[label]) if rates else 0, label.casefold())
    )
    outcomes, leaked = outcomes.with_labels(labels), 0
    if tests:
        offered = reader.read(tests).with_labels(labels)
        fitted, held = outcomes.shuffled(seed), offered.without(outcomes).shuffled(seed)
        if not held:
            raise BadInput(
                "--test has no prompt that scores these models and is not also in the training files."
            )
        leaked = len(offered) - len(held)
    else:
        fitted, held = outcomes.split(test_share or _TEST_SHARE, seed)
    fitted.check_enough()
    held.check_enough_to_report()
    click.echo(f"Models: {', '.join(labels)}", err=True)
    click.echo(f"Training on {len(fitted):,} prompts; {len(held):,} more are held out.", err=True)

    from streams.cli.train_report import print_as_json, print_in_words
    from streams.tools.training.plot import plot as draw
    from streams.tools.training.progress import on_stderr
    from streams.tools.training.run import Pricing, run
    from streams.tools.training.tradeoff import Goal

    # Both are opened first, so that a path that cannot be written does not cost a whole run.
    with open_output(plot) as plot_file, open_output(output) as artifact_file:
        algorithms = ALGORITHMS if algorithm == "auto" else [algorithm]
        goal = Goal(cost_weight or 0.0, match_best, budget)
        pricing = Pricing([rates[label] for label in labels] if rates else None, goal, output_tokens)
        result = run(fitted, held, algorithms, pricing, not ignore_size, encoder, seed, on_stderr)
        selectors = result.held_out.selectors(
            {name: each.artifact for name, each in result.selectors.items()}
        )
        baselines = result.held_out.baselines()
        artifact_file.write(result.content)
        plot_file.write(
            draw(result.held_out, result.kept.artifact, selectors, baselines, plot.suffix[1:].lower())
        )
    click.echo(f"Wrote {output} and {plot}", err=True)
    if not result.kept.meets_goal:
        log.warning(
            "In validation no cost weight %s.",
            "surely matched the best single model, so the one with the best quality was taken"
            if match_best
            else "kept within the budget, so the cheapest was taken",
        )
    counts = {"train": len(fitted), "test": len(held), "dropped_from_test": leaked}
    show = print_as_json if as_json else print_in_words
    show(result, selectors, baselines, counts, _config_line(result.kept.artifact.algorithm, output, config))
    reader.check_lines()


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE


def _check_domain_options() -> None:
    for option in click.get_current_context().command.params:
        if option.name and option.name not in _DOMAIN_OPTIONS and _is_given(option.name):
            raise click.UsageError(f"{option.opts[0]} does not apply to --domains.")


def _checked_outputs(output: Path, plot: Path | None, inputs: Sequence[str | Path]) -> Path:
    """The plot's path."""
    if output.suffix.lower() != ".json":
        raise click.BadParameter("should end in .json", param_hint="--output")
    if any(os.path.realpath(name) == os.path.realpath(output) for name in inputs):
        raise click.BadParameter("would overwrite one of the inputs", param_hint="--output")
    if plot and plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise click.BadParameter(f"should end in one of {', '.join(_PLOT_SUFFIXES)}", param_hint="--plot")
    return plot or output.with_suffix(".png")


def _path_in_config(output: Path, config: Path | None) -> str:
    path = os.path.relpath(output, config.parent) if config else str(output)
    if not all(c.isascii() and (c.isalnum() or c in "./_-") for c in path):
        path = json.dumps(path, ensure_ascii=False)
    return path


def _config_line(algorithm: str, output: Path, config: Path | None) -> str:
    return f"algorithm: {{type: {algorithm}, {algorithm}: {{pretrained_path: {_path_in_config(output, config)}}}}}"
