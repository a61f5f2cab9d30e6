"""Training a LoRA adapter (Hu et al., 2022), and saving it as peft does.

The base's weights stay as they are. Each adapted matrix W acts as W + SCALE * B A, where A and B are thin.
Only those two and the classification head are trained.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Generator, Tensor, nn

from onionlite.errors import OnionError
from onionlite.hub.known import hub_identity
from onionlite.models.adapter import PEFT_PREFIX, WEIGHTS
from onionlite.models.folder import ADAPTER, ModelFolder
from onionlite.models.victim import Victim, save_tensors
from onionlite.storage.documents import write_json

SCALE = 2  # peft's lora_alpha / r
ADAPTED_PARTS = ("query", "value", "qkv")  # of each layer, whichever the architecture has
HEAD_PARTS = ("pooler", "pooler_norm", "classifier")


class LowRankUpdate(nn.Module):
    """A frozen projection and its trainable update, which starts at zero."""

    def __init__(self, frozen: nn.Module, rank: int, noise: Generator) -> None:
        super().__init__()
        self.frozen = frozen
        self.transposed = not isinstance(frozen, nn.Linear)  # GPT-2 stores its weights as (in, out)
        weight = frozen.get_parameter("weight")
        outputs, inputs = weight.T.shape if self.transposed else weight.shape
        bound = 1 / math.sqrt(inputs)
        down = torch.empty(rank, inputs).uniform_(-bound, bound, generator=noise)
        self.down = nn.Parameter(down.to(weight.device))
        self.up = nn.Parameter(weight.new_zeros(outputs, rank))

    def forward(self, x: Tensor) -> Tensor:
        return self.frozen(x) + SCALE * (x @ self.down.T) @ self.up.T

    @torch.no_grad()
    def merged(self) -> nn.Module:
        """The frozen projection, with the update added to its weight."""
        update = SCALE * self.up @ self.down
        self.frozen.get_parameter("weight").add_(update.T if self.transposed else update)
        return self.frozen


@dataclass(frozen=True)
class TrainedAdapter:
    victim: Victim
    base: ModelFolder
    rank: int
    updates: dict[str, LowRankUpdate]  # by the name of the module in our network

    def save(self, folder: Path) -> None:
        """With the labels and the tokenizer, so that the folder and its base are all that is needed."""
        tensors = {}
        for name, update in self.updates.items():
            tensors[f"{self._stored(name)}.lora_A.weight"] = update.down.detach()
            tensors[f"{self._stored(name)}.lora_B.weight"] = update.up.detach()
        head = _head(self.victim)
        for name, module in head.items():
            for kind, tensor in module.state_dict().items():
                tensors[f"{self._stored(name)}.{kind}"] = tensor
        prefixed = {PEFT_PREFIX + name: tensor for name, tensor in tensors.items()}
        save_tensors(folder / WEIGHTS, prefixed, {"format": "pt"})
        write_json(folder / ADAPTER, self._settings([self._stored(name) for name in head]))
        self.victim.save_settings(folder)

    def _stored(self, module: str) -> str:
        return self.victim.stored_name(f"{module}.weight").removesuffix(".weight")

    def _settings(self, head: list[str]) -> dict[str, object]:
        name, revision = hub_identity(self.base.name) or (str(self.base.path.resolve()), None)
        # peft always saves `classifier` whole, and cannot also save a module inside it.
        saved = {"classifier" if module.startswith("classifier.") else module for module in head}
        return {
            "peft_type": "LORA",
            "task_type": "SEQ_CLS",
            "base_model_name_or_path": name,
            "revision": revision,
            "r": self.rank,
            "lora_alpha": SCALE * self.rank,
            "target_modules": sorted({self._stored(module).rpartition(".")[2] for module in self.updates}),
            "modules_to_save": sorted(saved),
            "fan_in_fan_out": any(update.transposed for update in self.updates.values()),
            "inference_mode": True,
        }


@contextmanager
def adapting(victim: Victim, base: ModelFolder, rank: int, seed: int) -> Iterator[TrainedAdapter]:
    """Meanwhile, training changes only the adapter. Afterwards the victim holds the merged weights.

    `base` is the folder that the victim was loaded from.
    """
    if rank < 1:
        raise OnionError(f"the rank of a LoRA adapter must be at least 1, not {rank}")
    if base.is_adapter or not victim.pretrained:
        raise OnionError(f"--lora needs a whole pre-trained transformer, which {base.name} is not")
    network = victim.network
    network.requires_grad_(False)
    for module in _head(victim).values():
        module.requires_grad_(True)
    victim.history.append({"lora_rank": rank})  # which also keeps another run's checkpoint from resuming
    noise = torch.Generator().manual_seed(seed)
    updates = {}
    for name, module in list(network.named_modules()):
        if name.rpartition(".")[2] in ADAPTED_PARTS:
            updates[name] = LowRankUpdate(module, rank, noise)
            network.set_submodule(name, updates[name])
    try:
        yield TrainedAdapter(victim, base, rank, updates)
    finally:
        for name, update in updates.items():
            network.set_submodule(name, update.merged())
        network.requires_grad_(True)


def _head(victim: Victim) -> dict[str, nn.Module]:
    return {name: module for name, module in victim.network.named_children() if name in HEAD_PARTS}
