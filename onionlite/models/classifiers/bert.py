"""BERT, DistilBERT and RoBERTa: one encoder, under three tables of names and three heads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor, nn

from onionlite.models.architectures import NewHead
from onionlite.models.checkpoint import embedding
from onionlite.models.classifiers.layers import ACTIVATIONS, attend, dropout
from onionlite.models.classifiers.pretrained import Layout, load_pretrained, renamed
from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.victim import TokenVictim

# Our name for each part, and the checkpoint's. `*` is the encoder's prefix, and `#` a layer's number.
BERT = {
    "words": "*.embeddings.word_embeddings",
    "positions": "*.embeddings.position_embeddings",
    "segments": "*.embeddings.token_type_embeddings",
    "norm": "*.embeddings.LayerNorm",
    "query": "*.encoder.layer.#.attention.self.query",
    "key": "*.encoder.layer.#.attention.self.key",
    "value": "*.encoder.layer.#.attention.self.value",
    "mix": "*.encoder.layer.#.attention.output.dense",
    "attention_norm": "*.encoder.layer.#.attention.output.LayerNorm",
    "up": "*.encoder.layer.#.intermediate.dense",
    "down": "*.encoder.layer.#.output.dense",
    "mlp_norm": "*.encoder.layer.#.output.LayerNorm",
    "pooler": "*.pooler.dense",
    "classifier": "classifier",
}
ROBERTA = BERT | {"pooler": "classifier.dense", "classifier": "classifier.out_proj"}
DISTILBERT = BERT | {
    "query": "*.transformer.layer.#.attention.q_lin",
    "key": "*.transformer.layer.#.attention.k_lin",
    "value": "*.transformer.layer.#.attention.v_lin",
    "mix": "*.transformer.layer.#.attention.out_lin",
    "attention_norm": "*.transformer.layer.#.sa_layer_norm",
    "up": "*.transformer.layer.#.ffn.lin1",
    "down": "*.transformer.layer.#.ffn.lin2",
    "mlp_norm": "*.transformer.layer.#.output_layer_norm",
    "pooler": "pre_classifier",
}


def _layout(name: str, names: dict[str, str], unused: str) -> Layout:
    stored_name = partial(
        renamed, {ours: theirs.replace("*", name.lower()) for ours, theirs in names.items()}
    )
    return Layout(name, name.lower(), stored_name, ("pooler", "classifier"), unused, f"{name}Tokenizer")


LAYOUTS = {
    "bert": _layout("Bert", BERT, r"cls\.(predictions|seq_relationship)\."),
    "distilbert": _layout("DistilBert", DISTILBERT, r"vocab_(transform|layer_norm|projector)\."),
    "roberta": _layout("Roberta", ROBERTA, r"(lm_head|roberta\.pooler)\."),
}


@dataclass(frozen=True)
class BertConfig:
    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    type_vocab_size: int
    layer_norm_eps: float
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float

    def __post_init__(self) -> None:
        heads, layers = self.num_attention_heads, self.num_hidden_layers
        if heads < 1 or self.hidden_size % heads or not 0 < layers <= 1000 or not self.layer_norm_eps > 0:
            raise ValueError(f"impossible sizes in {self}")


@dataclass(frozen=True)
class Variant:
    activation: Callable[[Tensor], Tensor]
    pooling: Callable[[Tensor], Tensor]  # the head's activation
    head_dropout: float
    padding: int | None = (
        None  # RoBERTa counts positions on from this id, and passes over tokens that have it
    )


class BertLayer(nn.Module):
    def __init__(self, config: BertConfig, variant: Variant) -> None:
        super().__init__()
        self.config, self.activation, width = config, variant.activation, config.hidden_size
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
        mixed = attend(q, k, v, mask, self.config.attention_probs_dropout_prob, noise)
        rate = self.config.hidden_dropout_prob
        x = self.attention_norm(x + dropout(self.mix(mixed), rate, noise))
        return self.mlp_norm(x + dropout(self.down(self.activation(self.up(x))), rate, noise))


class Bert(nn.Module):
    def __init__(self, config: BertConfig, variant: Variant, outputs: int) -> None:
        super().__init__()
        self.config, self.variant, width = config, variant, config.hidden_size
        self.words = embedding(config.vocab_size, width)
        self.positions = embedding(config.max_position_embeddings, width)
        self.segments = embedding(config.type_vocab_size, width) if config.type_vocab_size else None
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.layers = nn.ModuleList(BertLayer(config, variant) for _ in range(config.num_hidden_layers))
        self.pooler = nn.Linear(width, width)
        self.classifier = nn.Linear(width, outputs)

    def features(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """Ids and mask (rows, tokens) to the pooled output (rows, width)."""
        if (padding := self.variant.padding) is None:
            x = self.words(ids) + self.positions.weight[: ids.shape[1]]
        else:
            counted = mask & (ids != padding)
            x = self.words(ids) + self.positions(counted.cumsum(1) * counted + padding)
        x = self.norm(x if self.segments is None else x + self.segments.weight[0])
        x = dropout(x, self.config.hidden_dropout_prob, noise)
        for layer in self.layers:
            # Only the first token is read from the last layer, so no other goes through it.
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, mask[:, None, None], noise)
        return self.variant.pooling(self.pooler(x[:, 0]))

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        return self.classifier(dropout(self.features(ids, mask, noise), self.variant.head_dropout, noise))


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    """A key that is left out has transformers' default."""
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    take = settings.take
    kind, positions = take("model_type", "bert"), take("max_position_embeddings", 512)
    if kind == "distilbert":
        config = BertConfig(
            take("vocab_size", 30522), take("dim", 768), take("n_layers", 6), take("n_heads", 12),
            take("hidden_dim", 3072), positions, 0, 1e-12,
            take("dropout", 0.1), take("attention_dropout", 0.1),
        )  # fmt: skip
        activation = ACTIVATIONS[take("activation", "gelu", ACTIVATIONS)]
        variant = Variant(activation, torch.relu, take("seq_classif_dropout", 0.2))
        take("qa_dropout", None)  # another head's
        take("sinusoidal_pos_embds", None)  # how the stored positions were first filled
        # transformers takes these as other names for `dim`, `n_layers` and `n_heads`.
        for alias in ("hidden_size", "num_hidden_layers", "num_attention_heads"):
            take(alias, getattr(config, alias), [getattr(config, alias)])
    else:
        config = BertConfig(
            take("vocab_size", 30522 if kind == "bert" else 50265), take("hidden_size", 768),
            take("num_hidden_layers", 12), take("num_attention_heads", 12), take("intermediate_size", 3072),
            positions, take("type_vocab_size", 2), take("layer_norm_eps", 1e-12),
            take("hidden_dropout_prob", 0.1), take("attention_probs_dropout_prob", 0.1),
        )  # fmt: skip
        rate = take("classifier_dropout", None)
        padding = take("pad_token_id", 1) if kind == "roberta" else None
        activation = ACTIVATIONS[take("hidden_act", "gelu", ACTIVATIONS)]
        variant = Variant(
            activation, torch.tanh, config.hidden_dropout_prob if rate is None else rate, padding
        )
        positions -= padding + 1 if kind == "roberta" and padding is not None else 0
    return load_pretrained(folder, settings, LAYOUTS[kind], partial(Bert, config, variant), positions, new)
