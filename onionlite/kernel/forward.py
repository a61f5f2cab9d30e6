"""GPT-2's forward pass over the nodes of a prefix tree."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onionlite.kernel.plan import Plan, tree
from onionlite.kernel.products import LinearMap, fast_gelu, linear_map
from onionlite.models.gpt2 import GPT2
from onionlite.pausing import checkpoint

VOCABULARY_BLOCK = 2048  # logits exist only this many columns at a time
# oneDNN compiles and keeps about a megabyte for each shape that it meets, so a pass has one of a few heights.
HEIGHT_STEP = 16


@dataclass(frozen=True)
class States:
    """What a pass leaves of each node."""

    hidden: Tensor  # (nodes, width) after the last LayerNorm
    normaliser: Tensor  # (nodes,) log of the softmax's denominator
    keys_values: list[Tensor]  # a layer: (nodes, 2 * width); empty unless the pass kept them


@dataclass(frozen=True)
class PackedLayer:
    attention_norm: nn.LayerNorm
    qkv: LinearMap
    mix: LinearMap
    mlp_norm: nn.LayerNorm
    up: LinearMap
    down: LinearMap


class Forward:
    """A GPT-2 with its weights laid out for one precision. Nothing in it changes after it is made.

    Rounding to int8 magnifies the last bit of its input. So that a text's result does not depend on its
    batch, every step before a rounding gives the same bits wherever a node stands: attention, whose order
    of summation varies, runs in fp64, and GELU is one operator that treats all elements alike.
    """

    def __init__(self, model: GPT2, precision: str, shortlist: int | None, sample: Sequence[int]) -> None:
        self.config, self.device = model.config, model.wte.weight.device
        self.tile = 48 if self.device.type == "cpu" else 1024
        # A CPU takes larger buffers than this from the system afresh each time, at a fault for each page.
        self.mlp_rows = 512 if self.device.type == "cpu" else sys.maxsize
        self.shortlist = min(shortlist or self.config.vocabulary, self.config.vocabulary)
        self.gelu = F.gelu if precision == "int8" else fast_gelu

        def product(linear: nn.Linear) -> LinearMap:
            return linear_map(linear.weight, linear.bias, precision)

        self.wte, self.wpe, self.final_norm = model.wte.weight, model.wpe.weight, model.ln_f
        self._zero = self.wte.new_zeros((), dtype=torch.float64 if precision == "int8" else torch.float32)
        self.layers = [
            PackedLayer(b.ln_1, product(b.attn.c_attn), product(b.attn.c_proj),
                  b.ln_2, product(b.mlp.c_fc), product(b.mlp.c_proj))
            for b in cast(Sequence[Any], model.h)
        ]  # fmt: skip
        # All logits share an offset near -100, which would eat a short float's digits. The softmax
        # ignores it, so the output matrix is centred on its mean row.
        self.output, self.centre = model.lm_head.weight, model.lm_head.weight.mean(0)
        self.blocks = [
            linear_map(rows - self.centre, None, precision)
            for rows in self.output[: self.shortlist].split(VOCABULARY_BLOCK)
        ]
        if precision == "int8":  # a calibration pass: each product takes its scales from its first input
            nodes = min(len(sample), self.config.positions)
            self.run(tree([[*sample[: nodes - nodes % HEIGHT_STEP or nodes], 0]])[0], None, keep=False)

    def run(self, plan: Plan, known: States | None, keep: bool) -> States:
        """Compute the plan's nodes, which follow the `known` ones, and return the states of both."""
        count, kept = len(plan.tokens), list[Tensor]()
        hidden = self.final_norm(self._residual(plan, self.layers, known, kept if keep else None))
        hidden, normaliser = hidden[:count], self.normalise(hidden)[:count]
        if known:
            hidden, normaliser = torch.cat([known.hidden, hidden]), torch.cat([known.normaliser, normaliser])
        return States(hidden, normaliser, kept)

    def early(self, plan: Plan, depth: int) -> Tensor:
        """The normalised residual stream after the first `depth` layers, (nodes, width)."""
        x = self._residual(plan, self.layers[:depth], None, None)[: len(plan.tokens)]
        return F.layer_norm(x, [self.config.width])

    def _residual(
        self, plan: Plan, layers: list[PackedLayer], known: States | None, kept: list[Tensor] | None
    ) -> Tensor:
        """(nodes and filler, width). Each layer's keys and values are added to `kept`."""
        # A few short branches share no ancestors, so a tall tile would be mostly mask.
        sparse = known is not None and len(plan.tokens) < len(known.hidden) // 2
        tiles = [
            (t.rows, self._upload(t.keys), torch.where(self._upload(t.mask), self._zero, -torch.inf))
            for t in plan.tiles(self.tile // 3 if sparse else self.tile)
        ]
        x = self.wte[self._upload(plan.tokens)] + self.wpe[self._upload(plan.positions)]
        count, filler = len(x), x.new_zeros(-len(x) % HEIGHT_STEP, self.config.width)
        x = torch.cat([x, filler])
        for depth, layer in enumerate(layers):
            checkpoint()
            q, kv = layer.qkv(layer.attention_norm(x))[:count].tensor_split([self.config.width], dim=1)
            kv = torch.cat([known.keys_values[depth], kv]) if known else kv.contiguous()
            if kept is not None:
                kept.append(kv)
            mixed = [self.attend(q[rows], kv, keys, mask) for rows, keys, mask in tiles]
            checkpoint()
            x += layer.mix(torch.cat([*mixed, filler]))
            for rows in x.split(self.mlp_rows):
                checkpoint()
                rows += layer.down(self.gelu(layer.up(layer.mlp_norm(rows))))
        return x

    def attend(self, q: Tensor, kv: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """Queries (nodes, width) against the rows `keys` of `kv`, to (nodes, width), in the mask's type."""
        heads, q, kv = self.config.heads, q.to(mask.dtype), kv.index_select(0, keys).to(mask.dtype)
        k, v = kv.view(1, len(keys), 2, heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q.view(1, len(q), heads, -1).transpose(1, 2), k, v, mask)
        return mixed[0].transpose(0, 1).flatten(1).float()

    def normalise(self, hidden: Tensor) -> Tensor:
        """The log of the softmax's denominator, (nodes,), with one block of logits alive at a time."""
        parts = []
        for block in self.blocks:
            checkpoint()
            logits = block(hidden)
            top = logits.amax(1)
            parts.append(logits.sub_(top[:, None]).exp_().sum(1).log_() + top)
        return torch.stack(parts).logsumexp(0)

    def pick(self, states: States, nodes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The log-probability of each token after its node. The pass's one wait for the device is here."""
        node, token = self._upload(nodes), self._upload(tokens)
        logit = (states.hidden[node] * (self.output[token] - self.centre)).sum(1)
        normaliser = states.normaliser[node]
        normaliser = torch.where(token < self.shortlist, normaliser, normaliser.logaddexp(logit))
        return (logit - normaliser).cpu().numpy().astype(np.float64)

    def _upload(self, values: np.ndarray) -> Tensor:
        """A copy from memory that is not pinned may wait for the device."""
        tensor = torch.from_numpy(values)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)
