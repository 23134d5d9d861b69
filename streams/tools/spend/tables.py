"""A spend report's rows as text for people, and as CSV."""

import csv
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import IO

from selector.analysis.spend import Row

# A spreadsheet takes a cell that begins with one of these for a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_COLUMNS = {
    "requests": "Requests",
    "refused": "Refused",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "cost": "Cost",
    "estimated_cost": "Estimated",
    "what_if_cost": "What if",
    "error_rate": "Errors",
    "ttft_p95_ms": "TTFT p95",
    "duration_p95_ms": "Time p95",
}
_LEAST_NEEDED_FIRST = ("Time p95", "Tokens out", "Tokens in", "Estimated", "TTFT p95", "Refused", "Errors")
_GAP = 3  # between two columns


def name_of(value: str | None) -> str:
    return "(none)" if value is None else value


def money(amount: float | None, currency: str | None) -> str:
    if amount is None:
        return "unknown"
    digits = f"{amount:,.2f}" if amount >= 1 or not amount else f"{Decimal(f'{amount:.3g}'):f}"
    return f"{digits} {currency or ''}".strip()


def text_table(
    by: Sequence[str], rows: Sequence[Row], totals: Sequence[Row]
) -> tuple[list[str], list[list[str]]]:
    """The titles and the cells. A column that says nothing in any row is left out."""
    columns = [key for key in _COLUMNS if key in ("requests", "cost") or any(row.get(key) for row in totals)]
    cells = [[*(name_of(row[name]) for name in by), *(_cell(row, key) for key in columns)] for row in rows]
    cells += [["Total", *[""] * (len(by) - 1), *(_cell(row, key) for key in columns)] for row in totals]
    return [*(name.replace("_", " ").capitalize() for name in by), *map(_COLUMNS.__getitem__, columns)], cells


def narrowed(titles: list[str], cells: list[list[str]], width: int) -> tuple[list[str], list[list[str]]]:
    """Leaves out columns until the table fits, since a figure that is folded over two lines is misread."""
    widths = {column[0]: max(map(len, column)) + _GAP for column in zip(titles, *cells, strict=True)}
    for title in _LEAST_NEEDED_FIRST:
        if sum(widths.values()) - _GAP > width:
            widths.pop(title, None)
    return list(widths), [
        [c for title, c in zip(titles, row, strict=True) if title in widths] for row in cells
    ]


def _cell(row: Row, key: str) -> str:
    if key.endswith("cost"):
        is_partial = key == "cost" and row["unpriced_calls"] and row[key] is not None
        return money(row[key], row["currency"]) + (" + unknown" if is_partial else "")
    if row[key] is None:
        return "-"
    return (
        f"{row[key]:.1%}" if key == "error_rate" else f"{row[key]:,.0f}{' ms' if key.endswith('_ms') else ''}"
    )


def notes(totals: Sequence[Row], what_if: str | None, unmatched: int) -> Iterator[str]:
    """What a reader must know in order to trust the figures."""
    for row in totals:
        if row["estimated_calls"]:
            share = f", {row['estimated_cost'] / row['cost']:.1%} of the cost" if row["cost"] else ""
            yield (
                f"{row['estimated_calls']:,} of {row['calls']:,} calls did not report their tokens, so their size"
                f" is an estimate{share}."
            )
        if row["unpriced_calls"]:
            yield f"The cost of {row['unpriced_calls']:,} calls is unknown: they have no price or no size."
        if what_if:
            yield (
                f"On {what_if} the same tokens would have cost {money(row['what_if_cost'], row['currency'])},"
                f" against {_cell(row, 'cost')}."
            )
        if row.get("what_if_too_long"):
            yield f"{row['what_if_too_long']:,} of those calls are too long for {what_if}."
    if unmatched:
        yield f"{unmatched:,} completions were left out, because they name no model and have no decision here."


def write_csv(out: IO[str], by: Sequence[str], rows: Sequence[Row]) -> None:
    """Names are quoted and numbers are not. An apostrophe keeps a name from being run as a formula."""
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(rows[0] if rows else by)
    for row in rows:
        writer.writerow(
            f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
            for value in row.values()
        )
