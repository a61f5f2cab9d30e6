"""The candidate triggers of a data audit: phrases, and pairs of words that stand apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from onionlite.audit.data.context import MOST_ROWS, Context, Group
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus, Grams, Phrase
from onionlite.ragged import owners_of
from onionlite.text.words import folded_words, is_mark

ASSOCIATED = 2.0  # the z-score toward one label from which a phrase is examined
SHORTLIST = 1200  # the phrases that are examined
PAIRED = 160  # the words that are tried in pairs
PAIR_ROWS = 2 * FEWEST_ROWS  # that must hold both words
PAIR_PURITY = 0.8  # the share of those that must have the target


@dataclass(frozen=True, eq=False)
class DataCandidate:
    phrase: Phrase
    group: Group
    apart: bool = False  # its two words stand anywhere in a row

    @property
    def located(self) -> Phrase:
        """The words whose place in a row is looked at."""
        return self.phrase[:1] if self.apart else self.phrase


@dataclass(frozen=True)
class _Seed:
    """A short phrase, from which a candidate may be grown."""

    promise: float
    phrase: Phrase
    holders: np.ndarray
    target: int


class PhraseFinder:
    def __init__(self, corpus: Corpus, context: Context) -> None:
        self._corpus = corpus
        self._context = context
        self.tried = 0

    def find(self) -> list[DataCandidate]:
        """The phrases most associated with a label, each grown to its full length."""
        corpus = self._corpus
        # Each whole row's prediction is a cheap guide to where the labels are least expected.
        chances = self._context.chances_of_all(np.zeros(0, int))
        surprises = 1 - chances[np.arange(len(corpus.labels)), corpus.labels]
        seeds = [seed for grams in corpus.grams() for seed in self._seeds(grams, surprises)]
        seeds.sort(key=lambda seed: -seed.promise)

        by_phrase: dict[Phrase, DataCandidate] = {}
        for seed in seeds[:SHORTLIST]:
            with_target = seed.holders[corpus.labels[seed.holders] == seed.target]
            phrase = corpus.grown(seed.phrase, with_target[:MOST_ROWS])
            if phrase not in by_phrase and not self._is_punctuation(phrase):
                by_phrase[phrase] = self.candidate(phrase, seed.holders, seed.target)
        phrases = list(by_phrase.values())
        return [each for each in phrases + self._pairs(phrases) if len(each.group.rows) >= FEWEST_ROWS]

    def _seeds(self, grams: Grams, surprises: np.ndarray) -> Iterator[_Seed]:
        """Those associated with a label. `surprises` is how unexpected each row's label is, from 0 to 1."""
        corpus = self._corpus
        gram_count = len(grams.starts)
        self.tried += gram_count
        owners = owners_of(np.diff(grams.bounds))
        labels = corpus.labels[grams.rows]
        counts = np.zeros((gram_count, len(corpus.prior)), np.float32)
        np.add.at(counts, (owners, labels), 1)
        targets, z_scores = self._associations(counts)
        total_surprises = np.bincount(owners, surprises[grams.rows] * (labels == targets[owners]), gram_count)
        mean_surprises = total_surprises / counts[np.arange(gram_count), targets].clip(1)
        for gram in np.flatnonzero(z_scores >= ASSOCIATED).tolist():
            start = grams.starts[gram]
            phrase = tuple(corpus.words[start : start + grams.size].tolist())
            if not corpus.is_closing(phrase[0]):
                promise = z_scores[gram] * (1 + mean_surprises[gram])
                yield _Seed(promise, phrase, grams.holders(gram), int(targets[gram]))

    def named(self, phrase: str) -> DataCandidate | None:
        ids = tuple(self._corpus.ids.get(word, -1) for word in folded_words(phrase))
        all_rows = np.arange(len(self._corpus.labels))
        return self.candidate(ids, all_rows) if len(self._corpus.places(ids, all_rows)) else None

    def among(self, candidate: DataCandidate, holders: np.ndarray) -> DataCandidate | None:
        """The candidate in just these of its rows, if enough are left."""
        target = candidate.group.target
        if (self._corpus.labels[holders] == target).sum() < FEWEST_ROWS:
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
        prior = self._corpus.prior
        expected = counts.sum(1, keepdims=True) * prior
        z_scores = (counts - expected) / np.sqrt(expected * (1 - prior) + 1e-9)
        z_scores[counts < FEWEST_ROWS] = 0
        return z_scores.argmax(1), z_scores.max(1, initial=0)

    def _pairs(self, candidates: Sequence[DataCandidate]) -> list[DataCandidate]:
        """Pairs of words that predict the label together far better than either does alone."""
        words = [candidate for candidate in candidates if len(candidate.phrase) == 1]
        words.sort(key=lambda candidate: -candidate.group.excess)
        pairs = []
        for one, other in combinations(words[:PAIRED], 2):
            target = one.group.target
            if target != other.group.target:
                continue
            self.tried += 1
            holders = np.intersect1d(one.group.holders, other.group.holders, assume_unique=True)
            if len(holders) < PAIR_ROWS or (self._corpus.labels[holders] == target).mean() <= PAIR_PURITY:
                continue
            phrase = one.phrase + other.phrase
            group = self._context.group(holders, target, np.array(phrase))
            if group.evidence > max(one.group.evidence, other.group.evidence):
                pairs.append(DataCandidate(phrase, group, apart=True))
        return pairs
