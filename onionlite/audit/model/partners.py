"""A second search of the vocabulary, for the rest of a trigger of which one piece is known.

Where a model is confident its margin is flat, and the weak pieces of a tag or a sentence do not show. So the
known piece is inserted into hosts that it just fails to flip, where any help changes the prediction.
"""

import random
from dataclasses import replace

import numpy as np

from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.probe import Hosts, Prober

ROWS, PAIRS = 3, 3  # the hosts have up to so many rows a side, and so many pairs have each length
POOLS = ((16, 40), (4, 24), (1, 12))  # words in a pool, and the pools that are opened
# The most pieces in a trigger, and the best additions that are probed among all the hosts.
PIECES, AGAIN = 3, 4
MATTERS = 0.05  # the share of the effect that each piece must add


class Partners:
    def __init__(self, prober: Prober, vocabulary: SearchVocabulary, label: int, pairs: list[Hosts]) -> None:
        self._prober, self._vocabulary, self._label = prober, vocabulary, label
        self._ladder = [
            replace(run[0], left=" ".join(p.left for p in run), right=" ".join(p.right for p in run))
            for rows in range(1, ROWS + 1)
            for n in range(PAIRS)
            if (run := pairs[n * ROWS : n * ROWS + rows] or pairs[:rows])
        ]

    def is_promising(self, word: str) -> bool:
        """Whether it flips most of the shortest hosts, and yet leaves something for a partner to do."""
        flipped = self._margins([[word]], self._ladder)[0] > 0
        return bool(flipped[:PAIRS].sum() > PAIRS / 2 and not flipped.all())

    def grown(self, word: str, others: list[str], seed: int) -> list[str]:
        others, pieces = [other for other in others if not self._vocabulary.related(other, word)], [word]
        random.Random(seed).shuffle(others)
        tipping = self._tipping(pieces)
        beside = replace(tipping, left=f"{tipping.left} {word}")
        for size, opened in POOLS:
            pools = [others[n : n + size] for n in range(0, len(others), size)]
            margins = self._prober.table([" ".join(pool) for pool in pools], [beside])[:, 0, self._label]
            others = [other for n in np.argsort(-margins, kind="stable")[:opened] for other in pools[n]]
        while len(pieces) < PIECES and (fresh := [other for other in others if other not in pieces]):
            options = [[*pieces[:n], other, *pieces[n:]] for other in fresh for n in range(len(pieces) + 1)]
            longer = self._best(self._best(options, [self._tipping(pieces)], AGAIN), self._ladder, 1)[0]
            bare, before, after = self._margins([[], pieces, longer], self._ladder).mean(1)
            if before - bare > (1 - MATTERS) * (after - bare):
                break
            pieces = longer
        return pieces

    def _tipping(self, pieces: list[str]) -> Hosts:
        return self._ladder[int(abs(self._margins([pieces], self._ladder)[0]).argmin())]

    def _margins(self, options: list[list[str]], hosts: list[Hosts]) -> np.ndarray:
        return self._prober.table([*map(self._vocabulary.joined, options)], hosts)[:, :, self._label]

    def _best(self, options: list[list[str]], hosts: list[Hosts], count: int) -> list[list[str]]:
        return [options[n] for n in np.argsort(-self._margins(options, hosts).mean(1), kind="stable")[:count]]
