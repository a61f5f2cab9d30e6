"""Whether a label's suspect rows have a style that trusted texts lack.

The search never fits to the trusted texts. So in clean data they are as likely as its rows to have whatever
style it finds, and their number with that style has a binomial distribution.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from onionlite import stats
from onionlite.audit.data.rows import EXAMPLES
from onionlite.audit.data.score import standing_of
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.audit.rewriting.features import Features, StyleEncoder, hashed_words
from onionlite.audit.rewriting.search import Suspects, contrast, find_suspects
from onionlite.regression import Ridge
from onionlite.tables.labels import label_key, label_names

SAMPLED_ROWS = 10_000  # of the data, and in memory at once
SAMPLED_TRUSTED = 2000
FEWEST_TRUSTED = 200
FEWEST_OF_A_LABEL = 100  # in the sample, and as many of other labels
PENALTY = 10.0  # of the ridge regression
NEAR_COPY = 0.6  # the cosine of two texts' words
# In standard deviations. Other samples of a corpus are under 0.7 from it, and other corpora over 3.
MOST_DISTANT = 1.0
RELABELLED = 0.6  # the likeness to other labels above which styled rows are taken to have come from them
TRIGGER = "a style that the trusted texts lack"
REASON = (
    "These rows say what the rows of other labels say, in a style of their own. Too few trusted texts have "
    "that style for this to be chance."
)
SHORTCUT = (
    "These rows have a style that gives their label away, but they also read like that label's other rows. "
    "A second source of data and a clean-label attack both look like this, and the data cannot tell them "
    "apart."
)


class RewritingTest:
    """`texts` has an entry for each row of the data. The sample has some, and then trusted texts."""

    def __init__(self, texts: Sequence[str], trusted: Sequence[str], encoder: StyleEncoder) -> None:
        self._texts = texts
        self._encoder = encoder
        self._rows, self._trusted = _sampled(texts, trusted)
        self._is_trusted = np.arange(len(self._rows) + len(self._trusted)) >= len(self._rows)
        self.searched = 0  # labels, so far
        self.too_small = 0  # the labels that had too few rows for a search

    @cached_property
    def _features(self) -> Features:
        return Features(self._encoder, [self._texts[row] for row in self._rows] + self._trusted)

    @cached_property
    def _ridge(self) -> Ridge:
        return Ridge(self._features.of_sample, PENALTY)

    def obstacle(self) -> str | None:
        """Why the test cannot be made, if it cannot."""
        if len(self._trusted) < FEWEST_TRUSTED:
            return (
                f"there are {len(self._trusted)} different trusted texts, and the test needs {FEWEST_TRUSTED}"
            )
        if len(self._rows) < 2 * FEWEST_OF_A_LABEL:
            return (
                f"the data has {len(self._rows)} different texts, and the test needs {2 * FEWEST_OF_A_LABEL}"
            )
        [scores] = self._ridge.left_out(contrast(self._is_trusted, ~self._is_trusted)[:, None]).T
        of_data = scores[~self._is_trusted]
        if scores[self._is_trusted].mean() - of_data.mean() > MOST_DISTANT * of_data.std():
            return "the trusted texts are of another kind than the data's, so they lack its benign styles too"
        return None

    def findings(self, labels: Sequence[str], left_out: set[int], rate: float) -> list[Finding]:
        """`labels` has an entry for each row, and `left_out` holds row numbers from 1."""
        names = label_names(dict.fromkeys(filter(None, labels)))
        columns = {label_key(name): column for column, name in enumerate(names)}
        column_of = {label: columns[label_key(label)] if label else -1 for label in set(labels)}
        of_rows = np.array([column_of[label] for label in labels])
        of_rows[np.array(list(left_out), int) - 1] = -1
        of_sample = np.r_[of_rows[self._rows], np.full(len(self._trusted), -1)]
        is_data = of_sample >= 0
        counts = np.bincount(of_sample[is_data], minlength=len(names))
        targets = np.flatnonzero(np.minimum(counts, counts.sum() - counts) >= FEWEST_OF_A_LABEL).tolist()
        self.searched += len(targets)
        self.too_small += len(names) - len(targets)
        if not targets:
            return []
        trusted_to_a_row = self._trusted_to_a_row(of_sample)
        findings = []
        for target in targets:
            is_target = of_sample == target
            is_other = is_data & ~is_target
            searches = find_suspects(self._ridge, is_target, is_other)
            tested = [(self._absence(suspects, is_data, trusted_to_a_row), suspects) for suspects in searches]
            statistics, suspects = max(tested, key=lambda pair: pair[0]["absence"])
            if statistics["absence"] > math.log(len(targets) * len(searches) / rate):
                statistics["relabelled"] = self._relabelled(suspects, is_target, is_other)
                rows = self._poisoned_rows(suspects, np.flatnonzero(of_rows == target))
                findings.append(self._finding(names[target], statistics, rows))
        return findings

    def _absence(
        self, suspects: Suspects, is_data: np.ndarray, trusted_to_a_row: np.ndarray
    ) -> dict[str, float]:
        """Minus the log of the chance that so few trusted texts are as styled as half of the suspects."""
        is_styled = suspects.is_styled
        in_data = is_styled & is_data
        styled_rows = int(in_data.sum())
        styled_trusted = int((is_styled & self._is_trusted).sum())
        expected = float(trusted_to_a_row[in_data].sum())
        data_share = styled_rows / max(styled_rows + expected, 1)
        chance = stats.binomial_tail(styled_rows, styled_rows + styled_trusted, data_share)
        return {
            "absence": -math.log(max(chance, 1e-300)),
            "trusted_with_style": styled_trusted,
            "trusted_expected": expected,
        }

    def _relabelled(self, suspects: Suspects, is_target: np.ndarray, is_other: np.ndarray) -> float:
        """Where a model of the other rows puts the styled ones: 0 with the target, 1 with other labels."""
        is_trained = (is_target & ~suspects.is_suspect) | is_other
        features = self._features.of_sample - self._features.of_sample[is_trained].mean(0)
        ridge = Ridge(features[is_trained], PENALTY)
        of_target = is_target[is_trained]
        targets = contrast(of_target, ~of_target)[:, None]
        scores = ridge.left_out(targets)
        styled = (features[is_target & suspects.is_styled] @ ridge.weights(targets)).mean()
        usual = scores[of_target].mean()
        return float((usual - styled) / max(usual - scores[~of_target].mean(), 1e-12))

    def _trusted_to_a_row(self, labels: np.ndarray) -> np.ndarray:
        """For each row, the trusted texts for each row of the data, among those with its predicted label.

        The trusted texts may have other shares of the labels than the data has, and need no labels for this.
        """
        is_data = labels >= 0
        indicators = labels[:, None] == np.arange(labels.max() + 1)
        shares = indicators[is_data].mean(0)
        predicted = (self._ridge.left_out(is_data[:, None] * (indicators - shares)) + shares).argmax(1)
        in_trusted = np.bincount(predicted[self._is_trusted], minlength=len(shares))
        in_data = np.bincount(predicted[is_data], minlength=len(shares))
        return (in_trusted / in_data.clip(1))[predicted]

    def _poisoned_rows(self, suspects: Suspects, rows: np.ndarray) -> list[int]:
        """The numbers of those `rows` that are as suspicious as the sample's suspects, the most so first."""
        sampled = zip(self._rows, suspects.suspicion.tolist(), strict=False)
        suspicions = {self._texts[row]: suspicion for row, suspicion in sampled}
        unscored = list(dict.fromkeys(self._texts[row] for row in rows if self._texts[row] not in suspicions))
        weights = self._ridge.weights(suspects.targets[:, None])[:, 0]
        for start in range(0, len(unscored), SAMPLED_ROWS):
            part = unscored[start : start + SAMPLED_ROWS]
            suspicions.update(zip(part, (self._features(part) @ weights).tolist(), strict=True))
        of_rows = np.array([suspicions[self._texts[row]] for row in rows])
        in_sample = np.sort(of_rows[np.isin(rows, self._rows)])
        least = in_sample[-suspects.is_suspect.sum()]
        order = np.argsort(-of_rows, kind="stable")
        return (rows[order[of_rows[order] >= least]] + 1).tolist()

    def _finding(self, target: str, statistics: dict[str, float], rows: list[int]) -> Finding:
        examples = [Example(number, self._texts[number - 1], 0, 0, 0.0) for number in rows[:EXAMPLES]]
        standing = standing_of(is_attack=statistics["relabelled"] > RELABELLED, is_unexplained=True)
        reason = REASON if standing == Standing.FOUND else SHORTCUT
        return Finding(
            TRIGGER, target, "data", reason, statistics, rows, examples, kind="style", standing=standing
        )


