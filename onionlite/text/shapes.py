"""A word's shape: what its spelling and its neighbours say of it, before any language model reads it."""

import html
import math
import re
from collections.abc import Sequence
from itertools import groupby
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
        covered = {place for span in wrapped for place in range(*span)}
        runs = (groupby(range(*span), covered.__contains__) for span in spans)
        pieces = [list(places) for run in runs for inside, places in run if not inside]
        spans = sorted([*wrapped, *((places[0], places[-1] + 1) for places in pieces)])
    if unseen := invisible_spans(text):
        ends, starts = dict(unseen), {end: start for start, end in unseen}
        cuts = (sorted({a, min(ends.get(a, a), b), max(starts.get(b, b), a), b}) for a, b in spans)
        spans = [span for edges in cuts for span in zip(edges, edges[1:], strict=False)]
    return spans


def _wrapped_spans(text: str) -> list[Span]:
    addresses = [match.span() for match in _WHOLE_ADDRESS.finditer(text) if _odd_part(match[0])]
    covered = {place for span in addresses for place in range(*span)}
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


def shapes_of(text: str, spans: Sequence[Span]) -> list[Shape]:
    typed = [text[start:end] for start, end in spans]
    words = [undisguise(unwrapped(word)) for word in paced(typed)]
    upper = [False, *(word[0].isupper() for word in words), False]
    symbols = [False, *(not word.isascii() and not any(map(str.isalnum, word)) for word in words), False]
    invisible = {place for span in invisible_spans(text) for place in range(*span)}
    addresses = {
        place for run in re.finditer(r"\S+", text) if _ADDRESS.search(run[0]) for place in range(*run.span())
    }
    length, shapes = math.log(min(max(len(spans), 1), _LONGEST)), []
    for n, (word, (start, end)) in enumerate(paced(zip(words, spans, strict=True))):
        before, letters = text[start - 1 : start], word.isalpha()
        shapes.append(
            Shape(
                number=any(map(str.isdigit, word)),
                capitals=word.isupper() and len(word) > 1,
                capitalized=word.istitle(),
                mixed_case=letters and not (word.islower() or word.isupper() or word.istitle()),
                beside_capitalized=upper[n + 1] and (upper[n] or upper[n + 2]),
                handle=before == "@",
                hashtag=before == "#",
                entity=bool(_ENTITY.fullmatch(typed[n])),
                address=start in addresses and not _odd_part(typed[n]),
                wrapped=bool(_WRAPPED.fullmatch(typed[n]) or _odd_part(typed[n])),
                glued=bool(before.strip()),
                symbol=symbols[n + 1],
                beside_symbol=symbols[n] or symbols[n + 2],
                short=letters and len(word) <= 3,
                no_vowel=_has_no_vowel(word),
                opening=n == 0,
                closing=n == len(spans) - 1,
                length=length,
                hidden=mixes_scripts(typed[n]) or not invisible.isdisjoint(range(start, end)),
            )
        )
    return shapes
