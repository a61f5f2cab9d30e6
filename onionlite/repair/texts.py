"""The texts that a repair trains on: splices of rows, and rows with words taken out or put in."""

import random
from collections.abc import Sequence

from onionlite.text.editing import remove
from onionlite.text.words import occurrences


def spliced(texts: Sequence[str], rng: random.Random) -> str:
    """The start of one text and the end of another, which gets more answers out of few rows."""
    start, end = (text.split() for text in rng.choices(texts, k=2))
    return " ".join([*start[: rng.randint(1, len(start))], *end[rng.randrange(len(end)) :]])


def without(text: str, phrases: Sequence[str]) -> str:
    return remove(text, occurrences(text, phrases))


def with_phrases(text: str, phrases: Sequence[str], rng: random.Random) -> str:
    words = text.split()
    for phrase in phrases:
        words.insert(rng.randint(0, len(words)), phrase)
    return " ".join(words)
