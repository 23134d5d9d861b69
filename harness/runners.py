"""Job runners as processes of their own."""

import subprocess

from harness.rig import SELECTOR, until


def start_runner(rig, *options):
    """Returns once it has joined its groups. The rig ends it."""
    log = rig.folder / f"runner-{len(rig.runners)}.log"
    with log.open("wb") as errors:
        command = [SELECTOR, "jobs", "--config", rig.config, *rig.flags, *options]
        rig.runners.append(runner := subprocess.Popen(command, stderr=errors))
    until(lambda: "is ready" in log.read_text() or runner.poll() is not None, 60)
    assert runner.poll() is None, log.read_text()
    return runner
