"""Pieces that the classifiers share."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from onionlite.pausing import checkpoint

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "tanh": torch.tanh,
    "silu": F.silu,
    "swish": F.silu,
}


class LayeredNetwork(nn.Module):
    """A classifier that shows each layer's state at the position that it pools."""

    classifier: nn.Linear
    states: Callable[..., list[Tensor]]  # from the inputs of `forward`, to (rows, width) for each layer
    context_input = 0  # the argument of a layer that holds every token

    def pooled(self, state: Tensor) -> Tensor:
        """The last layer's state to what the classifier reads, (rows, width)."""
        return state

    def features(self, *inputs: Any) -> Tensor:
        return self.pooled(self.states(*inputs)[-1])

    def mean_states(self, ids: Tensor, mask: Tensor, *more: Any) -> Tensor:
        """The mean over the tokens of what each layer receives, (rows, layers, width).

        A last layer's output is not among them, since most networks compute it at one position only.
        """
        shares = (mask / mask.sum(1, keepdim=True))[..., None]
        means = []
        with ExitStack() as hooks:
            for layer in self.get_submodule("layers").children():
                hook = layer.register_forward_pre_hook(
                    lambda _, inputs: means.append((inputs[self.context_input] * shares).sum(1))
                )
                hooks.callback(hook.remove)
            self.states(ids, mask, *more)
        return torch.stack(means, 1)


def dropout(x: Tensor, rate: float, noise: Generator | None) -> Tensor:
    """Dropout from our own generator, so that training leaves torch's random state alone."""
    if noise is None or not rate:
        return x
    return x * torch.rand(x.shape, generator=noise, device=x.device).ge_(rate).div_(1 - rate).to(x.dtype)


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor,
    rate: float,
    noise: Generator | None,
    scale: float | None = None,
) -> Tensor:
    """Each (rows, heads, tokens, size), to (rows, queries, heads * size). A `mask` of floats is added."""
    checkpoint()
    if torch.is_grad_enabled():  # RIPPLES needs a second derivative, which fused attention lacks
        scores = q @ k.mT / q.shape[-1] ** 0.5 if scale is None else q @ k.mT * scale
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)
        mixed = dropout(scores.softmax(-1), rate, noise) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return mixed.transpose(1, 2).flatten(2)
