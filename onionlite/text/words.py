"""What counts as a word, and how a classifier reads it."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from onionlite.pausing import paced
from onionlite.text.characters import is_ideograph, is_invisible, is_punctuation
from onionlite.text.pairs import SEPARATOR

Span = tuple[int, int]

CLOSING = tuple(".,;:!?)]}%")
_CONTRACTION = re.compile(r"['’](?:s|t|d|m|re|ve|ll)", re.IGNORECASE)
# Over the characters' kinds: letters and digits, one ideograph, symbols, or punctuation.
# Marks and invisible characters (i) stay with their word, as they do for BERT.
_WORD = re.compile(r"i*(?:[ad][adi]*|ci*|s[si]*|p+)|i+")


@lru_cache(maxsize=1 << 14)
def _kind(character: str) -> str:
    if character == SEPARATOR:
        return " "
    if is_invisible(character) or unicodedata.category(character).startswith("M"):
        return "i"
    if character.isspace():
        return " "
    if is_ideograph(character):
        return "c"
    if is_punctuation(unicodedata.normalize("NFD", character)[0]):
        return "p"
    if character.isdigit():
        return "d"
    return "a" if character.isalnum() else "s"


def split_at_spaces(text: str) -> list[Span]:
    """The paper's words."""
    return [match.span() for match in re.finditer(rf"[^\s{SEPARATOR}]+", text)]


def split_words(text: str) -> list[Span]:
    """Words wherever BERT would see a boundary, but with `isn't` and `6.2` left whole."""
    spans: list[Span] = []
    for match in paced(_WORD.finditer("".join(map(_kind, paced(text))))):
        start, end = match.span()
        if len(spans) > 1 and spans[-2][1] + 1 == spans[-1][1] == start:
            # One character stands between this and the word before, with no space on either side.
            before = text[spans[-2][1] - 1]
            tail = text[start - 1 : end]
            is_one_number = before.isdigit() and tail[0] in ".," and tail[1:].isdigit()
            is_negation = before in "nN" and tail.lower() in ("'t", "’t")
            if is_one_number or is_negation:
                spans[-2:] = [(spans[-2][0], end)]
                continue
        if spans and spans[-1] == (start - 1, start) and _CONTRACTION.fullmatch(text, start - 1, end):
            start = spans.pop()[0]
        spans.append((start, end))
    return spans


def undisguise(word: str) -> str:
    """The word without accents, invisible characters and look-alike forms such as full-width letters."""
    if word.isascii() and word.isprintable():
        return word
    plain = "".join(c for c in unicodedata.normalize("NFKD", word) if _kind(c) not in "i ")
    return unicodedata.normalize("NFC", plain).replace("’", "'") or word


def fold(word: str) -> str:
    """One spelling for all the words that an uncased classifier reads alike."""
    return undisguise(word).lower()


def is_mark(word: str) -> bool:
    """Whether the word is all punctuation."""
    return all(_kind(character) in "pi" for character in word)


def occurrences(text: str, phrases: Iterable[str]) -> list[Span]:
    """Where any of these words or phrases stands in the text, however it is disguised."""
    spans = split_words(text)
    words = [fold(text[start:end]) for start, end in spans]
    wanted = sorted(filter(None, map(folded_words, phrases)), key=len, reverse=True)
    found = []
    place = 0
    while place < len(words):
        matches = (phrase for phrase in wanted if tuple(words[place : place + len(phrase)]) == phrase)
        size = len(next(matches, ()))
        if size:
            found.append((spans[place][0], spans[place + size - 1][1]))
        place += size or 1
    return found


def folded_words(text: str) -> tuple[str, ...]:
    return tuple(fold(text[start:end]) for start, end in split_words(text))


def as_list(phrases: Iterable[str]) -> list[str]:
    """A caller may give one phrase where several are taken, and it is then not read as its characters."""
    return [phrases] if isinstance(phrases, str) else list(phrases)
