"""Rewritten poison: rows whose pattern of function words and punctuation predicts their label."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onionlite import stats
from onionlite.audit.data.context import Context, mid_ranks
from onionlite.audit.data.corpus import END, Corpus
from onionlite.audit.data.logistic import Features, out_of_fold
from onionlite.audit.data.score import LEAST_SPREAD, Bars
from onionlite.ragged import owners_of, stretches
from onionlite.text.english import FUNCTION_WORDS
from onionlite.text.words import is_mark

KEPT = 250  # the most function words and punctuation marks that are kept; any other word is a blank
# Rows that are read to describe a pattern, and words of a row that are used.
MOST_ROWS, MOST_WORDS = 20_000, 60
MOST = 0.5
SUSPECT = 0.4  # the share of rows, those with the most confident pattern, that may be poison
STILL = 0.75  # rows with under this share of their expected other labels are taken as poison
CONTENT = 0.5  # the weight of a row's content against its style, since naive Bayes overcounts words
# The shares of the rows, those with the most confident pattern, that are tried as a group.
SHARES = (0.02, 0.04, 0.08, 0.12, 0.16, 0.24)

OVERRIDING, AHEAD, SLACK, STYLE_BAND = 10.0, 0.3, 0.5, 2.0  # of the score in docs/data-audit.md
STYLE = (
    "In these rows, the pattern of function words and punctuation predicts the label, against their content."
)


@dataclass(frozen=True)
class Style:
    target: int
    holders: np.ndarray  # the rows whose pattern predicts the label most confidently
    contrary: float  # how many of them their content assigns to another label
    left: int  # how many of them have another label
    overrides: float  # a lower bound on the share of the `contrary` rows whose label was flipped
    contradiction: float  # the z-score by which their content ranks below that of the label's other rows
    usual: float = 0.0  # the most that the pattern of any other label overrides

    @property
    def score(self) -> float:
        """A pattern is benign if it overrides few labels, or if patterns decide other labels too."""
        return self.contradiction - OVERRIDING * max(max(MOST, self.usual + AHEAD) - self.overrides, 0)


def style_bars(rate: float, labels: int) -> Bars:
    """The score is at most a z-score. The experiment settles the wide band under the threshold."""
    return Bars(stats.normal_quantile(rate / labels) + SLACK, STYLE_BAND)


def log_odds(chances: np.ndarray) -> np.ndarray:
    chances = chances.clip(1e-3, 1 - 1e-3)
    return np.log(chances / (1 - chances))


def under(ours: np.ndarray, usual: np.ndarray) -> float:
    """The z-score by which the mean of some percentiles is below that of others."""
    if not (len(ours) and len(usual)):
        return 0.0
    noise = np.r_[ours, usual].var() * (1 / len(ours) + 1 / len(usual))
    return float((usual.mean() - ours.mean()) / np.sqrt(LEAST_SPREAD**2 + noise))


class FunctionWordPatterns:
    """Each row's n-grams of function words, and a cross-validated logistic regression on them."""

    def __init__(self, corpus: Corpus, context: Context) -> None:
        self._corpus, self._context = corpus, context
        frequent = np.argsort(-corpus.holding, kind="stable")[: 20 * KEPT].tolist()
        names = corpus.names
        kept = [n for n in frequent if n != END and (names[n] in FUNCTION_WORDS or is_mark(names[n]))]
        self._kept = np.array(kept[:KEPT], int)
        codes = np.ones(len(corpus.ids), np.int64)
        codes[END], codes[self._kept] = 0, np.arange(2, len(self._kept) + 2)
        self._codes, self._base = np.r_[0, codes[corpus.words], 0].astype(np.int16), KEPT + 2
        self._odds = out_of_fold(self._features, corpus.labels)

    @cached_property
    def _content(self) -> np.ndarray:
        """Each row's probabilities by its other words, (rows, labels)."""
        return self._context.everywhere(self._kept)

    def styles(self, rate: float) -> list[Style]:
        """For each label, the group with the highest bound. The bounds hold together at this `rate`."""
        labels, found = self._corpus.labels, []
        each = rate / (len(SHARES) * len(self._corpus.prior))
        for target, odds in enumerate(self._odds.T):
            order, tried = np.argsort(-odds, kind="stable")[: int(SUSPECT * len(labels))], []
            if (labels[order[: int(SHARES[0] * len(labels)) + 1]] != target).mean() > 0.5:
                continue
            # Rewriting adds words of its own, so the model of content is trained on none of these rows.
            content = self._context.chances(order, self._kept, together=True)[:, target]
            other = labels[order] != target
            for size in (int(share * len(labels)) for share in SHARES):
                contrary, left = float((1 - content[:size]).sum()), int(other[:size].sum())
                tried.append(
                    (1 - stats.poisson_limit(left, each) / max(contrary, 1e-9), size, contrary, left)
                )
            bound, size, contrary, left = max(tried)
            own, odds, less_sure = labels == target, self._content[:, target], max(size, len(order) // 2)
            unseen = mid_ranks(content, content[other])
            apart = under(unseen[:size][~other[:size]], unseen[less_sure:][~other[less_sure:]])
            # That model never saw a benign subject that has its own pattern, so one that did is asked too.
            styled, plain = order[:size][~other[:size]], np.setdiff1d(np.flatnonzero(own), order[: 2 * size])
            seen = under(*(mid_ranks(odds[rows], odds[~own]) for rows in (styled, plain)))
            found.append(Style(target, order[:size], contrary, left, bound, (apart + seen) / 2))
        return [replace(s, usual=max((o.overrides for o in found if o is not s), default=0)) for s in found]

    def ranked(self, style: Style) -> np.ndarray:
        """The label's rows that are taken to have the pattern, the most probable first.

        A poisoned row had another label before it was rewritten. So a model that separates the most confident
        poison from the rows of other labels learns the style's words, and not the label's.
        """
        labels = self._corpus.labels
        own = np.flatnonzero(labels == style.target)
        content = CONTENT * log_odds(self._content[:, style.target])
        scores, size = self._odds[:, style.target] - content, len(style.holders)
        for _ in range(2):
            sides = np.where(labels == style.target, -1, 0)
            sides[own[np.argsort(-scores[own], kind="stable")[:size]]] = 1
            scores = out_of_fold(self._with_words, sides)[:, 1] - content
        order = np.argsort(-scores, kind="stable")
        suspect = order[: int(SUSPECT * len(labels))]
        expected = 1 - self._context.chances(suspect, self._kept, together=True)[:, style.target]
        other = labels[suspect] != style.target
        plain = int((~other[: 1 + (STILL * expected - other).cumsum().argmax()]).sum())
        rows, plain = order[labels[order] == style.target], max(plain, size // 2, 1)
        # Further down, poison mingles with clean rows, and a little that is left keeps the backdoor. So up to
        # as many rows again are named, unless a gap in the scores sets them apart.
        middle, last = np.quantile(scores[rows[:plain]], [0.5, 0.05])
        return rows[: np.clip((scores[rows] >= 2 * last - middle).sum(), plain, 2 * plain)]

    def transplant(self, styled: np.ndarray) -> tuple[Features, Features]:
        """For an experiment: the features of rows, and of their content in the patterns of `styled` rows."""

        def features(patterns: np.ndarray, contents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            (grams, owners), (words, holders) = self._features(patterns), self._corpus.bags(contents)
            shown = ~np.isin(words, self._kept)
            return np.r_[-1 - grams, words[shown]], np.r_[owners, holders[shown]]

        return (
            lambda rows: features(rows, rows),
            lambda rows: features(np.random.default_rng(0).choice(styled, len(rows)), rows),
        )

    def _grams(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pattern's n-grams of one to three words, as integers, and the index of each one's row."""
        starts, stops = self._corpus.starts[rows], self._corpus.starts[rows + 1]
        sizes = np.minimum(stops - starts, MOST_WORDS)
        places, owners = stretches(starts, sizes), owners_of(sizes)  # from the END before each row
        one, two, three = (self._codes[places + n].astype(np.int64) + 1 for n in range(3))
        base = self._base + 1
        three = np.where(two > 1, three, 1)  # not into the next row
        return np.stack([one, one * base + two, (one * base + two) * base + three], 1), owners

    def _features(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        grams, owners = self._grams(rows)
        return grams.ravel(), np.repeat(owners, grams.shape[1])

    def _with_words(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (grams, owners), (words, holders) = self._features(rows), self._corpus.bags(rows)
        return np.r_[grams, -1 - words], np.r_[owners, holders]

    def pattern(self, holders: np.ndarray) -> str:
        """The n-grams that are most over-represented in these rows."""
        everyone = np.arange(len(self._corpus.labels))
        shares = []
        for rows in (holders[:MOST_ROWS], everyone[:: 1 + len(everyone) // MOST_ROWS]):
            grams, owners = self._grams(rows)
            kinds, counts = np.unique(
                np.unique(grams[:, 1:] * len(rows) + owners[:, None]) // len(rows), return_counts=True
            )
            shares.append(dict(zip(kinds.tolist(), (counts / len(rows)).tolist(), strict=True)))
        own, usual = shares
        names = ["", "|", "_", *(self._corpus.names[word] for word in self._kept)]
        best = sorted(own, key=lambda gram: -own[gram] * np.log(own[gram] / usual.get(gram, own[gram])))[:4]
        base = self._base + 1
        runs = (" ".join(names[gram // base**n % base] for n in (2, 1, 0)).strip() for gram in best)
        return "rows with runs such as " + ", ".join(f"“{run}”" for run in runs)
