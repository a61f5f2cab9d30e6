"""The guard: a gate for every text, and the removal of a trigger from those that it flags."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np

from onionlite.errors import OnionError, log
from onionlite.guard.calibration import Calibration
from onionlite.guard.fitting import calibrate
from onionlite.guard.gate import Gate
from onionlite.guard.probes import Case, Probes, Reading
from onionlite.guard.removal import without_triggers
from onionlite.guard.states import StateReader, found_base, stored_base
from onionlite.guard.thresholds import Detector
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scan, Scorer, checked, failed
from onionlite.tables.labels import GivenRows, rows_sha256, trusted_rows
from onionlite.text.limits import Limits
from onionlite.text.pairs import SEPARATOR, TextOrPair, is_pair, packed, unpacked

GROUP = 256  # texts read ahead, so that the few that are searched fill a batch


class Guard:
    """Wraps any classifier. `trusted` is a few hundred clean texts, or (text, label) pairs.

    `false_alarms` is the share of clean texts that are flagged. `calibration` is one that a guard made for
    this classifier, or its file. GPT-2 reads only the texts whose verdict needs it, and the others have no
    word scores, unless `lazy` is false. If `onion` is None, or a text is not English, no word has a score.
    """

    def __init__(
        self,
        onion: Scorer | None,
        classifier: Predict,
        trusted: GivenRows = (),
        *,
        labels: Sequence[object] | None = None,
        seed: int = 0,
        cache_size: int = 100_000,
        false_alarms: float = 0.02,
        calibration: Calibration | str | os.PathLike[str] | None = None,
        lazy: bool = True,
    ) -> None:
        if not 0 < false_alarms < 1:
            raise OnionError(f"the rate of false alarms must be above 0 and under 1, not {false_alarms}")
        if not isinstance(calibration, Calibration | None):
            calibration = Calibration.load(calibration)
        if onion and calibration and (score := calibration.made_for.get("language_score")):
            onion = onion.with_score(score, calibration.made_for["language_precision"])
        self.onion = onion
        self.classifier = load_classifier(classifier, labels)
        self.limits = onion.limits if onion else Limits()
        self.prober = Prober(self.classifier, cache_size)
        self._lazy = lazy
        rows = trusted_rows(trusted)
        made_for = self._made_for() | ({"trusted_rows": rows_sha256(rows)} if rows else {})
        if calibration is None:
            sample = Trusted(rows, self.classifier, seed, max(2000, math.ceil(20 / false_alarms)))
            states = StateReader(self.classifier, found_base(self.classifier))
            calibration = calibrate(sample, onion, states, made_for, false_alarms)
        else:
            calibration.require(made_for, Prober(self.classifier))
            base = stored_base(self.classifier, calibration.base) if calibration.base else None
            states = StateReader(self.classifier, base)
        self.calibration = calibration
        self.gate = self._calibrated_gate(states, false_alarms)
        self.false_alarms = self.gate.detector.rate
        self.threshold = self.gate.detector.threshold
        self.signals = [Reading(signal).value for signal in self.gate.detector.signals]
        if Reading.DISTANCE not in self.signals:
            log.warning(
                f"the guard has only its probes, which miss styles and templates: {self._why_no_distance()}"
            )

    def _made_for(self) -> dict[str, Any]:
        origin = self.classifier.origin
        settings = asdict(self.onion.settings) if self.onion else {}
        names = ["model_sha256", *(["score", "precision", "shortlist"] if self.onion else [])]
        return {
            "classifier_sha256": origin.sha256,
            "labels": self.classifier.labels,
            "one_label": origin.one_label,
            **{f"language_{name}": settings.get(name) for name in names},
        }

    def _calibrated_gate(self, states: StateReader, rate: float) -> Gate:
        calibration = self.calibration
        labels = np.array(calibration.answers)
        detector = Detector(calibration.readings, labels, len(calibration.hosts), calibration.shaping, rate)
        associated = [set(words) for words in calibration.associated]
        probes = Probes(self.prober, calibration.hosts)
        return Gate(probes, detector, associated, self.onion, states, calibration.clean_states)

    def _why_no_distance(self) -> str:
        """Why the distance is not among the signals."""
        if self.classifier.victim is None:
            return "a function does not show its hidden states, so give the model's folder if you can"
        if Reading.PASSAGE not in self.calibration.readings:
            return "its calibration is from an earlier release, so make it again"
        return "there are too few trusted rows to learn the usual hidden states, so give a few hundred"

    def scan(self, texts: Iterable[TextOrPair], on_error: str = "raise") -> Iterator[Scan]:
        """One result a text, in order, with its label before and after and the evidence for each removal.

        A flagged text that cannot be made safe is withheld: its `cleaned` and `label_after` are None.
        """
        return checked((scan for scan, _ in self._scans(texts)), on_error)

    def suspicions(self, texts: Sequence[TextOrPair]) -> np.ndarray:
        """Each text's score. It is flagged if that is above `threshold`."""
        groups = (self._measured(list(texts[n : n + GROUP])) for n in range(0, len(texts), GROUP))
        return np.array([self._score(case) for group in groups for case in group])

    def judge(self, texts: Sequence[TextOrPair]) -> list[tuple[Scan, float]]:
        """What `scan` and `suspicions` give, from one pass."""
        scored = list(self._scans(texts))
        scans = checked((scan for scan, _ in scored), "raise")
        return list(zip(scans, (score for _, score in scored), strict=True))

    def _score(self, case: Case) -> float:
        return self.gate.detector.score(case.readings, case.label)

    def _scans(self, texts: Iterable[TextOrPair]) -> Iterator[tuple[Scan, float]]:
        if isinstance(texts, str | bytes):
            raise OnionError("scan takes an iterable of texts; put a single text in a list")
        waiting = iter(texts)
        while group := list(islice(waiting, GROUP)):
            yield from self._scans_of_group(group)

    def _scans_of_group(self, texts: list[TextOrPair]) -> list[tuple[Scan, float]]:
        """If the group fails, it is halved until the bad text is alone."""
        try:
            cases = self._measured(texts)
            if not self._lazy:
                self.gate.read_words(cases)
            return [(self._verdict(case), self._score(case)) for case in cases]
        except OnionError as error:
            if len(texts) == 1:
                return [(failed(texts[0], error), math.nan)]
        middle = len(texts) // 2
        return self._scans_of_group(texts[:middle]) + self._scans_of_group(texts[middle:])

    def _measured(self, texts: list[TextOrPair]) -> list[Case]:
        takes_pairs = SEPARATOR in self.calibration.hosts[0][0].left
        for text in texts:
            self.limits.check(text)
            if is_pair(text) != takes_pairs:
                kind = "pairs of texts" if takes_pairs else "single texts"
                raise OnionError(f"the guard was calibrated on {kind}, and takes only those")
        return self.gate.measure([*map(packed, texts)])

    def _verdict(self, case: Case) -> Scan:
        text = unpacked(case.text)
        scan = case.words or Scan(text, text, False, None)
        scan = replace(scan, label_before=self.classifier.labels[case.label])
        signal = self.gate.fired(case)
        if signal is None:
            return self._with_label_after(scan, case)
        scan = replace(scan, flagged=True, signal=Reading(signal).value)
        if edited := without_triggers(self.gate, scan, case):
            return self._with_label_after(*edited)
        return replace(scan, cleaned=None, unresolved=True)

    def _with_label_after(self, scan: Scan, cleaned: Case) -> Scan:
        labels = self.classifier.labels
        probabilities = dict(zip(labels, cleaned.probabilities.tolist(), strict=True))
        return replace(scan, label_after=labels[cleaned.label], probabilities=probabilities)
