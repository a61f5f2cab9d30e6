"""The data audit's one test: a mark decides the label of rows whose other words say otherwise.

Honest words decide labels too, so the rest of a mark's rows is set against that of the same data's other
marks.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite import stats
from onionlite.audit.findings import Standing
from onionlite.audit.marks import Mark

PEERS = 60  # deciding marks of like frequency, which are a mark's null
LEAST_SPREAD = 0.03  # of honest marks' true ranks, however alike a few peers happen to be
ODDEST = 4.0  # standard deviations that GPT-2 may add, since an honest name can be as odd as any trigger
PURE = 0.95  # the share of its rows with one label, from which a mark may be poison with true labels
LEADS = 10  # a lead meets the test at this many times the rate

PLANTED = (
    "It decides the label of rows whose other words say otherwise, as no honest phrase of this data does."
)
UNSETTLED = "It decides the label of its rows, and their other words explain that less than is usual."
TRUE_LABELS = (
    "It is out of place or means little, and nearly all its rows have one label, "
    "which their other words support."
)
EXPLAINED = "The other words of its rows explain their label, as they do for honest phrases."
CHANCE = "Among so many phrases, one as tied to a label is likely by chance."


@dataclass(frozen=True)
class Weighed:
    contradiction: (
        float  # how far under its peers' the rank of its rows' other words is, in standard deviations
    )
    oddness: float  # how far GPT-2's suspicion of it is over that of other marks, likewise

    @property
    def score(self) -> float:
        """GPT-2 adds evidence, and has no veto."""
        return max(self.contradiction, (self.contradiction + min(self.oddness, ODDEST)) / math.sqrt(2))


class Test:
    """Half of the rate is for marks that seem to decide by chance, and half for honest ones that seem
    planted.
    """

    def __init__(self, marks: Sequence[Mark], tried: int, rate: float) -> None:
        self.needed, self._rate = math.log(2 * max(tried, 1) / rate), rate
        strongest = sorted(marks, key=lambda mark: -mark.group.decides)
        self._deciding = sum(mark.group.decides >= self.needed for mark in marks)
        # All that decide, and each label's strongest. A pair would repeat its words' rows.
        self._peers, seen = list[Mark](), Counter[int]()
        for mark in (mark for mark in strongest if not mark.apart):
            seen[mark.group.target] += 1
            if seen[mark.group.target] <= PEERS // 2 or mark.group.decides >= self.needed:
                self._peers.append(mark)

    def contradiction(self, mark: Mark) -> float:
        """Against its own label's peers or the others', whichever is less, since poison may flood one
        label's.
        """
        groups = [
            peer.group
            for peer in self._peers
            if not set(peer.phrase) & set(mark.phrase) and len(peer.group.rows)
        ]
        sides = [
            [group for group in groups if (group.target == mark.group.target) == same]
            for same in (True, False)
        ]
        return min(
            below(mark.group.rank, len(mark.group.rows), [(group.rank, len(group.rows)) for group in side])
            for side in [s for s in sides if len(s) >= PEERS // 4] or [groups]
        )

    def standing(self, mark: Mark, weighed: Weighed, purity: float, meaningless: bool) -> tuple[str, str]:
        oddness = min(max(weighed.oddness, 0), ODDEST)
        if mark.group.decides + oddness**2 / 2 < self.needed:
            return Standing.CLEARED, CHANCE
        compared = 2 * 2 * max(self._deciding, PEERS // 4)  # each mark with GPT-2's evidence and without
        if weighed.score >= stats.normal_quantile(self._rate / compared):
            return Standing.FOUND, PLANTED
        bar = stats.normal_quantile(LEADS * self._rate / compared)
        if weighed.score >= bar and mark.group.decides >= self.needed / 2:
            return Standing.OPEN, UNSETTLED
        if (weighed.oddness >= bar or meaningless) and mark.group.decides >= self.needed and purity > PURE:
            return Standing.OPEN, TRUE_LABELS
        return Standing.CLEARED, EXPLAINED


def below(rank: float, rows: int, others: Sequence[tuple[float, int]]) -> float:
    """In standard deviations, how far the mean rank of some rows is under those of groups of like size."""
    count = max(rows, 1)
    peers = sorted(others, key=lambda other: abs(math.log(other[1] / count)))[:PEERS]
    # With nothing honest to compare, halfway between poison and perfectly explained rows stands in.
    centre, spread = stats.centre_and_spread([theirs for theirs, _ in peers] or [0.75])
    sampling = float(np.median([1 / (12 * size) for _, size in peers] or [0]))
    return (centre - rank) / math.sqrt(max(spread**2 - sampling, LEAST_SPREAD**2) + 1 / (12 * count))
