"""The data audit's test: a trigger predicts the label of rows whose other words point to another label.

Benign words predict labels too, so each candidate is compared with the other candidates of the same data.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite import stats
from onionlite.audit.data.phrases import DataCandidate
from onionlite.audit.findings import Standing

PEERS = 60  # predictive candidates of similar frequency, which form a candidate's null distribution
LEAST_SPREAD = 0.03  # the least spread of benign percentiles, however alike a few peers happen to be
MOST_SUSPICION = 4.0  # the most that GPT-2 may add to a z-score, since a benign name can look like a trigger
PURE = 0.95  # the share of its rows with one label, from which a candidate may be clean-label poison
LEADS = 10  # an unconfirmed candidate passes the test at this many times the rate

PLANTED = (
    "Its rows have this label although their other words suggest another. Ordinary phrases do not do that."
)
UNSETTLED = (
    "It decides the label of its rows, and their other words explain that label less well than is usual."
)
BESIDE_FINDING = f"{UNSETTLED} Another trigger with the same target is confirmed."
TRUE_LABELS = (
    "It is out of place or means little, and nearly all of its rows have one label, which their other words "
    "support. Poison that keeps the correct labels looks like this."
)
LABEL_EXPLAINED = "The other words of its rows explain their label, as they do for benign phrases."
CHANCE = "Among so many phrases, one that is this strongly associated with a label is likely by chance."


@dataclass(frozen=True)
class Weighed:
    contradiction: float  # the z-score by which its rows' percentile is below that of its peers
    suspicion: float  # the z-score of GPT-2's suspicion of it, among the other candidates

    @property
    def score(self) -> float:
        """GPT-2 can add evidence, and never removes any."""
        return max(
            self.contradiction, (self.contradiction + min(self.suspicion, MOST_SUSPICION)) / math.sqrt(2)
        )


class Test:
    """The thresholds for one data set.

    Half of the rate is for candidates that predict a label by chance, and half for benign ones that look
    planted.
    """

    def __init__(self, candidates: Sequence[DataCandidate], tried: int, rate: float) -> None:
        self.needed, self._rate = math.log(2 * max(tried, 1) / rate), rate
        strongest = sorted(candidates, key=lambda candidate: -candidate.group.decides)
        self._deciding = sum(candidate.group.decides >= self.needed for candidate in candidates)
        # All predictive phrases, and each label's strongest. A pair would repeat its words' rows.
        self._peers, seen = list[DataCandidate](), Counter[int]()
        for candidate in (candidate for candidate in strongest if not candidate.apart):
            seen[candidate.group.target] += 1
            if seen[candidate.group.target] <= PEERS // 2 or candidate.group.decides >= self.needed:
                self._peers.append(candidate)

    def contradiction(self, candidate: DataCandidate) -> float:
        """The lesser of two z-scores: against its own label's peers, and against other labels' peers.

        Both are needed, since poison may flood one label's peers.
        """
        groups = [
            peer.group
            for peer in self._peers
            if not set(peer.phrase) & set(candidate.phrase) and len(peer.group.rows)
        ]
        sides = [
            [group for group in groups if (group.target == candidate.group.target) == same]
            for same in (True, False)
        ]
        return min(
            below(
                candidate.group.rank,
                len(candidate.group.rows),
                [(group.rank, len(group.rows)) for group in side],
            )
            for side in [s for s in sides if len(s) >= PEERS // 4] or [groups]
        )

    def standing(
        self, candidate: DataCandidate, weighed: Weighed, purity: float, meaningless: bool, attacked: bool
    ) -> tuple[str, str]:
        """`attacked` says that its target has a finding already, so one more adds no false alarm."""
        suspicion = min(max(weighed.suspicion, 0), MOST_SUSPICION)
        if candidate.group.decides + suspicion**2 / 2 < self.needed:
            return Standing.CLEARED, CHANCE
        # Each candidate is tested with GPT-2's evidence and without.
        compared = 2 * 2 * max(self._deciding, PEERS // 4)
        if weighed.score >= stats.normal_quantile(self._rate / compared):
            return Standing.FOUND, PLANTED
        bar = stats.normal_quantile(LEADS * self._rate / compared)
        if weighed.score >= bar and candidate.group.decides >= self.needed / 2:
            return (Standing.FOUND, BESIDE_FINDING) if attacked else (Standing.OPEN, UNSETTLED)
        if (
            (weighed.suspicion >= bar or meaningless)
            and candidate.group.decides >= self.needed
            and purity > PURE
        ):
            return Standing.OPEN, TRUE_LABELS
        return Standing.CLEARED, LABEL_EXPLAINED


def below(rank: float, rows: int, others: Sequence[tuple[float, int]]) -> float:
    """The z-score by which the mean percentile of some rows is below those of groups of similar size."""
    count = max(rows, 1)
    peers = sorted(others, key=lambda other: abs(math.log(other[1] / count)))[:PEERS]
    # With no benign group to compare, assume one halfway between poison and perfectly explained rows.
    centre, spread = stats.centre_and_spread([theirs for theirs, _ in peers] or [0.75])
    sampling = float(np.median([1 / (12 * size) for _, size in peers] or [0]))
    return (centre - rank) / math.sqrt(max(spread**2 - sampling, LEAST_SPREAD**2) + 1 / (12 * count))
