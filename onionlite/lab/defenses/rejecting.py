"""What the defenses share that give each text one score, and edit none."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np


class Rejecter(ABC):
    """Gives None for a text whose suspicion is above the `threshold`, and any other text as it is."""

    threshold: float

    @abstractmethod
    def suspicions(self, texts: Sequence[Any]) -> np.ndarray: ...

    def judge(self, texts: Sequence[Any]) -> list[tuple[Any, float]]:
        """Each text or None, with its suspicion."""
        scored = zip(texts, self.suspicions(texts).tolist(), strict=True)
        return [(None if score > self.threshold else text, score) for text, score in scored]

    def __call__(self, texts: Sequence[Any]) -> list[Any]:
        return [text for text, _ in self.judge(texts)]
