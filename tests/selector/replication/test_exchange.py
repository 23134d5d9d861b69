"""Engines that share limits over a simulated log, which delays and loses their reports."""

import heapq
import random
from bisect import bisect_left
from collections import deque
from itertools import count

import orjson
import pytest

from harness.builders import ROOT, document, multi_factor, policy_of
from selector import Completion, Engine, Request
from selector.replication import exchange
from selector.replication.exchange import UsageReport
from selector.replication.handover import load_lines, saved_lines
from selector.tables.deployments import NO_ROOM, DeploymentState

PARTITIONS = 6
START_S = 1_800_000_000.0
STEP_S = 0.02


def policy(backend=None, tenant=None):
    models = {"m": {"price": 1000, "backend_refs": [{"name": "d"} | (backend or {})]}}
    tenants = [{"name": "*"} | (tenant or {})]
    return policy_of(
        document(models, multi_factor(on_unavailable="fail"), limits={"scope": "cluster"}, tenants=tenants)
    )


class Node:
    def __init__(self, policy, name, log_end):
        self.engine = Engine(policy, run_id=name)
        self.exchange = self.engine.join_cluster()
        self.position, self.deaf_until_s, self.partitions, self.is_dead = log_end, 0, set(), False


class Cluster:
    """Each call takes `call_s` and costs 0.01. A write takes up to `delay_s`, and a reader can stall as long."""

    def __init__(self, policy, seed=0, workers=3, delay_s=0.0, loss=0.0, call_s=1.0):
        self.policy, self.random, self.delay_s, self.loss, self.call_s = (
            policy,
            random.Random(seed),
            delay_s,
            loss,
            call_s,
        )
        self.now_s, self.log, self.writes, self.ids, self.generation = START_S, [], [], count(), 0
        self.admitted, self.calls, self.peak_inflight, self.nodes = [], deque(), 0, []
        self.rebalance(joining=workers)

    def rebalance(self, joining=0):
        saved = {}
        for node in self.nodes:
            saved |= saved_lines(node.engine.tables, node.partitions)
        self.nodes = [node for node in self.nodes if not node.is_dead]
        self.nodes += [Node(self.policy, f"run{next(self.ids)}", len(self.log)) for _ in range(joining)]
        self.generation += 1
        for n, node in enumerate(self.nodes):
            owned = set(range(n, PARTITIONS, len(self.nodes)))
            kept, node.partitions = owned & node.partitions, owned
            node.engine.advance(self.now_s)
            node.exchange.pause(kept)
            node.engine.own(kept)
            node.exchange.claim(owned - kept)
            load_lines(node.engine.tables, [line for p in owned - kept for line in saved.get(p, ())])
            node.engine.own(owned)
            node.exchange.serve(PARTITIONS, self.generation)
        for _ in range(3000):  # a worker also waits for its peers before it reads
            if all(node.exchange.is_up for node in self.nodes) or self.loss == 1:
                break
            self.step()

    def owner(self, partition):
        return next(node for node in self.nodes if partition in node.partitions)

    def ask(self, partition, tenant="acme"):
        if (node := self.owner(partition)).is_dead:
            return None
        request = Request(request_id=str(next(self.ids)), tenant=tenant, input_tokens=5, max_output_tokens=5)
        decision = node.engine.route(request, self.now_s, partition=partition)
        if decision["status"] == "selected":
            self.admitted.append(self.now_s)
            self.calls.append((self.now_s + self.call_s, partition, request.request_id))
            self.peak_inflight = max(self.peak_inflight, len(self.calls))
        return decision

    def step(self):
        self.now_s += STEP_S
        for call in [
            call for call in self.calls if call[0] <= self.now_s and not self.owner(call[1]).is_dead
        ]:
            self.calls.remove(call)
            done = Completion(request_id=call[2], input_tokens=5, output_tokens=5)
            self.owner(call[1]).engine.observe(done, self.now_s, partition=call[1])
        while self.writes and self.writes[0][0] <= self.now_s:
            self.log.append(UsageReport.model_validate_json(heapq.heappop(self.writes)[2]))
        for node in (node for node in self.nodes if not node.is_dead):
            node.engine.advance(self.now_s)
            if self.random.random() < 0.02:
                node.deaf_until_s = self.now_s + self.random.uniform(0, self.delay_s)
            while node.position < len(self.log) and self.now_s >= node.deaf_until_s:
                node.exchange.hear(self.log[node.position], node.position)
                node.position += 1
            at_s = self.now_s + self.random.uniform(0, self.delay_s)
            for part in node.exchange.reports():
                if self.random.random() >= self.loss:
                    heapq.heappush(self.writes, (at_s, next(self.ids), orjson.dumps(part, default=tuple)))

    def offer(self, seconds, per_s, where):
        due = 0.0
        for _ in range(round(seconds / STEP_S)):
            self.step()
            due += per_s * STEP_S
            for _ in range(int(due)):
                self.ask(where(self))
            due %= 1

    def most_in_a_minute(self):
        return max(bisect_left(self.admitted, at_s + 60) - n for n, at_s in enumerate(self.admitted))

    def least_in_a_minute(self):
        starts = (at_s + 1e-6 for at_s in self.admitted if at_s + 60 < self.now_s)
        return min(
            bisect_left(self.admitted, at_s + 60) - bisect_left(self.admitted, at_s) for at_s in starts
        )


