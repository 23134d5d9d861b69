"""The shape of the table of reasons."""

from collections.abc import Mapping
from typing import NamedTuple


class Reason(NamedTuple):
    meaning: str
    remedy: str = ""  # empty where nothing is wrong
    # For a rejection, the words that follow the candidate's name in an explanation.
    phrase: str = ""


class Group(NamedTuple):
    """The codes that appear in one place. One code can mean different things in two groups."""

    title: str
    introduction: str
    reasons: Mapping[str, Reason]
