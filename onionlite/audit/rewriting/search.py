"""The rows of one label that say what other labels' rows say, in a style of their own.

Two linear scores are fitted in turn, and each row is left out of the fit that scores it:

    style     tells the suspects from the rows of other labels, which is what they were before the rewriting
    content   tells the label's remaining rows from the rows of other labels

The next suspects are the label's rows with the most style and the least content.
"""

from dataclasses import dataclass

import numpy as np

from onionlite.regression import Ridge

ROUNDS = 20  # with a fixed number of suspects, and then as many in which that number is estimated
FIRST_SHARE = 0.3  # of the label's rows. It is large, so that some poison is among the first suspects
LEAST_SHARE = 0.03
MOST_SHARE = 0.5
CONTENT_WEIGHT = 1.5  # against the style, once the style is known
FLAGGED_SHARE = 0.02  # of the rows of other labels, whose style is as marked as a flagged row's
FAR = 0.75  # beyond the cut, in units of its distance from the median
POISON_TO_A_FLAG = 1.63  # in the published styles, which rewrite many rows only lightly


@dataclass(frozen=True)
class Suspects:
    """The arrays have an entry for each row."""

    is_suspect: np.ndarray
    style: np.ndarray  # without the part that the content explains
    suspicion: np.ndarray
    targets: np.ndarray  # of the regression whose prediction is the suspicion

    @property
    def is_styled(self) -> np.ndarray:
        """Whether a row has as much of the style as half of the suspects have."""
        return self.style > np.median(self.style[self.is_suspect])


def find_suspects(ridge: Ridge, is_target: np.ndarray, is_other: np.ndarray) -> list[Suspects]:
    """From two starts, since a mild style leaves rows among the least like their label, and a strong one
    makes them the most like it.

    A row that is neither of the target nor of another label is scored, and no score is fitted to it.
    """
    [content] = ridge.left_out(contrast(is_target, is_other)[:, None]).T
    return [_settled(ridge, start, is_target, is_other) for start in (-content, content)]


def _settled(ridge: Ridge, start: np.ndarray, is_target: np.ndarray, is_other: np.ndarray) -> Suspects:
    is_suspect = _highest(start, is_target, FIRST_SHARE)
    for _ in range(ROUNDS):
        suspects = _scored(ridge, is_suspect, is_target, is_other, 1)
        is_suspect = _highest(suspects.suspicion, is_target, FIRST_SHARE)
    for _ in range(ROUNDS):
        share = _poisoned_share(suspects.style, is_target, is_other)
        is_suspect = _highest(suspects.suspicion, is_target, share)
        suspects = _scored(ridge, is_suspect, is_target, is_other, CONTENT_WEIGHT)
    return suspects


def contrast(is_one: np.ndarray, is_another: np.ndarray) -> np.ndarray:
    """The targets with which a regression tells two groups of rows apart."""
    return is_one / is_one.sum() - is_another / is_another.sum()


def _scored(
    ridge: Ridge, is_suspect: np.ndarray, is_target: np.ndarray, is_other: np.ndarray, content_weight: float
) -> Suspects:
    is_remaining = is_target & ~is_suspect
    is_clean = is_remaining | is_other
    targets = np.column_stack([contrast(is_suspect, is_other), contrast(is_remaining, is_other)])
    scores = ridge.left_out(targets)
    style, content = scores.T
    spreads = np.array([style[is_other].std(), content[is_clean].std()]).clip(1e-12)
    weights = np.array([1, -content_weight]) / spreads
    slope = np.cov(style[is_clean], content[is_clean])[0, 1] / spreads[1] ** 2
    return Suspects(is_suspect, style - slope * content, scores @ weights, targets @ weights)


def _poisoned_share(style: np.ndarray, is_target: np.ndarray, is_other: np.ndarray) -> float:
    """From how many more of the label's rows are flagged than of the others.

    If few of those are far beyond the cut, the style is mild, and more poison lies under the cut.
    """
    median, cut = np.quantile(style[is_other], [0.5, 1 - FLAGGED_SHARE])

    def excess(least: float) -> float:
        return max(float((style[is_target] > least).mean() - (style[is_other] > least).mean()), 1e-9)

    mildness = excess(cut) / excess(cut + FAR * (cut - median))
    share = excess(cut) * np.clip(mildness, 1, POISON_TO_A_FLAG)
    return float(np.clip(share, LEAST_SHARE, MOST_SHARE))


def _highest(scores: np.ndarray, is_target: np.ndarray, share: float) -> np.ndarray:
    return is_target & (scores >= np.quantile(scores[is_target], 1 - share))