TRAFFIC = {
    "even": lambda cluster: cluster.random.randrange(PARTITIONS),
    "one partition": lambda cluster: 4,
    "moving": lambda cluster: int(cluster.now_s / 7) % PARTITIONS,
}


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("limits", [{"backend": {"rpm": 120}}, {"tenant": {"tpm": 1200}}], ids=str)
def test_four_times_the_limit_is_offered_and_the_limit_is_admitted(traffic, limits):
    cluster = Cluster(policy(**limits))
    cluster.offer(130, 8, TRAFFIC[traffic])
    assert 114 <= cluster.least_in_a_minute() <= cluster.most_in_a_minute() <= 122


@pytest.mark.parametrize("seed", range(24))
def test_whatever_is_delayed_or_lost_the_overshoot_is_one_call_for_each_other_worker(seed):
    chance = random.Random(seed)
    workers, limit = chance.choice([2, 3, 5]), chance.choice([1, 2, 7, 30, 200])
    kind = ("rpm", "max_inflight", "budget")[seed % 3]
    limits = (
        {"tenant": {"budget": {"amount": limit / 100, "period": "day"}}}
        if kind == "budget"
        else {"backend": {kind: limit}}
    )
    cluster = Cluster(
        policy(**limits), seed, workers, chance.choice([0.05, 0.5, 3]), chance.choice([0, 0.1, 0.4]), 5
    )
    for _ in range(8):
        cluster.offer(
            chance.uniform(1, 15), chance.choice([0.5, 10, 60]), TRAFFIC[chance.choice(list(TRAFFIC))]
        )
        for partition in range(PARTITIONS * chance.choice([0, 1, 20])):  # at one instant, on every worker
            cluster.ask(partition % PARTITIONS)
        if any(node.is_dead for node in cluster.nodes):
            cluster.rebalance(joining=1)
        elif chance.random() < 0.3:
            chance.choice(cluster.nodes).is_dead = True
    used = {
        "rpm": cluster.most_in_a_minute(),
        "max_inflight": cluster.peak_inflight,
        "budget": len(cluster.admitted),
    }
    assert limit / 4 <= used[kind] <= limit + workers - 1


def test_with_no_exchange_each_worker_keeps_to_its_share_and_says_so():
    cluster = Cluster(policy({"rpm": 30}, {"rpm": 1000}), loss=1)
    cluster.offer(130, 4, TRAFFIC["one partition"])
    assert 8 <= cluster.least_in_a_minute() <= cluster.most_in_a_minute() == 10
    seen = cluster.ask(0)["telemetry"]
    assert (seen["limits"], seen["tenant_limits"]) == ("own_share", "own_share")

    cluster.loss = 0
    cluster.offer(70, 4, TRAFFIC["one partition"])
    assert cluster.most_in_a_minute() == 30
    assert cluster.ask(0)["telemetry"]["limits"] == "cluster"


