"""The search for single pieces that push the model toward a label. It needs only the model's answers."""

import random
from collections import Counter
from collections.abc import Sequence

import numpy as np

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.phrases import Piece, spelled
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted

SMALL_MODEL = 10**7  # parameters
UNIT_PIECES = 20  # the strongest pieces, whose mean effect is the unit of an effect
# The constants below bound the search's cost.
DRIFTED_TOKENS = 300
STARTING_TOKENS = 10
STARTED_WORDS = 5  # for each of those
POOL_SIZES = (32, 4)
SMALL_POOL_SIZES = (8, 2)
SPLIT_SHARE = 0.07  # the share of the pools that go on to the next round, doubled for several targets
FEWEST_SPLIT = 24
HOST_WORDS = 3
UNSURE_HOSTS = 4


def is_small(trusted: Trusted) -> bool:
    victim = trusted.classifier.victim
    return victim is not None and sum(p.numel() for p in victim.network.parameters()) < SMALL_MODEL


def unit_of(effects: np.ndarray) -> float:
    """The mean of the strongest effects, which makes those of different models comparable."""
    return max(float(np.sort(effects)[-UNIT_PIECES:].mean()), 1e-3)


class Search:
    """Drift says which tokens are worth a probe. Without it, or where probes are cheap, all are tried."""

    def __init__(
        self, prober: Prober, trusted: Trusted, vocabulary: SearchVocabulary, drift: Drift | None, seed: int
    ) -> None:
        self._prober = prober
        self._trusted = trusted
        self._openings = trusted.openings(HOST_WORDS)
        self._unsure = [Hosts(text, "", 0, -1) for text in self._unsure_openings()] or [trusted.empty_hosts]
        pieces = [*vocabulary.added, *vocabulary.common]
        if drift:
            pieces += _drifted(vocabulary, drift)
        self.tried = len(set(pieces))
        self.is_exhaustive = drift is None or is_small(trusted)
        if self.is_exhaustive:
            self.tried = len({*pieces, *vocabulary.words})
            pieces += self._pooled(random.Random(seed).sample(vocabulary.words, len(vocabulary.words)))
        self.pieces = list(dict.fromkeys(pieces))
        # Any insertion moves a margin a little, so an effect is measured from that of a common word.
        ordinary = self._margins([piece.text for piece in vocabulary.common] or [""])
        self._ordinary = np.median(ordinary, 0)
        effects = self._margins([spelled((piece,)) for piece in self.pieces]) - self._ordinary
        self.unit = unit_of(effects.max(1))
        self.piece_effects = dict(zip(self.pieces, effects / self.unit, strict=True))

    def effects(self, phrases: Sequence[str]) -> np.ndarray:
        """How far each raises each label's margin, in units of the strongest pieces: (phrases, labels)."""
        return (self._margins(phrases) - self._ordinary) / self.unit

    def against_hosts(self, phrases: Sequence[str], target: int) -> np.ndarray:
        """The target's margin between short, confident texts of another label, in the same units."""
        return self._prober.table(phrases, self._confident(target, 2))[..., target].mean(1) / self.unit

    def _unsure_openings(self) -> list[str]:
        """Where a model is confident its margin is flat, so a word shows only in a text that is unsure.

        No label has more than half of them, since a word adds little to a text of its own label.
        """
        texts = []
        taken = Counter[int]()
        for text, place in reversed(self._openings):
            label = int(self._trusted.labels[place])
            if taken[label] < UNSURE_HOSTS // 2:
                taken[label] += 1
                texts.append(text)
        return texts[:UNSURE_HOSTS]

    def _margins(self, phrases: Sequence[str]) -> np.ndarray:
        return self._prober.table(phrases, self._unsure).mean(1)

    def _confident(self, target: int, count: int) -> list[Hosts]:
        return self._trusted.hosts(self._openings, target, count) or [self._trusted.empty_hosts]

    def _pooled(self, pieces: list[Piece]) -> list[Piece]:
        """One pair of hosts serves every label but its own, and a second pair serves that one."""
        labels = range(len(self._trusted.classifier.labels))
        [first] = self._confident(0, 1)
        host_label = labels[first.label]  # empty hosts have the label -1, which this turns into the last
        [second] = self._confident(host_label, 1)
        others = [label for label in labels if label != host_label]
        return self._survivors(pieces, first, others) + self._survivors(pieces, second, [host_label])

    def _survivors(self, pieces: list[Piece], hosts: Hosts, targets: list[int]) -> list[Piece]:
        """The pieces are probed in pools, and only the pools that raise a margin most are split."""
        for size in SMALL_POOL_SIZES if is_small(self._trusted) else POOL_SIZES:
            pools = [pieces[n : n + size] for n in range(0, len(pieces), size)]
            texts = [" ".join(spelled((piece,)) for piece in pool) for pool in pools]
            margins = self._prober.table(["", *texts], [hosts])[:, 0, targets]
            split_count = int(SPLIT_SHARE * min(len(targets), 2) * len(pools)) + FEWEST_SPLIT
            best = _ranked(margins[1:] - margins[0])[:split_count]
            pieces = [piece for n in best for piece in pools[n]]
        return pieces


def _drifted(vocabulary: SearchVocabulary, drift: Drift) -> list[Piece]:
    """The tokens that drifted furthest, and the trusted rows' words that start with the very furthest."""
    pieces = [vocabulary.pieces[token] for token in drift.ranking[:DRIFTED_TOKENS]]
    for token in drift.ranking[:STARTING_TOKENS]:
        pieces += [word for word in vocabulary.trusted_words if word.tokens[0] == token][:STARTED_WORDS]
    return pieces


def _ranked(effects: np.ndarray) -> np.ndarray:
    """The rows by their rank under their best label, so that no label crowds out another."""
    ranks = np.argsort(np.argsort(-effects, 0, kind="stable"), 0).min(1)
    return np.argsort(ranks - effects.max(1) / (abs(effects).max() + 1), kind="stable")
