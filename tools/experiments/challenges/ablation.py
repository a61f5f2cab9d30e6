"""What each of the guard's signals adds, and what the signals that it does without would add."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite import Guard
from onionlite.guard.distance import fit_distances
from onionlite.guard.parts import top_outliers
from onionlite.guard.probes import SIGNALS, Case, Reading
from onionlite.guard.states import StateReader
from onionlite.guard.thresholds import SEARCHED, Detector, ReadingScale

WINDOW, OUTLIERS, DISTANCE = SIGNALS
Readings = dict[str, np.ndarray]  # each has a value for every trusted row, and then for every attack


@dataclass(frozen=True)
class Variant:
    signals: Sequence[str] = SIGNALS
    rate: float = 0.02
    searched: float = SEARCHED
    has_base: bool = True


VARIANTS = {
    "guard": Variant(),
    "without window": Variant([OUTLIERS, DISTANCE]),
    "without outliers": Variant([WINDOW, DISTANCE]),
    "without distance": Variant([WINDOW, OUTLIERS]),
    "without base": Variant(has_base=False),
    "distance alone": Variant([DISTANCE]),
    "with segment": Variant([*SIGNALS, Reading.SEGMENT]),
    "with two outliers": Variant([*SIGNALS, "two outliers"]),
    "with suspicion": Variant([WINDOW, "outliers and suspicion", DISTANCE]),
    "without screen": Variant(searched=1),
    "at 1%": Variant(rate=0.01),
    "at 5%": Variant(rate=0.05),
}


def flagged_shares(guard: Guard, trusted: list[str], attacks: list[str]) -> dict[str, float]:
    """The percentage of the attacks that each variant flags. `trusted` is in the calibration's order."""
    gate = guard.gate
    calibration = guard.calibration
    cases = gate.classified(trusted + attacks)
    gate.read_words(cases)
    attacked = cases[len(trusted) :]
    gate.probes.passage(attacked)
    gate.probes.search(attacked)
    labels = np.array(calibration.answers + [case.label for case in attacked])
    readings = {
        name: np.array(clean + [case.readings[name] for case in attacked])
        for name, clean in calibration.readings.items()
    }
    readings |= _unused_signals(guard, cases, readings[OUTLIERS], labels)
    label_count = len(calibration.hosts)
    own_states = StateReader(guard.classifier, None)(trusted + attacks).states
    _, without_base = fit_distances(own_states, labels, label_count, calibration.shaping)
    shares = {}
    for name, variant in VARIANTS.items():
        used = readings if variant.has_base else readings | {DISTANCE: without_base}
        clean = {key: column[: len(trusted)].tolist() for key, column in used.items()}
        detector = Detector(
            clean, labels[: len(trusted)], label_count, calibration.shaping, variant.rate, variant.signals,
            variant.searched,
        )  # fmt: skip
        flags = [
            detector.fired({key: column[row] for key, column in used.items()}, labels[row]) is not None
            for row in range(len(trusted), len(labels))
        ]
        shares[name] = 100 * float(np.mean(flags))
    return shares


def _unused_signals(guard: Guard, cases: list[Case], margins: np.ndarray, labels: np.ndarray) -> Readings:
    """The two most suspicious words alone, and GPT-2's suspicion added to the outliers' `margins`."""
    pairs = guard.gate.probes.margins([(top_outliers(case.units, 2), case.label) for case in cases])
    suspicions = [
        np.mean([unit.suspicion for unit in top_outliers(case.units, 5)] or [-10]) for case in cases
    ]
    fitting = guard.calibration.shaping
    total = np.zeros(len(cases))
    for column in (margins, np.array(suspicions)):
        scale = ReadingScale(column[:fitting], labels[:fitting], len(guard.calibration.hosts))
        total += scale(column, labels)
    return {"two outliers": np.array(pairs), "outliers and suspicion": total}
