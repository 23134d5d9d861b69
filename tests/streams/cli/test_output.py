import io
import sys

import pytest

from streams.cli.output import print_table


@pytest.mark.parametrize(
    ("encoding", "shown"), [("ascii", r"\xe9\u65e5"), ("latin-1", r"é\u65e5"), ("utf-8", "é日")]
)
def test_a_table_escapes_what_the_encoding_of_its_output_lacks(monkeypatch, encoding, shown):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), encoding))
    print_table(["é日"], [["é日"]], title="é日")
    assert out.buffer.getvalue().decode(encoding).count(shown) == 3
