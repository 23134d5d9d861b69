"""Traces from real processes, as a collector on loopback gets them."""

import json
import secrets
import subprocess
import sys

import pytest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from harness.builders import calling, document
from harness.collector import otlp_collector
from harness.model_server import Say, model_server
from harness.rig import Rig, start_gateway, until
from selector.feeds.otlp import SpanReader

CALLER = "00f067aa0ba902b7"
SECRETS = ("private question", "private answer", "sk-secret", "scripted fault")
ASKED = [{"role": "user", "content": "private question"}]


def policy(server):
    backend = {"base_url": server.base_url, "api_key": "sk-secret", "provider": "mistral"}
    models = {name: {"price": 1, "backend_refs": [backend]} for name in ("down", "up", "other")}
    config, ratings = document(models, **calling(server.url)), {"type": "ratings", "ratings": {}}
    helper = {"type": "prompt", "prompt": {"model": "other", "instructions": "Choose."}}
    config["routing"]["decisions"] = [
        {"name": "chain", "modelRefs": [{"model": "down"}, {"model": "up"}]},
        {"name": "up", "modelRefs": [{"model": "up"}]},
        {"name": "helped", "modelRefs": [{"model": "up"}, {"model": "other"}], "algorithm": helper},
        {"name": "loop", "modelRefs": [{"model": "up"}, {"model": "other"}], "algorithm": ratings},
    ]
    server.script |= {"down": 500, "up": Say("private answer", usage=(12, 3))}
    return config


@pytest.fixture(scope="module")
def traced(broker, tmp_path_factory):
    with (
        model_server() as server,
        otlp_collector() as collector,
        Rig(broker, tmp_path_factory.mktemp("traces")) as rig,
    ):
        rig.configure(policy(server))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
            patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
            rig.start()
        yield rig, server, collector


def new_trace(flags="01"):
    return (trace := secrets.token_hex(16)), f"00-{trace}-{CALLER}-{flags}"


def post(gateway, route, headers, **body):
    data = json.dumps({"model": route, "messages": ASKED} | body).encode()
    return gateway.get("/v1/chat/completions", data, {"content-type": "application/json"} | headers)[0]


def tree(collector, trace, count):
    """Each span as the path to it from the caller's."""
    until(lambda: len(collector.spans(trace)) >= count)
    spans = {span.id: span for span in collector.spans(trace)}

    def path(span):
        above = "" if span.parent in (CALLER, "") else f"{path(spans[span.parent])} > "
        return f"{above}{span.service.removeprefix('selector-')}:{span.name}"

    assert len(spans) == count
    return {path(span): span for span in spans.values()}


def parents_seen(server, trace):
    given = [(call.body["model"], call.headers.get("traceparent", "")) for call in server.calls]
    return {model: header.split("-")[2] for model, header in given if trace in header}


def test_one_trace_from_the_gateway_to_each_attempt(traced, monkeypatch):
    rig, server, collector = traced
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "edge")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # so only the exit sends them
    (trace, header), (unsampled, unsampled_header) = new_trace(), new_trace("00")
    with start_gateway(rig.config, *rig.flags, "--decision-timeout-ms", 5000) as gateway:
        until(lambda: json.loads(gateway.get("/ready")[1])["decided_by"] == "worker")
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        assert post(gateway, "chain", {"traceparent": header, "tracestate": "a=b"}, **streamed) == 200
        assert server.calls[-1].headers["tracestate"] == "a=b"
        assert post(gateway, "up", {"traceparent": unsampled_header}) == 200
        assert post(gateway, "private question", {"traceparent": "00-private question"}) == 404
        assert gateway.stop() == 0
    root = "edge:POST /v1/chat/completions"
    spans = tree(collector, trace, 4)
    down, up = spans[f"{root} > edge:chat down"], spans[f"{root} > edge:chat up"]
    assert (spans[root].parent, spans[root].attributes["selector.decided_by"]) == (CALLER, "worker")
    assert spans[f"{root} > worker:decide"].attributes["selector.model"] == "down"
    assert (down.has_failed, down.attributes["error.type"], up.has_failed) == (True, "server_error", False)
    assert parents_seen(server, trace) == {"down": down.id, "up": up.id}
    gen_ai = {key: value for key, value in up.attributes.items() if key.startswith("gen_ai.")}
    assert gen_ai.keys() <= {value for name, value in vars(gen_ai_attributes).items() if name.isupper()}
    assert 0 < gen_ai.pop("gen_ai.response.time_to_first_chunk") < 30
    assert gen_ai == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": gen_ai_attributes.GenAiProviderNameValues.MISTRAL_AI.value,
        "gen_ai.request.model": "up",
        "gen_ai.request.stream": True,
        "gen_ai.usage.input_tokens": 12,
        "gen_ai.usage.output_tokens": 3,
    }
    assert (collector.spans(unsampled), "up" in parents_seen(server, unsampled)) == ([], True)
    (refused,) = [span for span in collector.spans() if span.service == "edge" and span.trace != trace]
    assert (refused.parent, refused.attributes["http.response.status_code"]) == ("", 404)
    assert not [each for each in SECRETS if each.encode() in b"".join(collector.bodies)]


