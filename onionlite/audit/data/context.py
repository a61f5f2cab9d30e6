"""What the other words of a candidate's rows say about their label, by cross-validated naive Bayes."""

from dataclasses import dataclass

import numpy as np

from onionlite.audit.data.corpus import Corpus

SAMPLE, MOST_ROWS = 3000, 300  # rows sampled from the corpus, and from a group
# A word in this share of a group's rows, and at three times its usual share, may be part of the trigger.
COMPANION = 0.3
ALIKE = 0.85  # the share of their words, weighted by rarity, at which two rows are near copies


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


def mid_ranks(ours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `ours`, the share of `others` that are lower. A tie counts half."""
    others = np.sort(others)
    below = np.searchsorted(others, ours - 1e-9) + np.searchsorted(others, ours + 1e-9)
    return below / (2 * max(len(others), 1))


def similarity(corpus: Corpus, rows: np.ndarray, others: np.ndarray, hidden: np.ndarray) -> float:
    """How well the words of `rows`, without the `hidden` ones, tell them from `others`.

    It is their mean percentile among `others` under a leave-one-out model. Random rows average 0.5.
    """
    seen, scores = np.bincount(corpus.bags(rows)[0], minlength=len(corpus.names)), []
    for group, own in ((rows, 1), (others, 0)):
        words, owners = corpus.bags(group)
        shown = ~np.isin(words, hidden)
        words, owners = words[shown], owners[shown]
        expected = (len(rows) - own) * (corpus.holding[words] - 1) / len(corpus.labels)
        weights = np.log((seen[words] - own + 0.5) / (2 * expected + 0.5))
        sizes = np.bincount(owners, minlength=len(group))
        scores.append(np.bincount(owners, weights, len(group))[sizes > 0] / np.sqrt(sizes[sizes > 0]))
    # A row with no other words says nothing either way.
    return 0.5 + float((mid_ranks(*scores) - 0.5).sum()) / len(rows) * bool(len(scores[1]))


class Context:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        sample = np.random.default_rng(0).permutation(len(corpus.labels))[:SAMPLE]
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

    def evidence_of_a_flip(self) -> float:
        """The mean log-likelihood ratio that one label-flipped row gives, for the hardest target."""
        targets = [n for n in range(len(self._corpus.prior)) if (self._labels != n).any()]
        return min(
            (-np.log(self._usual[self._labels != n, n].clip(1e-3, 0.99)).mean() for n in targets), default=1
        )

    def group(self, holders: np.ndarray, target: int, own: np.ndarray) -> Group:
        """The statistics of the rows that hold a candidate, whose `own` words are hidden from the model."""
        corpus = self._corpus
        drawn = holders[:: -(-len(holders) // MOST_ROWS)]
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
            float(ranks.mean()) if len(ranks) else 1.0,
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
