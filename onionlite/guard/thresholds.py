"""One score from a text's signals, and a split-conformal threshold on it.

The first trusted rows fit the score: they choose the host texts and the associated words, and give the
scales and the distance. Only the others set the threshold. A new clean text is then exchangeable with those
others, so the rate holds however well or badly the score was fitted. The one exception is a label for
which the first rows give too few host texts: its hosts come from all the rows, and the rate is approximate.
"""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from onionlite import stats
from onionlite.guard.probes import SIGNALS, Reading

SEARCHED = 0.1  # the share of clean texts that the screen selects, to be searched for a small trigger
ALIGNED_TAIL = 0.05  # the share of clean texts that lie above zero, for every signal
# A label's estimates are shrunk toward those of all labels, which count as this many rows. A spread is
# estimated from a fifth of the rows, so it needs more help than a quantile does.
POOLED_QUANTILE = 2
POOLED_SPREAD = 10
FEWEST_FITTING = 15  # with fewer fitting rows than this, readings keep their own units
# With fewer fitting rows than this there is no screen. Few benign words are then known to be associated with
# their labels, so whole clean texts move the hosts as far as a triggered text does.
FEWEST_SCREENING = 100
NO_SCORE = -1e9  # of a text for which no signal counts
TIE = 1e-3  # added to the threshold, so that rounding cannot break a tie


def fitting_rows(count: int, rate: float) -> int:
    """How many of the trusted rows fit the score: half, but none that the threshold needs."""
    return max(min(count // 2, count - stats.rows_needed(rate)), 0)


class ReadingScale:
    """Puts a reading on the scale that all signals share.

    It is standardised among the clean texts of its label. The far tail of the result is then aligned with
    the other signals', since otherwise the one with the heaviest tail would use up all the false alarms.
    """

    def __init__(self, clean: np.ndarray, labels: np.ndarray, label_count: int) -> None:
        self._starts = np.zeros(label_count)
        self._spreads = np.ones(label_count)
        self._tail = stats.TailScale(0, 1)
        if len(clean) < FEWEST_FITTING:
            return
        pooled = stats.TailScale.of(clean)
        for label in range(label_count):
            rows = clean[labels == label]
            own = stats.TailScale.of(rows) if len(rows) else pooled
            self._starts[label] = np.average([pooled.start, own.start], weights=[POOLED_QUANTILE, len(rows)])
            self._spreads[label] = np.average([pooled.spread, own.spread], weights=[POOLED_SPREAD, len(rows)])
        self._tail = stats.TailScale.of(self._standardised(clean, labels), ALIGNED_TAIL)

    def __call__(self, readings: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._tail(self._standardised(readings, labels))

    def _standardised(self, readings: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (readings - self._starts[labels]) / self._spreads[labels]


class Detector:
    """`clean` has each reading of each trusted row, and `labels` their predicted labels.

    The first `fitting` rows were used to fit the readings, so they never set the threshold.
    """

    def __init__(
        self,
        clean: Mapping[str, Sequence[float]],
        labels: np.ndarray,
        label_count: int,
        fitting: int,
        rate: float,
        signals: Sequence[str] = SIGNALS,
        searched: float = SEARCHED,
    ) -> None:
        self.signals = [signal for signal in signals if signal in clean]
        # A calibration of version 3 or earlier has no reading of whole passages.
        self.screen = Reading.PASSAGE if Reading.PASSAGE in clean else Reading.SEGMENT
        fitting_count = max(fitting, fitting_rows(len(labels), rate))
        columns = {name: np.array(clean[name]) for name in [self.screen, *self.signals]}
        self._scales = {
            name: ReadingScale(column[:fitting_count], labels[:fitting_count], label_count)
            for name, column in columns.items()
        }
        self._cut = -np.inf
        searched = max(searched, 2 * rate)
        if fitting_count >= FEWEST_SCREENING and searched < 1:
            levels = self._scales[self.screen](columns[self.screen][:fitting_count], labels[:fitting_count])
            self._cut = np.quantile(levels, 1 - searched)
        scores = [
            self.score({name: column[row] for name, column in columns.items()}, labels[row])
            for row in range(fitting_count, len(labels))
        ]
        self.threshold = stats.conformal_threshold(scores, rate) + TIE
        self.rate = max(rate, 1 / (len(scores) + 1))  # which is the one asked for, if the rows are enough
        if self.rate > rate + 1e-9:
            warnings.warn(
                f"a false-alarm rate of {rate:g} takes {stats.rows_needed(rate)} trusted rows to set the "
                f"threshold, and there are {len(scores)}, so the guard holds {self.rate:.2g} instead",
                stacklevel=3,
            )

    def level(self, name: str, reading: float, label: int) -> float:
        return float(self._scales[name](np.array(reading), np.array(label)))

    def needs_search(self, readings: Mapping[str, float], label: int) -> bool:
        return bool(self.level(self.screen, readings[self.screen], label) > self._cut)

    def levels(self, readings: Mapping[str, float], label: int) -> dict[str, float]:
        """Of the signals that count for this text. The probes count only if the screen selects it."""
        is_searched = self.needs_search(readings, label)
        counted = [signal for signal in self.signals if is_searched or signal == Reading.DISTANCE]
        return {signal: self.level(signal, readings[signal], label) for signal in counted}

    def score(self, readings: Mapping[str, float], label: int) -> float:
        return max(self.levels(readings, label).values(), default=NO_SCORE)

    def fired(self, readings: Mapping[str, float], label: int) -> str | None:
        """The signal that is furthest above the threshold, if one is above it."""
        levels = self.levels(readings, label)
        above = [signal for signal, level in levels.items() if level > self.threshold]
        return max(above, key=levels.__getitem__, default=None)
