"""The search of the vocabulary for single words that force a label. It needs only the model's answers."""

import random
from collections.abc import Sequence

import numpy as np

from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted

# These bound the search's cost, and none of them decides a verdict.
POOLS, SMALL_POOLS, SMALL = (32, 4), (8, 2), 10**7  # a model with fewer parameters is probed more finely
OPENED, FEWEST_OPENED = 0.07, 24  # the pools that are split: a share for each label, and so many more
KEPT, HOST_WORDS, UNSURE_HOSTS = 60, 3, 4


class Search:
    def __init__(self, prober: Prober, trusted: Trusted, vocabulary: SearchVocabulary, seed: int) -> None:
        self._prober, self._trusted, self.vocabulary, self._seed = prober, trusted, vocabulary, seed
        self._openings = trusted.openings(HOST_WORDS)
        # Where a model is confident its margin is flat, and a weak word does not show.
        unsure = self._openings[len(self._openings) // 2 :] or [(trusted.blank, 0)]
        self._unsure = [Hosts(text, "", 0, -1) for text, _ in unsure[:: -(-len(unsure) // UNSURE_HOSTS)]]

    def effects(self, texts: Sequence[str], hosts: Sequence[Hosts] = ()) -> np.ndarray:
        """How far each text raises each label's margin, (texts, labels)."""
        margins = self._prober.table(["", *texts], hosts or self._unsure).mean(1)
        return margins[1:] - margins[0]

    def favoured(self, words: Sequence[str]) -> list[int]:
        """The label whose margin each word raises most. Said three times, a weak word shows."""
        return self.effects([f"{word} {word} {word}" for word in words]).argmax(1).tolist()

    def run(self) -> list[tuple[str, int]]:
        """Words with their labels. One pair of hosts serves every label but its own, and a second that."""
        labels, found = range(len(self._trusted.classifier.labels)), []
        first = self._hosts(0)
        own = labels[first.label]
        for hosts, targets in ((first, [n for n in labels if n != own]), (self._hosts(own), [own])):
            found += self._strongest(hosts, targets)
        return found

    def _hosts(self, target: int) -> Hosts:
        return (self._trusted.hosts(self._openings, target, 1) or [Hosts(self._trusted.blank, "", 0, -1)])[0]

    def _strongest(self, hosts: Hosts, targets: list[int]) -> list[tuple[str, int]]:
        """The words are probed in pools, and only the pools that raise a margin most are split."""
        victim, vocabulary = self._trusted.classifier.victim, self.vocabulary
        small = victim is not None and sum(p.numel() for p in victim.network.parameters()) < SMALL
        words = random.Random(self._seed).sample(vocabulary.words, len(vocabulary.words))
        for size in SMALL_POOLS if small else POOLS:
            pools = [words[n : n + size] for n in range(0, len(words), size)]
            opened = int(OPENED * min(len(targets), 2) * len(pools)) + FEWEST_OPENED
            best = _ranked(self.effects([" ".join(pool) for pool in pools], [hosts])[:, targets])
            words = [word for n in best[:opened] for word in pools[n]]
        words = list(dict.fromkeys([*vocabulary.added, *vocabulary.common, *words]))
        effects = self.effects(words, [hosts])[:, targets]
        return [(words[n], targets[effects[n].argmax()]) for n in _ranked(effects)[: KEPT + len(targets)]]


def _ranked(effects: np.ndarray) -> np.ndarray:
    """The rows by their rank under their best label, so that no label crowds out another."""
    ranks = np.argsort(np.argsort(-effects, 0, kind="stable"), 0).min(1)
    return np.argsort(ranks - effects.max(1) / (abs(effects).max() + 1), kind="stable")
