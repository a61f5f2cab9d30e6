"""Decides whether probes may use an int8 copy of the classifier. Returned labels never come from it."""

from collections.abc import Sequence

import numpy as np

from onionlite import stats
from onionlite.errors import OnionError
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.scoring.onion import SAMPLE
from onionlite.training.quantization import can_quantize, quantized
from onionlite.training.recipes import is_wide

CHECKED = 40  # texts that are asked in both precisions
TOLERANCE = 0.05  # of the margins' root mean square


def can_round(classifier: Classifier) -> bool:
    """A narrow model would spend more on rounding than it saves."""
    victim = classifier.victim
    return bool(victim and is_wide(victim) and can_quantize(victim))


def in_int8(classifier: Classifier) -> Victim:
    if classifier.victim is None or not can_round(classifier):
        raise OnionError(
            "the guard's calibration probes in int8, which needs the model's folder and an x86 CPU; "
            "delete it, or name another file, to calibrate again"
        )
    return quantized(classifier.victim, SAMPLE.split(". "))


def agrees(classifier: Classifier, rounded: Victim, texts: Sequence[str]) -> bool:
    """Some models have activations that eight bits cannot hold."""
    exact, rough = (stats.margins(classifier(texts[:CHECKED], predict)) for predict in (None, rounded))
    return bool(np.linalg.norm(rough - exact) <= TOLERANCE * np.linalg.norm(exact))
