import csv
import json
import random
from collections import Counter

import pytest
from confluent_kafka import Producer

from harness.builders import document, multi_factor, public_data
from harness.rig import selector, until


def test_a_request_is_answered_on_its_partition_and_its_completion_is_learnt(rig):
    worker = rig.start()
    rig.send(
        "requests",
        {"request_id": "r1", "prompt": "SECRET", "reply_to": rig.topic("replies")},
        partition=2,
        key="k",
    )
    (record,) = rig.records("decisions", 1)
    decision = json.loads(record.value())
    assert (record.partition(), record.key(), decision["completion_partition"]) == (2, b"k", 2)
    assert decision["telemetry"] == {"scope": "local", "worker": "w0", "partitions": [0, 1, 2, 3]}
    assert rig.read("replies", 1) == [decision]
    assert b"SECRET" not in record.value()

    rig.complete(decision, ttft_ms=123)
    until(lambda: worker.status()["leases"]["open"] == 0)
    assert rig.ask(preview=True)["candidates"][decision["model"]]["ttft_ms"] == 123
    assert worker.stop() == 0
    assert (rig.committed("requests", 2) >= 1, rig.committed("completions", 2)) == (True, 1)
    assert "WARNING" not in worker.log.read_text()


def test_bad_records_are_dead_lettered_and_stop_nothing(rig):
    worker = rig.start()
    good = '{"request_id": "%s", "model": "A", "ttft_ms": 5}'
    for value in (good % "a", "SECRET{", None, '{"request_id": "n", "ttft_ms": NaN}', good % "b"):
        rig.send("completions", value, partition=0, key="k")
    letters = rig.read("dead-letters", 3)
    assert [(each["cause"], each["topic"], each["partition"], each["offset"]) for each in letters] == [
        (cause, rig.topic("completions"), 0, offset)
        for offset, cause in enumerate(["not_json", "tombstone", "invalid_field"], 1)
    ]
    until(lambda: rig.committed("completions", 0) == 5)
    status = worker.status()
    assert (status["models"]["A"]["ttft"]["samples"], sum(status["dead_letters"].values())) == (2, 3)

    assert rig.ask(input_tokens=-1, prompt="SECRET")["status"] == "invalid"
    assert rig.ask(reply_to="payments")["reason"] == "reply_topic_not_allowed"
    rig.send_compressed("gzip", "requests", {"request_id": "big", "prompt": "SECRET" * 200_000})
    assert rig.read("decisions", 3)[-1]["reason"] == "too_large"
    assert rig.ask()["status"] == "selected"
    assert "SECRET" not in json.dumps(rig.read("dead-letters", 6)) + worker.log.read_text()


def test_a_missing_reply_topic_delays_no_other_answer(real_kafka, rig):
    worker = rig.start()
    rig.send("requests", {"request_id": "lost", "reply_to": rig.topic("replies.absent")}, partition=0)
    rig.send("requests", {"request_id": "fine", "reply_to": rig.topic("replies")}, partition=0)
    assert [reply["request_id"] for reply in rig.read("replies", 1)] == ["fine"]
    assert worker.status()["undelivered_replies"] == {}
    until(lambda: worker.status()["undelivered_replies"] == {"unwritable": 1})
    until(lambda: rig.committed("requests", 0) == 2)


def test_leases_expire_without_traffic(rig):
    rig.configure(document({"A": {}}, telemetry={"lease_seconds": 1}))
    worker = rig.start()
    rig.ask()
    until(lambda: worker.status()["leases"] == {"open": 0, "expired": 1, "evicted": 0})


def test_commits_pass_transaction_markers_and_aborted_requests_get_no_answer(real_kafka, rig):
    rig.start()
    producer = Producer(rig.client | {"transactional.id": rig.prefix})
    producer.init_transactions()
    for ids, end in (
        ("ab", producer.commit_transaction),
        ("x", producer.abort_transaction),
        ("cd", producer.commit_transaction),
    ):
        producer.begin_transaction()
        for request_id in ids:
            producer.produce(rig.topic("requests"), json.dumps({"request_id": request_id}), partition=0)
        producer.flush()
        end()
    assert [(d["request_id"], d["source"]["offset"]) for d in rig.read("decisions", 4)] == list(
        zip("abcd", (0, 1, 5, 6), strict=True)
    )
    until(lambda: rig.committed("requests", 0) >= 7)


