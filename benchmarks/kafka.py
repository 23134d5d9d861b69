"""One worker through real Kafka, with default settings, beside two echo loops."""

import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from benchmarks import workload
from benchmarks.workload import ratio, spread, times, verdict
from harness.rig import Rig, until

PARTITIONS = 4
PLAIN = workload.plain()


@contextmanager
def fresh_rig(broker, load=PLAIN):
    with tempfile.TemporaryDirectory() as folder, Rig(broker, folder) as rig:
        rig.create(requests=PARTITIONS, completions=PARTITIONS, decisions=PARTITIONS)
        rig.configure(load.config)
        yield rig


@contextmanager
def echo(rig, kind):
    command = [sys.executable, "-P", Path(__file__).with_name("echo.py"), kind, rig.broker, rig.prefix]
    process = subprocess.Popen(command, cwd=rig.folder)
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _fill(rig, count, completions, load=PLAIN):
    for n in range(count):
        rig.send("requests", load.request(n), key=b"%d" % n, partition=n % PARTITIONS)
        if completions:
            rig.send("completions", load.completion(n), partition=n % PARTITIONS)
    rig.producer.flush()


def _rate(progress, count):
    """From the first look that shows any progress to the first that shows it all."""
    first = until(progress, 60)
    began_s = time.perf_counter()
    until(lambda: progress() >= count, 300)
    return (count - first) / (time.perf_counter() - began_s)


@contextmanager
def _written(rig):
    consumer = Consumer(rig.client | {"group.id": "meter"})
    places = [TopicPartition(rig.topic("decisions"), p) for p in range(PARTITIONS)]
    yield lambda: sum(consumer.get_watermark_offsets(place)[1] for place in places)
    consumer.close()


def worker_rate(broker, *options, count=150_000, watch=None, load=PLAIN):
    """Decisions a second, until the last completion is applied too, and megabytes at the end."""
    with fresh_rig(broker, load) as rig, _written(rig) as written:
        _fill(rig, count, completions=True, load=load)
        worker = rig.start(*options, wait=False)

        def progress():
            done = written()
            if watch and done:
                watch(worker)
            return done if done < count else sum(worker.status()["reports"].values())

        return _rate(progress, count), psutil.Process(worker.process.pid).memory_info().rss / 1e6


def faust_rate(broker, count=15_000, load=PLAIN):
    with fresh_rig(broker) as rig, _written(rig) as written:
        _fill(rig, count, completions=False, load=load)
        with echo(rig, "faust"):
            return _rate(written, count)


def throughput(broker, runs):
    for load in (workload.realistic(), PLAIN):
        rounds = [(*worker_rate(broker, load=load), faust_rate(broker, load=load)) for _ in range(runs)]
        ours, memory, theirs = zip(*rounds, strict=True)
        print(
            f"Decisions/s, {load.name}, one completion each: {spread(ours)}; plain Faust echo {spread(theirs)}"
        )
        print(f"Worker memory after that, MB: {spread(memory)}")
        verdict(f"through Kafka, against Faust, {load.name}", times(ours, theirs), at_least=5)


def _holding_mb(broker, count=100_000):
    """The most resident memory seen while a worker takes that many leases, and checkpoints them all."""
    with fresh_rig(broker) as rig:
        _fill(rig, count, completions=False)
        worker = rig.start()
        process, sizes_mb, saved = psutil.Process(worker.process.pid), [], {}

        def is_saved():
            sizes_mb.append(process.memory_info().rss / 1e6)
            for record in rig.poll("checkpoints"):
                if record.key() == b"manifest":
                    saved[record.partition()] = json.loads(record.value())["requests"]
            return sum(saved.values()) == count

        until(is_saved, 120)
        assert worker.status()["leases"]["open"] == count
        return max(sizes_mb)


def leases(broker, runs):
    sizes_mb = [_holding_mb(broker) for _ in range(runs)]
    print(f"Peak memory of a worker with 100,000 open leases, MB: {spread(sizes_mb)}")
    verdict("memory", statistics.median(sizes_mb), " MB", at_most=200)


def checkpoints(broker, runs):
    pairs = [
        [worker_rate(broker, "--checkpoint-seconds", s, count=300_000)[0] for s in (10, 86_400)]
        for _ in range(runs)
    ]
    on, off = zip(*pairs, strict=True)
    print(
        f"Decisions/s with a checkpoint every 10 s: {spread(on)}; with none {spread(off)}; {ratio(on, off)}"
    )


