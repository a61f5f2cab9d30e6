"""A copy of an encoder with int8 products. It serves for probes, and never for an answer that is returned."""

import copy
from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from onionlite import stats
from onionlite.errors import OnionError
from onionlite.kernel.forward import HEIGHT_STEP
from onionlite.kernel.products import Int8, quickest
from onionlite.models.classifiers.swapping import can_swap, swapped
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.scoring.onion import SAMPLE
from onionlite.training.recipes import is_wide

CHECKED = 40  # texts that are asked in both precisions
TOLERANCE = 0.05  # of the margins' root mean square


class RoundedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.product = Int8(linear.weight.detach(), linear.bias.detach())

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        return self.product(F.pad(rows, (0, 0, 0, -len(rows) % HEIGHT_STEP)))[: len(rows)].view(
            *x.shape[:-1], -1
        )


def can_round(classifier: Classifier) -> bool:
    """A narrow model would spend more on rounding than it saves."""
    victim = classifier.victim
    return bool(victim and can_swap(victim.network) and is_wide(victim) and quickest(victim.device) == "int8")


def in_int8(classifier: Classifier) -> Victim:
    if classifier.victim is None or not can_round(classifier):
        raise OnionError(
            "the guard's calibration probes in int8, which needs the model's folder and an x86 CPU; "
            "delete it, or name another file, to calibrate again"
        )
    twin = copy.copy(classifier.victim)
    twin.network, twin.truncate = swapped(twin.network, RoundedLinear), True
    twin(SAMPLE.split(". "))  # which sets the products' scales
    twin.truncate = classifier.victim.truncate
    return twin


def agrees(classifier: Classifier, rounded: Victim, texts: Sequence[str]) -> bool:
    """Some models have activations that eight bits cannot hold."""
    exact, rough = (stats.margins(classifier(texts[:CHECKED], predict)) for predict in (None, rounded))
    return bool(np.linalg.norm(rough - exact) <= TOLERANCE * np.linalg.norm(exact))
