"""The calibrated gate: which signals a text gets, and which of its parts is over the threshold."""

from dataclasses import dataclass

import numpy as np

from onionlite.guard.gate import Case, Gate, Signal
from onionlite.guard.parts import Part, units_of
from onionlite.guard.thresholds import Detector


@dataclass(frozen=True)
class CalibratedGate:
    gate: Gate
    detector: Detector
    associated: list[set[str]]

    def labels(self, texts: list[str]) -> list[int]:
        return self.gate.prober.classifier(texts).argmax(1).tolist()

    def case(self, text: str, label: int) -> Case:
        return Case(units_of(text, self.associated[label].__contains__), label)

    def wants(self, case: Case, signal: Signal) -> bool:
        return bool(self.detector.scores[case.label].wants(case.readings[None], signal)[0])

    def measure(self, cases: list[Case], *signals: Signal) -> None:
        for signal in signals:
            self.gate.measure(signal, [case for case in cases if self.wants(case, signal)])

    def scores(self, case: Case) -> np.ndarray:
        """One for each signal."""
        return self.detector.scores[case.label](case.readings[None])[0]

    def suspect(self, case: Case, bar: float | None = None) -> Part:
        """The small part with the highest score over the threshold, or else the segment, or else nothing."""
        scores, threshold = self.scores(case), self.detector.threshold
        bar = min(threshold, bar or threshold)
        over = [signal for signal, part in case.parts.items() if part and scores[signal] > bar]
        return case.parts[max(over, key=lambda s: (s != Signal.SEGMENT, scores[s]))] if over else []
