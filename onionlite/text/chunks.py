"""Cut a text that is past the model's positions into overlapping chunks, at word ends."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from onionlite.errors import OnionError

# One token in so many of a chunk is only context.
CONTEXT_BEFORE = 8
CONTEXT_AFTER = 32


@dataclass(frozen=True)
class Chunk:
    """Word numbers. The words `read` go to the model; it answers for `scored`, and the rest are context."""

    read: range
    scored: range


def cut(sizes: Sequence[int], room: int) -> Iterator[Chunk]:
    """Chunks of at most `room` tokens, for words of these sizes. Each word is scored in exactly one."""
    if sum(sizes) <= room:
        if sizes:
            yield Chunk(range(len(sizes)), range(len(sizes)))
        return
    if max(sizes) > room:
        raise OnionError(f"a word of {max(sizes):,} tokens is past the model's limit of {room:,}; split it")
    offsets = [0, *accumulate(sizes)]
    first = 0
    while first < len(sizes):
        # It starts early enough to give context, and yet holds its first scored word.
        start = bisect_left(offsets, max(offsets[first] - room // CONTEXT_BEFORE, offsets[first + 1] - room))
        stop = bisect_right(offsets, offsets[start] + room) - 1
        last = stop
        if stop < len(sizes):
            last = max(first + 1, bisect_right(offsets, offsets[stop] - room // CONTEXT_AFTER) - 1)
        yield Chunk(range(start, stop), range(first, last))
        first = last
