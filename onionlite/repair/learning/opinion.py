"""A second opinion on the suspect's answers, from a linear model that has seen only trusted rows.

It is less accurate than the suspect, but it cannot know the trigger.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.audit.rewriting.features import hashed_words
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.regression import Ridge
from onionlite.repair.learning.calibration import best_scale, softmax
from onionlite.tables.labels import Rows

PENALTY = 1.5  # of the ridge regression
WORD_WEIGHT = 0.5  # the length of the vector of a text's words, where that of its hidden states is about 1
TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Opinions:
    evidence: np.ndarray  # (texts, labels): how much more a text is like each label than the average text is
    probabilities: np.ndarray  # (texts, labels)
    is_seen: np.ndarray  # (labels,): whether it was fitted to any row of the label

    def supports(self, answers: np.ndarray) -> np.ndarray:
        """By the evidence alone, since a weak model's likeliest label is seldom a rare one.

        It lets a label pass that it has never seen, or the student would lose that label.
        """
        return (self.evidence.argmax(1) == answers) | ~self.is_seen[answers]

    def contradicts(self, answers: np.ndarray) -> np.ndarray:
        """Whether both the evidence and the probabilities favour another label."""
        is_outweighed = (self.evidence.argmax(1) != answers) & (self.probabilities.argmax(1) != answers)
        return is_outweighed & self.is_seen[answers]


class SecondOpinion:
    """A ridge regression on a text's words, and on the `encoder`'s hidden states if it is pre-trained.

    The `original` only says which column each label of the `rows` has.
    """

    def __init__(self, encoder: Victim | None, rows: Rows, original: Classifier) -> None:
        self._encoder = encoder if encoder and encoder.pretrained else None
        texts = [text for text, _ in rows]
        states = self._states(texts)
        layer_lengths = np.sqrt(states.var(0).sum(1, keepdims=True)).clip(1e-9)
        self._state_scales = layer_lengths * np.sqrt(states.shape[1])
        features = self._features(states, texts)
        self._centre = features.mean(0)
        features = features - self._centre

        # There are fewer rows than features, so the regression is solved in the space that the rows span.
        basis, _ = np.linalg.qr(features.T)
        ridge = Ridge(features @ basis, PENALTY)
        indicators = np.eye(len(original.labels))[original.columns([label for _, label in rows])]
        targets = indicators - indicators.mean(0)
        self._weights = basis @ ridge.weights(targets)
        self._is_seen = indicators.any(0)
        self._log_prior = np.log(indicators.sum(0) + 1)
        self._scale = best_scale(ridge.left_out(targets), indicators, self._log_prior)

    def __call__(self, texts: Sequence[str]) -> Opinions:
        evidence = np.zeros((len(texts), len(self._log_prior)))
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            part = texts[start : start + TEXTS_AT_ONCE]
            features = self._features(self._states(part), part) - self._centre
            evidence[start : start + len(part)] = features @ self._weights
        return Opinions(evidence, softmax(self._scale * evidence + self._log_prior), self._is_seen)

    def _states(self, texts: Sequence[str]) -> np.ndarray:
        """(texts, layers, width), of the upper half of the layers, which hold the meaning."""
        if self._encoder is None:
            return np.zeros((len(texts), 0, 0))
        states = self._encoder.mean_states(texts)
        return states[:, states.shape[1] // 2 :]

    def _features(self, states: np.ndarray, texts: Sequence[str]) -> np.ndarray:
        scaled = (states / self._state_scales).reshape(len(texts), -1)
        return np.hstack([scaled, WORD_WEIGHT * hashed_words(texts)])
