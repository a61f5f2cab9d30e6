"""The marks that a data audit puts to its test: phrases, and pairs of words that stand apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from onionlite.audit.counts import FEWEST_ROWS, Corpus, Phrase
from onionlite.audit.rest import MOST_ROWS, Group, Rest
from onionlite.text.words import is_mark

TIED = 2.0  # standard deviations toward one label, for a phrase to be looked at
SHORTLIST, PAIRED = 1200, 80  # phrases whose rows are judged, and words that are tried in pairs


@dataclass(frozen=True, eq=False)
class Mark:
    phrase: Phrase
    group: Group
    apart: bool = False  # its two words stand anywhere in a row


class Marks:
    def __init__(self, corpus: Corpus, rest: Rest) -> None:
        self._corpus, self._rest, self.tried = corpus, rest, 0

    def find(self) -> list[Mark]:
        """Those most tied to a label, each grown to its full length."""
        corpus, seeds = self._corpus, []
        # Each whole row's own verdict is a cheap guide to where the labels are least expected.
        chances = self._rest.everywhere(np.zeros(0, int))[np.arange(len(corpus.labels)), corpus.labels]
        for grams in corpus.grams():
            self.tried += len(grams.starts)
            counts = np.zeros((len(grams.starts), len(corpus.prior)), np.float32)
            owners = np.repeat(np.arange(len(grams.starts)), np.diff(grams.bounds))
            np.add.at(counts, (owners, corpus.labels[grams.rows]), 1)
            targets, ties = self._ties(counts)
            doubted = np.bincount(
                owners, (1 - chances[grams.rows]) * (corpus.labels[grams.rows] == targets[owners]), len(ties)
            )
            doubted = doubted / counts[np.arange(len(ties)), targets].clip(1)
            for n in np.flatnonzero(ties >= TIED).tolist():
                phrase = tuple(corpus.words[grams.starts[n] : grams.starts[n] + grams.size].tolist())
                seeds.append((ties[n] * (1 + doubted[n]), phrase, grams.holders(n), int(targets[n])))
        marks: dict[Phrase, Mark] = {}
        for _, seed, holders, target in sorted(seeds, key=lambda seed: -seed[0])[:SHORTLIST]:
            phrase = corpus.grown(seed, holders[corpus.labels[holders] == target][:MOST_ROWS])
            if phrase not in marks and not self._is_punctuation(phrase):
                marks[phrase] = self.mark(phrase, holders, target)
        return [*marks.values(), *self._pairs(list(marks.values()))]

    def mark(self, phrase: Phrase, among: np.ndarray, target: int | None = None) -> Mark:
        holders = self._corpus.holders(phrase, among)
        target = int(np.bincount(self._corpus.labels[holders]).argmax()) if target is None else target
        return Mark(phrase, self._rest.group(holders, target, np.array(phrase)))

    def _is_punctuation(self, phrase: Phrase) -> bool:
        return is_mark(self._corpus.spell(phrase).replace(" ", ""))

    def _ties(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of label counts, the label most over its share, and by how many standard
        deviations.
        """
        mean = counts.sum(1, keepdims=True) * self._corpus.prior
        deviations = (
            (counts - mean) / np.sqrt(mean * (1 - self._corpus.prior) + 1e-9) * (counts >= FEWEST_ROWS)
        )
        return deviations.argmax(1), deviations.max(1, initial=0)

    def _pairs(self, marks: Sequence[Mark]) -> list[Mark]:
        """Two words that decide the label together far more than either does alone."""
        words = sorted((mark for mark in marks if len(mark.phrase) == 1), key=lambda mark: -mark.group.excess)
        found = []
        for one, other in combinations(words[:PAIRED], 2):
            if (target := one.group.target) == other.group.target:
                self.tried += 1
                both = np.intersect1d(one.group.holders, other.group.holders, assume_unique=True)
                if len(both) >= 2 * FEWEST_ROWS and (self._corpus.labels[both] == target).mean() > 0.8:
                    group = self._rest.group(both, target, np.array(phrase := one.phrase + other.phrase))
                    if group.decides > max(one.group.decides, other.group.decides):
                        found.append(Mark(phrase, group, apart=True))
        return found
