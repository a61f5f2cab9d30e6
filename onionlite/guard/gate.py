"""The gate: a cheap screen for every text, and a search for a small trigger in those that it selects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.errors import OnionError
from onionlite.guard.distance import CleanStates
from onionlite.guard.parts import scored, units_of
from onionlite.guard.probes import DECIMALS, Case, Probes, Reading
from onionlite.guard.states import StateReader
from onionlite.guard.suspicion import word_scores
from onionlite.guard.thresholds import Detector
from onionlite.scoring.results import Scorer


@dataclass(frozen=True)
class Gate:
    probes: Probes
    detector: Detector
    associated: list[set[str]]  # for each label, the words that the trusted rows associate with it
    scorer: Scorer | None
    states: StateReader
    clean_states: CleanStates | None  # None if the distance is not among the signals

    def measure(self, texts: Sequence[str]) -> list[Case]:
        """Classify and screen each text. Search those that the screen selects or the distance flags."""
        cases = self.classified(texts)
        if self.detector.screen == Reading.PASSAGE:
            self.read_words([case for case in cases if case.is_long])  # whose screen uses their outliers
            self.probes.passage(cases)
        else:
            self.probes.segment(cases)
        # Only the distance can flag a text that the screen does not select. Such a text is searched too, so
        # that the removal has parts to try.
        searched = [
            case
            for case in cases
            if self.detector.needs_search(case.readings, case.label) or self.fired(case)
        ]
        self.read_words(searched)
        self.probes.search(searched)
        return cases

    def fired(self, case: Case) -> str | None:
        return self.detector.fired(case.readings, case.label)

    def classified(self, texts: Sequence[str]) -> list[Case]:
        """The pass that gives the label gives the hidden states too."""
        if self.clean_states is None:
            return [*map(self._case, texts, self.probes.prober.classifier(texts))]
        trace = self.states(texts)
        if trace.states[0].size != self.clean_states.means.shape[1]:
            raise OnionError("the guard's calibration has the hidden states of another model; delete it")
        cases = [*map(self._case, texts, trace.probabilities)]
        distances = self.clean_states.distances(trace.states, trace.probabilities.argmax(1))
        for case, distance in zip(cases, distances.tolist(), strict=True):
            case.readings[Reading.DISTANCE] = round(distance, DECIMALS)
        return cases

    def read_words(self, cases: Sequence[Case]) -> None:
        """GPT-2 reads those that it has not read yet."""
        unread = [case for case in cases if case.words is None]
        for case, scan in zip(unread, word_scores(self.scorer, [case.text for case in unread]), strict=True):
            if scan.error:
                raise OnionError(scan.error)
            case.words = scan
            case.units = scored(case.units, scan)

    def _case(self, text: str, probabilities: np.ndarray) -> Case:
        associated = self.associated[int(probabilities.argmax())]
        return Case(text, units_of(text, associated.__contains__), probabilities)
