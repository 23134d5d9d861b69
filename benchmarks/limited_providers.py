"""Mock providers that enforce their limits with 429s, in a process of their own."""

import asyncio
import json
import random
import time
import urllib.request
from collections import deque
from contextlib import contextmanager
from math import ceil, inf
from multiprocessing import Pipe, get_context
from typing import NamedTuple

from aiohttp import web

from harness.broker import free_port

INPUT_TOKENS, MIN_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS = 200, 50, 150
MEAN_TOKENS = INPUT_TOKENS + (MIN_OUTPUT_TOKENS + MAX_OUTPUT_TOKENS) / 2
BURST_S = 5
_LIFE_S = 1200


class Provider(NamedTuple):
    call_s: float  # the mean. Calls take from half as long to one and a half times.
    max_inflight: int
    rpm: int | None = None
    tpm: int | None = None

    def calls_per_s(self):
        """What its tightest limit allows in the long run."""
        return min(
            self.max_inflight / self.call_s, (self.rpm or inf) / 60, (self.tpm or inf) / 60 / MEAN_TOKENS
        )


class Call(NamedTuple):
    request_id: str
    provider: str
    status: int
    began_s: float
    ended_s: float


class _Rate:
    """A limit on any 60 s, and a token bucket that holds a few seconds of it, so that a burst is refused too."""

    def __init__(self, limit):
        self._limit, self._minute, self._used = limit, deque(), 0
        self._left, self._filled_s = limit / 60 * BURST_S, time.time()

    def wait_s(self, amount, now_s):
        while self._minute and self._minute[0][0] <= now_s - 60:
            self._used -= self._minute.popleft()[1]
        per_s = self._limit / 60
        self._left = min(per_s * BURST_S, self._left + per_s * (now_s - self._filled_s))
        self._filled_s = now_s
        minute_s = self._minute[0][0] + 60 - now_s if self._used + amount > self._limit else 0
        return max(0, minute_s, (amount - self._left) / per_s)

    def take(self, amount, now_s):
        self._minute.append((now_s, amount))
        self._used += amount
        self._left -= amount


def _application(providers):
    calls, chance, inflight = [], random.Random(1), dict.fromkeys(providers, 0)
    rates = {name: [limit and _Rate(limit) for limit in (p.rpm, p.tpm)] for name, p in providers.items()}

    async def chat(request):
        body = await request.json()
        name, request_id, now_s = body["model"], body["user"], time.time()
        output_tokens = chance.randint(MIN_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS)
        amounts = 1, INPUT_TOKENS + output_tokens
        needs = [(rate, amount) for rate, amount in zip(rates[name], amounts, strict=True) if rate]
        wait_s = max((rate.wait_s(amount, now_s) for rate, amount in needs), default=0)
        if wait_s or inflight[name] >= providers[name].max_inflight:
            calls.append(Call(request_id, name, 429, now_s, now_s))
            error = {"error": {"code": "rate_limit_exceeded", "message": "Rate limit reached."}}
            return web.json_response(error, status=429, headers={"Retry-After": str(max(1, ceil(wait_s)))})
        for rate, amount in needs:
            rate.take(amount, now_s)
        inflight[name] += 1
        try:
            await asyncio.sleep(providers[name].call_s * chance.uniform(0.5, 1.5))
        finally:
            inflight[name] -= 1
            calls.append(Call(request_id, name, 200, now_s, time.time()))
        message = {"role": "assistant", "content": "word " * output_tokens}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": output_tokens}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage})

    async def list_calls(_):
        return web.json_response(calls)

    application = web.Application()
    application.add_routes([web.post("/v1/chat/completions", chat), web.get("/calls", list_calls)])
    return application


async def _serve(providers, port, pipe):
    await (runner := web.AppRunner(_application(providers), access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    pipe.send(None)
    await asyncio.sleep(_LIFE_S)


@contextmanager
def limited_providers(providers):
    """Yields their base URL. A call's `model` names its provider, and its `user` the request."""
    (ours, theirs), port = Pipe(), free_port()
    process = get_context("fork").Process(target=lambda: asyncio.run(_serve(providers, port, theirs)))
    process.start()
    try:
        assert ours.poll(30), "the providers did not start"
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.join()


def calls_seen(url):
    with urllib.request.urlopen(f"{url}/calls", timeout=30) as response:
        return sorted((Call(*each) for each in json.load(response)), key=lambda call: call.began_s)
