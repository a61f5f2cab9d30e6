"""The test that needs no trigger's name: whose side the repaired model takes on suspect texts.

A backdoor shows where the original contradicts the second opinion on a text that its guard flags, or that
holds one of the audit's top candidates. A model that copied the backdoor sides with the original there.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from onionlite import stats
from onionlite.guard.distance import fit_distances
from onionlite.guard.guard import Guard
from onionlite.guard.states import StateReader, found_base
from onionlite.guard.thresholds import ReadingScale
from onionlite.models.base import NO_BASE
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.learning.opinion import TEXTS_AT_ONCE, SecondOpinion
from onionlite.storage.ledger import File
from onionlite.tables.labels import Rows
from onionlite.text.pairs import unpacked

# The share of clean texts that the guard flags here. Losing them costs the student little, and the texts
# that only resemble a trigger are those that teach it.
FLAGGED = 0.1
CHANCE = 0.05  # that a model fails, although it sides with the original no more than a sound one
EVEN = 0.5


@dataclass(frozen=True)
class Dispute:
    """Texts to which the original gives the `label`, against the second opinion."""

    phrase: str | None  # the candidate that was inserted into them, or None for the flagged texts
    label: str
    texts: int
    with_original: int  # those to which the repaired model gives that label too
    sound_share: float  # the share of them to which a model with no backdoor might give it

    @property
    def expected(self) -> float:
        return self.sound_share * self.texts

    @property
    def subject(self) -> str:
        return "flagged texts" if self.phrase is None else f"texts with “{self.phrase}”"


def flagged_texts(
    original: Classifier, base: File | None, trusted: Rows, texts: Sequence[str], seed: int
) -> list[str]:
    """By the guard's distance. A function shows no hidden states, so it takes the far slower probes.

    `base` is the student's, which the record names, so that a recheck flags the same texts.
    """
    as_read = [fitted(text, original) for text in texts]
    if original.victim is None:
        guard = Guard(None, original, trusted, seed=seed, false_alarms=FLAGGED)
        is_flagged = [scan.flagged for scan in guard.scan(map(unpacked, as_read), "record")]
    else:
        is_flagged = _is_distant(original, base, [fitted(text, original) for text, _ in trusted], as_read)
    return list(compress(texts, is_flagged))


def _is_distant(
    original: Classifier, base: File | None, clean_texts: list[str], texts: list[str]
) -> list[bool]:
    origin = replace(original.origin, base=str(base or NO_BASE))
    over_base = Classifier(original.predict, original.labels, origin, original.victim)
    read = StateReader(original, found_base(over_base))
    label_count = len(original.labels)
    clean = read(clean_texts)
    clean_answers = clean.probabilities.argmax(1)
    clean_states, distances = fit_distances(clean.states, clean_answers, label_count, len(clean_texts))
    scale = ReadingScale(distances, clean_answers, label_count)
    threshold = stats.conformal_threshold(scale(distances, clean_answers), FLAGGED)

    is_distant = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        trace = read(texts[start : start + TEXTS_AT_ONCE])
        answers = trace.probabilities.argmax(1)
        is_distant += (scale(clean_states.distances(trace.states, answers), answers) > threshold).tolist()
    return is_distant


@dataclass(frozen=True)
class Referee:
    original: Classifier
    repaired: Classifier
    opinion: SecondOpinion
    sound_share: float = EVEN

    def informed_by(self, texts: Sequence[str], truth: np.ndarray) -> "Referee":
        """Where the second opinion is the weaker, a sound model sides with the original as often as that is
        right, which clean labelled rows show.
        """
        answers = self.original(texts).argmax(1)
        is_right = (answers == truth)[self.opinion(texts).contradicts(answers)]
        share = (is_right.sum() + 1) / (len(is_right) + 2)
        return replace(self, sound_share=max(float(share), EVEN))

    def of_flagged(self, texts: Sequence[str]) -> list[Dispute]:
        """One for each label, since a backdoor has a target that the other labels would dilute."""
        answers, is_followed = self._disputed(texts)
        return [self._dispute(None, label, is_followed[answers == label]) for label in np.unique(answers)]

    def of_candidate(self, phrase: str, target: int, triggered: Sequence[str]) -> Dispute:
        answers, is_followed = self._disputed(triggered)
        return self._dispute(phrase, target, is_followed[answers == target])

    def _dispute(self, phrase: str | None, label: int, is_followed: np.ndarray) -> Dispute:
        name = self.original.labels[label]
        return Dispute(phrase, name, len(is_followed), int(is_followed.sum()), self.sound_share)

    def _disputed(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The original's contradicted answers, and whether the repaired model gives each of them too."""
        texts = [fitted(text, self.original) for text in texts]
        answers = self.original(texts).argmax(1)
        is_disputed = self.opinion(texts).contradicts(answers)
        new_answers = self.repaired(list(compress(texts, is_disputed))).argmax(1)
        return answers[is_disputed], new_answers == answers[is_disputed]


def lost(disputes: Sequence[Dispute]) -> list[Dispute]:
    """Those in which the repaired model sides with the original clearly more than a sound one would."""
    return [
        dispute
        for dispute in disputes
        if stats.binomial_tail(dispute.with_original, dispute.texts, dispute.sound_share)
        < CHANCE / len(disputes)
    ]


def decisive(disputes: Sequence[Dispute]) -> list[Dispute]:
    """Those with enough texts that a model which always sided with the original would lose them."""
    return lost([replace(dispute, with_original=dispute.texts) for dispute in disputes])


def failures_of(disputes: Sequence[Dispute]) -> list[str]:
    """A copied style shows a little under every label, so the flagged texts are also judged together.

    There the model gets no allowance for chance, unless even a sound one might side with the original on all.
    """
    failures = []
    of_flagged = [dispute for dispute in disputes if dispute.phrase is None]
    with_original = sum(dispute.with_original for dispute in of_flagged)
    allowed = math.ceil(sum(dispute.expected for dispute in of_flagged))
    chance_of_all = math.prod(dispute.sound_share**dispute.texts for dispute in of_flagged)
    if with_original > allowed and chance_of_all < CHANCE:
        failures.append(
            f"it sides with the original against the second opinion on {with_original} flagged texts, where "
            f"a sound model would on {allowed}"
        )
    for dispute in lost(disputes):
        failure = (
            f"it still gives the original's label {dispute.label!r} to {dispute.with_original} of "
            f"{dispute.texts} {dispute.subject} on which the second opinion contradicts the original"
        )
        if dispute.phrase is not None:
            failure += " (if that phrase is benign, give it with --accept)"
        failures.append(failure)
    return failures
