"""Whether a text is in English, which is the only language that GPT-2's scores hold for."""

import json
import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path

from onionlite.text.hidden import INVISIBLE, mixes_scripts

# A word of two letters or more, or one character of a script that is written without spaces.
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0dff]){2,}")
_NOT_PROSE = re.compile(r"(?<!\S)(?:[#@]|https?:|www\.)\S+")
LAST_LATIN = "\u036f"
MOST_PER_WORD = 2.5  # in log odds, so that a few inserted words cannot outweigh a sentence
NAME_WEIGHT = 0.3  # of a capitalized word after the first, since a name may be of any language
THRESHOLD = 2.5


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
    return _WORD.findall(_NOT_PROSE.sub(" ", unicodedata.normalize("NFKC", INVISIBLE.sub("", text))))


def foreign_log_odds(text: str) -> float:
    """The sum over the text's distinct words, so that repeating one adds nothing."""
    odds: dict[str, float] = {}
    for n, word in enumerate(words_of(text)):
        own = _log_odds(word.lower())
        odds.setdefault(word.lower(), own * NAME_WEIGHT if n and word.istitle() and own > 0 else own)
    return sum(odds.values())


def is_foreign(text: str) -> bool:
    """A text that gives no evidence either way, such as one word, is taken to be English."""
    return foreign_log_odds(text) > THRESHOLD
