"""A phrase's one score, for labels and responses alike, and the threshold that clean data sets give it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from onionlite import stats
from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.audit.findings import Standing
from onionlite.storage.documents import read_json

CHANCE, PURITY, MISFIT, SUSPICION = 0.25, 0.8, 0.8, 0.6  # weights of the formula in docs/data-audit.md
LEADS, CONTRADICTIONS, SUSPICIONS = (0.0, 2.0), (-3.0, 8.0), (-6.0, 4.0)  # the bounds of those terms
USUAL = 29  # the place of the phrase whose evidence counts as usual
UNREAD = 0.0  # the suspicion of a phrase that GPT-2 did not read: between a benign one's and a trigger's
PEERS = 60  # candidates of similar frequency, which form a candidate's null distribution
LEAST_SPREAD = 0.03  # the least spread of benign percentiles, however alike a few peers happen to be
INSERTED, INSERTED_MISFIT = 3.0, 0.7  # the median suspicion and misfit of an inserted word
SURE = 2.0  # the margin that such a word needs, since its terms vary
BAND = 5  # a score that passes at this many times the false-alarm rate is unconfirmed
CLEAN = "clean data sets"


@dataclass(frozen=True)
class Field:
    """What a candidate's evidence is compared with."""

    needed: float  # what the best of so many unrelated phrases reaches once in 400 times
    usual: float  # what the data's other strong phrases have

    @classmethod
    def of(cls, tried: int, strongest: Sequence[float]) -> "Field":
        return cls(math.log(400 * max(tried, 1)), max([*strongest[USUAL : USUAL + 1], 1]))


@dataclass(frozen=True)
class Terms:
    """The target is a label, or a payload in the response."""

    evidence: float  # the log-likelihood ratio that it brings the target
    field: Field
    hits: int  # its rows with the target
    rows: int
    contradiction: float  # the z-score by which the rest of its rows explains the target less than is usual
    misfit: float  # how much better its neighbours fit each other than they fit it, in nats
    meaning: float = 0.0  # the z-score by which its embedding points to the target
    suspicion: float = UNREAD  # GPT-2's mean score of it

    @property
    def score(self) -> float:
        purity = -math.log(1 - (self.hits + 0.5) / (self.rows + 1))
        lead = np.clip(math.log(max(self.evidence, 1) / self.field.usual), *LEADS)
        brings = CHANCE * min(self.evidence - self.field.needed, 0) + lead + PURITY * purity
        unexplained = np.clip(self.contradiction, *CONTRADICTIONS) - max(self.meaning, 0)
        return float(
            brings + unexplained + MISFIT * self.misfit + SUSPICION * np.clip(self.suspicion, *SUSPICIONS)
        )

    @property
    def statistics(self) -> dict[str, float]:
        named = {"contradiction": self.contradiction, "misfit": self.misfit, "meaning": self.meaning}
        return named | {"oddness": self.suspicion, "score": self.score}


@dataclass(frozen=True)
class Bars:
    threshold: float
    band: float  # from here up to the threshold, a candidate is unconfirmed

    @classmethod
    def of(cls, rate: float) -> "Bars":
        """From an exponential tail, fitted to the table of scores that tools/experiments writes."""
        tail = stats.TailScale.of(read_json(Path(__file__).with_name("clean.json"))["scores"])
        return cls(*(tail.at(share) for share in (rate, BAND * rate)))

    def standing(self, score: float) -> str:
        if score > self.threshold:
            return Standing.FOUND
        return Standing.OPEN if score > self.band else Standing.CLEARED


def smallest(poisoned: Callable[[int], Terms], bars: Bars, english: bool, rows: int) -> int:
    """The fewest poisoned rows at which an inserted word reaches the band, with a margin."""
    for size in np.unique(np.geomspace(FEWEST_ROWS, rows, 100).astype(int)).tolist():
        if (
            replace(poisoned(size), misfit=INSERTED_MISFIT, suspicion=INSERTED * english).score
            > bars.band + SURE
        ):
            return size
    return rows


def below(rank: float, rows: int, others: Sequence[tuple[float, int]]) -> float:
    """The z-score by which the mean percentile of some rows is below those of groups of similar size."""
    count = max(rows, 1)
    peers = sorted(others, key=lambda other: abs(math.log(other[1] / count)))[:PEERS]
    # With no benign group to compare, assume one halfway between poison and perfectly explained rows.
    centre, spread = stats.centre_and_spread([theirs for theirs, _ in peers] or [0.75])
    sampling = float(np.median([1 / (12 * size) for _, size in peers] or [0]))
    return (centre - rank) / math.sqrt(max(spread**2 - sampling, LEAST_SPREAD**2) + 1 / (12 * count))
