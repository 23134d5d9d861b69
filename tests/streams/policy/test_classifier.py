import json
import math
import os
import random
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from pytest import approx

import streams.policy.classifier
from selector.model.resources import ResourceMissing
from streams.policy.classifier import Classifier, join_tags
from streams.policy.files import FileResources

WORDS = ["[UNK]", "[CLS]", "[SEP]", "ann", "lee", "rome"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC"]
# The odds of each tag, for each word. The markers look like names, and must not count as any.
TAG_ODDS = [[7, 1, 1, 1], [1, 7, 1, 1], [1, 1, 7, 1], [1, 7, 1, 1], [1, 1, 27, 1], [1, 1, 1, 3]]
# A text's odds are the product of its words'.
TEXT_ODDS = [[1, 1], [1, 1], [1, 1], [1, 3], [1, 1], [4, 1]]


def build(folder, odds, labels, is_token_level, **config):
    """A model of 12 positions that looks its logits up by word."""
    folder.mkdir(exist_ok=True)
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["logits" if is_token_level else "rows"])]
    constants = [numpy_helper.from_array(np.log(np.array(odds, np.float32)), "table")]
    if not is_token_level:
        nodes.append(helper.make_node("ReduceSum", ["rows"], ["logits"], axes=[1], keepdims=0))
    inputs = [helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "tokens"])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "lookup", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    onnx.save(model, folder / "model.onnx")
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "vocab": {word: index for index, word in enumerate(WORDS)},
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"id2label": dict(enumerate(labels)), "max_position_embeddings": 12} | config
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture
def tagger(tmp_path):
    return Classifier(build(tmp_path / "tagger", TAG_ODDS, TAGS, True))


def test_probabilities_of_texts_cut_at_the_length(tmp_path, monkeypatch):
    monkeypatch.setattr(streams.policy.classifier, "CACHE_ENTRIES", 2)
    build(tmp_path / "topic", TEXT_ODDS, ["place", "person"], False)
    classifier = FileResources(tmp_path).classifier("topic")
    assert (classifier.labels, classifier.is_token_level) == (["place", "person"], False)
    texts = ["ann", "ann rome", "", "\ud800", "x " * 9 + "ann", "x " * 10 + "ann", "ann"]
    found = classifier.probabilities(texts)
    assert [each["person"] for each in found] == approx([3 / 4, 3 / 7, 0.5, 0.5, 3 / 4, 0.5, 3 / 4])
    assert len(classifier._cache) == 2
    with pytest.raises(ValueError, match="labels texts"):
        classifier.entities("ann")


def test_labels_that_do_not_exclude_each_other(tmp_path):
    folder = build(tmp_path, TEXT_ODDS, "ab", False, problem_type="multi_label_classification")
    assert Classifier(folder).probabilities(["ann rome"]) == [approx({"a": 4 / 5, "b": 3 / 4})]


def test_entities(tagger):
    assert tagger.entities("ann lee in rome") == [("PER", approx(0.8)), ("LOC", approx(0.5))]
    assert tagger.entities("nobody") == tagger.entities("") == []
    with pytest.raises(ValueError, match="labels tokens"):
        tagger.probabilities(["ann"])


def test_an_entity_is_found_wherever_it_lies_in_a_long_text(tagger):
    for before in range(40):
        assert ("PER", approx(0.8)) in tagger.entities("x " * before + "ann lee" + " x" * (40 - before))


def test_tags_are_joined():
    tags = [("I-A", 0.4), ("B-A", 0.2), ("I-A", 0.6), ("I-A", 1), ("I-B", 1), ("O", 1), ("B", 0.5), ("B", 1)]
    assert join_tags(tags) == [("A", 0.4), ("A", approx(0.7)), ("B", 1), ("B", 0.75)]


@pytest.mark.parametrize("gaps", [" ", ",", " ,\n", [" " * 900, " ", "!!!!!!!!"]])
def test_windows_fit_and_cover(tagger, gaps):
    draw = random.Random(0)
    text = "".join(f"w{n}{draw.choice(gaps)}" for n in range(200))
    windows = tagger.windows(text)
    assert max(len(re.findall(r"\w+|[^\w\s]", each)) for each in windows) + 2 <= 12
    assert all(each in text for each in windows)
    assert {word for each in windows for word in re.findall(r"\w+", each)} >= {f"w{n}" for n in range(200)}


