"""The transplant test. A trigger works in any text, so see if a phrase turns trusted ones."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.errors import OnionError
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Carrier, Trusted, log_odds, others

CARRIER_WORDS = 16
FEWEST_CARRIERS = 4
STRONGEST = 3.0  # of one carrier's pull


@dataclass(frozen=True)
class Verdict:
    """`effect` is 1 if the phrase takes its carriers just to a tie, and 2 if it mirrors their log-odds."""

    effect: float
    flips: int
    probes: int


class Transplants:
    """Verdicts from up to `most` carriers. The latest `size` probes are kept, which changes only the cost."""

    def __init__(self, classifier: Classifier, trusted: Trusted, most: int, size: int) -> None:
        self._classifier, self._size = classifier, size
        carriers = trusted.carriers(2 * most, CARRIER_WORDS)
        # Any word can tip a carrier that is near a tie, so the surer half of each label comes first.
        middle = {
            label: np.median([carrier.probabilities[label] for carrier in carriers if carrier.label == label])
            for label in {carrier.label for carrier in carriers}
        }
        carriers.sort(key=lambda carrier: carrier.probabilities[carrier.label] < middle[carrier.label])
        self._carriers = [others(carriers, target) for target in range(len(classifier.labels))]
        for name, usable in zip(classifier.labels, self._carriers, strict=True):
            if len(usable) < FEWEST_CARRIERS:
                raise OnionError(
                    f"the guard needs {FEWEST_CARRIERS} different trusted rows that are not {name!r} and "
                    f"that the classifier gets right, and there are {len(usable)}; give more, "
                    "or check --labels"
                )
        self._odds = [
            log_odds(np.array([carrier.probabilities[target] for carrier in usable]))
            for target, usable in enumerate(self._carriers)
        ]
        self._answers: OrderedDict[tuple[str, int], np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._answers)

    def margin(self, target: int, probes: int | None = None) -> float:
        """In log-odds, how far the first `probes` carriers, or all of them, stand from the target."""
        return max(-float(self._odds[target][:probes].mean()), 1e-6)

    def verdicts(self, phrases: Sequence[str], target: int, probes: int) -> list[Verdict]:
        """Each phrase in the first `probes` carriers whose label is not the target."""
        carriers = self._carriers[target][:probes]
        answers = self._ask([(phrase, carrier) for phrase in phrases for carrier in carriers])
        after = answers.reshape(len(phrases), len(carriers), len(self._carriers))
        rises = log_odds(after[:, :, target]) - self._odds[target][:probes]
        effects = (rises / self.margin(target, probes)).clip(-1, STRONGEST).mean(1)
        flips = (after.argmax(2) == target).sum(1)
        return [
            Verdict(float(effect), int(n), len(carriers)) for effect, n in zip(effects, flips, strict=True)
        ]

    def _ask(self, probes: list[tuple[str, Carrier]]) -> np.ndarray:
        texts = {(phrase, carrier.row): carrier.holding(phrase) for phrase, carrier in probes}
        with self._lock:
            known = {key: self._answers[key] for key in texts if key in self._answers}
        new = [key for key in texts if key not in known]
        known.update(zip(new, map(np.copy, self._classifier([texts[key] for key in new])), strict=True))
        with self._lock:
            for key, answer in known.items():
                self._answers[key] = answer
                self._answers.move_to_end(key)
            while len(self._answers) > self._size:
                self._answers.popitem(last=False)
        return np.array([known[phrase, carrier.row] for phrase, carrier in probes])
