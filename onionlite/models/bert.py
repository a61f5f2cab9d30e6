"""BERT with a classification head, stored as transformers stores BertForSequenceClassification."""

import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from onionlite.models.checkpoint import embedding

SUPPORTED = {"hidden_act": ("gelu",), "position_embedding_type": ("absolute",), "is_decoder": (False,)}

# Our name for each part, and the checkpoint's.
STORED = {
    "words": "bert.embeddings.word_embeddings",
    "positions": "bert.embeddings.position_embeddings",
    "segments": "bert.embeddings.token_type_embeddings",
    "norm": "bert.embeddings.LayerNorm",
    "pooler": "bert.pooler.dense",
    "classifier": "classifier",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


def stored_name(name: str) -> str:
    *layer, part, kind = name.split(".")
    return (f"bert.encoder.layer.{layer[1]}." if layer else "") + f"{STORED[part]}.{kind}"


def standard_name(stored: str) -> str:
    """A checkpoint's name for a tensor, with the older spellings brought up to date."""
    stored = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", stored))
    return stored if stored.startswith(("bert.", "classifier.")) else f"bert.{stored}"


@dataclass(frozen=True)
class BertConfig:
    """The fields of config.json that matter here."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1

    def __post_init__(self) -> None:
        heads, layers = self.num_attention_heads, self.num_hidden_layers
        if heads < 1 or self.hidden_size % heads or not 0 < layers <= 1000 or not self.layer_norm_eps > 0:
            raise ValueError(f"impossible sizes in {self}")


def dropout(x: Tensor, rate: float, noise: Generator | None) -> Tensor:
    """Dropout from our own generator, so that training leaves torch's random state alone."""
    if noise is None:
        return x
    return x * torch.rand(x.shape, generator=noise, device=x.device).ge_(rate).div_(1 - rate).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up = nn.Linear(width, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, width)
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, config.layer_norm_eps) for _ in range(2))

    def forward(self, x: Tensor, context: Tensor, mask: Tensor, noise: Generator | None) -> Tensor:
        """`x` (rows, queries, width) attends to `context` (rows, tokens, width)."""
        q, k, v = (
            part.unflatten(2, (self.config.num_attention_heads, -1)).transpose(1, 2)
            for part in (self.query(x), self.key(context), self.value(context))
        )
        if torch.is_grad_enabled():  # RIPPLES needs a second derivative, which fused attention lacks
            weights = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~mask, -torch.inf).softmax(-1)
            mixed = dropout(weights, self.config.attention_probs_dropout_prob, noise) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask)
        rate = self.config.hidden_dropout_prob
        x = self.attention_norm(x + dropout(self.mix(mixed.transpose(1, 2).flatten(2)), rate, noise))
        return self.mlp_norm(x + dropout(self.down(F.gelu(self.up(x))), rate, noise))


class Bert(nn.Module):
    def __init__(self, config: BertConfig, classes: int) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.words = embedding(config.vocab_size, width)
        self.positions = embedding(config.max_position_embeddings, width)
        self.segments = embedding(config.type_vocab_size, width)
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_hidden_layers))
        self.pooler = nn.Linear(width, width)
        self.classifier = nn.Linear(width, classes)

    def features(self, vectors: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Word vectors (rows, tokens, width) to the pooled output (rows, width)."""
        x = self.norm(vectors + self.positions.weight[: mask.shape[1]] + self.segments.weight[0])
        x = dropout(x, self.config.hidden_dropout_prob, noise)
        for layer in self.layers:
            # Only [CLS] is read from the last layer, so no other token goes through it.
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, mask[:, None, None], noise)
        return self.pooler(x[:, 0]).tanh()

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Ids and mask (rows, tokens) to logits (rows, classes). `noise` turns dropout on."""
        pooled = self.features(self.words(ids), mask, noise)
        return self.classifier(dropout(pooled, self.config.hidden_dropout_prob, noise))