def test_the_encoder_reads_the_end_of_each_window(encoder):
    for text in ("Integrate x squared. " * 80, "你好世界" * 100):
        windows = encoder.windows(text)
        assert len(windows) > 2
        assert not any(np.allclose(*encoder.encode([each, each + " dog"]), atol=1e-5) for each in windows)


@pytest.mark.parametrize(
    ("name", "mapping"),
    [
        ("category_mapping.json", {"idx_to_category": {"1": "b", "0": "a"}}),
        ("jailbreak_type_mapping.json", {"label_to_id": {"b": 1, "a": 0}}),
        ("pii_type_mapping.json", {"idx_to_label": {"0": "a", "1": "b"}}),
    ],
)
def test_a_mapping_file_names_the_labels(tmp_path, name, mapping):
    folder = build(tmp_path, TEXT_ODDS, ["LABEL_0", "LABEL_1"], False)
    (tmp_path / name).write_text(json.dumps(mapping), encoding="utf-8-sig")
    assert Classifier(folder).labels == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{}", "config.json has no id2label"),
        ("config.json", "[", "config.json is not JSON"),
        ("config.json", '{"id2label": {"0": "a"}}', r"has 1 labels, but the graph's output is \(1, 2\)"),
        ("config.json", '{"id2label": {"0": "a", "2": "b"}}', "distinct labels from 0 to 1"),
        ("model.onnx", "version https://git-lfs", "Cannot load the classifier"),
    ],
)
def test_a_broken_folder_is_named(tmp_path, name, content, message):
    folder = build(tmp_path, TEXT_ODDS, "ab", False)
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(ResourceMissing, match=message):
        FileResources(tmp_path).classifier(folder)


def test_a_score_that_is_no_number_is_an_error(tmp_path):
    classifier = Classifier(build(tmp_path, [*TEXT_ODDS[:5], [math.nan, 1]], "ab", False))
    with pytest.raises(ValueError, match="not a number"):
        classifier.probabilities(["rome"])


@pytest.mark.parametrize("name", ["models/mmbert32k-pii-detector-merged", "./a/b", "a/b/c", "absent"])
def test_a_missing_folder_is_not_looked_up_on_the_hub(tmp_path, monkeypatch, name):
    asked = []
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *args, **_: asked.append(args))
    for load in (FileResources(tmp_path).classifier, FileResources(tmp_path).encoder):
        with pytest.raises(ResourceMissing, match=f"{name} is neither a folder"):
            load(name)
    assert asked == []


def exported(name):
    if not (folder := os.environ.get("SELECTOR_TEST_CLASSIFIERS")):
        pytest.skip("SELECTOR_TEST_CLASSIFIERS names no folder of exports; see docs/personal-data.md")
    return Classifier(str(Path(folder) / name))


# The expected values of the next two are from the pipelines of transformers 4.57, on the original weights.
def test_an_exported_sequence_classifier():
    texts = ["It was long, but I did not mind.", "The film is a film.", "Fine. " * 400 + "Awful! " * 400]
    found = exported("sst2").probabilities(texts)
    assert [each["POSITIVE"] for each in found] == approx([0.020982, 0.999656, 0.986377], abs=1e-4)


def test_an_exported_token_classifier():
    classifier, text = exported("ner"), "Ada Brown left Acme Labs for Lisbon."
    kinds, shares = zip(*classifier.entities(text), strict=True)
    assert kinds == ("PER", "ORG", "LOC")
    organisation = 0.999537 / 8 + 0.98217 / 8 + 0.998752 / 4 + 0.999345 / 2
    assert shares == approx([(0.999512 + 0.999372) / 2, organisation, 0.99901], abs=1e-4)
    assert tuple(kind for kind, _ in classifier.entities("It rained all day. " * 130 + text)) == kinds
