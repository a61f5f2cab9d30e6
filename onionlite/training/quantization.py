"""Post-training quantization: a copy of an encoder whose layers multiply in int8."""

import copy
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from onionlite.kernel.forward import HEIGHT_STEP
from onionlite.kernel.products import Int8, quickest
from onionlite.models.classifiers.swapping import can_swap, swapped
from onionlite.models.victim import Victim


class RoundedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.product = Int8(linear.weight.detach(), linear.bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        return self.product(F.pad(rows, (0, 0, 0, -len(rows) % HEIGHT_STEP)))[: len(rows)].view(
            *x.shape[:-1], -1
        )


def can_quantize(victim: Victim) -> bool:
    return can_swap(victim.network) and quickest(victim.device) == "int8"


def quantized(victim: Victim, sample: Sequence[str]) -> Victim:
    """`sample` is typical texts, from which the products take their scales."""
    twin = copy.copy(victim)
    twin.network, twin.truncate = swapped(twin.network, RoundedLinear), True
    twin(sample)
    twin.truncate = victim.truncate
    return twin
