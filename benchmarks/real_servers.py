"""The share of prompt tokens that two real llama.cpp servers read from their caches, behind each router.

LLAMA_SERVER names llama.cpp's `llama-server`, and LLAMA_MODEL a small chat model in a GGUF file.
Each server keeps four prompts, so the eight conversations fit only if they are split evenly and never move.
"""

import asyncio
import os
import random
import shutil
import statistics
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import aiohttp
import orjson

from benchmarks.gateway import running, vllm_router
from benchmarks.kafka import fresh_rig
from benchmarks.workload import spread, times, verdict
from harness.broker import free_port
from harness.builders import document
from harness.rig import start_gateway

SERVERS, SLOTS, TURNS = 2, 4, 5
CONVERSATIONS = SERVERS * SLOTS
WORDS = (
    "river market window garden letter engine forest bridge winter doctor island silver morning kitchen "
    "station teacher village picture mountain library harbor valley summer paper road stone field music"
)


def missing():
    """Why it cannot run, or None."""
    if not shutil.which(os.environ.get("LLAMA_SERVER", "")):
        return "set LLAMA_SERVER to llama.cpp's llama-server program"
    if not Path(os.environ.get("LLAMA_MODEL", "")).is_file():
        return "set LLAMA_MODEL to a small chat model's GGUF file"
    return None


@contextmanager
def llama_servers():
    """Fresh ones, so with empty caches. `--cache-ram 0` turns off the second cache behind the slots."""
    with ExitStack() as stack:
        urls = []
        for _ in range(SERVERS):
            command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], "--host", "127.0.0.1"]
            command += ["--port", port := free_port(), "-t", 1, "-np", SLOTS, "-c", 1024 * SLOTS]
            urls.append(
                stack.enter_context(running([*command, "--cache-ram", 0, "--metrics"], port, "/health"))
            )
        yield urls


async def _converse(session, url, seed):
    """For each turn its usage, the seconds to the first token, and who decided. The seed gives the texts and pauses."""
    draw, turns = random.Random(seed), []

    def words(count):
        return " ".join(draw.choices(WORDS.split(), k=count))

    messages = [{"role": "system", "content": f"{words(draw.randint(200, 300))}. Answer from these notes."}]
    for _ in range(TURNS):
        await asyncio.sleep(draw.uniform(0, 3))
        messages.append({"role": "user", "content": f"What do the notes say of {words(8)}?"})
        body = {"model": "chat", "messages": messages, "max_tokens": 6, "temperature": 0, "stream": True}
        body["stream_options"] = {"include_usage": True}
        began_s, ttft_s, reply, usage = time.perf_counter(), None, "", None
        async with session.post(f"{url}/v1/chat/completions", json=body) as response:
            assert response.status == 200, await response.text()
            async for line in response.content:
                if line.startswith(b"data: {"):
                    chunk = orjson.loads(line[6:])
                    ttft_s, usage = ttft_s or time.perf_counter() - began_s, chunk.get("usage") or usage
                    reply += "".join(each["delta"].get("content") or "" for each in chunk["choices"])
        messages.append({"role": "assistant", "content": reply})
        turns.append((usage, ttft_s, response.headers.get("x-selector-decided-by")))
    return turns


async def _play(urls, seed):
    """Conversation n goes to the nth address, round and round. The cached share in percent, and the mean TTFT."""
    async with aiohttp.ClientSession() as session:
        talks = (_converse(session, urls[n % len(urls)], f"{seed}/{n}") for n in range(CONVERSATIONS))
        turns = [turn for talk in await asyncio.gather(*talks) for turn in talk]
    usages, ttfts_s, deciders = zip(*turns, strict=True)
    assert set(deciders) in ({None}, {"worker"}), "the gateway decided by itself"
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    return 100 * cached / sum(usage["prompt_tokens"] for usage in usages), statistics.fmean(ttfts_s)


@contextmanager
def _ours(broker, urls):
    """A new worker and gateway, with default settings but for a wait long enough that the worker always decides."""
    backends = [{"name": f"server-{n}", "base_url": f"{url}/v1"} for n, url in enumerate(urls)]
    with fresh_rig(broker) as rig:
        rig.configure(
            document({"m": {"backend_refs": backends}}, {"type": "adaptive"}, route={"name": "chat"})
        )
        rig.start()
        with start_gateway(rig.config, *rig.flags, "--decision-timeout-ms", 5000) as gateway:
            yield gateway.url


def servers(broker, runs):
    """Each run has a seed of its own, which all routers get."""
    if problem := missing():
        print(f"  NOT MEASURED on real servers: {problem}.")
        return
    routers = {
        "ours": lambda urls: _ours(broker, urls),
        "fixed beforehand": None,
        "vllm-router, cache_aware": lambda urls: vllm_router("cache_aware", urls),
        "vllm-router, round_robin": lambda urls: vllm_router("round_robin", urls),
    }
    shares, ttfts_s = ({name: [] for name in routers} for _ in range(2))
    for seed in range(runs):
        for name, router in routers.items():
            with llama_servers() as urls, ExitStack() as stack:
                share, ttft_s = asyncio.run(
                    _play([stack.enter_context(router(urls))] if router else urls, seed)
                )
            print(f"Seed {seed}, {name}: {share:.1f}% cached, mean TTFT {ttft_s:.1f} s", flush=True)
            shares[name].append(share)
            ttfts_s[name].append(ttft_s)
    for name in routers:
        print(f"{name}: cached {spread(shares[name], 1)}%; mean TTFT {spread(ttfts_s[name], 1)} s")
    ours = shares["ours"]
    verdict("cached share, against fixed", times(ours, shares["fixed beforehand"]), at_least=0.9)
    verdict("cached share, against cache_aware", times(ours, shares["vllm-router, cache_aware"]), at_least=1)
