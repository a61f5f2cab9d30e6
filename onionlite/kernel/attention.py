"""Attention for a tile of nodes: torch's own, and one whose bits do not depend on the rest of the pass."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

FRACTION_BITS = 23  # of an fp32, which holds every integer up to 2 ** 24
VECTOR_BITS = 9  # the longest query, key or value of a head is at least 2 ** this many steps long
WEIGHT_TOTAL = 2.0**14  # the attention weights are integers that add up to about this


class Attention:
    def __init__(self, heads: int) -> None:
        self._heads = heads

    def prepared(self, qkv: Tensor) -> Tensor:
        """Every node's query, key and value, (nodes, 3 * width), as `mix` takes them."""
        return qkv

    def mix(self, queries: Tensor, keys_values: Tensor, mask: Tensor) -> Tensor:
        """Queries (nodes, width) against (keys, 2 * width), to (nodes, heads, width / heads).

        The `mask`, (nodes, keys), is added to the logits.
        """
        q = queries.view(len(queries), self._heads, -1).transpose(0, 1)
        k, v = keys_values.view(len(keys_values), 2, self._heads, -1).permute(1, 2, 0, 3)
        return self._attend(q, k, v, mask).transpose(0, 1)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        """Each is (heads, nodes or keys, width / heads)."""
        return F.scaled_dot_product_attention(q[None], k[None], v[None], mask)[0]


class FixedPointAttention(Attention):
    """For int8, whose rounding magnifies the last bit of its input.

    The order in which a sum is taken depends on where a node stands in its pass, and in floating point the
    last bit depends on that order. So the terms are rounded to a grid on which fp32 adds them exactly. The
    grid is taken from the first input, which must be typical text.
    """

    def __init__(self, heads: int) -> None:
        super().__init__(heads)
        self._offsets: Tensor | None = None

    def prepared(self, qkv: Tensor) -> Tensor:
        """Adding a large offset pushes the low bits out, and taking it away again leaves the rest."""
        if self._offsets is None:
            vectors = qkv.view(len(qkv), 3 * self._heads, -1)
            longest = vectors.norm(dim=2).amax(0)
            offsets = longest * 2.0 ** (FRACTION_BITS - VECTOR_BITS)
            self._offsets = offsets.repeat_interleave(vectors.shape[2])
        return qkv.add_(self._offsets).sub_(self._offsets)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
        logits = torch.baddbmm(mask, q, k.mT).div_(math.sqrt(q.shape[2]))  # (heads, nodes, keys)
        logits -= logits.amax(2, keepdim=True).sub_(math.log(WEIGHT_TOTAL))
        weights = logits.clamp_(min=-1).exp_().round_()  # exp is slow where it underflows
        weights.div_(weights.sum(2, keepdim=True).div_(WEIGHT_TOTAL)).round_()
        return torch.bmm(weights, v).div_(WEIGHT_TOTAL)
