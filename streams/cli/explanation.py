"""Prints a decision, its attempts and a job's result in words."""

import json
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from streams.cli.output import print_table, printable

if TYPE_CHECKING:
    from selector.analysis.attempts import Attempt


def _print_sentence(title: str, sentence: str) -> None:
    click.echo(
        textwrap.fill(
            printable(sentence),
            80,
            initial_indent=f"{title:11}",
            subsequent_indent=" " * 11,
            break_on_hyphens=False,
        )
    )


def print_explanation(decision: Mapping[str, Any], attempts: "Sequence[Attempt]" = ()) -> None:
    """The outcome comes first, because after a fallback the decision names a deployment that did not serve."""
    from selector.analysis.attempts import outcome_of
    from selector.analysis.explanation import describe

    explanation = describe(decision)
    click.echo(f"Request {printable(decision['request_id'])}\n")
    if attempts:
        _print_sentence("Outcome", outcome_of(attempts))
    for title, sentence in explanation.stages:
        _print_sentence(title, sentence)
    if explanation.rows or attempts:
        click.echo()
    if explanation.rows:
        # Candidates go across, a few at a time, because a terminal has more lines than columns.
        for first in range(0, len(explanation.rows), 4):
            names, *rows = zip(
                (name.replace("_", " ") for name in explanation.columns),
                *explanation.rows[first : first + 4],
                strict=True,
            )
            print_table(names, rows)


def print_result(result: Mapping[str, Any]) -> None:
    from selector.analysis.reasons import RESULT_ERRORS

    cost = f"{result['cost']:.6g} {result['currency']}" if "cost" in result else "unknown"
    click.echo(f"\n{'Result':11}{result['status']} ({result['reason']}). {printable(result['message'])}")
    if result["status"] == "error" and (known := RESULT_ERRORS.get(result["reason"])) and known.remedy:
        _print_sentence("Remedy", known.remedy)
    click.echo(f"{'Cost':11}{cost}\n")
    columns = ("role", "model", "status", "duration_ms")
    rows = ([call.get(name, "-") for name in columns] for call in result["calls"])
    print_table(
        columns, ([f"{cell:,.0f}" if isinstance(cell, float) else cell for cell in row] for row in rows)
    )
    # The response of a call that was made for the caller is the provider's own, and can have any shape.
    with suppress(KeyError, TypeError, AttributeError):
        for choice in result["response"]["choices"]:
            lines = (choice["message"]["content"] or "").splitlines()
            click.echo("\n".join(map(printable, [f"{choice.get('model') or result['model']}:", *lines, ""])))
    if "error" in result:
        click.echo(printable(json.dumps(result["error"])))


def print_attempts(attempts: "list[Attempt]", has_prices: bool) -> None:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:,.0f}"

    print_table(
        ("attempt", "called", "status", "ended ms", "TTFT ms", "took ms", "tokens in", "tokens out", "cost"),
        (
            (
                each.number,
                "/".join(filter(None, (each.model, each.deployment))) or "unknown",
                each.status + (f" ({each.http_status})" if each.http_status else ""),
                *map(number, (each.ended_after_ms, each.ttft_ms, each.duration_ms)),
                *map(number, (each.input_tokens, each.output_tokens)),
                "unknown" if each.cost is None else f"{each.cost[0]:.6g} {each.cost[1]}",
            )
            for each in attempts
        ),
    )
    click.echo(
        "An attempt's end counts from the decision. A dash means not reported."
        + ("" if has_prices else "\nGive --config to price the tokens.")
    )
