"""A DNS server on loopback, and model servers that share one port on several loopback addresses."""

import asyncio
import socketserver
import threading
from contextlib import ExitStack, contextmanager

import dns.exception
import dns.flags
import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
from aiohttp import web

from harness.broker import free_port
from harness.model_server import ModelServer


class NameServer:
    """`records` maps a name to its addresses, to an rcode such as "SERVFAIL", or to "silent"."""

    def __init__(self):
        self.records, self.queries = {}, 0
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def answer(self, wire, max_bytes):
        query = dns.message.from_wire(wire)
        reply, question = dns.message.make_response(query), query.question[0]
        found = self.records.get(question.name.to_text(omit_final_dot=True), "NXDOMAIN")
        self.queries += 1
        if found == "silent":
            return None
        if isinstance(found, str):
            reply.set_rcode(dns.rcode.from_text(found))
        elif own := [each for each in found if (":" in each) == (question.rdtype == dns.rdatatype.AAAA)]:
            reply.answer.append(dns.rrset.from_text_list(question.name, 5, "IN", question.rdtype, own))
        try:
            return reply.to_wire(max_size=max_bytes)
        except dns.exception.TooBig:
            reply.answer.clear()
            reply.flags |= dns.flags.TC
            return reply.to_wire()


@contextmanager
def name_server():
    names = NameServer()

    class OverUdp(socketserver.BaseRequestHandler):
        def handle(self):
            if reply := names.answer(self.request[0], 512):
                self.request[1].sendto(reply, self.client_address)

    class OverTcp(socketserver.StreamRequestHandler):
        def handle(self):
            if reply := names.answer(self.rfile.read(int.from_bytes(self.rfile.read(2))), 65_535):
                self.wfile.write(len(reply).to_bytes(2) + reply)

    with ExitStack() as stack:
        for kind, handler in ((socketserver.UDPServer, OverUdp), (socketserver.TCPServer, OverTcp)):
            server = stack.enter_context(kind(("127.0.0.1", names.port), handler))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
        yield names


class Replica(ModelServer):
    """`metrics` is the page's text, an HTTP status, "hang" or "endless"."""

    def __init__(self):
        super().__init__()
        self.metrics, self.metrics_headers = 404, []

    def report(self, running, waiting=0):
        self.metrics = f"vllm:num_requests_running {running}\nvllm:num_requests_waiting {waiting}\n"

    async def serve_metrics(self, request):
        self.metrics_headers.append({name.lower(): value for name, value in request.headers.items()})
        match self.metrics:
            case int(status):
                return web.Response(status=status, headers={"Location": "/metrics"})
            case "hang":
                await asyncio.Event().wait()
            case "endless":
                return await self._answer(request, "oversized")
        return web.Response(text=self.metrics)


@contextmanager
def replicas(*addresses, tls=None):
    """Gives the port, and each address's server."""
    loop, port, servers, runners = asyncio.new_event_loop(), free_port(), {}, []
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(work):
        asyncio.run_coroutine_threadsafe(work, loop).result(10)

    try:
        for address in addresses:
            servers[address], app = Replica(), web.Application()
            app.router.add_get("/metrics", servers[address].serve_metrics)
            app.router.add_post("/{path:.*}", servers[address].handle)
            runners.append(
                web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
            )
            run(runners[-1].setup())
            run(web.TCPSite(runners[-1], address, port, ssl_context=tls).start())
        yield port, servers
    finally:
        for runner in runners:
            run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
