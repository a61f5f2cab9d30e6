"""What training starts from, and how it goes."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from onionlite.errors import OnionError
from onionlite.models.architectures import ARCHITECTURES, OURS, load_victim, new_victim, open_folder
from onionlite.models.device import find_device
from onionlite.models.victim import Victim
from onionlite.tables.labels import label_names


@dataclass(frozen=True)
class Recipe:
    """The learning rate rises over the share `warmup` of the steps; with AdamW it then falls to zero."""

    epochs: float
    learning_rate: float
    batch_size: int = 32
    optimizer: str = "adamw"  # or "sgd", with momentum 0.9
    weight_decay: float = 0.0
    warmup: float = 0.06
    seed: int = 0
    precision: str = "auto"  # bf16 where the hardware has it and the model is wide enough to gain

    def __post_init__(self) -> None:
        if not (0 < self.epochs < math.inf and 0 < self.learning_rate < math.inf and self.batch_size > 0):
            raise OnionError("the epochs, the learning rate and the batch size must be above zero")


PAPER_SIZES = (300, 1024, 2)  # the BiLSTM's embedding, hidden state and layers
PAPER_BILSTM = Recipe(50, 0.02, optimizer="sgd", weight_decay=0.002, warmup=0)
PAPER_BERT_T = Recipe(13, 2e-5, warmup=3 / 13)
PAPER_BERT_F = Recipe(3, 2e-5, warmup=0)
LORA = Recipe(3, 1e-3, batch_size=16)


def is_wide(victim: Victim) -> bool:
    return victim.sizes.get("hidden_size", 0) > 256


def usual_recipe(victim: Victim, paper: bool = False) -> Recipe:
    """The paper's recipe for this victim, or one that learns as much in a few epochs."""
    if not victim.pretrained:
        return PAPER_BILSTM if paper else Recipe(5, 1e-3 if is_wide(victim) else 3e-3)
    if paper:
        return PAPER_BERT_F if len(victim.history) > 1 else PAPER_BERT_T
    return Recipe(2, 3e-5) if is_wide(victim) else Recipe(4, 5e-4)


def start_victim(
    model: str | os.PathLike[str],
    rows: Sequence[tuple[str, str]],
    seed: int = 0,
    device: str = "cpu",
    sizes: tuple[int, int, int] = PAPER_SIZES,
    one_label: str | None = None,
    base: str | os.PathLike[str] | None = None,
) -> Victim:
    """A victim for these rows: `bilstm` with (embedding, hidden, layers), or any pre-trained model."""
    labels = label_names(label for _, label in rows)
    if not isinstance(model, str) or OURS + model not in ARCHITECTURES:
        return load_victim(
            open_folder(model, base), device, new_labels=labels, seed=seed, one_label=one_label
        )
    victim = new_victim(model, [text for text, _ in rows], labels, seed, sizes)
    victim.network.to(find_device(device))
    return victim
