"""Precision, recall and speed of the patterns that find personal data.

The rules were tuned on the cases under `[tuning]` only. Those under `[held out]` were written before that.
"""

import csv
import random
import re
import string
from collections import Counter
from pathlib import Path
from statistics import median
from time import process_time
from timeit import repeat

import pytest

from harness.builders import public_data
from selector.signals.learned.personal_data import find_personal_data

TYPES = {
    "email": "EMAIL_ADDRESS",
    "phone": "PHONE_NUMBER",
    "card": "CREDIT_CARD",
    "iban": "IBAN_CODE",
    "key": "API_KEY",
}
# Keys are made at run time, so that no secret scanner finds one in the source.
ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "U": string.ascii_uppercase + "234567",
    "h": "0123456789abcdef",
}
MARKS = {"<n>": "\n", "<s>": "\u00a0", "<private>": "PRIVATE KEY"}
PROSE = "The 3 teams met on 4 March 2026 to review the plan, and agreed to call the supplier about the late parts. "
# By name: what is repeated, and to how many bytes. The last six are dense with near misses, which each need a check.
TIMED = {
    "4 KB of English": (PROSE, 4096),
    "4 KB of Chinese": ("三个团队于2026年3月4日开会\uff0c审查了计划并同意联系供应商。", 4096),
    "4 KB of JSON": (
        '{"id": 48213, "at": "2026-03-04T10:30:00Z", "price": 12.5, "note": "late\\nparts"}, ',
        4096,
    ),
    "1 MB of English": (PROSE, 2**20),
    "1 MB of digits": ("4111111112", 2**20),
    "1 MB of spaced digits": ("4 1 0 2 ", 2**20),
    "1 MB of seven-digit numbers": ("4111112,", 2**20),
    "1 MB of signed numbers": ("+1 1 1 1 1 1 1 1 1 1 1,", 2**20),
    "1 MB of four-digit groups": ("4111 ", 2**20),
    "1 MB of IBAN starts": ("DE00 ", 2**20),
    "1 MB of logins": ("git@a.bc ", 2**20),
}


def cases():
    """By part, each case's text and the types in it."""
    parts = {}
    for line in Path(__file__).with_name("personal_data_cases.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            part = parts[line.strip("[]")] = []
        elif not line.startswith("#"):
            names, text = line.split("\t")
            part.append((_filled(text), {TYPES[name] for name in names.split() if name != "-"}))
    return parts


def _filled(text):
    draw = random.Random(text)
    for mark, meaning in MARKS.items():
        text = text.replace(mark, meaning)
    return re.sub(r"<([aUh]):(\d+)>", lambda m: "".join(draw.choices(ALPHABETS[m[1]], k=int(m[2]))), text)


def _false_alarms():
    """Exam questions are dense with numbers, and nobody wrote them for these rules."""
    try:
        folder = public_data("routellm/mmlu")
    except pytest.skip.Exception as reason:
        print(reason)
        return
    found = []
    for path in sorted(folder.glob("*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            found += [find_personal_data(row["prompt"]) for row in csv.DictReader(file)]
    kinds = Counter(kind for each in found for kind in each)
    print(f"MMLU: {sum(map(bool, found))} of {len(found):,} questions were flagged: {dict(kinds)}")


def pii(runs):
    for part, labelled in cases().items():
        results = [(set(find_personal_data(text)), truth) for text, truth in labelled]
        clean = [found for found, truth in results if not truth]
        print(
            f"{part}: {len(results)} cases; {sum(map(bool, clean))} of {len(clean)} near misses were flagged"
        )
        for name, kinds in [*((kind, {kind}) for kind in TYPES.values()), ("all", set(TYPES.values()))]:
            right = sum(len(found & truth & kinds) for found, truth in results)
            flagged, present = (sum(len(each[side] & kinds) for each in results) for side in (0, 1))
            print(
                f"  {name:14} precision {right}/{flagged} = {right / max(1, flagged):.0%},"
                f" recall {right}/{present} = {right / present:.0%}"
            )
    _false_alarms()
    for name, (piece, size) in TIMED.items():
        text, number = piece * (size // len(piece.encode())), 50 if size < 10_000 else 1
        times = repeat(
            lambda text=text: find_personal_data(text), number=number, repeat=runs, timer=process_time
        )
        print(f"{name}: {median(times) / number * 1000:,.2f} ms of processor time")
