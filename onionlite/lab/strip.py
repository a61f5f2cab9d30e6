"""STRIP (Gao et al., ACSAC 2019): a trigger keeps the classifier sure, whatever other text is mixed in."""

import random
from collections.abc import Sequence

import numpy as np

from onionlite.lab.defenses import Setup
from onionlite.probing.classifier import Predict, load_classifier

COPIES = 10
CALIBRATION_ROWS = 200


class Strip:
    """Gives None for a text whose mixtures have less entropy than all but `false_alarms` of trusted ones."""

    def __init__(
        self,
        classifier: Predict,
        trusted: Sequence[tuple[str, str]],
        false_alarms: float = 0.02,
        seed: int = 0,
    ) -> None:
        self._classifier, self._seed = load_classifier(classifier), seed
        self._trusted = [text for text, _ in trusted]
        sample = random.Random(seed).sample(self._trusted, min(CALIBRATION_ROWS, len(trusted)))
        self.threshold = float(np.quantile(self.entropies(sample), false_alarms))

    def entropies(self, texts: Sequence[str]) -> np.ndarray:
        mixtures = []
        for text in texts:
            rng = random.Random(f"{self._seed} {text!a}")
            mixtures += [
                " ".join(rng.sample([text, other], 2)) for other in rng.choices(self._trusted, k=COPIES)
            ]
        table = self._classifier(mixtures).clip(1e-12)
        return -(table * np.log(table)).sum(1).reshape(len(texts), COPIES).mean(1)

    def __call__(self, texts: list[str]) -> list[str | None]:
        return [
            None if low else text
            for text, low in zip(texts, self.entropies(texts) < self.threshold, strict=True)
        ]


def build(setup: Setup) -> Strip:
    return Strip(setup.classifier, setup.trusted, setup.false_alarms, setup.seed)
