import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner
from pytest import approx
from threadpoolctl import threadpool_limits

from harness.builders import ROOT
from harness.rig import selector
from selector.signals.learned.domains import DomainModel, DomainRule
from selector.trained import read_artifact
from streams.cli import cli
from streams.tools.training.domains import fit, matches

PRICES = ("--price", "small=1", "--price", "large=4")


def write(name, numbers, scores=((0.9, 0.8), (0.2, 0.7)), **keys):
    """Even prompts lie along the first axis, and odd ones along the second."""
    rows = (
        {
            "embedding": [1 - n % 2, n % 2, n / 1000, 0],
            "scores": dict(zip(("small", "large"), scores[n % 2], strict=True)),
        }
        for n in numbers
    )
    Path(name).write_text("".join(json.dumps(row | keys) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # beside other tests, more threads only wait for each other
    monkeypatch.chdir(tmp_path)
    write("in.jsonl", range(60))
    with threadpool_limits(1):
        yield


def train(*arguments):
    return CliRunner().invoke(cli, ["train", "in.jsonl", "--algorithm", "knn", *map(str, arguments)])


def test_the_example_from_text_to_config(encoder):
    examples = ROOT / "examples"
    Path("policy.yaml").write_text((examples / "three-tiers.yaml").read_text())
    result = selector("train", examples / "outcomes.csv", "--config", "policy.yaml", "--cost-weight", 0.2)
    assert result.returncode == 0, result.stderr
    assert "Encoding 120 prompts" in result.stderr
    for name in ("knn", "kmeans", "svm", "mlp", "best single: deep-reasoning", "random", "oracle"):
        assert f"\n{name} " in result.stdout
    pasted = yaml.safe_load(result.stdout.splitlines()[-1])["algorithm"]
    artifact = read_artifact(Path(pasted[pasted["type"]]["pretrained_path"]).read_bytes())
    assert (artifact.algorithm, artifact.encoder_digest) == (pasted["type"], encoder.digest)
    assert (artifact.labels, artifact.costs) == (("fast-small", "balanced", "deep-reasoning"), (0.15, 1, 5))
    easy, hard = artifact.predict_many(
        encoder.encode(["Reply to a customer whose order is late", "Port my thread pool to Rust"])
    )
    assert easy[0] > 0.7 > 0.45 > hard[0]
    assert Path("selector.png").read_bytes().startswith(b"\x89PNG")


def test_the_report_by_hand():
    write("test.jsonl", range(56, 80))
    report = json.loads(train(*PRICES, "--match-best", "--test", "test.jsonl", "--json").stdout)
    assert report["prompts"] == {"train": 60, "test": 20, "dropped_from_test": 4}
    lines = report["selectors"] + report["baselines"]
    assert {line["name"]: [line[key]["value"] for key in ("quality", "gain", "cost")] for line in lines} == {
        "knn": approx([0.8, 0.05, 2.5]),
        "best single: large": approx([0.75, 0, 4]),
        "random": approx([0.65, -0.1, 2.5]),
        "oracle": approx([0.8, 0.05, 2.5]),
    }
    assert report["config"] == "algorithm: {type: knn, knn: {pretrained_path: selector.json}}"


def test_the_test_part_changes_nothing_in_the_artifact():
    for name, scores in (("a", ((1, 0), (0, 1))), ("b", ((0, 1), (1, 0)))):
        write("test.jsonl", range(60, 80), scores)
        assert train(*PRICES, "--budget", 0.8, "--test", "test.jsonl", "-o", f"{name}.json").exit_code == 0
    assert Path("a.json").read_bytes() == Path("b.json").read_bytes()


def test_without_prices_cost_is_unknown_and_a_bad_line_fails_after_the_rest_is_used():
    Path("in.jsonl").write_text(Path("in.jsonl").read_text() + "oops\n")
    result = train("--json", "--plot", "plot.svg")
    assert "1 of the lines" in str(result.exception)
    assert json.loads(result.stdout)["selectors"][0]["cost"] is None
    assert "no prices" in Path("plot.svg").read_text()
    assert read_artifact(Path("selector.json").read_bytes()).predict(np.eye(4)[0]) == approx([0.8, 0.9])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--match-best"], "needs prices"),
        (["--price", "small=1"], "no price for 'large'"),
        (["--price", "smal=1"], "names 'smal', which has no scores"),
        (["--price", "small"], "MODEL=RATE"),
        ([*PRICES, "--output-tokens", 100], "needs the size of the prompts"),
        (["--model", "small", "--model", "huge"], "no scores for --model 'huge'"),
        (["--match-best", "--budget", 1], "only one of"),
        (["--test", "in.jsonl"], "not also in the training files"),
        (["--test-share", 0.9], "needs 20 distinct prompts"),
        (["--config", ROOT / "examples/three-tiers.yaml"], "The config has no model 'large'"),
        (["--test-share", 0.01], "needs 5 held-out prompts, and has 1"),
        (["--config", "policy.json", "-o", "./policy.json"], "would overwrite one of the inputs"),
        (["-o", "absent/out.json"], "Cannot write absent/out"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(arguments, message):
    result = train(*arguments)
    assert message in result.stderr + str(result.exception)
    assert [path.name for path in Path().iterdir()] == ["in.jsonl"]


def test_an_encoder_that_did_not_make_the_embeddings_is_refused(encoder):
    assert "have 4 dimensions" in str(train("--encoder", encoder.name).exception)
    Path("in.jsonl").write_text(
        "prompt,embedding,a,b\n" + "".join(f'Task {n},"{[n + 1] * 384}",1,0\n' for n in range(30))
    )
    assert "were not made by" in str(train("--encoder", encoder.name).exception)


@pytest.mark.parametrize(("module", "extra"), [("sklearn", "[train"), ("onnxruntime", "[encoder]")])
def test_a_missing_extra_is_named(monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    Path("in.jsonl").write_text((ROOT / "examples/outcomes.csv").read_text())
    assert f"pip install 'route-selector{extra}" in str(train().exception)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-c", "from streams.cli import main; main()", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert imported & {"click", "numpy", "sklearn", "matplotlib"} == {"click"}


def write_sized(name, numbers):
    """The embeddings tell nothing. The small model fails on the long prompts, and the large one answers at length."""
    rows = (
        {
            "embedding": [1, n / 1e4],
            "input_tokens": (100, 300)[n % 2],
            "model": model,
            "score": score,
            "output_tokens": out,
        }
        for n in numbers
        for model, score, out in (("small", (0.9, 0.1)[n % 2], 50), ("large", 0.9, 100))
    )
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_size_is_learnt_and_tokens_are_priced_by_hand():
    write_sized("in.jsonl", range(60))
    write_sized("test.jsonl", range(60, 80))
    arguments = "--price", "small=1/2", "--price", "large=4/10", "--test", "test.jsonl", "--cost-weight", 0.1
    report = json.loads(train(*arguments, "--json").stdout)
    # For 1,000 requests, small costs 0.2 when short and 0.4 when long, and large 1.4 and 2.2.
    assert (report["costs"], report["cost_unit"]) == (approx([0.3, 1.8]), "per 1,000 requests")
    assert [report["selectors"][0][key]["value"] for key in ("quality", "cost")] == approx([0.9, 1.2])
    assert (report["apgr"]["value"], report["cost_at_matched_quality"]) == approx((0.75, 1.2 / 1.8))
    artifact = read_artifact(Path("selector.json").read_bytes())
    assert artifact.costs_for(np.array([[100.0], [300.0]])) == approx(np.array([[0.2, 1.4], [0.4, 2.2]]))
    words = train(*arguments, "--ignore-size").stdout
    assert "APGR between small and large: 0.500" in words
    assert "Cost at matched quality: 100% of large's" in words


LABELLED = "prompt,label\n" + "".join(
    f"{start} {thing},{label}\n"
    for start, label in (("Refund my", "billing"), ("Reset the password of my", "Log_In"))
    for thing in ("order", "plan", "team", "app", "card", "phone", "shop", "seat", "trial", "site")
)


def train_domains(text, *arguments):
    Path("labels.csv").write_text(text)
    return CliRunner().invoke(cli, ["train", "--domains", "labels.csv", "--test-share", "0.3", *arguments])


def test_domains_from_labels_to_a_model(encoder, monkeypatch):
    monkeypatch.setattr("streams.tools.training.features.Encoder", lambda name: encoder)  # its cache is warm
    result = train_domains(LABELLED + "Refund my order,log in\nNo label,\n", "--json")
    assert "2 of the lines" in str(result.exception)
    report = json.loads(result.stdout)
    assert (report["accuracy"]["value"], report["prompts"]["test"]) == (1, 6)
    assert report["labels"]["Log_In"] == {"prompts": 3, "precision": 1, "recall": 1}
    path = yaml.safe_load(report["config"])["global"]["model_catalog"]["modules"]["classifier"]["domain"][
        "artifact"
    ]
    model = DomainModel([DomainRule("billing"), DomainRule("log-in")], encoder, Path(path).read_bytes())
    prompts = encoder.encode(["I want a refund", "I forgot my password", "When did Rome fall?"])
    assert matches(model, prompts) == ["billing", "log-in", None]
    assert "Accuracy, with its 95% interval: 100.0%" in train_domains(LABELLED).stdout


def test_more_labelled_prompts_than_centres_are_all_used(encoder, monkeypatch):
    monkeypatch.setattr("streams.tools.training.domains._MAX_CENTRES", 32)
    texts, labels = zip(*(line.split(",") for line in LABELLED.splitlines()[1:]), strict=True)
    artifact = fit(encoder.encode(texts), labels, encoder, encoder.name)
    model = DomainModel([DomainRule("billing"), DomainRule("Log_In")], encoder, artifact.to_bytes())
    assert (len(artifact.centres), matches(model, encoder.encode(texts))) == (32, list(labels))


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("prompt,kind\nHi,chat\n", [], "has no column for label"),
        ("label\nchat\n", [], "no usable rows"),
        (LABELLED + "Hi,biling\n", [], "'biling' has 1 distinct prompts"),
        (LABELLED, ["--test-share", "0.01"], "needs 5 held-out prompts"),
        (LABELLED, ["--budget", "1"], "--budget does not apply to --domains"),
    ],
    ids=["column", "rows", "few", "held out", "option"],
)
def test_a_mistake_in_labels_is_named_and_nothing_is_written(text, arguments, message):
    result = train_domains(text, *arguments)
    assert message in result.stderr + str(result.exception)
    assert not Path("domains.json").exists()
