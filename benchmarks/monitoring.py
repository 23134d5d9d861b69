"""The dashboard and the alerts, against a real Prometheus: `python -m benchmarks.monitoring`. It takes about two minutes.

Prometheus scrapes the demo, which has only a worker, and beside it a worker, its own runner and a gateway. Every query
of the dashboard must give a number. Then things are broken, and each one's alert must become active.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, suppress

import yaml

from harness.broker import free_port, real_broker
from harness.builders import document
from harness.model_server import Say, model_server
from harness.monitoring import CAN_GET_STUCK, FOLDER, dashboard_queries
from harness.rig import Process, Rig, start_gateway, until

HELLO = [{"role": "user", "content": "Hello"}]


def start_prometheus(stack, folder, targets):
    """With the shipped configuration, but for its addresses and intervals. Returns a function that runs a query."""
    config = yaml.safe_load((FOLDER / "prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(FOLDER / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [
            {"targets": [url.removeprefix("http://")], "labels": {"namespace": namespace}}
            for namespace, url in targets[job["job_name"]].items()
        ]
    (file := folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--config.file={file}", f"--storage.tsdb.path={folder}/tsdb", f"--web.listen-address={address}"]
    process = stack.enter_context(subprocess.Popen(["prometheus", *flags, "--log.level=error"]))
    stack.callback(process.kill)

    def query(text):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': text})}"
        with urllib.request.urlopen(url, timeout=10) as reply:
            found = json.load(reply)["data"]["result"]
        return [each["metric"] for each in found if math.isfinite(float(each["value"][1]))]

    def is_scraping():
        with suppress(OSError):
            return len(query("up == 1")) == sum(map(len, targets.values()))

    until(is_scraping, 90)
    return query


def policy(server):
    backends = {"backend_refs": [{"name": "only", "base_url": f"{server.base_url}/v1"}], "price": 1000}
    tenants = [{"name": "acme", "budget": {"amount": 1, "period": "month"}}]
    config = document({"good": backends, "keyless": backends}, tenants=tenants)
    config["routing"]["decisions"] = [
        {"name": f"to-{n}", "modelRefs": [{"model": n}]} for n in ("good", "keyless")
    ]
    return config


def traffic(rig, gateway, seconds, model):
    until_s = time.monotonic() + seconds
    while time.monotonic() < until_s:
        body = json.dumps({"model": f"to-{model}", "messages": HELLO, "stream": True}).encode()
        gateway.get("/v1/chat/completions", body, {"Content-Type": "application/json"})
        rig.ask(route=f"to-{model}", prompt="Hello", execute=model == "good")
        if model != "good":
            rig.send("completions", "not JSON")
            rig.send(
                "requests", {"request_id": os.urandom(6).hex()}, timestamp=int(1000 * (time.time() - 600))
            )
        time.sleep(0.2)


def main():
    with ExitStack() as stack:
        if (broker := stack.enter_context(real_broker())) is None:
            sys.exit("Real Kafka needs a Docker engine, or Java and Maven.")
        server = stack.enter_context(model_server())
        server.script |= {"good": lambda _: Say("a b c", gap_s=0.01), "keyless": lambda _: 401}
        rig = stack.enter_context(Rig(broker, stack.enter_context(tempfile.TemporaryDirectory())))
        rig.configure(policy(server))
        demo = stack.enter_context(Process(rig.folder, "demo", ["demo", "--seconds", 300]))
        os.environ["SELECTOR_JOBS_HTTP"] = runner = f"127.0.0.1:{free_port()}"
        worker = rig.start(prelude=CAN_GET_STUCK)
        stack.callback(worker.stop)
        rig.ask(route="to-good", prompt="Hello", execute=True)  # which starts its runner
        gateway = stack.enter_context(start_gateway(rig.config, *rig.flags))
        targets = {
            "selector-worker": {"demo": demo.url, "drill": worker.url},
            "selector-runner": {"drill": runner},
            "selector-gateway": {"drill": gateway.url},
        }
        query = start_prometheus(stack, rig.folder, targets)

        def active():
            return {each["alertname"] for each in query("ALERTS")}

        traffic(rig, gateway, 15, "good")
        false_alerts = query("ALERTS")
        print(f"Alerts while all is well: {false_alerts or 'none'}")

        traffic(rig, gateway, 15, "keyless")
        rig.complete(rig.ask(route="to-good", tenant="acme"), input_tokens=900, output_tokens=50)
        rig.config.write_text("routing: [")
        time.sleep(3)
        queries = dashboard_queries()
        empty = [title for title, text in queries if not query(text)]
        on_demo = sum(bool(query(text.replace('namespace=~".*"', 'namespace="demo"'))) for _, text in queries)
        print(
            f"{len(queries) - len(empty)} of {len(queries)} queries gave numbers, {on_demo} from the demo alone."
        )
        print(f"Panels without data: {empty or 'none'}")

        wanted = {"KeyDead", "Refusals", "GatewayErrors", "BudgetNearlySpent", "ReloadFailed"}
        wanted |= {"Down", "NoWorker", "PartitionStuck", "LagGrowing"}
        missing = {f"Selector{name}" for name in wanted}
        (rig.folder / "stuck").touch()
        demo.kill()
        until_s = time.monotonic() + 100
        while (missing := missing - active()) and time.monotonic() < until_s:
            for _ in range(50):
                rig.send("requests", {"request_id": os.urandom(6).hex()})
            time.sleep(1)
        print(
            f"{len(wanted) - len(missing)} of {len(wanted)} alerts became active. Missing: {sorted(missing) or 'none'}"
        )
        (rig.folder / "stuck").unlink()
    sys.exit(bool(false_alerts or empty or missing))


if __name__ == "__main__":
    main()
