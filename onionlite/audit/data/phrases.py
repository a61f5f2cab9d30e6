"""The candidate triggers of a data audit: phrases, and pairs of words that stand apart."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from onionlite.audit.data.context import MOST_ROWS, Context, Group
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus, Phrase
from onionlite.ragged import owners_of
from onionlite.text.words import folded_words, is_mark

ASSOCIATED = 2.0  # the z-score toward one label from which a phrase is examined
SHORTLIST = 1200  # the phrases that are examined
PAIRED = 160  # the words that are tried in pairs


@dataclass(frozen=True, eq=False)
class DataCandidate:
    phrase: Phrase
    group: Group
    apart: bool = False  # its two words stand anywhere in a row

    @property
    def located(self) -> Phrase:
        """The words whose place in a row is looked at."""
        return self.phrase[:1] if self.apart else self.phrase


class PhraseFinder:
    def __init__(self, corpus: Corpus, context: Context) -> None:
        self._corpus, self._context, self.tried = corpus, context, 0

    def find(self) -> list[DataCandidate]:
        """The phrases most associated with a label, each grown to its full length."""
        corpus, seeds = self._corpus, []
        # Each whole row's prediction is a cheap guide to where the labels are least expected.
        chances = self._context.everywhere(np.zeros(0, int))[np.arange(len(corpus.labels)), corpus.labels]
        for grams in corpus.grams():
            self.tried += len(grams.starts)
            counts = np.zeros((len(grams.starts), len(corpus.prior)), np.float32)
            owners = owners_of(np.diff(grams.bounds))
            np.add.at(counts, (owners, corpus.labels[grams.rows]), 1)
            targets, z_scores = self._associations(counts)
            doubted = np.bincount(
                owners,
                (1 - chances[grams.rows]) * (corpus.labels[grams.rows] == targets[owners]),
                len(z_scores),
            )
            doubted = doubted / counts[np.arange(len(z_scores)), targets].clip(1)
            for n in np.flatnonzero(z_scores >= ASSOCIATED).tolist():
                phrase = tuple(corpus.words[grams.starts[n] : grams.starts[n] + grams.size].tolist())
                if not corpus.is_closing(phrase[0]):
                    seeds.append((z_scores[n] * (1 + doubted[n]), phrase, grams.holders(n), int(targets[n])))
        candidates: dict[Phrase, DataCandidate] = {}
        for _, seed, holders, target in sorted(seeds, key=lambda seed: -seed[0])[:SHORTLIST]:
            phrase = corpus.grown(seed, holders[corpus.labels[holders] == target][:MOST_ROWS])
            if phrase not in candidates and not self._is_punctuation(phrase):
                candidates[phrase] = self.candidate(phrase, holders, target)
        found = [*candidates.values(), *self._pairs(list(candidates.values()))]
        return [candidate for candidate in found if len(candidate.group.rows) >= FEWEST_ROWS]

    def named(self, phrase: str) -> DataCandidate | None:
        ids = tuple(self._corpus.ids.get(word, -1) for word in folded_words(phrase))
        everyone = np.arange(len(self._corpus.labels))
        return self.candidate(ids, everyone) if len(self._corpus.places(ids, everyone)) else None

    def among(self, candidate: DataCandidate, holders: np.ndarray) -> DataCandidate | None:
        """The candidate in just these of its rows, if enough are left."""
        if (self._corpus.labels[holders] == (target := candidate.group.target)).sum() < FEWEST_ROWS:
            return None
        group = self._context.group(holders, target, np.array(candidate.phrase))
        return replace(candidate, group=group) if len(group.rows) >= FEWEST_ROWS else None

    def candidate(self, phrase: Phrase, among: np.ndarray, target: int | None = None) -> DataCandidate:
        holders = self._corpus.holders(phrase, among)
        target = int(np.bincount(self._corpus.labels[holders]).argmax()) if target is None else target
        return DataCandidate(phrase, self._context.group(holders, target, np.array(phrase)))

    def _is_punctuation(self, phrase: Phrase) -> bool:
        return is_mark(self._corpus.spell(phrase).replace(" ", ""))

    def _associations(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of label counts, the most over-represented label and its z-score."""
        mean = counts.sum(1, keepdims=True) * self._corpus.prior
        deviations = (
            (counts - mean) / np.sqrt(mean * (1 - self._corpus.prior) + 1e-9) * (counts >= FEWEST_ROWS)
        )
        return deviations.argmax(1), deviations.max(1, initial=0)

    def _pairs(self, candidates: Sequence[DataCandidate]) -> list[DataCandidate]:
        """Pairs of words that predict the label together far better than either does alone."""
        words = sorted(
            (candidate for candidate in candidates if len(candidate.phrase) == 1),
            key=lambda candidate: -candidate.group.excess,
        )
        found = []
        for one, other in combinations(words[:PAIRED], 2):
            if (target := one.group.target) == other.group.target:
                self.tried += 1
                both = np.intersect1d(one.group.holders, other.group.holders, assume_unique=True)
                if len(both) >= 2 * FEWEST_ROWS and (self._corpus.labels[both] == target).mean() > 0.8:
                    group = self._context.group(both, target, np.array(phrase := one.phrase + other.phrase))
                    if group.decides > max(one.group.decides, other.group.decides):
                        found.append(DataCandidate(phrase, group, apart=True))
        return found
