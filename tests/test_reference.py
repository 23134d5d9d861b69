"""The reference pages say what the code says, and leave nothing out."""

import importlib
import pkgutil
import re
from typing import Literal

import click
import pytest

import selector
from harness.builders import ROOT, Driver
from harness.reference import FOLDER, PAGES, commands, configuration
from harness.reference.codes import codes, codes_in
from harness.reference.fields import fields_of, type_in_words
from harness.reference.markdown import Undescribed
from selector import load_policy
from selector.analysis.explanation import because, describe
from selector.analysis.reasons import GROUPS, REFUSALS, REJECTIONS
from selector.schema.section import Count, Fraction, Label, Section
from selector.signals.base import Block
from streams.cli.explanation import print_result


@pytest.mark.parametrize("name", PAGES)
def test_the_page_is_current(name):
    """Making a page fails if anything on it has no description."""
    is_current = (FOLDER / name).read_text(encoding="utf-8") == PAGES[name]()
    assert is_current, "Run `make reference`, or `python -m harness.reference`."


def test_the_table_of_reasons_has_the_codes_of_the_source_and_no_others():
    found, listed = codes(), {code for group in GROUPS for code in group.reasons}
    missing = {code: place for code, place in found.items() if code not in listed}
    assert not missing, "Describe these in selector/analysis/reasons."
    assert not listed - found.keys(), (
        "Remove these, or tell harness/reference/codes.py where they now come from."
    )


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('raise Refusal("unavailable", "too_hot", "It is.")', ["too_hot"]),
        ('decision["reason"], decision["message"] = "drawn", "luck"', ["drawn"]),
        ('blocks["asleep"] = 1', ["asleep"]),
        ('reason = "odd" if kind == "tested" else "even"', ["odd", "even"]),
        ('print("unrelated")', []),
    ],
)
def test_a_new_code_is_found(source, expected):
    assert list(codes_in(source)) == expected


def test_every_refusal_and_rejection_has_a_remedy():
    assert all(reason.remedy for reason in REFUSALS.values())
    assert all(reason.remedy and reason.phrase for reason in REJECTIONS.values())


def test_explain_gives_a_remedy_for_a_refusal_and_none_for_a_choice():
    driver = Driver({"A": {}, "B": {}}, {"type": "static"})

    def remedies(decision):
        return [sentence for title, sentence in describe(decision).stages if title == "Remedy"]

    assert remedies(driver.ask(region="eu")) == [
        REFUSALS["no_eligible_candidates"].remedy,
        "For region: Set `region` on the backend, or add a deployment in that region.",
    ]
    assert remedies(driver.ask(exclude=["A"])) == []
    assert because(["rpm", "from_the_future"]) == "is at its request limit (rpm); from_the_future"


def test_explain_gives_a_remedy_for_a_failed_job(capsys):
    print_result({"status": "error", "reason": "no_quorum", "message": "Too few.", "calls": []})
    assert "Remedy     Lower" in capsys.readouterr().out


def test_every_variable_of_the_source_is_listed():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("streams/**/*.py"))
    assert set(re.findall(r'"(SELECTOR_[A-Z_]+)"', source)) == commands.VARIABLES.keys()


@pytest.mark.parametrize("parameter", [click.Option(["--quiet"]), click.Argument(["target"])])
def test_an_option_or_argument_without_a_description_fails(monkeypatch, parameter):
    monkeypatch.setitem(commands.cli.commands, "new", click.Command("new", params=[parameter], help="Do it."))
    with pytest.raises(Undescribed, match="selector new"):
        commands.page()


def test_every_block_of_settings_is_on_the_page():
    """Some blocks are typed apart from the document, so walking the document alone would miss a new one."""
    modules = [
        importlib.import_module(each.name) for each in pkgutil.walk_packages(selector.__path__, "selector.")
    ]
    blocks = {
        kind
        for module in modules
        for kind in vars(module).values()
        if isinstance(kind, type) and issubclass(kind, Section | Block)
    }
    described = {
        base for walk in configuration.walks() for kind in walk.seen if kind for base in kind.__mro__
    }
    assert not blocks - described


class Described(Section):
    slots: Count = 4
    """How many calls are served at once."""


class HalfDescribed(Described):
    share: Fraction = 0.5


def test_a_key_takes_the_docstring_under_it_and_fails_without_one():
    assert [(key.name, key.default, key.text) for key in fields_of(HalfDescribed)] == [
        ("slots", 4, "How many calls are served at once."),
        ("share", 0.5, None),
    ]
    with pytest.raises(Undescribed, match=r"block\.share"):
        configuration.Walk().add(HalfDescribed, "block", "")


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        (Fraction | None, "number from 0 to 1"),
        (Count, "whole number from 1 up"),
        (list[Label], "list of names"),
        (dict[str, float], "map of numbers"),
        (Literal["a", "b", "c"], "`a`, `b` or `c`"),
    ],
)
def test_types_in_words(annotation, words):
    assert type_in_words(annotation) == words


def test_the_example_of_a_path_is_a_policy():
    example = re.findall(
        r"```yaml\n(.*?)```", (FOLDER / "configuration.md").read_text(encoding="utf-8"), re.DOTALL
    )[0]
    assert load_policy(example).models["small"].deployment("frankfurt").rpm == 600
