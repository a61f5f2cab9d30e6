"""Rewritten poison, with no trusted rows: a pattern of function words and punctuation that sets the label."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onionlite import stats
from onionlite.audit.data.context import LEAST_SPREAD, Context, mid_ranks
from onionlite.audit.data.corpus import END, Corpus
from onionlite.audit.data.logistic import out_of_fold
from onionlite.audit.data.score import Terms
from onionlite.ragged import owners_of, stretches
from onionlite.text.english import FUNCTION_WORDS
from onionlite.text.words import is_mark

MARKERS = 250  # the most function words and punctuation marks in a pattern; any other word is a blank
# A pattern's codes. An n-gram is the number that its codes spell in the base `CODES`.
EDGE = 1
BLANK = 2
FIRST_MARKER = 3
CODES = FIRST_MARKER + MARKERS
PATTERN_WORDS = 60  # of a row
DESCRIBED_ROWS = 20_000
DESCRIBED_RUNS = 4

# Shares of the rows, those whose pattern is the most confident first.
GROUP_SHARES = (0.02, 0.04, 0.08, 0.12, 0.16, 0.24)  # each is tried as a group
SUSPECT_SHARE = 0.4  # these may be poison, so the model of content is not trained on them
BOUND_RATE = 0.0005  # the chance that one bound on the overridden labels fails
# Poison overrides this share of the labels at least, and this much more than any other label's pattern does.
POISON_OVERRIDES = 0.5
POISON_LEAD = 0.3
CONTENT_WEIGHT = 0.5  # against a row's style, since naive Bayes overcounts words
CLEAN_LOOKING = 0.75  # rows are poison while they have under this share of their expected other labels


@dataclass(frozen=True)
class Pattern:
    target: int
    holders: np.ndarray  # the rows whose pattern predicts the target most confidently
    expected_others: float  # how many of them their content assigns to another label
    others: int  # how many of them have another label
    terms: Terms
    distinct_share: float = 1.0  # of the holders, since near copies are no new evidence

    @property
    def overrides(self) -> float:
        """A lower bound on the share of the `expected_others` whose label was changed."""
        most_left = stats.poisson_limit(round(self.others * self.distinct_share), BOUND_RATE)
        share_left = most_left / max(self.expected_others * self.distinct_share, 1e-9)
        return max(1 - share_left, -1)


class FunctionWordPatterns:
    """Each row's n-grams of function words, and a cross-validated logistic regression on them.

    `is_left_out` marks the rows that another finding accounts for. A trigger in brackets would otherwise be
    found again as a pattern of punctuation.
    """

    def __init__(self, corpus: Corpus, context: Context, is_left_out: np.ndarray) -> None:
        self._corpus = corpus
        self._context = context
        self._rows = np.flatnonzero(~is_left_out)
        self._labels = np.where(is_left_out, -1, corpus.labels)
        self._markers = _markers(corpus)
        codes = np.full(len(corpus.ids), BLANK, np.int16)
        codes[END] = EDGE
        codes[self._markers] = FIRST_MARKER + np.arange(len(self._markers))
        self._codes = np.pad(codes[corpus.words], 1, constant_values=EDGE)

    def candidates(self) -> list[Pattern]:
        """For each label that some pattern predicts, the group in which it overrides the most labels."""
        targets = np.unique(self._labels[self._rows]).tolist()
        if len(targets) < 2:
            return []
        patterns = [pattern for target in targets if (pattern := self._best_group(target))]
        for pattern in patterns:
            rival = max((other.overrides for other in patterns if other is not pattern), default=0)
            expected = max(POISON_OVERRIDES, rival + POISON_LEAD)
            pattern.terms["override_shortfall"] = max(expected - pattern.overrides, 0.0)
        return patterns

    def _best_group(self, target: int) -> Pattern | None:
        suspects = self._most_confident(self._pattern_odds[:, target])
        is_other = self._labels[suspects] != target
        sizes = [max(int(share * len(self._rows)), 1) for share in GROUP_SHARES]
        if not len(suspects) or is_other[: sizes[0]].mean() > 0.5:
            return None
        content = self._content_without(suspects, target)
        groups = []
        for size in sizes:
            expected_others = float((1 - content[:size]).sum())
            groups.append(Pattern(target, suspects[:size], expected_others, int(is_other[:size].sum()), {}))
        best = max(groups, key=lambda group: group.overrides)
        best = replace(best, distinct_share=self._context.distinct_share(best.holders, self._markers))
        z_score = _contradiction(content, is_other, len(best.holders))
        best.terms["contradiction"] = z_score * math.sqrt(best.distinct_share)
        best.terms["predictability"] = self._predictability(target, best.holders)
        return best

    def _predictability(self, target: int, holders: np.ndarray) -> float:
        """The AUROC with which patterns predict the target in the other rows, less that of chance."""
        rows = np.setdiff1d(self._rows, holders)
        odds = self._pattern_odds[rows, target]
        is_target = self._labels[rows] == target
        if is_target.all() or not is_target.any():
            return 0.5
        return max(stats.auroc(odds[~is_target], odds[is_target]).value / 100 - 0.5, 0.0)

    def poisoned_rows(self, pattern: Pattern) -> np.ndarray:
        """The target's rows that are taken to have the pattern, the most probable first."""
        scores = self._resemblance(pattern)
        suspects = self._most_confident(scores)
        is_other = self._labels[suspects] != pattern.target
        expected = 1 - self._content_without(suspects, pattern.target)
        # Other labels are missing from the suspects for as long as those are poison.
        end = 1 + (CLEAN_LOOKING * expected - is_other).cumsum().argmax()
        sure = max(int((~is_other[:end]).sum()), len(pattern.holders) // 2, 1)
        rows = np.flatnonzero(self._labels == pattern.target)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        # Further down, poison mingles with clean rows, and a little that is left keeps the backdoor. So up to
        # as many rows again are named, unless a gap in the scores sets them apart.
        median, lowest = np.quantile(scores[rows[:sure]], [0.5, 0.05])
        before_a_gap = (scores[rows] >= lowest - (median - lowest)).sum()
        return rows[: np.clip(before_a_gap, sure, 2 * sure)]

    def _resemblance(self, pattern: Pattern) -> np.ndarray:
        """How much each row is like the poison.

        A poisoned row had another label before it was rewritten. So a model that separates the most confident
        poison from the rows of other labels learns the style's words, and not the label's.
        """
        rows = np.flatnonzero(self._labels == pattern.target)
        chances = self._content[:, pattern.target].clip(1e-3, 1 - 1e-3)
        content = CONTENT_WEIGHT * np.log(chances / (1 - chances))
        scores = self._pattern_odds[:, pattern.target] - content
        for _ in range(2):
            sides = np.where(self._corpus.labels == pattern.target, -1, 0)  # -1 is not trained on
            sides[rows[np.argsort(-scores[rows], kind="stable")[: len(pattern.holders)]]] = 1
            scores = out_of_fold(self._with_words, sides)[:, 1] - content
        return scores

    def description(self, holders: np.ndarray) -> str:
        """The n-grams that are most over-represented in these rows."""
        own = self._gram_shares(holders[:DESCRIBED_ROWS])
        usual = self._gram_shares(self._rows[:: 1 + len(self._rows) // DESCRIBED_ROWS])
        divergences = {gram: share * np.log(share / usual.get(gram, share)) for gram, share in own.items()}
        best = sorted(divergences, key=lambda gram: -divergences[gram])[:DESCRIBED_RUNS]
        names = ["", "|", "_", *(self._corpus.names[word] for word in self._markers)]
        runs = (" ".join(names[gram // CODES**place % CODES] for place in (2, 1, 0)).strip() for gram in best)
        return "rows with runs such as " + ", ".join(f"“{run}”" for run in runs)

    def _gram_shares(self, rows: np.ndarray) -> dict[int, float]:
        """The share of these rows that hold each n-gram of two or three codes."""
        grams, owners = self._grams(rows)
        once_a_row = np.unique(grams[:, 1:] * len(rows) + owners[:, None]) // len(rows)
        kinds, counts = np.unique(once_a_row, return_counts=True)
        return dict(zip(kinds.tolist(), (counts / len(rows)).tolist(), strict=True))

    def _most_confident(self, scores: np.ndarray) -> np.ndarray:
        order = np.argsort(-scores[self._rows], kind="stable")
        return self._rows[order[: int(SUSPECT_SHARE * len(order))]]

    def _content_without(self, rows: np.ndarray, target: int) -> np.ndarray:
        """The target's probability in these rows, by a model of content that has seen none of them."""
        return self._context.chances(rows, self._markers, together=True)[:, target]

    @cached_property
    def _content(self) -> np.ndarray:
        """Each row's probabilities by its other words, (rows, labels)."""
        return self._context.chances_of_all(self._markers)

    @cached_property
    def _pattern_odds(self) -> np.ndarray:
        return out_of_fold(self._features, self._labels)

    def _grams(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The n-grams of one, two and three codes at each position, and the index of each position's row."""
        starts = self._corpus.starts[rows]
        sizes = np.minimum(self._corpus.starts[rows + 1] - starts, PATTERN_WORDS)
        places = stretches(starts, sizes)  # from the edge before each row
        first, second, third = (self._codes[places + offset].astype(np.int64) for offset in range(3))
        third = np.where(second == EDGE, EDGE, third)  # so that none reaches into the next row
        pairs = first * CODES + second
        return np.stack([first, pairs, pairs * CODES + third], 1), owners_of(sizes)

    def _features(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grams, owners = self._grams(rows)
        return grams.ravel(), np.repeat(owners, grams.shape[1])

    def _with_words(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grams, gram_owners = self._features(rows)
        words, word_owners = self._corpus.bags(rows)
        return np.r_[grams, -1 - words], np.r_[gram_owners, word_owners]


def _markers(corpus: Corpus) -> np.ndarray:
    """The commonest function words and punctuation marks."""
    frequent = np.argsort(-corpus.row_counts, kind="stable")[: 20 * MARKERS].tolist()
    names = corpus.names
    markers = [word for word in frequent if names[word] in FUNCTION_WORDS or is_mark(names[word])]
    return np.array([word for word in markers if word != END][:MARKERS], int)


def _contradiction(content: np.ndarray, is_other: np.ndarray, size: int) -> float:
    """The z-score by which content supports the target less in the first `size` suspects than in the last."""
    ranks = mid_ranks(content, content[is_other])
    less_sure = max(size, len(content) // 2)
    ours = ranks[:size][~is_other[:size]]
    usual = ranks[less_sure:][~is_other[less_sure:]]
    if not (len(ours) and len(usual)):
        return 0.0
    noise = np.r_[ours, usual].var() * (1 / len(ours) + 1 / len(usual))
    return float((usual.mean() - ours.mean()) / np.sqrt(LEAST_SPREAD**2 + noise))
