"""GPT-2, with the tensor names of the official checkpoints."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from onionlite.errors import OnionError
from onionlite.models.checkpoint import assemble, embedding, reading
from onionlite.models.folder import ModelFolder

SUPPORTED = {
    "model_type": ("gpt2",),
    "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),
    "scale_attn_weights": (True,),
    "scale_attn_by_inverse_layer_idx": (False,),
}
# Checkpoints store projections as (in, out). Some are square, so only the name can tell.
TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")


@dataclass(frozen=True)
class Config:
    vocabulary: int
    positions: int
    width: int
    inner: int
    layers: int
    heads: int
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        positive = all(size > 0 for size in vars(self).values())
        if not positive or self.width % self.heads or self.layers > 1000:
            raise ValueError(f"impossible sizes in {self}")


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        inner = config.inner
        self.heads = config.heads
        self.ln_1 = nn.LayerNorm(width, config.epsilon)
        self.attn = nn.ModuleDict({"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)})
        self.ln_2 = nn.LayerNorm(width, config.epsilon)
        self.mlp = nn.ModuleDict({"c_fc": nn.Linear(width, inner), "c_proj": nn.Linear(inner, width)})

    def forward(self, x: Tensor) -> Tensor:
        """(tokens, width) in and out."""
        qkv = self.attn["c_attn"](self.ln_1(x)).view(len(x), 3, self.heads, -1)
        q, k, v = qkv.permute(1, 2, 0, 3)  # each (heads, tokens, width / heads)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn["c_proj"](mixed.transpose(0, 1).flatten(1))
        return x + self.mlp["c_proj"](F.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = embedding(config.vocabulary, config.width)
        self.wpe = embedding(config.positions, config.width)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width, config.epsilon)
        self.lm_head = nn.Linear(config.width, config.vocabulary, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        """Ids (tokens,) to logits (tokens, vocabulary)."""
        x = self.wte(ids) + self.wpe(torch.arange(len(ids), device=ids.device))
        for block in self.h:
            x = block(x)
        return self.lm_head(self.ln_f(x))


def load_gpt2(folder: ModelFolder) -> GPT2:
    with reading(folder.path):
        raw = folder.json("config.json")
        for key, values in SUPPORTED.items():
            if raw.get(key, values[0]) not in values:
                raise OnionError(f"{folder.path} has {key} {raw[key]!r}; use a standard gpt2 checkpoint")
        config = Config(
            vocabulary=raw["vocab_size"],
            positions=raw["n_positions"],
            width=raw["n_embd"],
            inner=raw.get("n_inner") or 4 * raw["n_embd"],
            layers=raw["n_layer"],
            heads=raw["n_head"],
            epsilon=raw.get("layer_norm_epsilon", 1e-5),
        )
        tensors = {
            name.removeprefix("transformer."): tensor.t() if name.endswith(TRANSPOSED) else tensor
            for name, tensor in folder.tensors().items()
        }
        if raw.get("tie_word_embeddings", True):
            tied = tensors["wte.weight"] if "wte.weight" in tensors else tensors["lm_head.weight"]
            tensors["wte.weight"] = tensors["lm_head.weight"] = tied
        return assemble(lambda: GPT2(config), tensors).requires_grad_(False)
