"""The gateway beside LiteLLM's proxy and vllm-router, in front of a server that streams 32 tokens at once.

Each peer is installed into an environment of its own under `.cache/`. All run as one process each, in turns.
"""

import asyncio
import json
import os
import resource
import secrets
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from multiprocessing import get_context

import aiohttp
import psutil
import uvloop
from aiohttp import web

from benchmarks.kafka import fresh_rig
from benchmarks.workload import spread, times, verdict
from harness import wire_formats
from harness.broker import free_port
from harness.builders import ROOT, document
from harness.model_server import Say
from harness.rig import start_gateway, until

KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM and our gateway both check it
BODY = {
    "model": "chat",
    "stream": True,
    "messages": [{"role": "user", "content": "Tell me about routing. " * 40}],
}


def serve_model(port, gap_s):
    events = wire_formats.events("", BODY | {"stream_options": {"include_usage": True}}, Say("word " * 32))

    async def handle(request):
        await request.read()
        if request.method != "POST":
            return web.json_response({})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for n, event in enumerate(events):
            await response.write(event)
            if gap_s and n:
                await asyncio.sleep(gap_s)
        return response

    async def main():
        await asyncio.get_running_loop().create_server(web.Server(handle), "127.0.0.1", port, backlog=4096)
        await asyncio.sleep(3600)

    uvloop.run(main())


def _answers(url):
    with suppress(OSError):
        return urllib.request.urlopen(url, timeout=2).status == 200


