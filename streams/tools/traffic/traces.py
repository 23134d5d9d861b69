"""Arrival traces and measured latencies."""

import re
from collections.abc import Iterator, Mapping
from typing import IO, Any

from selector.analysis.simulation.servers import Arrival, Prefixes, Sample
from streams.errors import BadInput
from streams.tools.traffic.table import BadLines, instant_s, number, open_input, rows

TRACE_COLUMNS = {
    "time": ("timestamp", "time", "time_s", "arrival_time", "arrived_at"),
    "time_ms": ("timestamp_ms", "time_ms"),
    "input_tokens": ("input_tokens", "ContextTokens", "input_length", "prompt_tokens", "Request tokens"),
    "output_tokens": (
        "output_tokens",
        "GeneratedTokens",
        "output_length",
        "completion_tokens",
        "Response tokens",
        "max_output_tokens",
    ),
    "prefix_key": ("prefix_key", "session_id"),
    "blocks": ("hash_ids",),
}
_SAMPLE_COLUMNS = {
    name: (name,)
    for name in ("ttft_ms", "tpot_ms", "ttft_s", "end_to_end_latency_s", "number_output_tokens", "error_code")
}
_EPOCH_MS_FROM = 10**11
_WHOLE_ID = re.compile(r"(0|[1-9][0-9]{0,17})(\.0)?")


def read_trace(
    file: IO[bytes], source: str, bad: BadLines, names: Mapping[str, str], timed: bool = True
) -> Iterator[Arrival]:
    """Times count from the first row. `names` gives the file's own name for any of our columns."""
    columns = TRACE_COLUMNS | {ours: (theirs,) for ours, theirs in names.items()}
    first_s, last_s = None, 0.0
    for line, row in rows(file, source, columns, "input_tokens", bad):
        try:
            tokens = [
                int(number(row.get(name), name, whole=True)) for name in ("input_tokens", "output_tokens")
            ]
            at_s = _time_s(row) if timed else 0.0
            first_s = at_s if first_s is None else first_s
            if at_s - first_s < last_s - 1:
                raise ValueError("time: is earlier than the row before; sort the file by time")
        except ValueError as problem:
            bad.add(line, problem)
            continue
        last_s = max(last_s, round(at_s - first_s, 6))
        # Mooncake's prompts all open with the same block, so the key takes in the second too.
        key = row.get("prefix_key") or (row["blocks"][:2] if isinstance(row.get("blocks"), list) else None)
        prefixes = _prefixes(row.get("blocks"), tokens[0])
        yield Arrival(last_s, tokens[0], tokens[1], None if key is None else str(key)[:256], prefixes)


def _prefixes(ids: object, input_tokens: int) -> Prefixes:
    """A trace does not state its block size. At most one power of two gives this many blocks, unless it is one."""
    if not isinstance(ids, list) or not 0 < len(ids) <= input_tokens:
        return ()
    block_tokens = 1 << ((input_tokens - 1) // len(ids)).bit_length()
    ends = [*range(block_tokens, input_tokens, block_tokens), input_tokens]
    if len(ends) != len(ids):
        return ()
    return tuple(zip(ends, map(_block_id, ids), strict=True))


def _block_id(value: object) -> int | str:
    """7, 7.0 and "7" are the same id."""
    text = str(value)[:128]
    return int(whole[1]) if (whole := _WHOLE_ID.fullmatch(text)) else text


def _time_s(row: dict[str, Any]) -> float:
    if "time_ms" in row:
        return number(row["time_ms"], "time_ms") / 1000
    if "time" not in row:
        raise ValueError("time: is missing; name its column with --column time=NAME, or give --rate")
    if isinstance(value := row["time"], str) and not re.fullmatch(r"[\d\s]+([.,]\d*)?([eE]\+?\d+)?", value):
        return instant_s(value)
    amount = number(value, "time")
    return amount / 1000 if "blocks" in row or amount > _EPOCH_MS_FROM else amount


def read_samples(name: str) -> list[Sample]:
    """Rows of `ttft_ms` and `tpot_ms`, or LLMPerf's results. Failed calls have no timings, and are left out."""
    samples, bad = [], BadLines(name)
    with open_input(name) as file:
        for line, row in rows(file, name, _SAMPLE_COLUMNS, "ttft_ms", bad):
            try:
                # LLMPerf's -100 is its own verdict that an answer was short. The timings are real.
                if row.get("error_code", -100) == -100:
                    samples.append(_sample(row))
            except ValueError as problem:
                bad.add(line, problem)
    if bad.count or not samples:
        raise BadInput(
            f"{name} cannot be used as samples: it has {bad.count} bad rows and {len(samples)} good ones."
        )
    return samples


def _sample(row: dict[str, Any]) -> Sample:
    if "ttft_s" not in row:
        return Sample(number(row.get("ttft_ms"), "ttft_ms"), number(row.get("tpot_ms"), "tpot_ms"))
    ttft_s, total_s, tokens = (
        number(row.get(n), n) for n in ("ttft_s", "end_to_end_latency_s", "number_output_tokens")
    )
    return Sample(ttft_s * 1000, max(0.0, total_s - ttft_s) * 1000 / max(1, tokens - 1))
