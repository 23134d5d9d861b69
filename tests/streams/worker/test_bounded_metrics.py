"""What the histograms and the budgets count, and how their labels stay bounded. No broker is needed."""

from aiokafka import ConsumerRecord
from orjson import dumps

from harness.builders import document, policy_of
from selector import Completion, Engine, Request
from streams.call_times import CallTimes
from streams.kafka.cluster import Cluster
from streams.worker.completions import apply_completions
from streams.worker.progress import PartitionProgress
from streams.worker.settings import WorkerSettings
from streams.worker.state import WorkerState
from streams.worker.web import budgets
from streams.worker.write_order import BatchOutput


def counts(times):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in times.families("")
        for sample in family.samples
        if sample.name.endswith("_count") and sample.value
    }


def test_replicas_count_under_their_backend_and_a_removed_model_is_dropped():
    pool = {"name": "pool", "base_url": "http://pool.invalid:8000/v1", "dns": True}
    policy, times = policy_of(document({"a": {"backend_refs": [pool]}})), CallTimes()
    event = Completion(request_id="r", ttft_ms=5)
    for n in range(100):
        times.add(policy, "a", f"pool@10.0.0.{n}", event)
        times.add(policy, f"unknown-{n}", None, event)
    assert counts(times) == {("ttft_seconds_count", "a", "pool"): 100}
    times.add(policy_of(document({"b": {}})), "b", None, event)
    assert counts(times) == {("ttft_seconds_count", "b", ""): 1}


def test_a_completion_that_a_restore_reads_again_is_not_counted_again():
    state = WorkerState(policy_of(document({"a": {"price": 1}})), WorkerSettings(Cluster("unused:1"), "w"))
    fields = {"model": "a", "ttft_ms": 5, "input_tokens": 1, "output_tokens": 0}
    values = [dumps({"request_id": f"r{n}"} | fields) for n in range(10)]
    records = [ConsumerRecord("c", 0, n, 0, 0, None, v, None, 0, len(v), ()) for n, v in enumerate(values)]

    def read(records, **progress):
        state.engine.own(())  # the finished ids go, as when an assignment ends
        state.engine.own([0])
        apply_completions(state, records, PartitionProgress(0, 0, **progress), 1.0, BatchOutput())
        return sum(counts(state.spend.times).values()), sum(state.spend.tokens().values())

    assert read(records[:6], dead_lettered_below=4) == (2, 2)  # another worker had committed four
    assert read(records, dead_lettered_below=4, sampled_until=6) == (
        6,
        6,
    )  # this one could not commit its two


def test_budgets_show_the_highest_spender_under_the_wildcard_and_end_with_their_period(monkeypatch):
    tenants = [{"name": name, "budget": {"amount": 10, "period": "day"}} for name in ("idle", "acme", "*")]
    engine = Engine(policy_of(document({"a": {"price": 1}}, tenants=[*tenants, {"name": "free"}])))
    for tenant, millions in {"acme": 9, "x": 2, "y": 5, "free": 7}.items():
        engine.route(Request(request_id=tenant, tenant=tenant), 100.0)
        engine.observe(Completion(request_id=tenant, input_tokens=millions * 10**6, output_tokens=0), 100.0)
    assert budgets.budget_use(engine) == [("acme", "day", 10, 9), ("*", "day", 10, 5), ("idle", "day", 10, 0)]
    monkeypatch.setattr(budgets, "MAX_BUDGETS", 1)
    assert [use.tenant for use in budgets.budget_use(engine)] == ["acme"]
    engine.advance(86_400.0)
    assert [use.spent for use in budgets.budget_use(engine)] == [0]
