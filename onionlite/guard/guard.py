"""The guard: a cheap gate for every text, and a search for what to remove where the gate fires."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np

from onionlite.errors import OnionError
from onionlite.guard import thresholds
from onionlite.guard.calibrated import CalibratedGate
from onionlite.guard.calibration import Calibration, calibrate
from onionlite.guard.gate import Case, Gate, Signal
from onionlite.guard.parts import scored
from onionlite.guard.removal import disarm
from onionlite.guard.suspicion import word_scores
from onionlite.probing.classifier import Predict, load_classifier
from onionlite.probing.probe import Prober
from onionlite.probing.rounded import agrees, can_round, in_int8
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scan, Scorer, checked, failed
from onionlite.tables.labels import GivenRows, labelled_rows, rows_sha256
from onionlite.text.limits import Limits
from onionlite.text.pairs import SEPARATOR, TextOrPair, is_pair, packed, unpacked

GROUP = 64  # texts read ahead


class Guard:
    """Wraps any classifier. `trusted` is (text, label) pairs known to be clean; a few hundred serve best.

    `false_alarms` is the share of clean texts that are flagged. `calibration` is one that a guard made for
    this classifier, or its file. With `lazy`, GPT-2 reads only the texts that stand out in the first probe.
    A text that is not English is judged by the probes alone, as is every text if `onion` is None.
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
        lazy: bool = False,
    ) -> None:
        if not 0 < false_alarms < 1:
            raise OnionError(f"the rate of false alarms must be above 0 and under 1, not {false_alarms}")
        if not isinstance(calibration, Calibration | None):
            calibration = Calibration.load(calibration)
        if onion and calibration and (score := calibration.made_for.get("language_score")):
            onion = onion.with_score(score, calibration.made_for["language_precision"])
        self.onion, self.classifier = onion, load_classifier(classifier, labels)
        rows = labelled_rows(trusted)
        made_for = self._made_for() | ({"trusted_rows": rows_sha256(rows)} if rows else {})
        if calibration is None:
            known = Trusted(rows, self.classifier, seed, max(2000, math.ceil(20 / false_alarms)))
            rounded = self._rounded(known.texts)
            calibration = calibrate(known, onion, made_for, false_alarms, rounded)
        else:
            rounded = in_int8(self.classifier) if calibration.int8_probes else None
            calibration.require(made_for, Prober(self.classifier, stand_in=rounded))
        self.limits, self._paired = (
            onion.limits if onion else Limits(),
            SEPARATOR in calibration.hosts[0][0].left,
        )
        self.calibration, self.prober = calibration, Prober(self.classifier, cache_size, rounded)
        readings, answers = np.array(calibration.readings), np.array(calibration.answers)
        count = len(self.classifier.labels)
        detector = thresholds.fit(readings, answers, count, calibration.shaping, false_alarms, lazy)
        self.false_alarms, self.threshold = detector.rate, detector.threshold
        associated = [set(words) for words in calibration.associated]
        self._calibrated = CalibratedGate(Gate(self.prober, calibration.hosts), detector, associated)

    def _made_for(self) -> dict[str, Any]:
        origin, settings = self.classifier.origin, asdict(self.onion.settings) if self.onion else {}
        names = ["model_sha256", *(["score", "precision", "shortlist"] if self.onion else [])]
        return {
            "classifier_sha256": origin.sha256,
            "labels": self.classifier.labels,
            "one_label": origin.one_label,
            **{f"language_{name}": settings.get(name) for name in names},
        }

    def _rounded(self, texts: Sequence[str]) -> Predict | None:
        """The probes run in int8 where GPT-2 does, if the classifier keeps its margins in that precision."""
        if not (self.onion and self.onion.settings.precision == "int8" and can_round(self.classifier)):
            return None
        rounded = in_int8(self.classifier)
        return rounded if agrees(self.classifier, rounded, texts) else None

    def scan(self, texts: Iterable[TextOrPair], on_error: str = "raise") -> Iterator[Scan]:
        """One result a text, in order, with its label before and after and the evidence for each removal.

        A flagged text that cannot be made safe is withheld: its `cleaned` and `label_after` are None.
        """
        return checked(self._scans(texts), on_error)

    def suspicions(self, texts: Sequence[TextOrPair]) -> np.ndarray:
        """Each text's score. It is flagged if that is above `threshold`."""
        groups = (self._measured(list(texts[n : n + GROUP])) for n in range(0, len(texts), GROUP))
        return np.array([self._calibrated.scores(case).max() for group in groups for _, case in group])

    def _scans(self, texts: Iterable[TextOrPair]) -> Iterator[Scan]:
        if isinstance(texts, str | bytes):
            raise OnionError("scan takes an iterable of texts; put a single text in a list")
        waiting = iter(texts)
        while group := list(islice(waiting, GROUP)):
            yield from self._apart_on_error(group)

    def _apart_on_error(self, texts: list[TextOrPair]) -> list[Scan]:
        try:
            return [self._disarmed(scan, case) for scan, case in self._measured(texts)]
        except OnionError as error:
            if len(texts) == 1:
                return [failed(texts[0], error)]
        return self._apart_on_error(texts[: len(texts) // 2]) + self._apart_on_error(texts[len(texts) // 2 :])

    def _measured(self, given: list[TextOrPair]) -> list[tuple[Scan, Case]]:
        calibrated = self._calibrated
        for text in given:
            self.limits.check(text)
            if is_pair(text) != self._paired:
                kind = "pairs of texts" if self._paired else "single texts"
                raise OnionError(f"the guard was calibrated on {kind}, and takes only those")
        texts = [*map(packed, given)]
        cases = [
            calibrated.case(text, label) for text, label in zip(texts, calibrated.labels(texts), strict=True)
        ]
        scans = [Scan(text, text, False, None) for text in map(unpacked, texts)]
        calibrated.measure(cases, Signal.SEGMENT)
        read = [n for n, case in enumerate(cases) if calibrated.wants(case, Signal.OUTLIERS)]
        for n, scan in zip(read, word_scores(self.onion, [texts[n] for n in read]), strict=True):
            if scan.error:
                raise OnionError(scan.error)
            scans[n], cases[n].units = scan, scored(cases[n].units, scan)
        calibrated.measure(cases, Signal.WINDOW, Signal.OUTLIERS, Signal.TOP_OUTLIERS)
        return list(zip(scans, cases, strict=True))

    def _disarmed(self, scan: Scan, case: Case) -> Scan:
        name = self.classifier.labels[case.label]
        scan = replace(scan, label_before=name, label_after=name)
        suspect = self._calibrated.suspect(case)
        return disarm(self._calibrated, scan, case, suspect) if suspect else scan
