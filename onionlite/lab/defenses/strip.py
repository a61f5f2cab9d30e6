"""STRIP for text (Gao et al., 2019): a trigger keeps the classifier sure, whatever the other words are."""

import math
import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

from onionlite.lab.defenses import Setup
from onionlite.lab.defenses.rejecting import Rejecter
from onionlite.probing.classifier import Predict, load_classifier

COPIES = 5
CALIBRATION_ROWS = 1000


class Strip(Rejecter):
    """Gives None for a text whose copies have less entropy than all but `false_alarms` of trusted ones."""

    def __init__(
        self,
        classifier: Predict,
        trusted: Sequence[tuple[str, str]],
        false_alarms: float = 0.01,
        seed: int = 0,
    ) -> None:
        self._classifier = load_classifier(classifier)
        self._seed = seed
        bags = [Counter(text.split()) for text, _ in trusted]
        rows = Counter(word for bag in bags for word in bag)
        self._ranked = [
            sorted(bag, key=lambda word: -bag[word] * math.log(len(bags) / rows[word])) for bag in bags
        ]
        sample = random.Random(seed).sample(list(trusted), min(CALIBRATION_ROWS, len(trusted)))
        self.threshold = -float(np.quantile(self.entropies([text for text, _ in sample]), false_alarms))

    def copies(self, text: str) -> list[str]:
        """In each, up to half of the words give way to one trusted row's words of highest TF-IDF."""
        rng = random.Random(f"{self._seed} {text!a}")
        words = text.split()
        copies = []
        for ranked in rng.choices(self._ranked, k=COPIES):
            new = dict(zip(rng.sample(range(len(words)), len(words) // 2), ranked, strict=False))
            copies.append(" ".join(new.get(n, word) for n, word in enumerate(words)))
        return copies

    def entropies(self, texts: Sequence[str]) -> np.ndarray:
        table = self._classifier([copy for text in texts for copy in self.copies(text)]).clip(1e-12)
        return -(table * np.log(table)).sum(1).reshape(len(texts), COPIES).mean(1)

    def suspicions(self, texts: Sequence[str]) -> np.ndarray:
        return -self.entropies(texts)


def build(setup: Setup) -> Strip:
    return Strip(setup.classifier, setup.trusted, setup.false_alarms, setup.seed)
