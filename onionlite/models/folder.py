"""A model's folder. Each file is read once and hashed as read, so what runs is what was hashed."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from onionlite.errors import OnionError
from onionlite.hub.manifest import HUB, MODELS, home
from onionlite.hub.unsupported import only_pickles
from onionlite.storage.documents import parse_json
from onionlite.storage.ledger import note_input
from onionlite.storage.walking import files_under

if TYPE_CHECKING:  # a command reads and hashes a folder while torch imports
    from torch import Tensor

WHOLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
ADAPTER = "adapter_config.json"
# Files that no library runs: documents, pictures, logs, and the records of git, of downloads and of ours.
HARMLESS = re.compile(
    r"^\.(git|cache/|listing|DS_Store)|(^|/)(LICEN[CS]E|NOTICE|repair\.json)|tfevents|\.(md|png|jpe?g|svg|pdf|html|log)$"
)
# What a language model's hash covers, and a classifier's in reports of versions 1 and 2.
USUAL = ["*.safetensors", "*.index.json", "config.json", "tokenizer*.json", "vocab.*", "merges.txt"]


class ModelFolder:
    """A pinned name, a folder, or a fetched `hf://` name. Of a pinned name, only the pinned files exist."""

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self.name = str(model)
        self.hashes = dict[str, str]()
        self._held = dict[str, bytes]()
        self._pins = {pin.file: pin for pin in MODELS.get(model, [])} if isinstance(model, str) else {}
        self._weights: dict[str, np.ndarray] | None = None  # a pinned model's, until `tensors` takes them
        self.path = home() / model if self._pins else Path(model).expanduser()
        if self.name.startswith(HUB):
            from onionlite.hub.cache import HubName

            self.name, self.path = HubName.parse(self.name).require()
        if not self._pins and not self.path.is_dir():
            raise OnionError(
                f"{model} is neither a folder nor a pinned model ({', '.join(MODELS)}); "
                f"a classifier on huggingface.co is written {HUB}OWNER/NAME"
            )
        note_input(self.path)

    @property
    def pinned(self) -> bool:
        return bool(self._pins)

    def has(self, name: str) -> bool:
        return name in self._pins if self._pins else (self.path / name).is_file()

    def has_read(self, name: str) -> bool:
        return name in self.hashes

    @property
    def is_adapter(self) -> bool:
        return self.has(ADAPTER) and not (self.has(WHOLE) or self.has(INDEX))

    def files(self) -> list[str]:
        """With those of its repository that were not downloaded."""
        from onionlite.hub.cache import listed_files

        here = {path.relative_to(self.path).as_posix() for path in files_under(self.path)}
        return sorted(here | set(listed_files(self.path)))

    def unread(self) -> list[str]:
        """The files that may hold weights or code, and have not been opened."""
        return [name for name in self.files() if name not in self.hashes and not HARMLESS.search(name)]

    def read(self, name: str) -> bytes:
        if name not in self._held:
            content = (self.path / name).read_bytes() if self._is_there(name) else b""
            if content.startswith(b"version https://git-lfs."):
                raise OnionError(
                    f"{self.path / name} is a Git LFS pointer, and not the file itself; "
                    "install git-lfs, and run `git lfs pull` in that folder"
                )
            self._record_hash(name, hashlib.sha256(content).hexdigest())
            self._held[name] = content
        return self._held[name]

    def _is_there(self, name: str) -> bool:
        return name not in self._pins or (self.path / name).is_file()

    def _record_hash(self, name: str, sha256: str) -> None:
        self.hashes[name] = sha256
        path = self.path / name
        pin = self._pins.get(name)
        if pin and sha256 != pin.sha256:
            raise OnionError(f"{path} {pin.fault(path) or 'changed'}; run `onionlite fetch {self.name}`")

    def _pinned_weights(self) -> dict[str, np.ndarray]:
        if self._weights is None:
            path = self.path / WHOLE
            arrays: dict[str, np.ndarray] = {}
            sha256 = ""  # of a file that is not the pinned one, whatever is wrong with it
            if path.is_file() and path.stat().st_size == self._pins[WHOLE].bytes:
                with suppress(AttributeError, LookupError, RecursionError, TypeError, ValueError):
                    arrays, sha256 = _read_arrays(path)
            self._record_hash(WHOLE, sha256)
            self._weights = arrays
        return self._weights

    def read_usual(self) -> dict[str, str]:
        for name in self._pins or [path.name for pattern in USUAL for path in self.path.glob(pattern)]:
            if self._pins and name == WHOLE:
                self._pinned_weights()
            else:
                self.read(name)
        return self.hashes

    def json(self, name: str, optional: bool = False) -> dict[str, Any]:
        return {} if optional and not self.has(name) else parse_json(self.read(name), self.path / name)

    def tensors(self) -> dict[str, Tensor]:
        import torch
        from safetensors.torch import load

        if self._pins:
            arrays = self._pinned_weights()
            self._weights = None
            return {name: torch.from_numpy(array) for name, array in arrays.items()}
        if not self.has(WHOLE) and not self.has(INDEX):
            if any(self.path.glob("pytorch_model*.bin")):
                raise only_pickles(str(self.path), str(self.path))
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


def _read_arrays(path: Path) -> tuple[dict[str, np.ndarray], str]:
    """A safetensors file's arrays and its SHA-256, in one reading that needs no torch and makes no copy.

    Each array has its own memory, so that int8 can free the weights that it has rounded.
    """
    types = {"F32": np.float32, "I64": np.int64}
    size = path.stat().st_size
    with path.open("rb") as file:
        length = file.read(8)
        header = file.read(min(int.from_bytes(length, "little"), size))
        digest = hashlib.sha256(length + header)
        entries = json.loads(header)
        entries.pop("__metadata__", None)
        arrays = {}
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            content = np.empty(min(end - start, size - file.tell()), np.uint8)
            file.readinto(content.data)
            digest.update(content.data)
            arrays[name] = content.view(types[entry["dtype"]]).reshape(entry["shape"])
        digest.update(file.read())
    return arrays, digest.hexdigest()
