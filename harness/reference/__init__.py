"""Makes the pages under docs/reference from the code. `make reference` writes them."""

from harness.builders import ROOT
from harness.reference import commands, reasons

FOLDER = ROOT / "docs/reference"
PAGES = {"commands.md": commands.page, "reasons.md": reasons.page}
