"""The page of event fields, from the models of the events."""

from collections.abc import Iterator
from typing import Any

from harness.reference.fields import block_in, fields_of, type_in_words
from harness.reference.markdown import anchor, code, document, link, sentences, table
from streams.wire.dead_letters import DeadLetter
from streams.wire.schemas import EVENTS

_INTRODUCTION = """
Every event is one JSON object in one Kafka record. A caller sends a request, gets a decision, makes the call, and then
sends a completion. This is such an exchange, with only the main fields of the decision:

```json
{"request_id": "r1", "route": "chat", "input_tokens": 900}
{"type": "decision", "request_id": "r1", "status": "selected", "model": "small", "deployment": "small", "completion_partition": 2}
{"request_id": "r1", "status": "ok", "ttft_ms": 310, "input_tokens": 900, "output_tokens": 120}
```

In the events that you send, `null` means that a field is absent. In the events that you receive, a field that is
unknown or does not apply is absent, and is never zero or `null`. A *name* is a text of 1 to 256 characters, and a *map*
is a JSON object with keys of any name. Times that end in `_ms` are in milliseconds.

[Events](../events.md) explains the topics and the limits, [Reasons](reasons.md) lists the codes, and
[Concepts](../concepts.md) defines the terms. `selector schema NAME` prints the JSON Schema of each event but the dead
letter.
"""
_EVENTS = {
    "request": "You send a request to `selector.requests` to ask which model and deployment should serve one call.",
    "decision": (
        "The worker answers each request with a decision on `selector.decisions`, and copies it to the "
        "request's `reply_to`. A candidate is named by its model, or as `model[lora=sql,effort=high]` "
        "where a route lists a model twice."
    ),
    "completion": (
        "You send a completion to `selector.completions` when a call has ended. It must go to the "
        "partition that the decision names in `completion_partition`."
    ),
    "started": (
        "You send this event to the same partition when you begin a fallback, or a call that was routed"
        " elsewhere. The worker then counts that call as in flight."
    ),
    "feedback": "You send feedback to the same partition to say how good an answer was.",
    "result": "The job runner writes a result to `selector.results` when a looper or a request with `execute` has ended.",
    "dead letter": (
        "A dead letter on `selector.dead-letters` points to a record that could not be handled. It "
        "never holds that record's content."
    ),
}


def _section(kind: Any, path: str, text: str, homes: dict[Any, str], is_sent: bool) -> Iterator[str]:
    rows, children = [], []
    for field in sorted(fields_of(kind), key=lambda field: not field.is_required):
        meaning, here = sentences(field.text, f"{path}.{field.name}"), f"{path}.{field.name}"
        if found := block_in(field.annotation):
            block, step = found
            if block not in homes:
                homes[block] = here
                which = {"": "", "[]": "each item of ", ".*": "each value of "}[step]
                children.append(
                    (block, here, f"These are the fields of {which}{code(here.partition('.')[2])}.")
                )
            words = {"": "object", "[]": "list of objects", ".*": "map of objects"}[step]
            words = f"[{words}](#{anchor(homes[block].replace('.', ' '))})"
        else:
            words = type_in_words(field.annotation)
        rows.append((code(field.name), words, "yes" if field.is_required else "", meaning))
    yield f"{'###' if '.' in path else '##'} {path.replace('.', ' ')}"
    yield text
    yield table(("Field", "Type", "Required" if is_sent else "Always there", "Meaning"), rows)
    for child in children:
        yield from _section(*child, homes, is_sent)


def _blocks() -> Iterator[str]:
    kinds = EVENTS | {"dead letter": DeadLetter}
    names = sorted(kinds, key=list(_EVENTS).index)
    yield _INTRODUCTION
    yield "\n".join(f"- {link(name)}" for name in names)
    for name in names:
        yield from _section(kinds[name], name, _EVENTS[name], {}, hasattr(kinds[name], "model_fields"))


def page() -> str:
    return document("Event fields", "the docstring under each field of the events", _blocks())
