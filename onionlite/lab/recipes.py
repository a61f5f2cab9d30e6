"""What training starts from, and how it goes."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from onionlite.errors import OnionError
from onionlite.files.labels import label_names
from onionlite.models.bilstm import UNKNOWN, BiLSTM, BiLSTMConfig, Vocabulary
from onionlite.models.checkpoint import assemble
from onionlite.models.device import find_device
from onionlite.models.victim import Victim
from onionlite.models.victim_files import load_victim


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


def usual_recipe(victim: Victim, paper: bool = False) -> Recipe:
    """The paper's recipe for this victim, or one that learns as much in a few epochs."""
    if isinstance(victim.network, BiLSTM):
        return PAPER_BILSTM if paper else Recipe(5, 1e-3 if victim.network.config.hidden_size > 256 else 3e-3)
    if paper:
        return PAPER_BERT_F if len(victim.history) > 1 else PAPER_BERT_T
    return Recipe(2, 3e-5) if victim.network.config.hidden_size > 256 else Recipe(4, 5e-4)


def start_victim(
    model: str | os.PathLike[str],
    rows: Sequence[tuple[str, str]],
    seed: int = 0,
    device: str = "cpu",
    sizes: tuple[int, int, int] = PAPER_SIZES,
) -> Victim:
    """A victim for these rows: `bilstm` with (embedding, hidden, layers), a pinned BERT or a folder."""
    labels = label_names(label for _, label in rows)
    if model != "bilstm":
        return load_victim(model, device, new_labels=labels, seed=seed)
    vocabulary = Vocabulary(sorted({word for text, _ in rows for word in text.lower().split()}))
    config = BiLSTMConfig(len(vocabulary.ids) + 1, *sizes)
    with torch.device("meta"):
        shapes = BiLSTM(config, len(labels)).state_dict()
    noise, bound = torch.Generator().manual_seed(seed), config.hidden_size**-0.5
    tensors = {
        name: torch.empty(t.shape).uniform_(-bound, bound, generator=noise) for name, t in shapes.items()
    }
    tensors["words.weight"].normal_(0, 0.1, generator=noise)[UNKNOWN] = 0
    network = assemble(lambda: BiLSTM(config, len(labels)), tensors).to(find_device(device))
    return Victim(network, vocabulary, labels, history=[{"start": "bilstm", "seed": seed}])
