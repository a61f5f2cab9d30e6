"""A pair of texts, such as a premise and a hypothesis.

Callers give and get a 2-tuple. Inside the package a pair is one string, with `SEPARATOR` between its sides,
so that offsets, hashes and caches need no second form.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from onionlite.errors import OnionError

SEPARATOR = "\udfff"  # a lone surrogate, which no valid text holds
TextOrPair: TypeAlias = Any  # a str, or a tuple of two
NOT_UNICODE = "the text holds U+DFFF, which is not valid Unicode"


def is_pair(text: object) -> bool:
    return isinstance(text, tuple | list) and len(text) == 2 and all(isinstance(side, str) for side in text)


def require_valid(text: TextOrPair) -> None:
    """Untrusted text must not be able to pass itself off as a pair."""
    if any(isinstance(side, str) and SEPARATOR in side for side in (text if is_pair(text) else [text])):
        raise OnionError(NOT_UNICODE)


def packed(text: TextOrPair) -> str:
    """The one string of a caller's text or pair."""
    if not is_pair(text):
        return text
    require_valid(text)
    return SEPARATOR.join(text)


def sides(text: TextOrPair) -> list[str]:
    """The text alone, or the two texts of a pair in either form."""
    return list(text) if is_pair(text) else text.split(SEPARATOR, 1)


def unpacked(text: str) -> TextOrPair:
    return tuple(sides(text)) if SEPARATOR in text else text


def placements(phrase: str, host: str) -> list[str]:
    """The phrase on each side of a host that is a pair, unless it has its sides already."""
    if SEPARATOR in phrase or SEPARATOR not in host:
        return [phrase]
    return [phrase + SEPARATOR, SEPARATOR + phrase]


def concatenated(texts: Iterable[str]) -> str:
    """With spaces between them, and pairs side by side."""
    columns = zip_longest(*(text.split(SEPARATOR) for text in texts))
    return SEPARATOR.join(" ".join(filter(None, column)) for column in columns)


def first_words(text: str, count: int, characters: int | None = None) -> str:
    return SEPARATOR.join(" ".join(side.split()[:count])[:characters] for side in sides(text))


def split_at(text: str, places: Sequence[int]) -> tuple[str, str]:
    """The words before a place on each side, and those from it on."""
    cuts = [(side.split(), at) for side, at in zip(sides(text), places, strict=True)]
    before = SEPARATOR.join(" ".join(words[:at]) for words, at in cuts)
    return before, SEPARATOR.join(" ".join(words[at:]) for words, at in cuts)
