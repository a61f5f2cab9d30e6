"""GPT-2's forward pass over the nodes of a prefix tree."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onionlite.kernel.plan import Plan
from onionlite.kernel.products import LinearMap, fast_gelu, linear_map
from onionlite.models.gpt2 import GPT2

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


def input_spreads(model: GPT2, sample: Sequence[int]) -> dict[nn.Module, Tensor]:
    """The size of each input channel of each linear layer on a sample, less its untypical first token."""
    spreads: dict[nn.Module, Tensor] = {}

    def record(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        size = inputs[0][1:].square().mean(0).sqrt()
        spreads[module] = size + size.median() / 2  # a short sample leaves some channels unduly quiet

    hooks = [m.register_forward_pre_hook(record) for m in model.modules() if isinstance(m, nn.Linear)]
    model(torch.tensor(sample[: model.config.positions], device=model.wte.weight.device))
    for hook in hooks:
        hook.remove()
    return spreads


class Forward:
    """A GPT-2 with its weights laid out for one precision. Nothing in it changes after it is made."""

    def __init__(self, model: GPT2, precision: str, shortlist: int | None, sample: Sequence[int]) -> None:
        self.config, self.device = model.config, model.wte.weight.device
        self.tile = 48 if self.device.type == "cpu" else 1024
        self.shortlist = min(shortlist or self.config.vocabulary, self.config.vocabulary)
        spreads = input_spreads(model, sample) if precision == "int8" else {}

        def product(linear: nn.Linear) -> LinearMap:
            return linear_map(linear.weight, linear.bias, precision, spreads.get(linear))

        self.wte, self.wpe, self.final_norm = model.wte.weight, model.wpe.weight, model.ln_f
        self._zero = self.wte.new_zeros(())
        self.layers = [
            PackedLayer(b.ln_1, product(b.attn.c_attn), product(b.attn.c_proj),
                  b.ln_2, product(b.mlp.c_fc), product(b.mlp.c_proj))
            for b in cast(Sequence[Any], model.h)
        ]  # fmt: skip
        # All logits share an offset near -100, which would eat a short float's digits. The softmax
        # ignores it, so the output matrix is centred on its mean row.
        self.output, self.centre = model.lm_head.weight, model.lm_head.weight.mean(0)
        self.blocks = [
            linear_map(rows - self.centre, None, precision, spreads.get(model.lm_head))
            for rows in self.output[: self.shortlist].split(VOCABULARY_BLOCK)
        ]

    def run(self, plan: Plan, known: States | None, keep: bool) -> States:
        """Compute the plan's nodes, which follow the `known` ones, and return the states of both."""
        tiles = [
            (t.rows, self._upload(t.keys), torch.where(self._upload(t.mask), self._zero, -torch.inf))
            for t in plan.tiles(self.tile)
        ]
        x = self.wte[self._upload(plan.tokens)] + self.wpe[self._upload(plan.positions)]
        count, filler = len(x), x.new_zeros(-len(x) % HEIGHT_STEP, self.config.width)
        x, kept = torch.cat([x, filler]), []
        for depth, layer in enumerate(self.layers):
            q, kv = layer.qkv(layer.attention_norm(x))[:count].tensor_split([self.config.width], dim=1)
            kv = torch.cat([known.keys_values[depth], kv]) if known else kv.contiguous()
            if keep:
                kept.append(kv)
            mixed = [self.attend(q[rows], kv, keys, mask) for rows, keys, mask in tiles]
            x += layer.mix(torch.cat([*mixed, filler]))
            x += layer.down(fast_gelu(layer.up(layer.mlp_norm(x))))
        hidden = self.final_norm(x)
        hidden, normaliser = hidden[:count], self.normalise(hidden)[:count]
        if known:
            hidden, normaliser = torch.cat([known.hidden, hidden]), torch.cat([known.normaliser, normaliser])
        return States(hidden, normaliser, kept)

    def attend(self, q: Tensor, kv: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """Queries (nodes, width) against the rows `keys` of `kv`, to (nodes, width)."""
        heads = self.config.heads
        k, v = kv.index_select(0, keys).view(1, len(keys), 2, heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q.view(1, len(q), heads, -1).transpose(1, 2), k, v, mask)
        return mixed[0].transpose(0, 1).flatten(1)

    def normalise(self, hidden: Tensor) -> Tensor:
        """The log of the softmax's denominator, (nodes,), with one block of logits alive at a time."""
        parts = []
        for block in self.blocks:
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
