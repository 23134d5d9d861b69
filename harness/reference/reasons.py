"""The page of reason codes, from the product's own table."""

from collections.abc import Iterator

from harness.reference.markdown import code, document, link, sentences, table
from selector.analysis.reasons import GROUPS

_INTRODUCTION = """
A *reason* is a short code that says why something happened. Programs can rely on the code, while the `message` beside
it is written for people and may change. This decision refuses a request because its only candidate is in the wrong
region:

```json
{"status": "unavailable", "reason": "no_eligible_candidates", "rejected": {"small": ["region"]}}
```

`selector explain REQUEST_ID` tells a decision in words, and gives the remedy for a refusal. [Concepts](../concepts.md)
defines the terms on this page. A code with no remedy needs no action. Some codes appear in several tables, so look in
the table for the place where you saw the code.
"""


def _blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield "\n".join(f"- {link(group.title)}" for group in GROUPS)
    for group in GROUPS:
        columns = 3 if any(reason.remedy for reason in group.reasons.values()) else 2
        rows = (
            (code(name), sentences(reason.meaning, name), reason.remedy and sentences(reason.remedy, name))
            for name, reason in group.reasons.items()
        )
        yield f"## {group.title}"
        yield group.introduction
        yield table(("Code", "Meaning", "Remedy")[:columns], (row[:columns] for row in rows))


def page() -> str:
    return document("Reasons", "selector/analysis/reasons", _blocks())
