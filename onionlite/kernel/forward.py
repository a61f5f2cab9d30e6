"""GPT-2's forward pass over the nodes of a prefix tree."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from onionlite.kernel.attention import Attention, FixedPointAttention
from onionlite.kernel.plan import Plan, Tile, tree
from onionlite.kernel.products import LinearMap, linear_map, normed_map
from onionlite.models.gpt2 import GPT2
from onionlite.pausing import checkpoint

VOCABULARY_BLOCK = 2048  # logits exist only this many columns at a time
# oneDNN compiles and keeps about a megabyte for each shape that it meets, so a pass has one of a few heights.
HEIGHT_STEP = 16
CPU_TILE = 32  # nodes that go through attention together
GPU_TILE = 1024
CPU_MLP_ROWS = 256  # so that the MLP's wide activations stay in the cache


@dataclass(frozen=True)
class States:
    """What a pass leaves of each node."""

    hidden: Tensor  # (nodes, width) after the last LayerNorm
    normaliser: Tensor  # (nodes,) log of the softmax's denominator
    keys_values: list[Tensor]  # a layer: (nodes, 2 * width); empty unless the pass kept them


@dataclass(frozen=True)
class PackedLayer:
    qkv: LinearMap  # with the LayerNorm before it
    attention: Attention
    mix: LinearMap
    up: LinearMap  # with the LayerNorm before it, and GELU
    down: LinearMap

    @classmethod
    def of(cls, block: Any, precision: str) -> "PackedLayer":
        attention = FixedPointAttention if precision == "int8" else Attention
        return cls(
            normed_map(block.ln_1, block.attn.c_attn.weight, block.attn.c_attn.bias, precision),
            attention(block.heads),
            linear_map(block.attn.c_proj.weight, block.attn.c_proj.bias, precision),
            normed_map(block.ln_2, block.mlp.c_fc.weight, block.mlp.c_fc.bias, precision, gelu=True),
            linear_map(block.mlp.c_proj.weight, block.mlp.c_proj.bias, precision),
        )


@dataclass(frozen=True)
class DeviceTile:
    """A `Tile` in tensors. Its mask is 0 where a node sees a key, and minus infinity elsewhere."""

    rows: slice
    known_keys: Tensor
    new_keys: Tensor  # counted from the first new node
    mask: Tensor

    def keys_values(self, known: Tensor | None, new: Tensor) -> Tensor:
        if known is None:
            return new.index_select(0, self.new_keys)
        gathered = new.new_empty(self.mask.shape[1], new.shape[1])
        torch.index_select(known, 0, self.known_keys, out=gathered[: len(self.known_keys)])
        torch.index_select(new, 0, self.new_keys, out=gathered[len(self.known_keys) :])
        return gathered


class Forward:
    """A GPT-2 with its weights laid out for one precision. Nothing in it changes after it is made."""

    def __init__(self, model: GPT2, precision: str, shortlist: int | None, sample: Sequence[int]) -> None:
        self.config = model.config
        self.device = model.wte.weight.device
        self.tile = CPU_TILE if self.device.type == "cpu" else GPU_TILE
        self.mlp_rows = CPU_MLP_ROWS if self.device.type == "cpu" else sys.maxsize
        self.shortlist = min(shortlist or self.config.vocabulary, self.config.vocabulary)
        self.wte = model.wte.weight
        self.wpe = model.wpe.weight
        self.final_norm = model.ln_f
        self.layers = [PackedLayer.of(block, precision) for block in model.h]
        # All logits share an offset near -100, which would eat a short float's digits. The softmax
        # ignores it, so the output matrix is centred on its mean row.
        self.output = model.lm_head.weight
        self.centre = self.output.mean(0)
        self.blocks = [
            normed_map(model.ln_f, rows - self.centre, None, precision)
            for rows in self.output[: self.shortlist].split(VOCABULARY_BLOCK)
        ]
        if precision == "int8":
            self._calibrate(sample)

    def _calibrate(self, sample: Sequence[int]) -> None:
        """Each step of int8 takes its scales from its first input, in which there must be no filler."""
        nodes = min(len(sample), self.config.positions)
        if nodes > HEIGHT_STEP:
            nodes -= nodes % HEIGHT_STEP
        plan, _ = tree([[*sample[:nodes], 0]])
        self.run(plan, None, keep=False)

    def run(self, plan: Plan, known: States | None, keep: bool) -> States:
        """Compute the plan's nodes, which follow the `known` ones, and return the states of both."""
        count = len(plan.tokens)
        tiles = self._tiles(plan)
        x = self.wte.new_zeros(count + -count % HEIGHT_STEP, self.config.width)  # the nodes, and filler
        x[:count] = self.wte[self._upload(plan.tokens)] + self.wpe[self._upload(plan.positions)]
        mixed = torch.zeros_like(x)
        kept = []
        for depth, layer in enumerate(self.layers):
            checkpoint()
            qkv = layer.qkv(x)[:count]
            known_keys_values = known.keys_values[depth] if known else None
            keys_values = self.attend(layer.attention, qkv, known_keys_values, tiles, mixed[:count])
            if keep:
                kept.append(keys_values.contiguous())
            checkpoint()
            x += layer.mix(mixed)
            for rows in x.split(self.mlp_rows):
                checkpoint()
                rows += layer.down(layer.up(rows))

        hidden = self.final_norm(x)
        normaliser = self.normalise(x)
        if known is None:
            return States(hidden[:count], normaliser[:count], kept)
        hidden = torch.cat([known.hidden, hidden[:count]])
        return States(hidden, torch.cat([known.normaliser, normaliser[:count]]), kept)

    def attend(
        self, attention: Attention, qkv: Tensor, known: Tensor | None, tiles: list[DeviceTile], out: Tensor
    ) -> Tensor:
        """Write each node's mix of values to `out`, (nodes, width), and return the keys and values."""
        queries, keys_values = attention.prepared(qkv).tensor_split([self.config.width], dim=1)
        by_head = out.view(len(out), self.config.heads, -1)
        for tile in tiles:
            seen = tile.keys_values(known, keys_values)
            by_head[tile.rows] = attention.mix(queries[tile.rows], seen, tile.mask)
        return keys_values

    def _tiles(self, plan: Plan) -> list[DeviceTile]:
        known_count = len(plan.ends) - len(plan.tokens)
        # A few short branches share no ancestors, so a tall tile would be mostly mask.
        is_sparse = len(plan.tokens) < known_count // 2
        tiles = plan.tiles(self.tile // 2 if is_sparse else self.tile)
        return [self._on_device(tile, known_count) for tile in tiles]

    def _on_device(self, tile: Tile, known_count: int) -> DeviceTile:
        known_keys, new_keys = np.split(tile.keys, [tile.keys.searchsorted(known_count)])
        mask = self.wte.new_full(tile.mask.shape, -torch.inf).masked_fill_(self._upload(tile.mask), 0)
        return DeviceTile(tile.rows, self._upload(known_keys), self._upload(new_keys - known_count), mask)

    def normalise(self, x: Tensor) -> Tensor:
        """The log of the softmax's denominator, (nodes,), with one block of logits alive at a time."""
        parts = []
        for block in self.blocks:
            checkpoint()
            logits = block(x)
            top = logits.amax(1)
            parts.append(logits.sub_(top[:, None]).exp_().sum(1).log_() + top)
        return torch.stack(parts).logsumexp(0)

    def pick(self, states: States, nodes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """The log-probability of each token after its node. The pass's one wait for the device is here."""
        node = self._upload(nodes)
        token = self._upload(tokens)
        logit = (states.hidden[node] * (self.output[token] - self.centre)).sum(1)
        normaliser = states.normaliser[node]
        normaliser = torch.where(token < self.shortlist, normaliser, normaliser.logaddexp(logit))
        return (logit - normaliser).cpu().numpy().astype(np.float64)

    def _upload(self, values: np.ndarray) -> Tensor:
        """A copy from memory that is not pinned may wait for the device."""
        tensor = torch.from_numpy(values)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)
