"""The gate's signals: how strongly a text's best segment, and its outlier words, flip hosts of other labels.

A host is a clean text of another label, into which a part of the text is inserted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from onionlite.guard.parts import SMALL, Part, halves, segments, spell, top_outliers
from onionlite.probing.probe import Hosts, Prober

UNMEASURED = -1e3  # for a signal that was not measured, far under any margin or suspicion


class Signal(IntEnum):
    SEGMENT = 0  # the strongest of the segments that cover the text
    WINDOW = 1  # the strongest small part of that, in which other words do not dilute a trigger
    OUTLIERS = 2  # the words that GPT-2 finds most out of place, however far apart
    TOP_OUTLIERS = 3  # the two most suspicious of those


@dataclass
class Case:
    """A text, or what is left of one, under the label that the classifier gives it."""

    units: Part
    label: int
    parts: dict[Signal, Part] = field(default_factory=dict)
    # For each signal, its part's margin and mean suspicion.
    readings: np.ndarray = field(default_factory=lambda: np.full((len(Signal), 2), UNMEASURED))


@dataclass(frozen=True)
class Gate:
    prober: Prober
    hosts: list[list[Hosts]]  # for each label. A signal uses the first pair, and the evidence all

    def margins(self, parts: Sequence[tuple[Part, int]]) -> list[float]:
        table = self.prober.margins([(spell(part), self.hosts[label][0]) for part, label in parts])
        return [float(row[label]) for row, (_, label) in zip(table, parts, strict=True)]

    def measure(self, signal: Signal, cases: Sequence[Case]) -> None:
        """Words that the trusted rows associate with the label are left out of every probe."""
        if signal == Signal.SEGMENT:
            kept = ([unit for unit in case.units if not unit.associated] for case in cases)
            self._keep_best(signal, cases, [segments(units) for units in kept])
        elif signal == Signal.WINDOW:
            for case in cases:
                case.parts[signal] = case.parts[Signal.SEGMENT]
                case.readings[signal] = case.readings[Signal.SEGMENT]
            while cases := [case for case in cases if len(case.parts[signal]) > SMALL]:
                self._keep_best(signal, cases, [halves(case.parts[signal]) for case in cases])
        else:
            count = SMALL - 1 if signal == Signal.OUTLIERS else 2
            self._keep_best(signal, cases, [[top_outliers(case.units, count)] for case in cases])
            for case in cases:
                case.readings[signal, 1] = np.mean([unit.suspicion for unit in case.parts[signal]] or [-10])

    def _keep_best(self, signal: Signal, cases: Sequence[Case], options: list[list[Part]]) -> None:
        asked = [(part, case.label) for case, parts in zip(cases, options, strict=True) for part in parts]
        margins = iter(self.margins(asked))
        for case, parts in zip(cases, options, strict=True):
            found = [next(margins) for _ in parts]
            case.parts[signal], case.readings[signal, 0] = parts[int(np.argmax(found))], max(found)
