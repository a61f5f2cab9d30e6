"""What the other words of a candidate's rows say about their label, by cross-validated naive Bayes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onionlite.audit.data.corpus import Corpus
from onionlite.ragged import spread_over

SAMPLE = 3000  # rows of the corpus
MOST_ROWS = 300  # of a group
# A word in this share of a group's rows, and at three times its usual share, may be part of the trigger.
COMPANION = 0.3
ALIKE = 0.85  # the share of their words, weighted by rarity, at which two rows are near copies
LEAST_CHANCE = 0.01  # of a label, so that no one row decides whether a group was relabelled
RELABELLED_SHARES = np.array([0.25, 0.5, 0.75, 1.0])  # of a trigger's rows; all are taken as equally likely
LEAST_SPREAD = 0.03  # of the mean percentiles of benign groups, however alike a few happen to be


@dataclass(frozen=True)
class Group:
    """The rows that hold some candidate, such as a phrase, and the label that most of them have."""

    holders: np.ndarray
    target: int
    rows: np.ndarray  # sampled rows that have the label, the least expected first; near copies count once
    size: int  # the sampled rows of any label
    expected: float  # the label's mean probability, given the other words of each row
    excess: float  # the z-score of the number of rows with the label, against that expectation
    decides: float  # the log-likelihood ratio that the candidate sets the label of some share of its rows
    rank: float  # the mean percentile of `rows` among rows of other labels. Label-flipped rows average 0.5
    chances: np.ndarray  # the label's probability in each of `rows`
    hidden: np.ndarray  # the words that the model did not see


def _odds_against(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
    return (1 - chances) / chances


def mid_ranks(ours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `ours`, the share of `others` that are lower. A tie counts half."""
    others = np.sort(others)
    below = np.searchsorted(others, ours - 1e-9) + np.searchsorted(others, ours + 1e-9)
    return below / (2 * max(len(others), 1))


