"""Makes the pages under docs/reference from the code. `make reference` writes them."""

from harness.builders import ROOT
from harness.reference import commands, configuration, events, metrics, reasons

FOLDER = ROOT / "docs/reference"
PAGES = {
    "commands.md": commands.page,
    "configuration.md": configuration.page,
    "events.md": events.page,
    "metrics.md": metrics.page,
    "reasons.md": reasons.page,
}
