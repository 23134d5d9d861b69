"""An OTLP/HTTP collector on loopback, which keeps what it is sent."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.trace.v1.trace_pb2 import TracesData


class Span(NamedTuple):
    service: str
    name: str
    trace: str
    id: str
    parent: str
    has_failed: bool
    attributes: dict


def _plain(pairs):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in pairs}


class Collector:
    def __init__(self):
        self.url, self.bodies = "", []
        self.answers = threading.Event()  # while it is clear, every request hangs
        self.answers.set()

    def spans(self, trace=None):
        found = [
            Span(
                _plain(group.resource.attributes)["service.name"],
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.status.code == 2,
                _plain(span.attributes),
            )
            for body in list(self.bodies)
            for group in TracesData.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        return [span for span in found if trace in (None, span.trace)]


@contextmanager
def otlp_collector():
    collector = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            collector.bodies.append(self.rfile.read(int(self.headers["content-length"])))
            collector.answers.wait()
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a process that ends hangs up
        collector.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield collector
        finally:
            collector.answers.set()
            server.shutdown()
