"""Made-up conversations, in which each prompt is the one before, its answer and a new message."""

import heapq
from collections.abc import Iterator
from itertools import accumulate, count
from random import Random

from selector.analysis.simulation.scenario import Conversations, Scenario
from selector.analysis.simulation.servers import Arrival, Prefixes, draw_size


def conversation_arrivals(scenario: Scenario, settings: Conversations, seed: int) -> Iterator[Arrival]:
    """Turns come at their own times, however slow the answers are, so every router meets the same arrivals."""
    sizes, draw, ids = scenario.arrivals, Random(seed), count()
    block_tokens, limit = settings.block_tokens, settings.max_prompt_tokens

    def extended(blocks: Prefixes, length: int) -> Prefixes:
        """With new whole blocks, as far as they fit in this length."""
        ends = range((len(blocks) + 1) * block_tokens, length + 1, block_tokens)
        return blocks + tuple((end, next(ids)) for end in ends)

    ranks = range(settings.system_prompts)
    weights = list(accumulate((rank + 1) ** -settings.skew for rank in ranks))
    system_blocks: dict[int, Prefixes] = {}
    # The next turn of each open conversation: its time, its number, and the history's length and whole blocks.
    turns: list[tuple[float, int, int, Prefixes]] = []
    opening_rate = sizes.rate / settings.turns
    opens_s, numbers = draw.expovariate(opening_rate), count()
    while True:
        if not turns or opens_s < turns[0][0]:
            (rank,) = draw.choices(ranks, cum_weights=weights)
            if rank not in system_blocks:
                system_blocks[rank] = extended((), settings.system_tokens)
            heapq.heappush(turns, (opens_s, next(numbers), settings.system_tokens, system_blocks[rank]))
            opens_s += draw.expovariate(opening_rate)
        at_s, number, history_tokens, blocks = heapq.heappop(turns)
        if at_s >= scenario.seconds:
            return
        length = min(limit, history_tokens + draw_size(sizes.input_tokens, draw))
        output_tokens, blocks = draw_size(sizes.output_tokens, draw), extended(blocks, length)
        prefixes = (*blocks, (length, next(ids))) if length % block_tokens else blocks
        yield Arrival(at_s, length, output_tokens, f"conversation-{number}", prefixes)
        if draw.random() >= 1 / settings.turns and length + output_tokens < limit:
            next_s = at_s + settings.turn_seconds * draw.lognormvariate(0, 0.5)
            heapq.heappush(turns, (next_s, number, length + output_tokens, blocks))