def test_one_trace_from_a_kafka_request_to_the_calls_of_the_runner(traced):
    rig, server, collector = traced
    trace, header = new_trace()
    request = {"request_id": "e", "route": "chain", "messages": ASKED, "execute": True}
    rig.send("requests", request, headers={"traceparent": header})
    assert dict(rig.records("results", 1, 60)[0].headers()) == {"traceparent": header.encode()}
    spans, job = tree(collector, trace, 5), "worker:decide > runner:execute"
    calls = {name: spans[f"{job} > runner:chat {name}"] for name in ("down", "up")}
    assert parents_seen(server, trace) == {name: span.id for name, span in calls.items()}
    assert spans[f"{job} > runner:decide"].attributes["selector.model"] == "down"
    assert (spans[job].attributes["selector.reason"], calls["down"].has_failed) == ("fallback", True)

    rig.ask(request_id="loop", route="loop", messages=ASKED)  # with no trace of its own
    (span,) = until(lambda: [each for each in collector.spans() if each.name == "looper"])
    spans, job = tree(collector, span.trace, 4), "worker:decide > runner:looper"
    calls = {name: spans[f"{job} > runner:chat {name}"].id for name in ("up", "other")}
    assert parents_seen(server, span.trace) == calls

    trace, header = new_trace()
    request = {"request_id": "h", "route": "helped", "messages": ASKED, "deadline_ms": 30_000}
    rig.send("requests", request, headers={"traceparent": header})
    spans = tree(collector, trace, 2)
    assert spans["worker:decide"].attributes["selector.job"] == "prompt"
    assert spans["worker:decide > worker:decide"].attributes["selector.status"] == "selected"

    assert not [each for each in SECRETS if each.encode() in b"".join(collector.bodies)]
    reader = SpanReader()
    assert [call for body in collector.bodies for call in reader.calls(body)] == []


def test_a_collector_that_hangs_holds_up_no_call_and_no_exit(server, tmp_path, monkeypatch):
    (config := tmp_path / "policy.yaml").write_text(json.dumps(policy(server)))
    with otlp_collector() as collector:
        collector.answers.clear()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "200")
        with start_gateway(config, "--standalone") as gateway:
            assert post(gateway, "chain", {}) == 200
            until(lambda: collector.bodies)
            assert post(gateway, "chain", {}) == 200
            assert gateway.stop() == 0
        assert "decide" in {span.name for span in collector.spans()}


ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"}  # no span is made, so nothing is sent
START = """
import json, os, sys
import streams.gateway.process, streams.worker.process, streams.runner.service
from streams import tracing

for variables in json.loads(sys.argv[1]):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        del os.environ[name]
    os.environ.update(variables)
    if "WITHOUT_EXTRA" in variables:
        sys.modules["opentelemetry.exporter.otlp.proto.http"] = None
    tracing.start("worker")
    tracing.start("runner")
    sampled = tracing.tracer and tracing.tracer.serving("POST", "/", {}).is_sampled
    print(sampled, "opentelemetry.trace" in sys.modules)
    tracing.stop()
    if sys.modules.get("opentelemetry.exporter.otlp.proto.http", 1) is None:
        del sys.modules["opentelemetry.exporter.otlp.proto.http"]
"""


def test_the_variables_that_turn_it_on_and_off():
    cases = [  # with whether a new trace is sampled, and whether OpenTelemetry has been imported by then
        ({"OTEL_SERVICE_NAME": "x"}, "None False"),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, "None False"),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, "None False"),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "zipkin"}, "None False"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "None False"),
        (ENDPOINT | {"WITHOUT_EXTRA": "1"}, "None False"),
        (ENDPOINT | {"OTEL_BSP_MAX_QUEUE_SIZE": "0"}, "None True"),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_HEADERS": "sk-secret"}, "True True"),
        (ENDPOINT | {"OTEL_TRACES_SAMPLER": "always_off"}, "False True"),
        ({"OTEL_TRACES_EXPORTER": "console"}, "True True"),
    ]
    command = [sys.executable, "-c", START, json.dumps([variables for variables, _ in cases])]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert ran.stdout.splitlines() == [expected for _, expected in cases], ran.stderr
    warnings = ran.stderr.splitlines()
    for warning, word in zip(warnings, ("zipkin", "grpc", "route-selector[otel]", "ValueError"), strict=True):
        assert word in warning