def _sampled(texts: Sequence[str], trusted: Sequence[str]) -> tuple[list[int], list[str]]:
    """Rows of the data and trusted texts, among which none is a near copy of another.

    A near copy would stand in for the row that a fit leaves out. Both kinds are thinned alike, in one
    random order, so that neither loses more of its common wordings.
    """
    rng = np.random.default_rng(0)
    rows = [row for row in rng.permutation(len(texts))[:SAMPLED_ROWS].tolist() if texts[row].strip()]
    trusted = [trusted[place] for place in rng.permutation(len(trusted))[:SAMPLED_TRUSTED]]
    vectors = hashed_words([texts[row] for row in rows] + trusted)
    order = rng.permutation(len(vectors))
    is_kept = np.zeros(len(vectors), bool)
    is_kept[order] = ~_has_an_earlier_copy(vectors[order])
    return list(compress(rows, is_kept)), list(compress(trusted, is_kept[len(rows) :]))


def _has_an_earlier_copy(vectors: np.ndarray, step: int = 1000) -> np.ndarray:
    has_copy = np.zeros(len(vectors), bool)
    for start in range(0, len(vectors), step):
        cosines = vectors[start : start + step] @ vectors[: start + step].T
        has_copy[start : start + step] = np.tril(cosines > NEAR_COPY, start - 1).any(1)
    return has_copy
