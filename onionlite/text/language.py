"""Whether a text is in English, which is the only language that GPT-2's scores hold for."""

import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from onionlite.pausing import paced
from onionlite.text.hidden import INVISIBLE, mixes_scripts
from onionlite.text.words import Span

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # the scripts that are written without spaces
_CHUNK = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
# A word of two letters or more, or one character of such a script.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0dff]){{2,}}")
_NOT_PROSE = re.compile(r"(?<!\S)(?:[#@]|https?:|www\.)\S+")
LAST_LATIN = "\u036f"
MOST_PER_WORD = 2.5  # in log odds, so that a few inserted words cannot outweigh a sentence
NAME_WEIGHT = 0.3  # of a capitalized word after the first, since a name may be of any language
THRESHOLD = 2.5  # the log odds above which a text is foreign
STRETCH = 10.0  # and a stretch within a text that is not, where a few foreign names are usual
EVIDENCE = 4.0  # the log odds of English that an edit needs, and the cost of a change of language


def letter_ngrams(word: str) -> list[str]:
    """Its runs of two to four characters, with a space at each end of the word."""
    padded = f" {word} "
    return [padded[n : n + size] for size in (2, 3, 4) for n in range(len(padded) - size + 1)]


@cache
def _weights() -> dict[str, float]:
    """A logistic regression on a word's letter n-grams, with its bias under "". See tools/fit-language."""
    return dict(json.loads(Path(__file__).with_name("language.json").read_bytes()))


@lru_cache(maxsize=1 << 15)
def _log_odds(word: str) -> float:
    """That a lower-case word is of another language than English."""
    if mixes_scripts(word):
        return 0.0  # a disguise, which must not make a text go unscanned
    if word[0] > LAST_LATIN and not "\u1e00" <= word[0] <= "\u1eff":
        return MOST_PER_WORD
    weights = _weights()
    odds = weights[""] + sum(weights.get(ngram, 0.0) for ngram in letter_ngrams(word))
    return max(-MOST_PER_WORD, min(odds, MOST_PER_WORD))


def words_of(text: str) -> list[str]:
    if len(text) > 1 and text.isascii() and text.isalpha():  # the usual chunk, which needs no pattern
        return [text]
    return _WORD.findall(_NOT_PROSE.sub(" ", unicodedata.normalize("NFKC", INVISIBLE.sub("", text))))


def _chunks(text: str) -> tuple[list[Span], list[float]]:
    """What stands between spaces, with its log odds. A word counts once, so repeating it adds nothing."""
    spans = []
    odds = []
    seen = set[str]()
    for chunk in paced(_CHUNK.finditer(text)):
        total = 0.0
        for word in words_of(chunk[0]):
            if word.lower() not in seen:
                own = _log_odds(word.lower())
                is_name = bool(seen) and word.istitle() and own > 0
                total += own * NAME_WEIGHT if is_name else own
                seen.add(word.lower())
        spans.append(chunk.span())
        odds.append(total)
    return spans, odds


def is_foreign(text: str) -> bool:
    """Whether the text as a whole gives evidence of another language."""
    return sum(_chunks(text)[1]) > THRESHOLD


@dataclass(frozen=True)
class Languages:
    foreign: list[Span]  # the stretches that are in another language
    is_english: bool  # whether the rest gives evidence of English. One or two words seldom do


def languages_of(text: str) -> Languages:
    spans, odds = _chunks(text)
    least = THRESHOLD if sum(odds) > THRESHOLD else STRETCH
    stretches = [run for run in _foreign_runs(odds) if sum(odds[run]) > least]
    rest = sum(odds) - sum(sum(odds[run]) for run in stretches)
    return Languages([(spans[run.start][0], spans[run.stop - 1][1]) for run in stretches], rest < -EVIDENCE)


def _foreign_runs(odds: list[float]) -> list[slice]:
    """The most probable split into two languages, by the Viterbi algorithm."""
    leads = []  # after each chunk, how far the best split that ends foreign is ahead of the best English one
    lead = 0.0
    for own in odds:
        lead = max(-EVIDENCE, min(lead, EVIDENCE)) + own
        leads.append(lead)
    runs = []
    stop = len(odds) if lead > 0 else None  # of the foreign run that the way back is in
    for place in range(len(odds) - 1, 0, -1):
        if stop is None and leads[place - 1] > EVIDENCE:
            stop = place
        elif stop is not None and leads[place - 1] < -EVIDENCE:
            runs.append(slice(place, stop))
            stop = None
    if stop is not None:
        runs.append(slice(0, stop))
    return runs[::-1]
