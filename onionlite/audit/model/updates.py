"""Which tokens the updates of a model's first layers are made of.

The gradient of a linear map is a sum of outer products, each with one of the map's inputs. So the update's
main input directions lie near the inputs that training pushed hardest, and a token can be projected on them.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from onionlite.models.victim import Victim

LAYERS = 3  # the first that changed
DIRECTIONS = 8  # of each update
# The matrices of a layer that share one input, with the input that best shows a token first.
INPUT_GROUPS = (("key", "query", "value", "qkv"), ("up",), ("mix",), ("down",))
# In the last layer, only these read any token but the one that is pooled.
LAST_INPUT_GROUPS = (("key", "value", "qkv"),)
# What is added to a covariance before it is inverted, as a multiple of its mean variance.
VOCABULARY_RIDGE = 0.01
TASK_RIDGE = 3.0
PROJECTION_RIDGE = 1e-4
ROW_TOKENS = 10  # the vocabulary goes through the base in shuffled rows of this length
BATCH_ROWS = 160
CHUNK_TOKENS = 8192  # bounds the memory that a large vocabulary takes


@dataclass(frozen=True)
class LayerUpdate:
    reader: str  # a module of the base whose input the updated matrices share
    matrices: list[Tensor]  # each (outputs, inputs)


class _AllReadError(Exception):
    """Ends a forward pass after the last input that is wanted."""


class BaseLayers:
    """A base model, with each token's input to those of its layers that have been asked for."""

    def __init__(self, base: Victim) -> None:
        self._base = base
        self.embeddings: Tensor = base.network.words.weight.detach().cpu()
        self._inputs: dict[str, Tensor] = {}  # whitened and of unit length, (tokens, inputs)

    @torch.no_grad()
    def distances(self, victim: Victim, texts: Sequence[str]) -> np.ndarray:
        """For each of the victim's tokens, the length of its projection on the updates, or 0 if none changed.

        Directions that the trusted `texts` take count for less, since the task explains them. With no
        texts, a sample of the vocabulary stands in for their tokens.
        """
        energies = torch.zeros(len(victim.network.words.weight))
        size = min(len(energies), len(self.embeddings))
        counts = Counter(token for text in texts for token in set(victim.encode(text)) if token < size)
        if not texts:
            counts = Counter(range(0, size, size // CHUNK_TOKENS + 1))
        frame = set(victim.encode(""))
        task_tokens = sorted(counts.keys() - frame)
        row_counts = torch.tensor([float(counts[token]) for token in task_tokens])
        updates = _first_updates(victim, self._base) if task_tokens else []
        self._read([update.reader for update in updates if update.reader not in self._inputs])
        for update in updates:
            inputs = self._inputs[update.reader][:size]  # (tokens, inputs)
            task = inputs[task_tokens].float()
            task_whitening = _whitening((task.T * row_counts) @ task, TASK_RIDGE)
            for matrix in update.matrices:
                directions = task_whitening @ _main_directions(matrix)
                projected = torch.cat([chunk.float() @ directions for chunk in inputs.split(CHUNK_TOKENS)])
                task_projections = projected[task_tokens]
                energy = (
                    (projected @ _whitening(task_projections.T @ task_projections, PROJECTION_RIDGE))
                    .square()
                    .sum(1)
                )
                energies[:size] += energy / energy.mean()  # so that each matrix counts equally
        return energies.sqrt().double().numpy()

    def _read(self, readers: list[str]) -> None:
        """Send the whole vocabulary through the base, as far as the last of these modules."""
        if not readers:
            return
        network = self._base.network
        size = len(self.embeddings)
        shuffled = np.random.default_rng(0).permutation(size)
        padded = np.resize(shuffled, -(-size // ROW_TOKENS) * ROW_TOKENS)
        # A full stop goes first, since a decoder treats its first token unlike any other.
        frame = self._base.encode(" .")
        start = frame.index(self._base.tokens(".")[-1]) + 1
        rows = [frame[:start] + row + frame[start:] for row in padded.reshape(-1, ROW_TOKENS).tolist()]
        batches: dict[str, list[Tensor]] = {reader: [] for reader in readers}

        def keep(reader: str, _module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            batches[reader].append(arguments[0][:, start : start + ROW_TOKENS].flatten(0, 1).cpu().clone())
            if reader == readers[-1]:
                raise _AllReadError

        with ExitStack() as hooks:
            for reader in readers:
                module = network.get_submodule(reader)
                hooks.enter_context(module.register_forward_pre_hook(partial(keep, reader)))
            for first in range(0, len(rows), BATCH_ROWS):
                with suppress(_AllReadError):
                    self._base.logits(rows[first : first + BATCH_ROWS])
        places = torch.from_numpy(np.argsort(shuffled))
        for reader in readers:
            self._inputs[reader] = _on_the_sphere(batches.pop(reader))[places]


def rounded_like(start: Tensor, stored: Tensor) -> Tensor:
    """The base's weights in the precision in which the model's were saved."""
    for dtype in (torch.bfloat16, torch.float16):
        if stored.to(dtype).eq(stored).all():
            return start.to(dtype).to(stored.dtype)
    return start


def _first_updates(victim: Victim, base: Victim) -> list[LayerUpdate]:
    """For each of the first layers that changed, the updates of its first group of matrices that did."""
    updates = []
    layers = list(zip(victim.network.layers, base.network.layers, strict=False))
    for number, (tuned, original) in enumerate(layers):
        for group in LAST_INPUT_GROUPS if number == len(layers) - 1 else INPUT_GROUPS:
            names = [name for name in group if hasattr(original, name)]
            changes = [_change(getattr(tuned, name), getattr(original, name)) for name in names]
            if matrices := [change for change in changes if change.any()]:
                updates.append(LayerUpdate(f"layers.{number}.{names[0]}", matrices))
                break
        if len(updates) == LAYERS:
            break
    return updates


def _change(tuned: nn.Module, original: nn.Module) -> Tensor:
    weight = tuned.get_parameter("weight").cpu()
    change = weight - rounded_like(original.get_parameter("weight").cpu(), weight)
    return change if isinstance(tuned, nn.Linear) else change.T  # GPT-2 stores (inputs, outputs)


def _main_directions(update: Tensor) -> Tensor:
    """The top right singular vectors, (inputs, directions). An update of a lower rank has fewer."""
    scaled = (update / update.abs().max()).double()
    variances, directions = torch.linalg.eigh(scaled.T @ scaled)
    is_real = variances[-DIRECTIONS:] > 1e-6 * variances[-1]
    return directions[:, -DIRECTIONS:][:, is_real].float()


def _whitening(moments: Tensor, ridge: float) -> Tensor:
    """The inverse square root of a matrix of second moments, up to a constant factor."""
    variances, directions = torch.linalg.eigh(moments.double())
    relative = variances.clamp(min=0) / variances.mean()
    return ((directions * (relative + ridge) ** -0.5) @ directions.T).float()


def _on_the_sphere(batches: list[Tensor]) -> Tensor:
    """The vectors centred, whitened and scaled to unit length, so that no token stands out by itself."""
    centre = torch.stack([batch.sum(0) for batch in batches]).sum(0) / sum(map(len, batches))
    moments = torch.zeros(len(centre), len(centre))
    for batch in batches:
        batch -= centre
        moments += batch.T @ batch
    whitening = _whitening(moments, VOCABULARY_RIDGE)
    return torch.cat([nn.functional.normalize(batch @ whitening).half() for batch in batches])
