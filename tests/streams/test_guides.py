"""Each task guide works as written, and prints what its page shows."""

import pytest

from harness.builders import ROOT
from harness.guides import BROKER, Reader, matches

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
PAGE = """Save this as `note.txt`:

```text
one
two
```

Change `note.txt`:

```diff
-two
+three
```

```console
$ cat note.txt; exit 3
one
three
$ echo $?
3
```
"""


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_can_be_followed(guide, tmp_path, server, program, request):
    page = guide.read_text()
    for name in ("jq", "curl"):
        program(name)
    rig = request.getfixturevalue("rig") if f"--broker {BROKER}\n" in page else None
    (folder := tmp_path / "reader").mkdir()
    with Reader(folder, server.base_url, rig) as reader:
        reader.follow(page)
    assert bool(server.calls) == ("No step calls a model." not in page)


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("one\nthree", "one\nfour", "The page shows"),
        ("$ echo $?\n3\n", "", "exited with 3"),
        ("-two", "-four", "does not have this once"),
        ("Save this as `note.txt`:", "For example:", "nothing would check"),
    ],
)
def test_a_page_that_is_wrong_fails(right, wrong, complaint, tmp_path, server):
    with Reader(tmp_path, server.base_url) as reader:
        reader.follow(PAGE)
        with pytest.raises(AssertionError, match=complaint):
            reader.follow(PAGE.replace(right, wrong))


def test_a_backend_at_its_providers_own_address_is_not_run(tmp_path, server):
    (tmp_path / "p.yaml").write_text("providers: {models: [{name: a, backend_refs: [{provider: openai}]}]}")
    page = "\n```console\n$ selector doctor --config p.yaml --standalone\n```\n"
    with Reader(tmp_path, server.base_url) as reader, pytest.raises(AssertionError, match="reach a provider"):
        reader.follow(page)


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("a\nb\n", "a  \r\nb\n\n", True),
        ("a\n", "a\nb\n", False),
        ("a\nb\n", "b\na\n", False),
        ("", "warning\n", False),
        ("1.5\n", "125\n", False),
        ("took … ms\n", "took 12 ms\n", True),
        ("took … ms\n", "took  ms\n", False),
        ("a…b\n", "a\n\nb\n", False),
        ("a\n…\nd\n", "a\nb\nc\nd\n", True),
        ("a\n…\nd\n", "a\nb\nc\n", False),
    ],
)
def test_how_output_is_compared(shown, printed, expected):
    assert matches(shown, printed) == expected
