from harness.builders import document, policy_of
from selector import Request
from streams.tools.replayed_workers import ReplayedWorkers
from streams.tools.traffic.recording import Author, Entry, Place


def test_replayed_workers_share_a_deployments_limit():
    policy = policy_of(document({"A": {"backend_refs": [{"rpm": 5}]}}, limits={"scope": "cluster"}))
    workers, statuses = ReplayedWorkers(policy, seed=0), []
    for n in range(8):
        request, partition = Request(request_id=str(n)), n % 2
        telemetry = {"worker": f"w{partition}", "partitions": [partition]}
        author = Author.model_validate({"source": {"run": f"run{partition}"}, "telemetry": telemetry})
        engine = workers.of(Entry(request, Place(partition=partition), author)).engine
        statuses.append(engine.route(request, 1000.0, partition=partition)["status"])
    assert statuses == ["selected"] * 5 + ["unavailable"] * 3
