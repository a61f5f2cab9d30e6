"""From a candidate's terms to its standing: one weighted sum, and the threshold that clean data gives it."""

from collections.abc import Mapping
from enum import Enum
from functools import cache
from pathlib import Path

import numpy as np

from onionlite import stats
from onionlite.audit.findings import Standing
from onionlite.storage.documents import read_json

Terms = dict[str, float]

# `tools/experiments fit` writes both, with an entry for each detector.
WEIGHTS_FILE = Path(__file__).with_name("weights.json")
CLEAN_FILE = Path(__file__).with_name("clean.json")

TAIL_SETS = 20  # the highest clean scores, from which a threshold is estimated
FEWEST_READ = 12  # the candidates that GPT-2 reads at least
CLEARED_SHOWN = 10  # the cleared candidates that a report lists
LEAST_SUSPICION = -6.0
MOST_SUSPICION = 4.0
INSERTED_SUSPICION = 3.0  # the median of an inserted word

ABOVE_THRESHOLD = "Its score is above the threshold that clean data sets set."
BELOW_THRESHOLD = "Its score is like those in clean data sets."


class DataDetector(Enum):
    PHRASE = "phrase"
    SHORTCUT = "shortcut"  # a phrase's score, without the evidence that its rows' labels are correct
    PATTERN = "pattern"
    PAYLOAD = "payload"

    def score(self, terms: Mapping[str, float]) -> float:
        weights = _stored(WEIGHTS_FILE)[self.value]
        return float(sum(weight * terms[name] for name, weight in weights.items()))

    def threshold(self, rate: float) -> float:
        """The score that the best candidate exceeds in this share of clean data sets."""
        return _threshold(self, rate)

    def passes(self, terms: Terms, rate: float) -> bool:
        return self.score(terms) > self.threshold(rate)

    def promise(self, unread: Terms, rate: float) -> float:
        """How far above the threshold a candidate would be, if GPT-2 took it for an inserted word."""
        return self.score(unread | {"oddness": INSERTED_SUSPICION}) - self.threshold(rate)


def threshold_of(clean_scores: list[float], rate: float) -> float:
    return stats.tail_threshold(clean_scores, [clean_scores], rate, TAIL_SETS / len(clean_scores))


def standing_of(is_attack: bool, is_unexplained: bool = False) -> str:
    """What is unexplained, and yet could be a benign habit of the data, is left to the reviewer."""
    if is_attack:
        return Standing.FOUND
    return Standing.OPEN if is_unexplained else Standing.CLEARED


def oddness(suspicions: list[float]) -> float:
    return float(np.clip(np.mean(suspicions), LEAST_SUSPICION, MOST_SUSPICION))


_stored = cache(read_json)


@cache
def _threshold(detector: DataDetector, rate: float) -> float:
    return threshold_of(_stored(CLEAN_FILE)[detector.value], rate)