class Context:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        sample = np.random.default_rng(0).permutation(len(corpus.labels))[:SAMPLE]
        self._sample = sample
        self._labels = corpus.labels[sample]
        evidence = corpus.evidence(sample, np.zeros(0, int))
        # Naive Bayes is overconfident, so a temperature is fitted.
        self._temper = max(
            np.geomspace(0.01, 1, 25),
            key=lambda t: np.log(self._softmax(t * evidence)[np.arange(len(sample)), self._labels]).sum(),
        )
        self._usual = self._softmax(self._temper * evidence)
        self._rarity = np.log((len(corpus.labels) + 1) / corpus.holding.clip(1))

    def chances(self, rows: np.ndarray, hidden: np.ndarray, together: bool = False) -> np.ndarray:
        return self._softmax(self._temper * self._corpus.evidence(rows, hidden, together))

    def everywhere(self, hidden: np.ndarray) -> np.ndarray:
        """Every row's probabilities, (rows, labels)."""
        corpus = self._corpus
        parts = np.array_split(
            np.arange(len(corpus.labels)), 1 + len(corpus.words) * len(corpus.prior) // 10**7
        )
        return np.concatenate([self.chances(rows, hidden).astype(np.float32) for rows in parts])

    @cached_property
    def evidence_of_a_flip(self) -> float:
        """The mean log-likelihood ratio that one label-flipped row gives, for the hardest target."""
        return min((-np.log(others.clip(1e-3, 0.99)).mean() for *_, others in self._by_target()), default=1)

    @cached_property
    def relabelling_of_a_flip(self) -> dict[int, float]:
        """For each target, what one label-flipped row adds to `relabelling` on average."""
        return {
            target: float(np.log(_odds_against(others) / _odds_against(own).mean()).mean())
            for target, own, others in self._by_target()
        }

    def distinct_share(self, rows: np.ndarray, hidden: np.ndarray) -> float:
        """The share of these rows that are no near copies of each other, apart from the `hidden` words."""
        drawn = spread_over(rows, MOST_ROWS)
        return len(self._unlike(drawn, hidden)) / len(drawn)

    def _by_target(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each label, with its probability in its own sampled rows, and in the others."""
        for target in np.unique(self._labels).tolist():
            is_target = self._labels == target
            if not is_target.all():
                yield target, self._usual[is_target, target], self._usual[~is_target, target]

    def relabelling(self, group: Group) -> float:
        """The log-likelihood ratio that some of its rows came from other labels, and not from the target.

        One row's ratio averages 1 in the target's own rows. So if those were marked at random, the ratio of
        all exceeds k with a probability of at most 1 / k.
        """
        peers = self._sample[self._labels == group.target][:MOST_ROWS]
        if not 0 < len(peers) < len(self._sample):
            return 0.0
        usual = _odds_against(self.chances(peers, group.hidden)[:, group.target]).mean()
        ratios = _odds_against(group.chances) / usual
        shares = RELABELLED_SHARES[:, None]
        by_share = np.log(1 - shares + shares * ratios).sum(1)
        return float(np.logaddexp.reduce(by_share) - np.log(len(shares)))

    def group(self, holders: np.ndarray, target: int, own: np.ndarray) -> Group:
        """The statistics of the rows that hold a candidate, whose `own` words are hidden from the model."""
        corpus = self._corpus
        drawn = spread_over(holders, MOST_ROWS)
        rows = self._unlike(drawn, own)
        words, seen = np.unique(corpus.bags(rows)[0], return_counts=True)
        usual = 3 * len(rows) * corpus.holding[words] / len(corpus.labels)
        hidden = np.r_[own, words[(seen >= max(COMPANION * len(rows), 3)) & (seen >= usual)]]
        chances = self.chances(rows, hidden)[:, target].clip(1e-3, 1 - 1e-3)
        labelled = corpus.labels[rows] == target
        others = self._usual[self._labels != target, target]
        ranks = mid_ranks(ours := chances[labelled], others.clip(1e-3, 1 - 1e-3))
        shares = np.linspace(0.05, 1, 20)[:, None]
        ratios = np.where(labelled, 1 - shares + shares / chances, 1 - shares).clip(1e-9)
        # A row outside the sample adds evidence only if it is not a near copy either.
        scale = max(len(holders) / len(drawn) * len(rows) / len(drawn), 1)
        excess = (labelled - chances).sum() / np.sqrt((chances * (1 - chances)).sum() + 0.25)
        return Group(
            holders, target, rows[labelled][np.argsort(ours, kind="stable")], len(rows),
            float(chances.mean()), float(excess * np.sqrt(scale)), float(np.log(ratios).sum(1).max() * scale),
            float(ranks.mean()) if len(ranks) else 1.0, np.sort(ours), hidden,
        )  # fmt: skip

    def _unlike(self, rows: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Drop each row that, apart from the candidate, is a near copy of an earlier row with its label."""
        uses, owners = self._corpus.bags(rows)
        kept = ~np.isin(uses, own)
        uses, owners = uses[kept], owners[kept]
        sizes, repeated = np.bincount(owners, self._rarity[uses], len(rows)), np.bincount(uses)[uses] > 1
        words, columns = np.unique(uses[repeated], return_inverse=True)
        held = np.zeros((len(rows), len(words)), np.float32)
        held[owners[repeated], columns] = 1
        alike = 2 * (held * self._rarity[words].astype(np.float32)) @ held.T > ALIKE * np.add.outer(
            sizes, sizes
        )
        # Among near copies a phrase grows to the whole row, and leaves nothing to compare.
        bare = (np.bincount(owners, minlength=len(rows)) <= 2) & (len(own) > 3)
        labels = self._corpus.labels[rows]
        return rows[~np.tril((alike | np.outer(bare, bare)) & np.equal.outer(labels, labels), -1).any(1)]

    def _softmax(self, evidence: np.ndarray) -> np.ndarray:
        weights = self._corpus.prior * np.exp((evidence - evidence.max(1, keepdims=True)).clip(-30))
        return weights / weights.sum(1, keepdims=True)
