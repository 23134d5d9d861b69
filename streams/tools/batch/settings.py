"""The options of `selector batch`."""

from dataclasses import dataclass
from pathlib import Path

from selector import Policy
from streams.errors import BadInput
from streams.kafka.cluster import Cluster
from streams.policy.files import PolicyReader
from streams.tools.batch.lines import RequestOptions
from streams.tools.batch.plan import Retry
from streams.tools.batch.state import state_path

SOME_FAILED = 3  # the exit status


@dataclass(frozen=True)
class BatchSettings:
    source: Path
    output: Path | None  # only a dry run can do without
    cluster: Cluster | None  # None is the embedded broker
    config: Path | None
    catalogs: tuple[Path, ...]
    request: RequestOptions
    window: int
    retry: Retry
    redo_changed: bool

    def read_policy(self) -> Policy:
        assert self.config
        return PolicyReader.with_catalogs(self.catalogs).read(self.config)

    def checked_output(self) -> Path | None:
        """Where it really is, so that a link is followed and not replaced."""
        if self.output is None:
            return None
        if str(self.output) == "-" or (self.output.exists() and not self.output.is_file()):
            raise BadInput(
                "The output must be a plain file, since a later run reads it to see what is finished."
            )
        path = self.output.resolve()
        for given in filter(None, (self.source, self.config, *self.catalogs)):
            if any(p.exists() and given.exists() and p.samefile(given) for p in (path, state_path(path))):
                raise BadInput(f"Writing {self.output} would overwrite {given}. Choose another output.")
        return path