def watched(broker, runs):
    last_s = [0.0]

    def watch(worker):
        """What an open page asks for, and a scrape as often."""
        if time.monotonic() > last_s[0] + 1:
            last_s[0] = time.monotonic()
            assert worker.get("/live")[0] == worker.get("/metrics")[0] == 200

    on, off = zip(
        *([worker_rate(broker, watch=each)[0] for each in (watch, None)] for _ in range(runs)), strict=True
    )
    print(
        f"Decisions/s with the page open and a scrape a second: {spread(on)}; with neither {spread(off)}; {ratio(on, off)}"
    )


def round_trips_ms(rig, rate, seconds=8, warm_up_s=2, meanwhile=None):
    """Open loop, timed from when each request was due. Both sides are sent completions."""
    consumer = Consumer(rig.client | {"group.id": "meter", "fetch.wait.max.ms": 100})
    consumer.assign([TopicPartition(rig.topic("decisions"), p, OFFSET_BEGINNING) for p in range(PARTITIONS)])
    rig.send("requests", workload.request(10**9), key=b"0")
    until(lambda: (record := consumer.poll(0.1)) and record.key() == b"0", 60)
    while consumer.poll(0.2):
        pass  # decisions from before
    count, began_s = rate * seconds, time.perf_counter()

    def publish():
        for n in range(count):
            time.sleep(max(0, began_s + n / rate - time.perf_counter()))
            rig.send("requests", workload.request(n), key=b"%d" % n, partition=n % PARTITIONS)

    (publisher := threading.Thread(target=publish)).start()
    if meanwhile:
        meanwhile()
    trips_ms = {}
    while len(trips_ms) < count:
        record = consumer.poll(30)
        if not record.key().isdigit():
            continue  # other traffic
        n = int(record.key())
        trips_ms[n] = (time.perf_counter() - began_s - n / rate) * 1000
        rig.send("completions", workload.completion(n), partition=n % PARTITIONS)
    publisher.join()
    consumer.close()
    cuts = statistics.quantiles([trip for n, trip in trips_ms.items() if n >= rate * warm_up_s], n=100)
    return cuts[49], cuts[98]


def _against_echo(broker, runs, rate):
    """Our p50 and p99, as multiples of the echo's."""
    ours, theirs, ratios = [], [], []
    for _ in range(runs):
        with fresh_rig(broker) as rig:
            rig.start()
            ours.append(round_trips_ms(rig, rate))
        with fresh_rig(broker) as rig, echo(rig, "aiokafka"):
            theirs.append(round_trips_ms(rig, rate))
    for name, a, b in zip(("p50", "p99"), zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
        print(
            f"Round trip {name} at {rate}/s, ms: {spread(a, 1)}; bare aiokafka echo {spread(b, 1)}; {ratio(a, b)}"
        )
        ratios.append(times(a, b))
    return ratios


def latency(broker, runs):
    p50, p99 = _against_echo(broker, runs, 1000)
    verdict("round trip p50, against the echo", p50, at_most=2)
    verdict("round trip p99, against the echo", p99, at_most=3)


def trickle(broker, runs):
    _against_echo(broker, runs, 200)


FLOOD = """
import sys
from confluent_kafka import Producer
producer = Producer({"bootstrap.servers": sys.argv[1]})
for n in range(50_000):
    producer.produce(sys.argv[2], b'{"request_id": "old-%d", "model": "model-1", "ttft_ms": 200}' % n, partition=n % 4)
producer.flush()
"""


def backlog(broker, runs):
    """Another process publishes 50,000 completions at once."""
    p99s_ms = []
    for _ in range(runs):
        with fresh_rig(broker) as rig:
            worker, command = rig.start(), [sys.executable, "-c", FLOOD, broker, rig.topic("completions")]
            flood = threading.Thread(target=subprocess.run, args=[command])
            p99s_ms.append(round_trips_ms(rig, 100, seconds=4, warm_up_s=0, meanwhile=flood.start)[1])
            flood.join()
            assert worker.status()["reports"]["unmatched"] == 50_000
    print(f"Round trip p99 at 100/s through a flood of 50,000 completions, ms: {spread(p99s_ms, 1)}")
    verdict("round trip p99 in a flood", statistics.median(p99s_ms), " ms", at_most=100)
