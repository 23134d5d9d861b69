import asyncio
import json
import subprocess
import sys

import jsonschema
import pytest
from opentelemetry.trace import set_span_in_context

from harness.builders import ROOT, document
from harness.rig import selector, until
from streams.client import Client
from tests.spans import Spans

TRACEPARENT = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_the_client_does_not_import_faust():
    subprocess.run(
        [sys.executable, "-c", "import sys, streams.client; sys.exit('faust' in sys.modules)"], check=True
    )


def test_the_client_reports_errors_and_cancellation_and_gives_back_a_late_answer(real_kafka, rig):
    worker = rig.start()

    async def main():
        async with Client(rig.broker, topic_prefix=rig.prefix, reply_topic=rig.topic("replies")) as client:
            for error in (ConnectionResetError, asyncio.CancelledError, KeyError):
                with pytest.raises(error):
                    async with client.call(await client.route(model="A")):
                        raise error
            one, other = await asyncio.gather(*(client.route(request_id="same", model="A") for _ in range(2)))
            assert one is other
            async with client.call(one) as call:
                call.first_token()
            with pytest.raises(TimeoutError):
                await client.route(model="A", timeout=0.001, deadline_ms=9000)
            await asyncio.to_thread(until, lambda: worker.status()["reports"] == {"applied": 5})

    asyncio.run(main())
    state = worker.status()["models"]["A"]["deployments"]["A"]
    assert state["outcomes"] == {"disconnected": 1, "cancelled": 2, "client_error": 1, "ok": 1}
    assert (state["inflight"], state["ttft"]["samples"]) == (0, 1)


def test_spans_and_litellm_logs_close_leases(real_kafka, rig):
    rig.create(spans=2, logs=1)
    worker = rig.start("--otlp-topic", rig.topic("spans"), "--litellm-topic", rig.topic("logs"))
    until(lambda: (rig.send("spans", "warm-up"), worker.status()["dead_letters"])[1])
    _, _, named = (rig.ask(model="A") for _ in range(3))
    spans, chat = Spans("app"), {"gen_ai.request.model": "A", "gen_ai.response.time_to_first_chunk": 0.25}
    spans.add(chat | {"selector.request_id": named["request_id"]})
    spans.add(chat)
    rig.send("spans", spans.export().SerializeToString())
    payload = json.loads((ROOT / "tests/samples/litellm-payloads.json").read_text())[1]
    until(lambda: worker.status()["leases"]["open"] == 1)
    rig.send("logs", json.dumps(payload | {"model_group": "A"}))
    until(lambda: worker.status()["leases"]["open"] == 0)
    assert worker.status()["models"]["A"]["ttft"]["samples"] == 2


def test_spans_in_separate_records_close_their_own_lease(real_kafka, rig):
    rig.configure(document({"A": {}}, telemetry={"names": {"vllm": "A/A"}}))
    rig.create(spans=1)
    worker = rig.start("--otlp-topic", rig.topic("spans"))
    until(lambda: (rig.send("spans", "warm-up"), worker.status()["dead_letters"])[1])
    gateway, server = Spans("gateway"), Spans("vllm")
    lone, paired = (rig.ask(model="A")["request_id"] for _ in range(2))
    outer = gateway.add({"gen_ai.request.model": "A", "selector.request_id": paired})
    server.add({"gen_ai.latency.time_to_first_token": 0.25}, context=set_span_in_context(outer))
    rig.send("spans", server.export().SerializeToString())
    rig.send("spans", gateway.export().SerializeToString())
    gateway.add({"gen_ai.request.model": "A", "selector.request_id": lone})
    rig.send("spans", gateway.export().SerializeToString())
    until(lambda: worker.status()["leases"]["open"] == 0)
    status = worker.status()
    assert (status["reports"], status["models"]["A"]["ttft"]["samples"]) == ({"applied": 2}, 1)


