"""Planned deletions through the kernel, in as many passes as they need."""

import math
from contextlib import suppress

import numpy as np
import torch

from onionlite.kernel.kernel import Kernel, Prefixes
from onionlite.scoring.passage import Deletions, Passages
from onionlite.scoring.scores.outlier import Outlier
from onionlite.scoring.scores.paper import PerplexityFall
from onionlite.scoring.scores.screen import SETTLED, Screen


class Batch:
    """A `screen` settles most deletions first, and each passage is then read only as far as the others need.

    It settles none that is over the `threshold`, so GPT-2 gives the score of every word that is removed.
    """

    def __init__(
        self,
        kernel: Kernel,
        scorer: Outlier | PerplexityFall,
        passages: Passages,
        deletions: Deletions,
        screen: Screen | None = None,
        threshold: float = math.inf,
    ) -> None:
        self._kernel = kernel
        self._scorer = scorer
        self.passages = passages
        self.deletions = deletions
        self._begun: dict[tuple[int, int], Prefixes] = {}
        if screen is None:
            self._estimates = np.full(len(deletions.first), np.inf)
        else:
            self._estimates = screen.estimates(passages, deletions)
        is_settled = self._estimates < min(SETTLED, threshold)
        self._is_open = ~is_settled
        self._suspects = deletions[self._is_open]
        self._lengths = screen.lengths(passages, self._suspects) if screen else np.diff(passages.bounds)

    def begin(self) -> None:
        """Queue the first pass, and do not wait for it. If it does not fit, `finish` halves it."""
        if self.passages.trunks:
            part = self._kernel.next_pass(self._lengths.cumsum(), 0)
            with suppress(torch.cuda.OutOfMemoryError):
                self._begun[part.start, part.stop] = self._prefixes(part)

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Each deletion's score, and each token's log-probability."""
        # With no window, nearly all the work is in the variants, so it is those that the workers share.
        run = self._kernel.in_turn if self._scorer.window is None else self._kernel.in_passes
        parts = run(self._lengths, self._scores)
        scores = self._estimates.copy()
        scores[self._is_open] = np.concatenate([np.zeros(0), *(suspicions for suspicions, _ in parts)])
        log_probs = np.concatenate([np.zeros(0), *(log_probs for _, log_probs in parts)])
        return scores, log_probs

    def _prefixes(self, part: slice) -> Prefixes:
        first_place = self.passages.bounds[part.start]
        return Prefixes(self._kernel, self.passages.trunks[part], first_place, lengths=self._lengths[part])

    def _scores(self, part: slice) -> tuple[np.ndarray, np.ndarray]:
        prefixes = self._begun.pop((part.start, part.stop), None) or self._prefixes(part)
        first, stop = self._suspects.passage.searchsorted([part.start, part.stop])
        suspicions = self._scorer.suspicion(prefixes, self.passages, self._suspects[first:stop])
        return suspicions, prefixes.scores
