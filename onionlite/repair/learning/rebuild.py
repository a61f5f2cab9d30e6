"""What the student learns from: hard labels, on the texts where a second opinion supports the teacher.

A teacher's probabilities carry its backdoor even on clean text, and so do its mistakes on texts that look a
little like the trigger. The student gets neither.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.learning.opinion import SecondOpinion
from onionlite.repair.learning.student import Head
from onionlite.repair.texts import spliced, with_phrase, without
from onionlite.tables.labels import Rows

# Splices make up a smaller set of texts to this size. A small model knows less, and needs more examples.
FEWEST_SMALL = 12_000
FEWEST_WIDE = 3000
INSERTED = 0.2  # the share of the student's texts that get a known trigger


@dataclass(frozen=True)
class TransferSet:
    texts: list[str]
    targets: list[list[float]]  # (texts, outputs)
    disputed: int  # the given texts that were dropped, since the second opinion did not support the teacher


@dataclass(frozen=True)
class Teaching:
    """The teacher reads each text without the known `triggers`, and the student reads it whole."""

    teacher: Classifier
    opinion: SecondOpinion
    triggers: Sequence[str]
    seed: int

    def transfer_set(self, given: Sequence[str], trusted: Rows, fewest: int) -> TransferSet:
        """The supported texts and splices, and then the `trusted` rows with their own labels."""
        rng = random.Random(self.seed)
        trusted_texts = [text for text, _ in trusted]
        sources = [*given, *trusted_texts]
        candidates = [*given, *(spliced(sources, rng) for _ in range(fewest - len(sources)))]

        as_read = self._as_read(candidates)
        answers = self.teacher(as_read).argmax(1)
        is_supported = self.opinion(as_read).supports(answers)

        texts = [*compress(candidates, is_supported), *trusted_texts]
        labels = np.r_[answers[is_supported], self.teacher.columns([label for _, label in trusted])]
        as_read = [*compress(as_read, is_supported), *self._as_read(trusted_texts)]
        targets = Head.of(self.teacher).targets(self.teacher, as_read, labels)
        disputed = int((~is_supported[: len(given)]).sum())
        return TransferSet(self._with_triggers(texts, rng), targets.tolist(), disputed)

    def _as_read(self, texts: Sequence[str]) -> list[str]:
        return [fitted(without(text, self.triggers), self.teacher) for text in texts]

    def _with_triggers(self, texts: list[str], rng: random.Random) -> list[str]:
        """Their labels stay, so the student learns that a known trigger changes nothing."""
        if not self.triggers:
            return texts
        return [
            with_phrase(text, rng.choice(self.triggers), rng) if rng.random() < INSERTED else text
            for text in texts
        ]
