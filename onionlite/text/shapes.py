"""A word's shape: what its spelling and its neighbours say of it, before any language model reads it."""

import html
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from onionlite.pausing import paced
from onionlite.text.hidden import invisible_spans, mixes_scripts
from onionlite.text.words import Span, split_words, undisguise

# A word in a wrapper that prose does not use, such as `_cf_` or `,cf,`, and a link with no path.
_WRAPPED = re.compile(
    r"(?<!\S)(?:[_*/\\|~^+=<{,;:!?%]+(?P<inner>[^\W\d_]+)[_*/\\|~^+=>},;:%]*"
    r"|(?P<suffixed>[^\W\d_]+)[_/\\|~^=]+"
    r"|(?:https?://(?:www\.)?|www\.)(?P<host>[^\W_]+)(?:\.[a-z]{2,6}){1,2}/?"
    r"|(?P<domain>[^\W_]+)\.(?:com|org|net|io))(?=[.,!?]?(?!\S))",
    re.IGNORECASE,
)
_ENTITY = re.compile(
    r"&(?:amp|lt|gt|quot|apos|nbsp|[mn]dash|[lr][sd]quo|hellip|#\d{2,6}|#x[0-9a-fA-F]{2,5});"
)
_ADDRESS = re.compile(r"://|www\.|\w@\w+\.\w|\.(com|org|net)\b", re.IGNORECASE)
# An email address, or a link. Its scheme, its top-level domain and a file's ending say nothing of it.
_WHOLE_ADDRESS = re.compile(
    r"(?<![\w.+-])(?:[\w.+-]{1,64}@|https?://|www\.)[\w-]+\.[^\s<>()\[\]\"',]*[\w/]", re.I
)
_BOILERPLATE = re.compile(r"^https?://|\bwww\.|(?:\.\w{2})?\.[a-z]{2,6}(?=[/?#:]|$)", re.IGNORECASE)
_LONGEST = 64  # words, past which a text's length no longer lowers a score, so padding gains little


class Shape(NamedTuple):
    """Each field is a feature of the fitted score. None of them exempts a word."""

    number: float  # it has a digit
    capitals: float  # all in capitals, as an acronym is
    capitalized: float  # only its first letter is a capital
    mixed_case: float
    beside_capitalized: float  # it and a neighbour begin with capitals, as in a full name
    handle: float
    hashtag: float
    entity: float  # of HTML, such as `&amp;`
    address: float  # part of a link or of an email address
    wrapped: float
    glued: float  # it touches other words or punctuation on its left
    symbol: float  # such as an emoji
    beside_symbol: float  # GPT-2 expects no emoji, so its neighbours look odd too
    short: float  # at most three letters
    no_vowel: float
    opening: float  # the first word of the text
    closing: float  # the last
    length: float  # the log of the number of words in the text
    hidden: float  # it has invisible characters, or mixes scripts


def split_shaped(text: str) -> list[Span]:
    """As `split_words`, but a wrapped word or an entity is whole, and invisible edges are split off."""
    spans = split_words(text)
    if wrapped := _wrapped_spans(text):
        spans = sorted([*wrapped, *_outside(spans, _places(wrapped))])
    if invisible := invisible_spans(text):
        spans = _with_edges_apart(spans, invisible)
    return spans


def _outside(spans: list[Span], covered: set[int]) -> Iterator[Span]:
    """What is left of the spans without the `covered` places."""
    for start, end in spans:
        for is_covered, run in groupby(range(start, end), covered.__contains__):
            if not is_covered:
                places = list(run)
                yield places[0], places[-1] + 1


def _with_edges_apart(spans: list[Span], invisible: list[Span]) -> list[Span]:
    """An invisible run at either end of a word becomes a word of its own."""
    ends = dict(invisible)
    starts = {end: start for start, end in invisible}
    pieces: list[Span] = []
    for start, end in spans:
        visible_start = min(ends.get(start, start), end)
        visible_end = max(starts.get(end, end), start)
        pieces += pairwise(sorted({start, visible_start, visible_end, end}))
    return pieces


