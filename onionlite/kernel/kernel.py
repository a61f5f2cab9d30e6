"""The fast scorer: sequences are packed into passes, and a shared prefix is computed once."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from os.path import commonprefix
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.kernel import workers
from onionlite.kernel.forward import Forward, States
from onionlite.kernel.plan import ROOT, Plan, branches, tree
from onionlite.models.gpt2 import GPT2
from onionlite.ragged import bounds_of, stretches, totals

Ids = Sequence[int]
T = TypeVar("T")
SHORTEST_OWN_PASS = 64  # nodes; a shorter pass spends most of its time in reading the weights
LOPSIDED = 0.6  # an item with more than this share of the work would keep the other worker idle


class NoRoomError(OnionError):
    """The device has no memory for a pass of one sequence."""


class Kernel:
    """Log-probabilities of token sequences under a GPT-2.

    `budget` is about the number of new nodes in a pass. `shortlist` sums the softmax over that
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
        self.queues = self.forward.device.type != "cpu"  # the host goes on while the device works
        self.budget = budget or (4096 if self.queues else 1280)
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
        rows = [tuple(sequences[n]) for n in order]
        sizes = np.array([len(row) - len(commonprefix([last, row])) for last, row in pairwise([(), *rows])])

        def work(part: slice) -> list[np.ndarray]:
            scores = Prefixes(self, rows[part], keep=False).scores
            return [scores[start + 1 : stop] for start, stop in pairwise(bounds_of(rows[part]))]

        scores = dict(zip(order, chain.from_iterable(self.in_passes(sizes, work)), strict=True))
        return [scores[n] for n in range(len(sequences))]

    @property
    def passes_at_once(self) -> int:
        return 1 if self.queues else workers.available()

    def next_pass(self, ends: np.ndarray, done: int) -> slice:
        """The items after those `done`, given their sizes' running sum. What is left is shared out evenly."""
        start = ends[done - 1] if done else 0
        share = (ends[-1] - start) / max(round((ends[-1] - start) / self.budget), 1)
        return slice(done, max(int(ends.searchsorted(start + share, "right")), done + 1))

    def in_passes(self, sizes: np.ndarray, work: Callable[[slice], T]) -> list[T]:
        """`work` on consecutive parts of some items. Its cost must be about in proportion to their sizes."""
        at_once = self.passes_at_once
        total = int(sizes.sum())
        if at_once == 1 or total < at_once * SHORTEST_OWN_PASS or sizes.max() > LOPSIDED * total:
            return self.in_turn(sizes, work)
        count = at_once * max(round(total / (at_once * self.budget)), 1)
        middles = sizes.cumsum() - sizes / 2
        cuts = middles.searchsorted(np.arange(1, count) * total / count).tolist()
        parts = [slice(start, stop) for start, stop in pairwise([0, *cuts, len(sizes)]) if start < stop]
        return workers.run_all(work, parts)

    def in_turn(self, sizes: np.ndarray, work: Callable[[slice], T]) -> list[T]:
        """As `in_passes`, one at a time. A pass that runs out of memory halves the budget."""
        ends = sizes.cumsum()
        done = 0
        results = []
        while done < len(sizes):
            part = self.next_pass(ends, done)
            try:
                results.append(work(part))
                done = part.stop
            except (torch.cuda.OutOfMemoryError, NoRoomError) as error:
                if part.stop == done + 1 or sizes[part].sum() < 2:
                    raise NoRoomError(
                        f"{self.forward.device} is out of memory, even for one text at a time; "
                        "free some, or use a smaller model or --device cpu"
                    ) from error
                self.budget = int(sizes[part].sum()) // 2
        return results

    @torch.inference_mode()
    def run(self, plan: Plan, known: States | None, keep: bool) -> States | None:
        if not len(plan.tokens):
            return known
        self.nodes += len(plan.tokens)
        return self.forward.run(plan, known, keep)

    @torch.inference_mode()
    def pick(self, states: States | None, predictors: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Each token's log-probability, with 0 for one that nothing predicts."""
        scores = np.zeros(len(tokens))
        predicted = predictors != ROOT
        if states and predicted.any():
            scores[predicted] = self.forward.pick(states, predictors[predicted], tokens[predicted])
        return scores


class Prefixes:
    """One pass over sequences whose keys and values stay, so that their variants cost only what differs.

    A place is a token's number when the sequences are put end to end, counted from `first`. With `lengths`,
    only so many tokens of each sequence are scored.
    """

    def __init__(
        self,
        kernel: Kernel,
        trunks: Sequence[Ids],
        first: int = 0,
        keep: bool = True,
        lengths: np.ndarray | None = None,
    ) -> None:
        longest = max(map(len, trunks), default=0)
        positions = kernel.config.positions
        if longest > positions:
            raise OnionError(f"a sequence of {longest:,} tokens is past the model's {positions:,}")
        self._kernel = kernel
        self._first = first
        self._tokens = np.array(list(chain.from_iterable(trunks)), np.int64)
        bounds = bounds_of(trunks)
        lengths = np.diff(bounds) if lengths is None else lengths
        self._plan, predictors = tree([trunk[:n] for trunk, n in zip(trunks, lengths.tolist(), strict=True)])
        self._predictors = np.full(bounds[-1], ROOT)
        self._predictors[stretches(bounds[:-1], lengths)] = predictors
        self._states = kernel.run(self._plan, None, keep)

    @cached_property
    def scores(self) -> np.ndarray:
        """Each token's log-probability. Only this waits for the device."""
        return self._kernel.pick(self._states, self._predictors, self._tokens)

    def between(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """The log-probability of the tokens in each range of places."""
        return totals(self.scores[stretches(starts - self._first, stops - starts)], stops - starts)

    def instead(self, places: np.ndarray, tokens: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """That of other endings (`tokens`, end to end), each in the stead of all from its place on."""
        kernel = self._kernel
        anchors = self._predictors[places - self._first]
        bounds = np.append(0, sizes.cumsum())

        def work(part: slice) -> np.ndarray:
            endings = tokens[bounds[part.start] : bounds[part.stop]]
            plan, predictors = branches(self._plan, anchors[part], endings, sizes[part])
            states = kernel.run(plan, self._states, keep=False)
            return totals(kernel.pick(states, predictors, endings), sizes[part])

        return np.concatenate([np.zeros(0), *kernel.in_passes((sizes - 1).clip(0), work)])
