"""Plain routing through Kafka, while 50 other requests a second need the encoder."""

import time
from random import Random
from threading import Thread

from benchmarks import workload
from benchmarks.kafka import fresh_rig, round_trips_ms
from benchmarks.workload import spread, times, verdict

RATE = 50
WORDS = [
    "invoice",
    "refund",
    "server",
    "crash",
    "contract",
    "tenant",
    "recipe",
    "garden",
    "proof",
    "integral",
    "travel",
    "visa",
    "password",
    "report",
]


SECONDS = 8


def _ask(rig):
    """Each prompt is new, so the encoder's cache is of no help."""
    draw, began_s = Random(0), time.monotonic()
    for n in range(RATE * SECONDS):
        time.sleep(max(0.0, began_s + n / RATE - time.monotonic()))
        rig.send("requests", {"request_id": f"learned-{n}", "prompt": " ".join(draw.choices(WORDS, k=40))})


def _p99_ms(broker, policy, is_busy):
    with fresh_rig(broker) as rig:
        rig.configure(policy)
        rig.start()
        assert "embedding:billing" in rig.ask(prompt="Hello")["signals"]
        asker = Thread(target=_ask, args=[rig])
        p99_ms = round_trips_ms(rig, 1000, SECONDS, meanwhile=asker.start if is_busy else None)[1]
        if is_busy:
            asker.join()
            decisions = rig.read("decisions", (1000 + RATE) * SECONDS + 2)
            assert sum("embedding:billing" in each.get("signals", ()) for each in decisions) > RATE * SECONDS
        return p99_ms


def signals(broker, runs):
    policy = workload.config()
    rule = {"name": "billing", "candidates": ["a refund of an invoice"], "threshold": 0.3}
    policy["routing"]["signals"] = {"embeddings": [rule]}
    route = {"name": "billing", "priority": 9, "rules": {"type": "embedding", "name": "billing"}}
    policy["routing"]["decisions"].append(
        route | {"modelRefs": policy["routing"]["decisions"][0]["modelRefs"][:1]}
    )
    busy, usual = zip(
        *([_p99_ms(broker, policy, each) for each in (True, False)] for _ in range(runs)), strict=True
    )
    print(
        f"Round trip p99 at 1000/s beside {RATE}/s that are encoded, ms: {spread(busy, 1)}; with none {spread(usual, 1)}"
    )
    verdict("plain routing beside learned signals", times(busy, usual), at_most=1.5)