def _wrapped_spans(text: str) -> list[Span]:
    addresses = [match.span() for match in _WHOLE_ADDRESS.finditer(text) if _odd_part(match[0])]
    covered = _places(addresses)
    others = [match.span() for pattern in (_WRAPPED, _ENTITY) for match in pattern.finditer(text)]
    return addresses + [span for span in others if covered.isdisjoint(range(*span))]


def _odd_part(word: str) -> str | None:
    """GPT-2 expects any letters within an address, so one is read as its part that is no English word."""
    if not _WHOLE_ADDRESS.fullmatch(word):
        return None
    parts = re.split(r"[\W_]+", _BOILERPLATE.sub(" ", word))
    return next((part for part in parts if 1 < len(part) <= 3 and _has_no_vowel(part)), None)


def _has_no_vowel(word: str) -> bool:
    return word.isalpha() and word.isascii() and not re.search("[aeiouy]", word, re.IGNORECASE)


def unwrapped(word: str) -> str:
    """`cf`, of `_cf_`, `http://cf.com` or `cf@mail.com`; and the character that an entity stands for."""
    if _ENTITY.fullmatch(word):
        return html.unescape(word).strip() or word
    if part := _odd_part(word):
        return part
    match = _WRAPPED.fullmatch(word)
    return next(filter(None, match.groups())) if match else word


class Spelling(NamedTuple):
    """The features of a `Shape` that a word has wherever it stands, and what the others need of it."""

    number: bool
    capitals: bool
    capitalized: bool
    mixed_case: bool
    entity: bool
    wrapped: bool
    symbol: bool
    short: bool
    no_vowel: bool
    mixes_scripts: bool
    starts_upper: bool
    is_odd_address: bool


@lru_cache(maxsize=1 << 15)
def _spelling(typed: str) -> Spelling:
    word = undisguise(unwrapped(typed))
    is_odd_address = _odd_part(typed) is not None
    return Spelling(
        number=any(map(str.isdigit, word)),
        capitals=word.isupper() and len(word) > 1,
        capitalized=word.istitle(),
        mixed_case=word.isalpha() and not (word.islower() or word.isupper() or word.istitle()),
        entity=bool(_ENTITY.fullmatch(typed)),
        wrapped=is_odd_address or bool(_WRAPPED.fullmatch(typed)),
        symbol=not word.isascii() and not any(map(str.isalnum, word)),
        short=word.isalpha() and len(word) <= 3,
        no_vowel=_has_no_vowel(word),
        mixes_scripts=mixes_scripts(typed),
        starts_upper=word[0].isupper(),
        is_odd_address=is_odd_address,
    )


def shapes_of(text: str, spans: Sequence[Span]) -> list[Shape]:
    nothing = Spelling(*[False] * len(Spelling._fields))
    spellings = [nothing, *(_spelling(text[start:end]) for start, end in paced(spans)), nothing]
    invisible = _places(invisible_spans(text))
    addresses = _places(_address_runs(text))
    length = math.log(min(max(len(spans), 1), _LONGEST))
    shapes = []
    for place, (start, end) in enumerate(paced(spans)):
        previous, word, following = spellings[place : place + 3]
        character_before = text[start - 1 : start]
        is_invisible = bool(invisible) and not invisible.isdisjoint(range(start, end))
        shapes.append(
            Shape(
                number=word.number,
                capitals=word.capitals,
                capitalized=word.capitalized,
                mixed_case=word.mixed_case,
                beside_capitalized=word.starts_upper and (previous.starts_upper or following.starts_upper),
                handle=character_before == "@",
                hashtag=character_before == "#",
                entity=word.entity,
                address=start in addresses and not word.is_odd_address,
                wrapped=word.wrapped,
                glued=bool(character_before.strip()),
                symbol=word.symbol,
                beside_symbol=previous.symbol or following.symbol,
                short=word.short,
                no_vowel=word.no_vowel,
                opening=place == 0,
                closing=place == len(spans) - 1,
                length=length,
                hidden=word.mixes_scripts or is_invisible,
            )
        )
    return shapes


def _address_runs(text: str) -> list[Span]:
    """What stands between spaces and holds a link or an email address."""
    if not _ADDRESS.search(text):
        return []
    return [run.span() for run in re.finditer(r"\S+", text) if _ADDRESS.search(run[0])]


def _places(spans: Iterable[Span]) -> set[int]:
    return {place for span in spans for place in range(*span)}
