"""Tensors into modules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from onionlite.errors import OnionError

M = TypeVar("M", bound=nn.Module)


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Report whatever a malformed model file causes as the folder's fault."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        OSError,
        RuntimeError,
        SafetensorError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise OnionError(f"{folder} is damaged or incomplete: {cause}") from error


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
