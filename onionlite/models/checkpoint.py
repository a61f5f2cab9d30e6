"""Safetensors files into modules. Nothing here can load a pickle."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from onionlite.errors import OnionError
from onionlite.files.documents import read_json

M = TypeVar("M", bound=nn.Module)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report whatever a malformed model file causes as the folder's fault."""
    try:
        yield
    except (ArithmeticError, AssertionError, AttributeError, LookupError, OSError, RuntimeError,
            SafetensorError, TypeError, ValueError) as error:  # fmt: skip
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise OnionError(f"{folder} is damaged or incomplete: {cause}") from error


def read_config(folder: Path, model_type: str, supported: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    """config.json, refused if it asks for arithmetic that our model does not do."""
    config = read_json(folder / "config.json")
    for key, values in {"model_type": (model_type,), **supported}.items():
        if config.get(key, values[0]) not in values:
            raise OnionError(
                f"{folder} has {key} {config[key]!r}, and only {values[0]!r} is supported here; "
                f"use a standard {model_type} checkpoint"
            )
    return config


def read_tensors(folder: Path) -> dict[str, Tensor]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists():
        return load_file(folder / "model.safetensors")
    if index.exists():
        shards = sorted({Path(shard).name for shard in read_json(index)["weight_map"].values()})
        return {name: tensor for shard in shards for name, tensor in load_file(folder / shard).items()}
    if any(folder.glob("pytorch_model*.bin")):
        raise OnionError(
            f"{folder} has only pickled weights (pytorch_model.bin), which can run code when loaded; "
            "convert them to model.safetensors in a sandbox, with transformers' save_pretrained"
        )
    raise OnionError(f"{folder} has no model.safetensors")


def assemble(build: Callable[[], M], tensors: dict[str, Tensor]) -> M:
    """Build a module with no random start, and give it every one of its tensors, in fp32."""
    with torch.device("meta"):
        module = build()
    state = {}
    for name, wanted in module.state_dict().items():
        if tensors[name].shape != wanted.shape:
            raise ValueError(f"{name} has shape {list(tensors[name].shape)}, not {list(wanted.shape)}")
        state[name] = tensors[name].float()
        if not state[name].sum().isfinite():
            raise ValueError(f"{name} holds values that are not finite")
    module.load_state_dict(state, assign=True)
    return module.eval()


def embedding(rows: int, width: int) -> nn.Embedding:
    """An embedding left unfilled: a normal draw on the meta device imports torch's compiler."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)
