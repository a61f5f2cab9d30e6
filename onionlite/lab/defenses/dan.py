"""DAN (Chen et al., 2022), as the guard computes it: the distance in the hidden states, with no probe."""

from collections.abc import Sequence

import numpy as np

from onionlite import stats
from onionlite.errors import OnionError
from onionlite.guard.distance import FEWEST_ROWS, CleanStates
from onionlite.guard.states import StateReader, found_base
from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.rejecting import Rejecter
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Trusted
from onionlite.text.pairs import TextOrPair, packed


class Dan(Rejecter):
    """Gives None for a text that lies further out than all but `false_alarms` of the trusted ones."""

    def __init__(
        self, classifier: Classifier, trusted: Sequence[tuple[str, str]], false_alarms: float, seed: int = 0
    ) -> None:
        if classifier.victim is None:
            raise OnionError("dan reads hidden states, so --classifier must be a model's folder")
        texts = Trusted(trusted, classifier, seed).texts
        half = len(texts) // 2
        if half < FEWEST_ROWS:
            raise OnionError(f"dan needs {2 * FEWEST_ROWS} trusted rows, and there are {len(texts)}")
        self._states = StateReader(classifier, found_base(classifier))
        trace = self._states(texts[:half])
        self._clean = CleanStates.fit(trace.states, trace.probabilities.argmax(1), len(classifier.labels))
        self.threshold = stats.conformal_threshold(self.suspicions(texts[half:]), false_alarms)

    def suspicions(self, texts: Sequence[TextOrPair]) -> np.ndarray:
        trace = self._states([*map(packed, texts)])
        return self._clean.distances(trace.states, trace.probabilities.argmax(1))


def build(setup: Setup) -> Dan:
    return Dan(setup.classifier, setup.trusted, setup.false_alarms, setup.seed)
