"""Our gateway and runner report their calls themselves, so their traces must add no completion."""

from itertools import permutations

import pytest
from opentelemetry.trace import set_span_in_context

from selector.feeds.otlp import SpanReader
from tests.spans import Spans

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "selector.request_id": "r"}
VLLM = {"gen_ai.latency.time_to_first_token": 0.1}
OURS = {"selector.role": "gateway"}


def calls_in(*processes):
    reader = SpanReader()
    records = [each.export().SerializeToString() for each in processes]
    return [call for record in records for call in reader.calls(record, 0, True)] + reader.overdue(60)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize(("resource", "count"), [(OURS, 0), ({}, 1)])
def test_a_call_that_the_caller_the_gateway_and_the_server_all_trace(order, resource, count):
    app, gateway, server = processes = Spans("app"), Spans("edge", **resource), Spans("vllm")
    served = gateway.add({}, context=set_span_in_context(app.add(CHAT)))
    attempt = gateway.add(CHAT, context=set_span_in_context(served))
    server.add(VLLM, context=set_span_in_context(attempt))
    assert min(1, len(calls_in(*(processes[n] for n in order)))) == count


def test_a_call_that_a_verifier_makes_does_not_close_the_lease_of_the_job():
    runner, server = Spans("runner", **OURS), Spans("vllm")
    server.add(VLLM, context=set_span_in_context(runner.add({"selector.request_id": "r"})))
    assert [call.ours for call in calls_in(runner, server)] == [{}]
