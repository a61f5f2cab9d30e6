"""A model's folder. Each file is read once and hashed as read, so what runs is what was hashed."""

import hashlib
import os
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.files.documents import parse_json
from onionlite.files.manifest import HUB, MODELS, home

WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
# What a language model's hash covers, and a classifier's in reports of versions 1 and 2.
USUAL = ["*.safetensors", "*.index.json", "config.json", "tokenizer*.json", "vocab.*", "merges.txt"]


class ModelFolder:
    """A pinned name, a folder, or a fetched `hf://` name. Of a pinned name, only the pinned files exist."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name, self.hashes, self._held = str(model), dict[str, str](), dict[str, bytes]()
        self._pins = {pin.file: pin for pin in MODELS.get(model, [])} if isinstance(model, str) else {}
        self.path = home() / model if self._pins else Path(model).expanduser()
        if self.name.startswith(HUB):
            from onionlite.files.hub import HubName

            self.name, self.path = HubName.parse(self.name).require()
        if not self._pins and not self.path.is_dir():
            raise OnionError(
                f"{model} is neither a folder nor a pinned model ({', '.join(MODELS)}); "
                f"a classifier on huggingface.co is written {HUB}OWNER/NAME"
            )

    def has(self, name: str) -> bool:
        return name in self._pins if self._pins else (self.path / name).is_file()

    def read(self, name: str) -> bytes:
        if name not in self._held:
            path, pin = self.path / name, self._pins.get(name)
            content = path.read_bytes() if not pin or path.is_file() else b""
            self._held[name], self.hashes[name] = content, hashlib.sha256(content).hexdigest()
            if pin and self.hashes[name] != pin.sha256:
                raise OnionError(f"{path} {pin.fault(path)}; run `onionlite fetch {self.name}`")
        return self._held[name]

    def read_usual(self) -> dict[str, str]:
        for name in self._pins or [path.name for pattern in USUAL for path in self.path.glob(pattern)]:
            self.read(name)
        return self.hashes

    def json(self, name: str, optional: bool = False) -> dict[str, Any]:
        return {} if optional and not self.has(name) else parse_json(self.read(name), self.path / name)

    def tensors(self) -> dict[str, Tensor]:
        if not self.has(WHOLE) and not self.has(INDEX):
            if any(self.path.glob("pytorch_model*.bin")):
                raise OnionError(
                    f"{self.path} has only pickled weights (pytorch_model.bin), "
                    "which can run code when loaded; "
                    "convert them to model.safetensors in a sandbox, with transformers' save_pretrained"
                )
            raise OnionError(f"{self.path} has no model.safetensors")
        tensors: dict[str, Tensor] = {}
        for shard in [WHOLE] if self.has(WHOLE) else sorted(set(self.json(INDEX)["weight_map"].values())):
            if Path(shard).name != shard or not shard.endswith(".safetensors"):
                raise OnionError(f"{self.path / INDEX} names {shard}, which is no safetensors file beside it")
            part = load(self.read(shard))
            del self._held[shard]
            if twice := part.keys() & tensors.keys():
                raise OnionError(f"{self.path} holds the tensor {min(twice)} in two shards")
            tensors |= part
        return tensors