def test_spring_cloudevents_trace_context_and_compression(real_kafka, rig):
    rig.start()
    replies, correlation = rig.topic("replies"), bytes(range(240, 256))
    headers = {
        "kafka_replyTopic": replies,
        "kafka_replyPartition": b"\0\0\0\3",
        "kafka_correlationId": correlation,
        "traceparent": TRACEPARENT,
    }
    rig.send("requests", {"request_id": "spring"}, headers=headers, partition=0)
    (reply,) = rig.records("replies", 1)
    assert (reply.partition(), dict(reply.headers())) == (
        3,
        {"kafka_correlationId": correlation, "traceparent": TRACEPARENT},
    )

    rig.send(
        "requests",
        json.dumps({"reply_to": replies}),
        headers={"ce_specversion": "1.0", "ce_id": "binary", "traceparent": "bad"},
    )
    reply = rig.records("replies", 2)[1]
    assert (dict(reply.headers())["ce_id"], json.loads(reply.value())["status"]) == (b"binary", "selected")
    assert "traceparent" not in dict(reply.headers())

    event = {
        "specversion": "1.0",
        "id": "whole",
        "source": "/t",
        "type": "t.request",
        "data": {"reply_to": replies},
    }
    rig.send(
        "requests", json.dumps(event), headers={"content-type": "Application/CloudEvents+json; charset=UTF-8"}
    )
    assert rig.read("replies", 3)[2]["data"] == next(
        d for d in rig.read("decisions", 3) if d["request_id"] == "whole"
    )

    for codec in ("gzip", "snappy", "lz4", "zstd"):
        rig.send_compressed(codec, "requests", {"request_id": codec, "prompt": "x" * 5000})
    assert [decision["status"] for decision in rig.read("decisions", 7)] == ["selected"] * 7


def test_route_explain_and_the_schemas_agree(rig):
    rig.configure((ROOT / "examples/three-tiers.yaml").read_text())
    worker = rig.start("--log-format", "json")
    result = selector(
        "route", '{"request_id": "why"}', "--route", "code-migration", "--input-tokens", 100_000, *rig.flags
    )
    jsonschema.validate(json.loads(result.stdout), json.loads(selector("schema", "decision").stdout))
    told = selector("explain", "why", *rig.flags).stdout
    assert told == selector("explain", "why", "--file", "-", input=result.stdout).stdout
    for words in (
        "fast-small: its context window is too small",
        "deep-reasoning, 0.0611 behind balanced",
        "from quality",
    ):
        assert words in told
    assert "looks like input_tokens" in selector("route", '{"input_token": 9}', *rig.flags).stderr
    assert selector("explain", "absent", *rig.flags).returncode == 1
    assert (
        json.loads(selector("schema", "asyncapi").stdout)["channels"]["requests"]["address"]
        == "selector.requests"
    )
    assert {json.loads(line)["level"] for line in worker.log.read_text().splitlines()} == {"INFO"}


def test_http_routes_and_their_token(rig, program):
    rig.configure(document({'A"\\': {"context_window_size": 10}}))
    (rig.folder / "token").write_text("open-sesame\n")
    worker = rig.start("--http-token-file", "token")
    rig.complete(rig.ask(), ttft_ms=100)
    rig.ask(input_tokens=11)
    token = {"Authorization": "Bearer open-sesame"}
    for path in ("/", "/status", "/metrics", "/live"):
        assert [worker.get(path, headers=each)[0] for each in ({}, {"Authorization": "Bearer x"}, token)] == [
            401,
            401,
            200,
        ]
    assert [worker.get("/preview", body, token)[0] for body in (b"{}", b'{"input_tokens": 11}', b"{")] == [
        200,
        503,
        400,
    ]
    metrics = until(lambda: "latency_seconds{" in (text := worker.get("/metrics", headers=token)[1]) and text)
    for line in (
        'selector_rejections_total{candidate="A\\"\\\\",reason="context"} 1.0',
        "selector_open_leases 0.0",
        "selector_decision_seconds_count 2.0",
    ):
        assert line in metrics
    subprocess.run([program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
