"""A copy of an encoder whose layers multiply in another way. It shares the weights, and only predicts."""

import copy
from collections.abc import Callable, Sequence
from typing import cast

from torch import Generator, Tensor, nn

from onionlite.models.classifiers.bert import Bert, BertLayer

Swap = Callable[[nn.Linear], nn.Module]


class SwappedLayer(BertLayer):
    """Attention runs in fp64, so that a rounding after it does not make a text depend on its batch."""

    def __init__(self, layer: BertLayer, swap: Swap) -> None:
        nn.Module.__init__(self)
        self.config, self.activation = layer.config, layer.activation
        for name, part in layer.named_children():
            self.add_module(name, swap(part) if isinstance(part, nn.Linear) else part)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, noise: Generator | None) -> Tensor:
        return super().attention(q.double(), k.double(), v.double(), mask, noise).float()


def can_swap(network: nn.Module) -> bool:
    return type(network) is Bert


def swapped(network: Bert, swap: Swap) -> Bert:
    twin = copy.deepcopy(network, {id(tensor): tensor for tensor in network.parameters()})
    twin.layers = nn.ModuleList(SwappedLayer(layer, swap) for layer in cast(Sequence[BertLayer], twin.layers))
    return twin
