"""The pieces that every page is built from."""

from collections.abc import Iterable, Sequence


class Undescribed(Exception):
    """Something that a user can see has no description in the code."""


def sentences(text: str | None, subject: str) -> str:
    """The text on one line. Raises Undescribed unless it is there and ends as a sentence does."""
    text = " ".join((text or "").split())
    if not text.endswith("."):
        raise Undescribed(f"{subject} needs a description in whole sentences")
    return text


def code(text: object) -> str:
    return f"`{text}`"


def listed(words: Iterable[str], last: str = "or") -> str:
    *others, final = words
    return f"{', '.join(others)} {last} {final}" if others else final


def anchor(title: str) -> str:
    return title.lower().replace(" ", "-")


def link(title: str) -> str:
    """To a heading of the same page."""
    return f"[{title}](#{anchor(title)})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def document(title: str, source: str, blocks: Iterable[str]) -> str:
    note = f"<!-- `make reference` writes this page from {source}. Make your change there. -->"
    return "\n\n".join([f"# {title}", note, *(block.strip() for block in blocks if block)]) + "\n"
