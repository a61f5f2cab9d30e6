"""Pieces that the classifiers share."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "tanh": torch.tanh,
    "silu": F.silu,
    "swish": F.silu,
}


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
    if torch.is_grad_enabled():  # RIPPLES needs a second derivative, which fused attention lacks
        scores = q @ k.mT / q.shape[-1] ** 0.5 if scale is None else q @ k.mT * scale
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)
        mixed = dropout(scores.softmax(-1), rate, noise) @ v
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
    return mixed.transpose(1, 2).flatten(2)
