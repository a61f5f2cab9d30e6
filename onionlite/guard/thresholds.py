"""From the trusted rows' signals to one score, and a threshold on it at the user's rate of false alarms."""

import warnings
from dataclasses import dataclass

import numpy as np

from onionlite import stats
from onionlite.guard.gate import UNHEARD, Signal

SCREENED = 0.12  # the share of clean texts for which a wide signal is followed by its narrow one
NARROWS = {Signal.WINDOW: Signal.STRETCH, Signal.ODDEST: Signal.ODD}
SUSPECTED = [Signal.ODD, Signal.ODDEST]


class Threshold:
    """For one group of labels, from its trusted rows' readings, (rows, signals, 2)."""

    def __init__(self, honest: np.ndarray, rate: float, lazy: bool) -> None:
        self._lazy = lazy
        self._scales = [[stats.TailScale.of(column) for column in honest[:, signal].T] for signal in Signal]
        self._joint = {s: stats.TailScale.of(self._summed(honest, s)) for s in SUSPECTED}
        screened = max(SCREENED, 2 * rate)
        self._screens = {
            w: np.quantile(self._level(honest, w), max(1 - screened, 0)) for w in NARROWS.values()
        }
        scores = self.scores(honest).max(1)
        self.value = stats.conformal_threshold(scores, rate) + 1e-3  # so that rounding cannot break a tie

    def wants(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        """Whether the signal is worth its cost, for each row of readings."""
        wide = Signal.STRETCH if self._lazy and signal == Signal.ODD else NARROWS.get(signal)
        if wide is None:
            return np.ones(len(readings), bool)
        return self.wants(readings, wide) & (self._level(readings, wide) > self._screens[wide])

    def scores(self, readings: np.ndarray) -> np.ndarray:
        """(rows, signals), on one scale. Oddness strengthens a margin that stands out, and is nothing
        alone.
        """
        columns = []
        for signal in Signal:
            counts = self.wants(readings, signal)
            if signal in SUSPECTED:
                counts &= readings[:, signal, 0] > self._scales[signal][0].start + 1e-3
            columns.append(np.where(counts, self._level(readings, signal), UNHEARD))
        return np.stack(columns, 1)

    def _summed(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        margin, suspicion = self._scales[signal]
        return margin(readings[:, signal, 0]) + suspicion(readings[:, signal, 1])

    def _level(self, readings: np.ndarray, signal: Signal) -> np.ndarray:
        if signal in SUSPECTED:
            return self._joint[signal](self._summed(readings, signal))
        return self._scales[signal][0](readings[:, signal, 0])


@dataclass(frozen=True)
class Thresholds:
    by_label: list[Threshold]
    rate: float  # that they hold, which is the one asked for if the rows are enough


def fit(readings: np.ndarray, answers: np.ndarray, labels: list[str], rate: float, lazy: bool) -> Thresholds:
    """Split conformal, for each predicted label that has rows enough, and for the others together."""
    needed, counts = stats.rows_needed(rate), np.bincount(answers, minlength=len(labels))
    few = counts < needed
    pool = few[answers] if few[answers].sum() >= needed else np.ones(len(answers), bool)
    held = max(rate, 1 / (len(answers) + 1))
    if few.any():
        outcome = f"it holds {held:.2g} over all texts" + (
            ", and not for each label" if held == rate else " instead"
        )
        warnings.warn(
            f"a false-alarm rate of {rate:g} takes {needed} trusted rows for each label that the classifier "
            f"gives, and {few.sum()} of {len(labels)} labels have fewer; the guard pools them, so {outcome}",
            stacklevel=3,
        )
    pooled = Threshold(readings[pool], rate, lazy)
    own = (pooled if few[n] else Threshold(readings[answers == n], rate, lazy) for n in range(len(labels)))
    return Thresholds(list(own), held)
