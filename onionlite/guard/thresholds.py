"""One score from a text's signals, and a split-conformal threshold on it.

The first trusted rows shape the score, and only the others set the threshold. A new clean text is then
exchangeable with those others, so the rate holds however well or badly the score was fitted.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from onionlite import stats
from onionlite.guard.gate import UNMEASURED, Signal

SCREENED = 0.12  # the share of clean texts for which a wide signal is followed by its narrow one
NARROWS = {Signal.WINDOW: Signal.SEGMENT, Signal.TOP_OUTLIERS: Signal.OUTLIERS}
SUSPECTED = [Signal.OUTLIERS, Signal.TOP_OUTLIERS]
# A label's estimates are shrunk toward those of all labels, which count as this many rows. A spread is
# estimated from a fifth of the rows, so it needs more help than a quantile does.
POOLED_QUANTILE, POOLED_SPREAD = 2, 10
FEWEST_SHAPING = 15  # with fewer rows than this, margins and suspicions keep their own units


def shaping_rows(count: int, rate: float) -> int:
    """How many of the trusted rows shape the score: half, but none that the threshold needs."""
    return max(min(count // 2, count - stats.rows_needed(rate)), 0)


class Score:
    """For texts of one predicted label. Readings are (rows, signals, 2), and `own` marks that label's."""

    def __init__(self, clean: np.ndarray, own: np.ndarray, rate: float, lazy: bool) -> None:
        count, is_fitted = int(own.sum()), len(clean) >= FEWEST_SHAPING

        def shrunk(estimate: Callable[[np.ndarray], float], values: np.ndarray, pooled: int) -> float:
            return (pooled * estimate(values) + (count and count * estimate(values[own]))) / (pooled + count)

        def scale(values: np.ndarray) -> stats.TailScale:
            if not is_fitted:
                return stats.TailScale(0, 1)
            start = shrunk(lambda part: stats.TailScale.of(part).start, values, POOLED_QUANTILE)
            return stats.TailScale(
                start, shrunk(lambda part: stats.TailScale.of(part).spread, values, POOLED_SPREAD)
            )

        self._lazy, passed = lazy, max(1 - max(SCREENED, 2 * rate), 0)
        self._scales = [[scale(column) for column in clean[:, signal].T] for signal in Signal]
        self._joint = {signal: scale(self._summed(clean, signal)) for signal in SUSPECTED}
        self._screens = dict.fromkeys(NARROWS.values(), -np.inf)
        for wide in NARROWS.values() if is_fitted else ():
            levels = self._level(clean, wide)
            self._screens[wide] = shrunk(lambda part: np.quantile(part, passed), levels, POOLED_QUANTILE)

    def wants(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        """Whether the signal is worth its cost, for each row of readings."""
        wide = Signal.SEGMENT if self._lazy and signal == Signal.OUTLIERS else NARROWS.get(signal)
        if wide is None:
            return np.ones(len(readings), bool)
        return self.wants(readings, wide) & (self._level(readings, wide) > self._screens[wide])

    def __call__(self, readings: np.ndarray) -> np.ndarray:
        """(rows, signals), on one scale. GPT-2's suspicion counts only where the margin stands out too."""
        columns = []
        for signal in Signal:
            counts = self.wants(readings, signal)
            if signal in SUSPECTED:
                counts &= readings[:, signal, 0] > self._scales[signal][0].start + 1e-3
            columns.append(np.where(counts, self._level(readings, signal), UNMEASURED))
        return np.stack(columns, 1)

    def _summed(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        margin, suspicion = self._scales[signal]
        return margin(readings[:, signal, 0]) + suspicion(readings[:, signal, 1])

    def _level(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        if signal in SUSPECTED:
            return self._joint[signal](self._summed(readings, signal))
        return self._scales[signal][0](readings[:, signal, 0])


@dataclass(frozen=True)
class Detector:
    scores: list[Score]  # for each predicted label
    threshold: float
    rate: float  # that it holds over all texts, which is the one asked for if the rows are enough


def fit(
    readings: np.ndarray, answers: np.ndarray, labels: int, shaping: int, rate: float, lazy: bool
) -> Detector:
    """The first `shaping` rows have shaped the readings already, so they never set the threshold."""
    first = max(shaping, shaping_rows(len(answers), rate))
    scores = [Score(readings[:first], answers[:first] == label, rate, lazy) for label in range(labels)]
    readings, answers = readings[first:], answers[first:]
    clean = np.concatenate([score(readings[answers == n]).max(1) for n, score in enumerate(scores)])
    if (held := max(rate, 1 / (len(clean) + 1))) > rate + 1e-9:
        warnings.warn(
            f"a false-alarm rate of {rate:g} takes {stats.rows_needed(rate)} trusted rows to set the "
            f"threshold, and there are {len(clean)}, so the guard holds {held:.2g} instead",
            stacklevel=3,
        )
    # The small step keeps rounding from breaking a tie.
    return Detector(scores, stats.conformal_threshold(clean, rate) + 1e-3, held)
