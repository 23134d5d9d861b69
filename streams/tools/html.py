"""The parts of a page that needs no file beside it. All text that goes in is escaped."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

Table = tuple[Sequence[str], Iterable[Sequence[str]]]  # titles and rows
# Names are the user's text, never formulas.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "svg.hashsalt": "0",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>body {{font: 15px/1.5 system-ui, sans-serif; max-width: 66rem; margin: 2rem auto; padding: 0 1rem}}
table {{border-collapse: collapse}} th, td {{padding: .2rem .6rem; text-align: right; border-bottom: 1px solid #ddd}}
tr > :nth-child(-n + {names}) {{text-align: left; overflow-wrap: anywhere; min-width: 5rem}} img {{max-width: 100%}}
tr > :nth-child(n + {numbers}) {{white-space: nowrap}}</style>
<h1>{title}</h1>
{paragraphs}
{table}
{plots}
{appendix}
</html>
"""


def page(
    title: str,
    paragraphs: Iterable[str],
    table: Table,
    drawings: Mapping[str, Callable[[], Figure]],
    name_columns: int = 1,
    appendix: Iterable[tuple[str, Table]] = (),
) -> str:
    """The `appendix` has further tables, with their headings, to follow the plots."""
    plots = []
    with rc_context(STYLE):
        for heading, draw in drawings.items():
            draw().savefig(image := BytesIO(), format="svg", metadata={"Date": None})
            source = f"data:image/svg+xml;base64,{b64encode(image.getvalue()).decode()}"
            plots.append(f'<h2>{escape(heading)}</h2><img alt="{escape(heading)}" src="{source}">')
    return _PAGE.format(
        title=escape(title),
        names=name_columns,
        numbers=name_columns + 1,
        paragraphs="\n".join(f"<p>{escape(text)}</p>" for text in paragraphs),
        table=_table(table),
        plots="\n".join(plots),
        appendix="\n".join(f"<h2>{escape(heading)}</h2>{_table(each)}" for heading, each in appendix),
    )


def _table(table: Table) -> str:
    rows = [("th", table[0]), *(("td", cells) for cells in table[1])]
    body = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(text)}</{tag}>" for text in row) + "</tr>" for tag, row in rows
    )
    return f'<div style="overflow-x: auto"><table>{body}</table></div>'
