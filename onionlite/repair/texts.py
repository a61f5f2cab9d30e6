"""The texts that a repair trains on: splices of rows, and rows with words taken out or put in."""

import random
from collections.abc import Sequence

from onionlite.text.editing import remove
from onionlite.text.pairs import SEPARATOR, sides
from onionlite.text.words import occurrences


def spliced(texts: Sequence[str], rng: random.Random) -> str:
    """The start of one text and the end of another, which gets more answers out of few rows."""
    return SEPARATOR.join(
        " ".join([*start[: rng.randint(1, len(start) or 1)], *end[rng.randrange(len(end) or 1) :]])
        for start, end in zip(*(map(str.split, sides(text)) for text in rng.choices(texts, k=2)), strict=True)
    )


def without(text: str, phrases: Sequence[str]) -> str:
    return remove(text, occurrences(text, phrases))


def with_phrases(text: str, phrases: Sequence[str], rng: random.Random, side: int | None = None) -> str:
    """In a pair, they go into one text."""
    parts = [part.split() for part in sides(text)]
    words = parts[side or 0] if side is not None or len(parts) == 1 else rng.choice(parts)
    for phrase in phrases:
        words.insert(rng.randint(0, len(words)), phrase)
    return SEPARATOR.join(map(" ".join, parts))
