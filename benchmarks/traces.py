"""What traces cost a worker and a gateway: `python -m benchmarks.traces [BROKER]`.

It counts each process's CPU time, which other work on the machine disturbs less than a rate.
"""

import asyncio
import os
import sys
from contextlib import nullcontext
from unittest.mock import patch

import psutil

from benchmarks import gateway, kafka, workload
from harness.broker import real_broker
from harness.builders import document
from harness.collector import otlp_collector
from harness.rig import start_gateway, until

REQUESTS, RUNS, LOAD_S = 20_000, 3, 3


def _cpu_s(process):
    return sum(psutil.Process(process.process.pid).cpu_times()[:2])


def worker_us(broker):
    with kafka.fresh_rig(broker) as rig:
        worker = rig.start()
        began_s = _cpu_s(worker)
        for n in range(REQUESTS):
            rig.send("requests", workload.request(n), key=b"%d" % n)
        rig.records("decisions", REQUESTS, 120, settle=False)
        spent_s = _cpu_s(worker) - began_s
        worker.stop()
        return 1e6 * spent_s / REQUESTS


def gateway_us(broker, url):
    with kafka.fresh_rig(broker) as rig:
        rig.configure(document({"m": {"backend_refs": [{"base_url": url}]}}, route={"name": "chat"}))
        with start_gateway(rig.config, "--standalone") as served:
            began_s = _cpu_s(served)
            asyncio.run(gateway.load(served.url, 8, LOAD_S))
            spent_s = _cpu_s(served) - began_s
            metrics = until(lambda: served.get("/metrics")[1]).splitlines()
            calls = sum(float(line.split()[-1]) for line in metrics if "decisions_total{" in line)
            served.stop()
            return 1e6 * spent_s / calls


def main(broker):
    with gateway.model() as url, otlp_collector() as collector:
        on = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        few = on | {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
        settings = {"off": {"OTEL_SDK_DISABLED": "true"}, "1% sampled": few, "all sampled": on}
        rows = {name: [] for name in settings}
        for _ in range(RUNS):
            for name, variables in settings.items():
                collector.bodies.clear()
                with patch.dict(os.environ, variables):
                    worker = worker_us(broker)
                    spans = len(collector.spans())
                    rows[name].append((worker, spans, gateway_us(broker, url)))
        for name, runs in rows.items():
            worker, spans, call = map(workload.spread, zip(*runs, strict=True))
            print(f"{name}: {worker} µs a decision, {spans} of {REQUESTS:,} spans arrived, {call} µs a call")


if __name__ == "__main__":
    with nullcontext(sys.argv[1]) if sys.argv[1:] else real_broker() as address:
        main(address)