@contextmanager
def model(gap_s=0.0):
    process = get_context("fork").Process(target=serve_model, args=(port := free_port(), gap_s))
    process.start()
    try:
        until(lambda: _answers(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()


def installed(name, *packages):
    """The folder of programs of an environment that has these packages."""
    if not (folder := ROOT / ".cache" / name / "bin").exists():
        subprocess.run([sys.executable, "-m", "venv", folder.parent], check=True)
        subprocess.run([folder / "pip", "install", "--quiet", *packages], check=True)
    return folder


@contextmanager
def running(command, port, health):
    offline = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_OFFLINE_MODE": "true",
        "LITELLM_MASTER_KEY": KEY,
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=os.environ | offline, **quiet) as process:
        try:
            until(lambda: process.poll() is not None or _answers(f"http://127.0.0.1:{port}{health}"), 120)
            assert process.poll() is None, f"{command} ended"
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _peer(program, package, arguments, health):
    programs, port = installed(program, package), free_port()
    return running([programs / program, "--host", "127.0.0.1", "--port", port, *arguments], port, health)


def vllm_router(policy, urls):
    metrics = ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    arguments = [*metrics, "--log-level", "warning", "--policy", policy, "--worker-urls", *urls]
    return _peer("vllm-router", "vllm-router", arguments, "/health")


def _configure(rig, url, algorithm="adaptive"):
    """Two priced models with two deployments each."""
    backends = [{"name": name, "base_url": url} for name in ("east", "west")]
    models = {
        name: {"price": price, "backend_refs": backends} for name, price in (("small", 1), ("large", 5))
    }
    tenants = [{"name": "team", "api_key_sha256": sha256(KEY.encode()).hexdigest()}]
    rig.configure(document(models, {"type": algorithm}, route={"name": "chat"}, tenants=tenants))


async def _call(session, url):
    """The milliseconds to the first token, and who decided."""
    began_s, first_ms, text = time.perf_counter(), None, b""
    async with session.post(
        f"{url}/v1/chat/completions", json=BODY, headers={"Authorization": f"Bearer {KEY}"}
    ) as response:
        async for chunk in response.content.iter_any():
            text += chunk
            if first_ms is None and b"word" in text:
                first_ms = (time.perf_counter() - began_s) * 1000
    assert text.count(b"word") == 32, text[:500]
    return first_ms, response.headers.get("x-selector-decided-by")


async def load(url, callers, seconds):
    """Calls a second, the median time to the first token, and who decided."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        calls, began_s = [], time.perf_counter()

        async def caller():
            while time.perf_counter() < began_s + seconds:
                calls.append(await _call(session, url))

        await asyncio.gather(*(caller() for _ in range(callers)))
        first_ms, deciders = zip(*calls, strict=True)
        return len(calls) / (time.perf_counter() - began_s), statistics.median(first_ms), set(deciders)


def speed(broker, runs):
    with ExitStack() as stack:
        url, rig = stack.enter_context(model()), stack.enter_context(fresh_rig(broker))
        _configure(rig, url, "static")
        static = rig.config.rename(rig.folder / "static.yaml")
        _configure(rig, url)
        rig.start()
        entry = {
            "model_name": "chat",
            "litellm_params": {"model": "openai/m", "api_base": f"{url}/v1", "api_key": "k"},
        }
        (litellm_config := rig.folder / "litellm.yaml").write_text(json.dumps({"model_list": [entry]}))
        urls = {
            "the server alone": url,
            "vllm-router": stack.enter_context(vllm_router("round_robin", [url])),
            "LiteLLM": stack.enter_context(
                _peer("litellm", "litellm[proxy]<1.114", ["--config", litellm_config], "/health/liveliness")
            ),
            "standalone": stack.enter_context(start_gateway(rig.config, "--standalone")).url,
            "standalone, static": stack.enter_context(start_gateway(static, "--standalone")).url,
            # A long wait, so that no call falls back to the quicker local engine.
            "Kafka": stack.enter_context(
                start_gateway(rig.config, *rig.flags, "--decision-timeout-ms", 5000)
            ).url,
        }
        rates, first_ms = ({name: [] for name in urls} for _ in range(2))
        for run in range(runs + 1):
            for name, each in urls.items():
                alone, many = uvloop.run(load(each, 1, 3)), uvloop.run(load(each, 32, 6))
                assert name != "Kafka" or alone[2] == many[2] == {"worker"}
                if run:  # the first only warms up
                    first_ms[name].append(alone[1])
                    rates[name].append(many[0])
    for name in urls:
        print(f"{name}: first token {spread(first_ms[name], 1)} ms; {spread(rates[name])} calls a second")
    base_ms = statistics.median(first_ms["the server alone"])
    added = {name: [each - base_ms for each in values] for name, values in first_ms.items()}
    verdict("calls through Kafka, against LiteLLM", times(rates["Kafka"], rates["LiteLLM"]), at_least=20)
    verdict(
        "added delay through Kafka, against LiteLLM", times(added["Kafka"], added["LiteLLM"]), at_most=0.35
    )
    verdict(
        "calls standalone, against vllm-router",
        times(rates["standalone"], rates["vllm-router"]),
        at_least=0.6,
    )


def open_streams(broker, runs, count=2000):
    """It runs once. Each stream gives a token a second, so all are open together for about half a minute."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with model(gap_s=1.0) as url, fresh_rig(broker) as rig:
        _configure(rig, url)
        rig.start()
        with start_gateway(rig.config, *rig.flags) as gateway:

            async def main():
                async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
                    calls = asyncio.gather(*(_call(session, gateway.url) for _ in range(count)))
                    await asyncio.sleep(20)
                    assert f"selector_gateway_open_calls {count}.0" in gateway.get("/metrics")[1]
                    size_mb = psutil.Process(gateway.process.pid).memory_info().rss / 1e6
                    return size_mb, sum(decider == "worker" for _, decider in await calls)

            size_mb, by_worker = uvloop.run(main())
    print(f"{count:,} streams were opened at once, and a worker decided {by_worker:,} of them")
    verdict("the gateway's memory", size_mb, " MB", at_most=300)


def libraries(runs):
    """Bare relays, by which the gateway's HTTP server and client were chosen."""
    python = (
        installed(
            "http-libraries", "aiohttp", "uvloop", "uvicorn", "httptools", "granian", "httpx", "pyreqwest"
        )
        / "python"
    )
    pairs = [
        *((server, "aiohttp") for server in ("aiohttp", "uvicorn", "granian")),
        ("aiohttp", "httpx"),
        ("aiohttp", "pyreqwest"),
    ]
    with ExitStack() as stack:
        url, urls = stack.enter_context(model()), {}
        for pair in pairs:
            command = [python, "-P", ROOT / "benchmarks/bare_relay.py", *pair, port := free_port(), url]
            urls[pair] = stack.enter_context(running(command, port, "/"))
        rounds = [[uvloop.run(load(urls[pair], 32, 3))[0] for pair in pairs] for _ in range(runs)]
    for (server, client), rates in zip(pairs, zip(*rounds, strict=True), strict=True):
        print(f"Server {server}, client {client}: {spread(rates)} calls a second")
