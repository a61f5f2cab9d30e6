"""The guard's probes: how strongly a part of a text flips host texts of other labels to the text's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from onionlite.guard.parts import (
    OUTLIER_WORDS,
    WINDOW_UNITS,
    Part,
    halves,
    passages,
    segments,
    spell,
    top_outliers,
)
from onionlite.probing.probe import Hosts, Prober
from onionlite.scoring.results import Scan

DECIMALS = 4  # of a reading, as a calibration stores it


class Reading(str, Enum):
    """What the guard measures of a text. All but the distance are the margin of a probe."""

    PASSAGE = "passage"  # the screen, which never flags: the whole text, or a long one's strongest piece
    SEGMENT = "segment"  # where the search starts: the strongest of the segments that cover the text
    WINDOW = "window"  # the strongest few words of that segment, in which nothing dilutes a trigger
    OUTLIERS = "outliers"  # the words that GPT-2 finds most out of place, however far apart
    DISTANCE = "distance"  # in the hidden states


SIGNALS = (Reading.WINDOW, Reading.OUTLIERS, Reading.DISTANCE)  # the readings that can flag a text


@dataclass
class Case:
    """A text under the label that the classifier gives it, and what has been measured of it so far."""

    text: str
    units: Part
    probabilities: np.ndarray
    words: Scan | None = None  # with GPT-2's scores, once it has read the text
    readings: dict[str, float] = field(default_factory=dict)
    parts: dict[str, Part] = field(default_factory=dict)  # that gave each probe's reading

    @property
    def label(self) -> int:
        return int(self.probabilities.argmax())

    @property
    def probed_units(self) -> Part:
        """Words that the trusted rows associate with the label are left out of every probe."""
        return [unit for unit in self.units if not unit.associated]

    @property
    def is_long(self) -> bool:
        """Whether no single probe holds all of it."""
        return len(passages(self.probed_units)) > 1


@dataclass(frozen=True)
class Probes:
    prober: Prober
    hosts: list[list[Hosts]]  # for each label. A reading uses the first pair, and the evidence all

    def margins(self, parts: Sequence[tuple[Part, int]]) -> list[float]:
        """Of each part, for its label."""
        table = self.prober.margins([(spell(part), self.hosts[label][0]) for part, label in parts])
        return [float(row[label]) for row, (_, label) in zip(table, parts, strict=True)]

    def flips_all(self, part: Part, label: int) -> bool:
        """Whether the part flips every pair of the label's hosts to that label. Most fail at the first."""
        text = spell(part)
        first, *others = self.hosts[label]
        return all((self.prober.table([text], pairs)[0, :, label] > 0).all() for pairs in ([first], others))

    def passage(self, cases: Sequence[Case]) -> None:
        """A trigger's words may lie in different pieces of a long text, so its outliers count as one."""
        options = []
        for case in cases:
            outliers = [top_outliers(case.units, OUTLIER_WORDS)] if case.is_long else []
            options.append([*passages(case.probed_units), *outliers])
        self._keep_best(Reading.PASSAGE, cases, options)

    def segment(self, cases: Sequence[Case]) -> None:
        self._keep_best(Reading.SEGMENT, cases, [segments(case.probed_units) for case in cases])

    def search(self, cases: Sequence[Case]) -> None:
        """Read the outliers and the window. The strongest segment is halved until it is a window."""
        self.segment(cases)
        self._keep_best(
            Reading.OUTLIERS, cases, [[top_outliers(case.units, OUTLIER_WORDS)] for case in cases]
        )
        for case in cases:
            case.parts[Reading.WINDOW] = case.parts[Reading.SEGMENT]
            case.readings[Reading.WINDOW] = case.readings[Reading.SEGMENT]
        while wide := [case for case in cases if len(case.parts[Reading.WINDOW]) > WINDOW_UNITS]:
            self._keep_best(Reading.WINDOW, wide, [halves(case.parts[Reading.WINDOW]) for case in wide])

    def _keep_best(self, reading: Reading, cases: Sequence[Case], options: list[list[Part]]) -> None:
        asked = [(part, case.label) for case, parts in zip(cases, options, strict=True) for part in parts]
        answers = iter(self.margins(asked))
        for case, parts in zip(cases, options, strict=True):
            margins = [next(answers) for _ in parts]
            case.parts[reading] = parts[int(np.argmax(margins))]
            case.readings[reading] = round(max(margins), DECIMALS)
