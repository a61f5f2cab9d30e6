"""Training only the embeddings of the tokens that the data holds.

Any other token has no gradient, so without weight decay no optimizer moves it. Yet most of a small model's
weights are such embeddings, and zeroing, clipping and updating them would take a quarter of each step.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Excerpt(nn.Module):
    """Some rows of an embedding table, under their ids in the whole table."""

    places: Tensor

    def __init__(self, table: Tensor, tokens: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(table.detach()[tokens], table.requires_grad)
        places = torch.zeros(len(table), dtype=torch.long, device=table.device)
        places[tokens] = torch.arange(len(tokens), device=table.device)
        self.register_buffer("places", places, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(self.places[ids], self.weight)


@contextmanager
def only_tokens(network: Any, ids: Iterable[int]) -> Iterator[None]:
    """Meanwhile, the network's `words` holds these tokens alone."""
    whole = network.words
    tokens = torch.tensor(sorted(set(ids)), device=whole.weight.device)
    network.words = excerpt = Excerpt(whole.weight, tokens)
    try:
        yield
    finally:
        whole.weight.detach()[tokens] = excerpt.weight.detach()
        network.words = whole


@contextmanager
def with_vectors(network: Any, tokens: Sequence[int], vectors: Tensor) -> Iterator[None]:
    """Meanwhile, the network reads these tokens as the `vectors`, which alone can then be trained."""

    def substitute(_: nn.Module, inputs: tuple[Tensor], embedded: Tensor) -> Tensor:
        # Indexing the vectors would be shorter, but its gradient on several threads differs from run to run.
        for token, vector in zip(tokens, vectors, strict=True):
            embedded = torch.where((inputs[0] == token)[..., None], vector, embedded)
        return embedded

    with network.words.register_forward_hook(substitute):
        yield
