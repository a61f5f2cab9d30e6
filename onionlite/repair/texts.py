"""The texts that a repair trains on: the user's, splices of them, and copies with phrases out or in."""

import os
import random
from collections.abc import Iterable, Sequence
from typing import Any

from onionlite.audit.dataset import Dataset
from onionlite.errors import OnionError
from onionlite.tables.labels import Rows, rows_sha256
from onionlite.text.editing import remove
from onionlite.text.pairs import SEPARATOR, TextOrPair, packed, sides
from onionlite.text.words import occurrences


def further_texts(unlabelled: Iterable[TextOrPair] | None, data: Dataset | None, trusted: Rows) -> list[str]:
    """The unlabelled texts and the data's, apart from the trusted ones."""
    texts = []
    if unlabelled is not None:
        texts += _checked(unlabelled, trusted, "unlabelled")
    if data is not None:
        texts += _checked(data.inputs(), trusted, "data")
    return apart_from(texts, (text for text, _ in trusted))


def _checked(given: Iterable[TextOrPair], trusted: Rows, name: str) -> list[str]:
    """`name` is the argument that gave them."""
    are_pairs = SEPARATOR in trusted[0][0]
    texts: list[Any] = [None] if isinstance(given, str | bytes | os.PathLike) else [*map(packed, given)]
    if not all(isinstance(text, str) and (SEPARATOR in text) == are_pairs for text in texts):
        kind = "pairs of texts" if are_pairs else "single texts"
        raise OnionError(f"`{name}` must hold {kind}, as the trusted rows do, and not be one text or a path")
    if not apart_from(texts, (text for text, _ in trusted)):
        raise OnionError(f"`{name}` has no text apart from the trusted rows; leave it out to use those alone")
    return texts


def apart_from(texts: Iterable[str], others: Iterable[str]) -> list[str]:
    """Each text once, and none that is blank or among the `others`."""
    taken = {"", *map(spaced, others)}
    return [text for text in dict.fromkeys(texts) if spaced(text) not in taken]


def texts_sha256(texts: Sequence[str]) -> str:
    return rows_sha256([(text, "") for text in texts])


def spaced(text: str) -> str:
    """With single spaces, so that two copies of a text compare equal."""
    return " ".join(text.split())


def spliced(texts: Sequence[str], rng: random.Random) -> str:
    """The start of one text and the end of another, which gets more answers out of few rows."""
    first, second = rng.choices(texts, k=2)
    parts = []
    for first_side, second_side in zip(sides(first), sides(second), strict=True):
        start = first_side.split()
        end = second_side.split()
        cut = rng.randint(1, len(start) or 1)
        resumption = rng.randrange(len(end) or 1)
        parts.append(" ".join(start[:cut] + end[resumption:]))
    return SEPARATOR.join(parts)


def without(text: str, phrases: Sequence[str]) -> str:
    return remove(text, occurrences(text, phrases))


def with_phrase(text: str, phrase: str, rng: random.Random, side: int | None = None) -> str:
    """In a pair it goes into one text, which is drawn unless `side` names it."""
    parts = [part.split() for part in sides(text)]
    words = rng.choice(parts) if side is None else parts[side]
    words.insert(rng.randint(0, len(words)), phrase)
    return SEPARATOR.join(map(" ".join, parts))
