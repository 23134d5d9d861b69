"""What becomes of a record that is not a request, or that cannot be read."""

from selector.analysis.reasons.table import Group, Reason

DEAD_LETTERS = Group(
    "Dead letters",
    "A record that cannot be handled gives a dead letter with one of these in `cause`. The dead "
    "letter names the record's topic, partition and offset, so that you can look at it.",
    {
        "not_json": Reason(
            "The record is not JSON, is nested more than 200 levels deep, or is a CloudEvent without a JSON object as its data.",
            "Send plain JSON in UTF-8, with no framing from a schema registry.",
        ),
        "tombstone": Reason(
            "The record has no value.", "Stop the producer from writing empty records to this topic."
        ),
        "wrong_type": Reason(
            "The record is not a JSON object, or its `type` does not belong on this topic.",
            "Send requests to the requests topic, and reports to the completions topic.",
        ),
        "invalid_field": Reason(
            "A field is missing, or has a wrong type or value.", "Mend the field that `message` names."
        ),
        "too_large": Reason(
            "The record is over a limit on its bytes, its JSON values or its spans.",
            "Send smaller records. `message` names the limit.",
        ),
        "reply_topic_not_allowed": Reason(
            "The request's `reply_to` names a topic that the worker may not write to.",
            "Use a topic that matches the worker's `--reply-topics`.",
        ),
        "not_otlp": Reason(
            "A record on an `--otlp-topic` is not OTLP trace data.",
            "Export traces as OTLP, in protobuf or JSON.",
        ),
        "not_litellm": Reason(
            "A record on a `--litellm-topic` is not a LiteLLM logging payload.",
            "Write LiteLLM's standard logging payloads to that topic.",
        ),
        "unreadable_job": Reason(
            "The runner cannot read a job, which may come from a newer worker.",
            "Upgrade the runners before the workers.",
        ),
        "internal_error": Reason(
            "The process met a fault of its own on this record.",
            "Report the fault with the lines from the log.",
        ),
        "crashed_worker": Reason(
            "Several workers in a row died while they handled this record, so it was set aside.",
            "Look at the record, and report the fault.",
        ),
    },
)

REPORTS = Group(
    "What became of a report",
    "The worker counts each `started`, `completion` and `feedback` event under one of these "
    "outcomes. You see the counts in `/status` and in the metric `selector_reports_total`.",
    {
        "applied": Reason("The report was used."),
        "duplicate": Reason("The same report had already been counted, so this one changed nothing."),
        "unmatched": Reason(
            "The worker knows no call with this id. A completion still gives its measurements if it names its model.",
            "Send each report to the decision's `completion_partition`, with the request's id, before "
            "`telemetry.lease_seconds` has passed.",
        ),
        "unknown_model": Reason(
            "The report names a model that the policy or the route does not have.",
            "Use the names from the decision, or map other names in `telemetry.names`.",
        ),
        "unused": Reason(
            "The event is feedback, and nothing in the policy learns from this kind.",
            "Use `hybrid`, `automix` or `gmtrouter` for scores, or enable adaptation for outcomes.",
        ),
    },
)
