"""The fast scorer: sequences are packed into passes, and a shared prefix is computed once."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.kernel.forward import Forward, States
from onionlite.kernel.plan import Tree
from onionlite.models.gpt2 import GPT2

Ids = Sequence[int]


class Kernel:
    """Log-probabilities of token sequences under a GPT-2.

    `budget` is the number of new nodes at which a pass is run. `shortlist` sums the softmax over that
    many of the first, most frequent tokens. `sample` is typical text, from which int8 takes its scales.
    """

    @torch.inference_mode()
    def __init__(
        self,
        model: GPT2,
        precision: str = "fp32",
        *,
        budget: int | None = None,
        shortlist: int | None = None,
        sample: Ids = (),
    ) -> None:
        self.config = model.config
        self.forward = Forward(model, precision, shortlist, sample or range(min(256, self.config.vocabulary)))
        self.budget = budget or (512 if self.forward.device.type == "cpu" else 4096)
        self.nodes = 0  # computed so far, for benchmarks

    def log_likelihoods(self, ids: Tensor, mask: Tensor) -> Tensor:
        """A padded batch (rows, tokens) to each row's summed log-probability, (rows,).

        `mask` is true at real tokens. Padding, on either side, is never computed.
        """
        rows = [row[real.bool()].tolist() for row, real in zip(ids.cpu(), mask.cpu(), strict=True)]
        return torch.tensor([scores.sum() for scores in self.log_probs(rows)], dtype=torch.float64)

    def log_probs(self, sequences: Sequence[Ids]) -> list[np.ndarray]:
        """For each sequence, the log-probability of each token but the first."""
        order = sorted(range(len(sequences)), key=lambda n: tuple(sequences[n]))  # neighbours share most
        scores = dict(zip(order, Prefixes(self, []).log_probs([sequences[n] for n in order]), strict=True))
        return [scores[n] for n in range(len(sequences))]


class Prefixes:
    """Sequences whose keys and values stay in memory, so that their variants cost only what differs."""

    def __init__(self, kernel: Kernel, trunks: Sequence[Ids]) -> None:
        self._kernel, self._tree = kernel, Tree()
        self._known: States | None = None
        for trunk in trunks:
            self._add(trunk)
        self._size = 0
        self._known = self._run(keep=True)
        self._size = len(self._tree)

    def log_probs(self, sequences: Sequence[Ids]) -> list[np.ndarray]:
        """As `Kernel.log_probs`, in passes of about the kernel's budget."""
        results: list[np.ndarray] = []
        paths = []
        for count, sequence in enumerate(sequences, 1):
            paths.append(self._add(sequence))
            if len(self._tree) - self._size >= self._kernel.budget or count == len(sequences):
                results += self._score(paths, sequences[len(results) : count])
                self._tree.prune(self._size)
                paths = []
        return results

    def _add(self, sequence: Ids) -> list[int]:
        if len(sequence) > (positions := self._kernel.config.positions):
            raise OnionError(f"a sequence of {len(sequence):,} tokens is past the model's {positions:,}")
        return self._tree.add(sequence)

    @torch.inference_mode()
    def _run(self, keep: bool) -> States | None:
        if len(self._tree) == self._size:
            return self._known
        self._kernel.nodes += len(self._tree) - self._size
        return self._kernel.forward.run(self._tree, self._known, keep)

    @torch.inference_mode()
    def _score(self, paths: list[list[int]], sequences: Sequence[Ids]) -> list[np.ndarray]:
        states = self._run(keep=False)
        if states is None:
            return [np.zeros(0) for _ in paths]
        size = self._kernel.config.vocabulary
        nodes = np.fromiter(chain.from_iterable(paths), np.int64)
        tokens = np.fromiter(chain.from_iterable(sequence[1:] for sequence in sequences), np.int64)
        edges, places = np.unique(nodes * size + tokens, return_inverse=True)
        scores = self._kernel.forward.pick(states, edges // size, edges % size)[places]
        return np.split(scores, np.cumsum([len(path) for path in paths])[:-1])
