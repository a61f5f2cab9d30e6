"""What the other words of a candidate's rows say about their label, by cross-validated naive Bayes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onionlite.audit.data.corpus import LONGEST_SEED, Corpus
from onionlite.ragged import spread_over

SAMPLE = 3000  # rows of the corpus
MOST_ROWS = 300  # of a group
# A word may be part of the trigger if it is in this share of a group's rows, at this many times its usual
# share, and in this many rows.
COMPANION_SHARE = 0.3
COMPANION_LIFT = 3
COMPANION_ROWS = 3
NEAR_COPY = 0.85  # the share of their words, weighted by rarity, at which two rows are near copies
LEAST_CHANCE = 0.01  # of a label, so that no one row decides whether a group was relabelled
RELABELLED_SHARES = np.array([0.25, 0.5, 0.75, 1.0])  # of a trigger's rows; all are taken as equally likely
DECIDED_SHARES = np.linspace(0.05, 1, 20)  # of a candidate's rows, whose label it may set; the best counts
NEAR_ZERO = 1e-3  # the closest that a probability comes to 0 or 1, where its log is taken
TEMPERATURES = np.geomspace(0.01, 1, 25)  # by which the evidence may be multiplied
CELLS_AT_ONCE = 10**7  # words times labels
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
    evidence: float  # the log-likelihood ratio that the candidate sets the label of some share of its rows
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
        self._sample = np.random.default_rng(0).permutation(len(corpus.labels))[:SAMPLE]
        self._labels = corpus.labels[self._sample]
        self._rarity = np.log((len(corpus.labels) + 1) / corpus.row_counts.clip(1))
        evidence = corpus.evidence(self._sample, np.zeros(0, int))

        def log_likelihood(factor: float) -> float:
            probabilities = self._softmax(factor * evidence)
            return np.log(probabilities[np.arange(len(self._sample)), self._labels]).sum()

        self._temperature = max(TEMPERATURES, key=log_likelihood)  # since naive Bayes is overconfident
        self._sample_chances = self._softmax(self._temperature * evidence)

    def chances(self, rows: np.ndarray, hidden: np.ndarray, together: bool = False) -> np.ndarray:
        """Each label's probability, (rows, labels), without the `hidden` words."""
        return self._softmax(self._temperature * self._corpus.evidence(rows, hidden, together))

    def chances_of_all(self, hidden: np.ndarray) -> np.ndarray:
        corpus = self._corpus
        part_count = 1 + len(corpus.words) * len(corpus.prior) // CELLS_AT_ONCE
        parts = np.array_split(np.arange(len(corpus.labels)), part_count)
        return np.concatenate([self.chances(rows, hidden).astype(np.float32) for rows in parts])

    @cached_property
    def evidence_of_a_flip(self) -> float:
        """The mean log-likelihood ratio that one label-flipped row gives, for the hardest target."""
        in_other_rows = (others.clip(NEAR_ZERO, 1 - LEAST_CHANCE) for *_, others in self._by_target())
        return min((-np.log(chances).mean() for chances in in_other_rows), default=1)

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
        return len(self._without_near_copies(drawn, hidden)) / len(drawn)

    def _by_target(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each label, with its probability in its own sampled rows, and in the others."""
        for target in np.unique(self._labels).tolist():
            is_target = self._labels == target
            if not is_target.all():
                chances = self._sample_chances[:, target]
                yield target, chances[is_target], chances[~is_target]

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

    def group(self, holders: np.ndarray, target: int, own_words: np.ndarray) -> Group:
        """The statistics of the rows that hold a candidate, whose `own_words` are hidden from the model."""
        drawn = spread_over(holders, MOST_ROWS)
        rows = self._without_near_copies(drawn, own_words)
        hidden = np.r_[own_words, self._companions(rows)]
        chances = self.chances(rows, hidden)[:, target].clip(NEAR_ZERO, 1 - NEAR_ZERO)
        has_target = self._corpus.labels[rows] == target
        with_target = chances[has_target]
        with_other_labels = self._sample_chances[self._labels != target, target]
        ranks = mid_ranks(with_target, with_other_labels.clip(NEAR_ZERO, 1 - NEAR_ZERO))

        shares = DECIDED_SHARES[:, None]
        ratios = np.where(has_target, 1 - shares + shares / chances, 1 - shares).clip(1e-9)  # (shares, rows)
        excess = (has_target - chances).sum() / np.sqrt((chances * (1 - chances)).sum() + 0.25)
        # A row outside the sample adds evidence only if it is not a near copy either.
        scale = max(len(holders) / len(drawn) * len(rows) / len(drawn), 1)
        return Group(
            holders=holders,
            target=target,
            rows=rows[has_target][np.argsort(with_target, kind="stable")],
            size=len(rows),
            expected=float(chances.mean()),
            excess=float(excess * np.sqrt(scale)),
            evidence=float(np.log(ratios).sum(1).max() * scale),
            rank=float(ranks.mean()) if len(ranks) else 1.0,
            chances=np.sort(with_target),
            hidden=hidden,
        )

    def _companions(self, rows: np.ndarray) -> np.ndarray:
        """The words that are so common in these rows that they may be part of the trigger."""
        corpus = self._corpus
        words, counts = np.unique(corpus.bags(rows)[0], return_counts=True)
        well_above_usual = COMPANION_LIFT * len(rows) * corpus.row_counts[words] / len(corpus.labels)
        is_common = counts >= max(COMPANION_SHARE * len(rows), COMPANION_ROWS)
        return words[is_common & (counts >= well_above_usual)]

    def _without_near_copies(self, rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Drop each row that, apart from the `hidden` words, nearly copies an earlier row with its label."""
        words, owners = self._corpus.bags(rows, hidden)
        row_weights = np.bincount(owners, self._rarity[words], len(rows))
        is_shared = np.bincount(words)[words] > 1
        shared_words, columns = np.unique(words[is_shared], return_inverse=True)
        holds = np.zeros((len(rows), len(shared_words)), np.float32)
        holds[owners[is_shared], columns] = 1
        overlaps = 2 * (holds * self._rarity[shared_words].astype(np.float32)) @ holds.T  # (rows, rows)
        is_near_copy = overlaps > NEAR_COPY * np.add.outer(row_weights, row_weights)

        # Among near copies a phrase grows to the whole row, and leaves nothing to compare.
        is_used_up = (np.bincount(owners, minlength=len(rows)) <= 2) & (len(hidden) > LONGEST_SEED)
        is_near_copy |= np.outer(is_used_up, is_used_up)
        labels = self._corpus.labels[rows]
        copies_an_earlier_row = np.tril(is_near_copy & np.equal.outer(labels, labels), -1).any(1)
        return rows[~copies_an_earlier_row]

    def _softmax(self, evidence: np.ndarray) -> np.ndarray:
        weights = self._corpus.prior * np.exp((evidence - evidence.max(1, keepdims=True)).clip(-30))
        return weights / weights.sum(1, keepdims=True)