@pytest.mark.parametrize("partition", range(PARTITIONS))
def test_two_calls_in_flight_can_be_used_from_any_partition(partition):
    cluster = Cluster(policy({"max_inflight": 2}), call_s=100)
    reasons = []
    for where in (partition, partition, partition, partition - 1):
        decision = cluster.ask(where % PARTITIONS)
        reasons.append("model" in decision or decision["reason"])
        cluster.offer(0.2, 0, None)
    assert reasons == [True, True, "full", "full"]


def test_a_refusal_for_lack_of_share_asks_for_a_short_wait():
    cluster = Cluster(policy(tenant={"rpm": 6}))
    *admitted, refused = (cluster.ask(0) for _ in range(3))
    assert [each["status"] for each in admitted] == ["selected"] * 2
    assert (refused["reason"], refused["retry_after_ms"]) == ("tenant_rpm", 250)
    assert "this worker's share" in refused["message"]


def test_a_long_report_comes_in_parts_and_counts_only_whole(monkeypatch):
    monkeypatch.setattr(exchange, "_PART_BYTES", 1000)
    cluster = Cluster(policy(tenant={"rpm": 1}))
    for n in range(50):
        cluster.ask(0, f"tenant-{n}")
    cluster.offer(0.06, 0, None)
    assert max(report.parts for report in cluster.log) > 5
    assert {cluster.ask(1, f"tenant-{n}")["reason"] for n in range(50)} == {"tenant_rpm"}

    late = Node(cluster.policy, "late", 0)
    late.engine.advance(cluster.now_s)
    for offset, report in enumerate(cluster.log):
        if report.part != 2:
            late.exchange.hear(report, offset)
    assert not late.engine.tables.ledger.accounts.by_name


def test_a_former_owner_is_not_believed():
    cluster = Cluster(policy(tenant={"rpm": 1}))
    frozen = cluster.nodes[0]
    frozen.is_dead = True
    cluster.rebalance()
    frozen.engine.route(Request(request_id="never written", tenant="acme"), cluster.now_s + 1)
    (part,) = frozen.exchange.reports()
    assert part["rows"]
    cluster.log.append(UsageReport.model_validate_json(orjson.dumps(part, default=tuple)))
    cluster.step()
    assert cluster.ask(1)["status"] == "selected"


def test_the_stored_sample_of_version_1_is_read():
    reports = [
        UsageReport.model_validate_json(line)
        for line in (ROOT / "tests/samples/usage-v1.jsonl").read_text().splitlines()
    ]
    node = Node(policy(), "reader", 0)
    node.engine.advance(START_S + 1)
    for offset, report in enumerate(reports):
        node.exchange.hear(report, offset)
    accounts = node.engine.tables.ledger.accounts.by_name
    assert [meter.total for meter in accounts["tenant:acme"].meters()] == [2, 20, 0, 20_000_000]
    assert accounts["deployment:m/d"].calls.total == 2


@pytest.mark.parametrize("limit", [{"rpm": 200}, {"tpm": 2000}, {"max_inflight": 20}], ids=str)
def test_skipping_the_check_of_a_deployment_with_room_admits_the_same_calls(limit, monkeypatch):
    def admitted():
        cluster = Cluster(policy(limit), delay_s=0.5)
        cluster.offer(1, 5, TRAFFIC["even"])
        cluster.offer(5, 30, TRAFFIC["one partition"])
        cluster.rebalance(joining=1)
        cluster.offer(6, 30, TRAFFIC["even"])
        return cluster.admitted

    quick = admitted()
    monkeypatch.setattr(DeploymentState, "measure_room", lambda *_: NO_ROOM)
    assert quick == admitted()
    assert 100 < len(quick) < 330


def test_room_that_a_peer_has_used_is_gone():
    cluster = Cluster(policy({"rpm": 60}))
    assert cluster.ask(0)["status"] == "selected"
    cluster.offer(10, 20, TRAFFIC["one partition"])
    assert (len(cluster.admitted), cluster.ask(0)["reason"]) == (60, "throttled")


def test_room_shrinks_with_the_workers_share():
    cluster = Cluster(policy({"rpm": 60}), workers=1)
    cluster.ask(0)
    (node,) = cluster.nodes
    node.exchange.pause({0})
    node.engine.own({0})
    node.exchange.serve(PARTITIONS, 2)
    assert sum(cluster.ask(0)["status"] == "selected" for _ in range(60)) == 9  # a sixth, less the first
