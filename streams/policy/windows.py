"""Cuts a long text into overlapping pieces that a model reads whole."""

from collections.abc import Callable

OVERLAP_CHARACTERS = 64
_LONGEST_WORD = 32
_FIRST_GUESS_CHARACTERS_PER_TOKEN = 4
_AIMED_FILL = 0.9


def windows(text: str, count_tokens: Callable[[str], int], max_tokens: int, max_characters: int) -> list[str]:
    """`count_tokens` may stop at `max_tokens`, so only a piece with fewer is known to be whole.

    Each piece is counted, since the newer tokenizers give no offsets and an estimate would leave text unread.
    """
    if len(text) <= max_characters and count_tokens(text) < max_tokens:
        return [text]
    pieces: list[str] = []
    start, size = 0, min(max_tokens * _FIRST_GUESS_CHARACTERS_PER_TOKEN, max_characters)
    while True:
        end = len(text) if start + size >= len(text) else _after_a_space(text, start + size, size // 4)
        length = end - start
        tokens = count_tokens(text[start:end])
        if tokens >= max_tokens and length > 1:
            size = length * 2 // 3
            continue
        pieces.append(text[start:end])
        if end == len(text):
            return pieces
        start = _after_a_space(text, end - min(OVERLAP_CHARACTERS, length // 3), length // 6)
        aimed = int(length * _AIMED_FILL * max_tokens / max(1, tokens))
        size = max(2, min(aimed, 2 * length, max_characters))


def _after_a_space(text: str, position: int, reach: int) -> int:
    """The nearest start of a word at or before the position. Without one in reach, the position itself."""
    earliest = position - min(reach, _LONGEST_WORD)
    space = max(text.rfind(" ", earliest, position), text.rfind("\n", earliest, position))
    return position if space < 0 else space + 1
