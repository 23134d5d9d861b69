"""The file beside the output that says which lines Kafka has and where their answers will be."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from streams.errors import BadInput, Failure


class Sent(BaseModel):
    """A line that may have been sent, and has no answer in the output."""

    custom_id: str
    line: int
    partition: int  # only its worker would recognise the id if it came again
    expires_s: float  # the end of its deadline
    is_accepted: bool = False  # its `running` decision was read


class State(BaseModel):
    version: Literal[1] = 1
    broker: str  # only for messages, since one cluster has many addresses
    cluster_id: str | None
    topic_prefix: str
    # By kind of topic and partition. No answer that is still wanted comes before these.
    offsets: dict[Literal["decisions", "results"], dict[int, int]]
    sent: dict[str, Sent]  # by request id


def state_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.state")


def read_state(path: Path) -> State | None:
    try:
        return State.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError:
        raise BadInput(
            f"{path} is not a state file that this version can read. If you remove it, lines that"
            " were under way are sent and paid for again."
        ) from None


def write_state(path: Path, state: State) -> None:
    """With no line under way there is no file."""
    try:
        if not state.sent:
            return path.unlink(missing_ok=True)
        with (partial := path.with_name(f".{path.name}.partial")).open("wb") as file:
            file.write(state.model_dump_json().encode())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.") from None
