"""Plain routing through Kafka, while 50 other requests a second need the encoder."""

import json
import time
from contextlib import contextmanager, nullcontext
from itertools import count
from multiprocessing import get_context
from random import Random

from confluent_kafka import Producer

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


def _ask(client, topic, seconds=120):
    """Each prompt is new, so the encoder's cache is of no help."""
    producer, draw, began_s = Producer(client), Random(0), time.monotonic()
    for n in count():
        time.sleep(max(0.0, began_s + n / RATE - time.monotonic()))
        if n > RATE * seconds:
            return
        request = {"request_id": f"learned-{n}", "prompt": " ".join(draw.choices(WORDS, k=40))}
        producer.produce(topic, json.dumps(request), key=request["request_id"])
        producer.poll(0)


@contextmanager
def _asking(rig):
    (process := get_context("spawn").Process(target=_ask, args=[rig.client, rig.topic("requests")])).start()
    try:
        rig.records("decisions", RATE, settle=False)
        yield
    finally:
        process.kill()
        process.join()


def signals(broker, runs):
    policy = workload.config()
    rule = {"name": "billing", "candidates": ["a refund of an invoice"], "threshold": 0.3}
    policy["routing"]["signals"] = {"embeddings": [rule]}
    route = {"name": "billing", "priority": 9, "rules": {"type": "embedding", "name": "billing"}}
    policy["routing"]["decisions"].append(
        route | {"modelRefs": policy["routing"]["decisions"][0]["modelRefs"][:1]}
    )
    busy, usual = [], []
    for _ in range(runs):
        for figures in (busy, usual):
            with fresh_rig(broker) as rig:
                rig.configure(policy)
                rig.start()
                assert "embedding:billing" in rig.ask(prompt="Hello")["signals"]
                with _asking(rig) if figures is busy else nullcontext():
                    figures.append(round_trips_ms(rig, 1000)[1])
    print(
        f"Round trip p99 at 1000/s beside {RATE}/s that are encoded, ms: {spread(busy, 1)}; with none {spread(usual, 1)}"
    )
    verdict("plain routing beside learned signals", times(busy, usual), at_most=1.5)