def test_an_offset_is_not_committed_while_its_decision_is_unwritten(real_kafka, rig):
    rig.create(requests=1, completions=1, decisions=1)
    worker = rig.start()
    rig.ask()
    until(lambda: rig.committed("requests", 0) == 1)
    rig.set_config("decisions", {"max.message.bytes": "10"})
    rig.send("requests", {"request_id": "held"})
    rig.producer.flush()
    until(lambda: "MessageSizeTooLarge" in worker.log.read_text())
    worker.kill()
    assert rig.committed("requests", 0) == 1
    rig.set_config("decisions", {"max.message.bytes": "1048588"})
    rig.start()
    assert rig.read("decisions", 2)[1]["request_id"] == "held"


def test_a_telemetry_backlog_does_not_hold_up_answers(real_kafka, rig):
    rig.create(requests=4, completions=4)
    for n in range(100_000):
        rig.send("completions", b'{"request_id": "c%d", "model": "A", "ttft_ms": 5}' % n, partition=n % 4)
    rig.send("requests", {"request_id": "first", "explain": True, "deadline_ms": 600_000})
    rig.producer.flush()
    worker = rig.start()
    assert rig.read("decisions", 1)[0]["candidates"]["A"]["samples"] < 5000
    until(lambda: worker.status()["models"]["A"].get("ttft", {}).get("samples") == 100_000)


def test_three_workers_each_get_the_completions_of_their_own_requests(real_kafka, rig):
    workers = [rig.start(wait=False) for _ in range(3)]
    until(lambda: rig.settled(workers) and all(w.status()["telemetry"]["partitions"] for w in workers), 60)
    for n in range(300):
        rig.send("requests", {"request_id": f"r{n}"})
    decisions = rig.read("decisions", 300)
    for decision in decisions:
        rig.complete(decision, ttft_ms=5)
    routed = Counter(decision["telemetry"]["worker"] for decision in decisions)
    assert len(routed) == 3
    for worker in workers:
        until(lambda w=worker: w.status()["reports"] == {"applied": routed[w.name]})
        assert worker.status()["leases"]["open"] == 0


def test_the_azure_trace_is_answered_in_full(real_kafka, rig):
    rows = list(csv.DictReader(public_data("azure-llm-2023/AzureLLMInferenceTrace_conv.csv").open()))
    measured = {
        path.stem: json.loads(path.read_text())
        for path in public_data("llmperf/individual").glob("*_70b.json")
    }
    rig.configure(document({name: {} for name in measured}, multi_factor(latency_metric="ttft")))
    worker = rig.start()
    for n, row in enumerate(rows):
        tokens = {"input_tokens": int(row["ContextTokens"]), "max_output_tokens": int(row["GeneratedTokens"])}
        rig.send("requests", {"request_id": f"r{n}"} | tokens)
    decisions = rig.read("decisions", 19_366)
    assert len({d["request_id"] for d in decisions if d["status"] == "selected"}) == len(decisions) == 19_366
    draw, successes = random.Random(1), 0
    for decision in decisions:
        row = draw.choice(measured[decision["model"]])
        status = {429: "rate_limited", -1: "server_error"}.get(row["error_code"], "ok")
        successes += status == "ok"
        rig.complete(decision, status=status, ttft_ms=row["ttft_s"] * 1000)
    until(lambda: worker.status()["reports"] == {"applied": 19_366})
    models = worker.status()["models"].values()
    assert [model["inflight"] for model in models] == [0] * 8
    assert sum(model["ttft"]["samples"] for model in models if "ttft" in model) == successes


@pytest.mark.usefixtures("real_kafka")
def test_unequal_partition_counts_are_refused_with_the_fix(rig):
    rig.create(requests=4, completions=2)
    result = selector("run", "--config", rig.config, "--broker", rig.broker, "--topic-prefix", rig.prefix)
    assert result.returncode == 1
    assert f"--alter --topic {rig.topic('completions')} --partitions 4" in result.stderr
