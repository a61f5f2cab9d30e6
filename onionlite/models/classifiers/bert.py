"""BERT, DistilBERT, RoBERTa, XLM-R, CamemBERT and ELECTRA: one encoder, under several names and heads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor, nn

from onionlite.models.architectures import NewHead
from onionlite.models.checkpoint import embedding
from onionlite.models.classifiers.layers import ACTIVATIONS, LayeredNetwork, attend, dropout
from onionlite.models.classifiers.pretrained import load_pretrained, named_layout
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
ELECTRA = ROBERTA | {"widen": "*.embeddings_project"}
ROBERTAS = {"roberta": "Roberta", "xlm-roberta": "XLMRoberta", "camembert": "Camembert"}
LAYOUTS = {
    "bert": named_layout("Bert", "bert", BERT, r"cls\.(predictions|seq_relationship)\.", "BertTokenizer"),
    "distilbert": named_layout(
        "DistilBert",
        "distilbert",
        DISTILBERT,
        r"vocab_(transform|layer_norm|projector)\.",
        "DistilBertTokenizer",
    ),
    "electra": named_layout("Electra", "electra", ELECTRA, r"(discriminator|generator)_", "BertTokenizer"),
    **{
        kind: named_layout(name, "roberta", ROBERTA, r"(lm_head|roberta\.pooler)\.", f"{name}Tokenizer")
        for kind, name in ROBERTAS.items()
    },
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
        heads = self.num_attention_heads
        layers = self.num_hidden_layers
        if heads < 1 or self.hidden_size % heads or not 0 < layers <= 1000 or not self.layer_norm_eps > 0:
            raise ValueError(f"impossible sizes in {self}")


@dataclass(frozen=True)
class Variant:
    activation: Callable[[Tensor], Tensor]
    pooling: Callable[[Tensor], Tensor]  # the head's activation
    head_dropout: float
    # RoBERTa counts positions on from this id, and passes over tokens that have it.
    padding: int | None = None
    embedding_size: int | None = None  # ELECTRA's embeddings may be narrower than its layers


def with_types(x: Tensor, segments: nn.Embedding | None, types: Tensor | None) -> Tensor:
    if segments is None:
        return x
    return x + (segments.weight[0] if types is None else segments(types))


class BertLayer(nn.Module):
    def __init__(self, config: BertConfig, variant: Variant) -> None:
        super().__init__()
        self.config = config
        self.activation = variant.activation
        width = config.hidden_size
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.mix = nn.Linear(width, width)
        self.up = nn.Linear(width, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, width)
        self.attention_norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.mlp_norm = nn.LayerNorm(width, config.layer_norm_eps)

    def heads(self, x: Tensor) -> Tensor:
        """(rows, tokens, width) to (rows, heads, tokens, size)."""
        return x.unflatten(2, (self.config.num_attention_heads, -1)).transpose(1, 2)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, noise: Generator | None) -> Tensor:
        return attend(q, k, v, mask, self.config.attention_probs_dropout_prob, noise)

    def forward(
        self, x: Tensor, context: Tensor, mask: Tensor, noise: Generator | None, *more: Tensor
    ) -> Tensor:
        """`x` (rows, queries, width) attends to `context` (rows, tokens, width)."""
        q, k, v = map(self.heads, (self.query(x), self.key(context), self.value(context)))
        mixed = self.attention(q, k, v, mask, noise, *more)
        rate = self.config.hidden_dropout_prob
        x = self.attention_norm(x + dropout(self.mix(mixed), rate, noise))
        return self.mlp_norm(x + dropout(self.down(self.activation(self.up(x))), rate, noise))


class Bert(LayeredNetwork):
    def __init__(self, config: BertConfig, variant: Variant, outputs: int) -> None:
        super().__init__()
        self.config = config
        self.variant = variant
        width = config.hidden_size
        narrow = variant.embedding_size or width
        self.words = embedding(config.vocab_size, narrow)
        self.positions = embedding(config.max_position_embeddings, narrow)
        self.segments = embedding(config.type_vocab_size, narrow) if config.type_vocab_size else None
        self.norm = nn.LayerNorm(narrow, config.layer_norm_eps)
        self.widen = nn.Identity() if narrow == width else nn.Linear(narrow, width)
        self.layers = nn.ModuleList(BertLayer(config, variant) for _ in range(config.num_hidden_layers))
        self.pooler = nn.Linear(width, width)
        self.classifier = nn.Linear(width, outputs)

    def embedded(self, ids: Tensor, mask: Tensor, noise: Generator | None, types: Tensor | None) -> Tensor:
        """Ids, mask and token types (rows, tokens) to the first layer's input, (rows, tokens, width)."""
        if (padding := self.variant.padding) is None:
            x = self.words(ids) + self.positions.weight[: ids.shape[1]]
        else:
            counted = mask & (ids != padding)
            x = self.words(ids) + self.positions(counted.cumsum(1) * counted + padding)
        x = self.norm(with_types(x, self.segments, types))
        return self.widen(dropout(x, self.config.hidden_dropout_prob, noise))

    def states(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> list[Tensor]:
        """Each layer's first token, (rows, width)."""
        x = self.embedded(ids, mask, noise, types)
        states = []
        for layer in self.layers:
            # Only the first token is read from the last layer, so no other goes through it.
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, mask[:, None, None], noise)
            states.append(x[:, 0])
        return states

    def mean_states(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> Tensor:
        """Each layer's mean over the tokens, (rows, layers, width), as a sentence encoder is read."""
        x = self.embedded(ids, mask, noise, types)
        shares = (mask / mask.sum(1, keepdim=True))[..., None]
        means = []
        for layer in self.layers:
            x = layer(x, x, mask[:, None, None], noise)
            means.append((x * shares).sum(1))
        return torch.stack(means, 1)

    def pooled(self, state: Tensor) -> Tensor:
        return self.variant.pooling(self.pooler(state))

    def forward(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        pooled = self.pooled(self.states(ids, mask, noise, types)[-1])
        return self.classifier(dropout(pooled, self.variant.head_dropout, noise))


def read_config(
    settings: StrictJson,
    words: int,
    width: int,
    layers: int,
    heads: int,
    inner: int,
    types: int = 2,
    eps: float = 1e-12,
) -> BertConfig:
    """The arguments are transformers' defaults, for the keys that are left out."""
    take = settings.take
    return BertConfig(
        vocab_size=take("vocab_size", words),
        hidden_size=take("hidden_size", width),
        num_hidden_layers=take("num_hidden_layers", layers),
        num_attention_heads=take("num_attention_heads", heads),
        intermediate_size=take("intermediate_size", inner),
        max_position_embeddings=take("max_position_embeddings", 512),
        type_vocab_size=take("type_vocab_size", types),
        layer_norm_eps=take("layer_norm_eps", eps),
        hidden_dropout_prob=take("hidden_dropout_prob", 0.1),
        attention_probs_dropout_prob=take("attention_probs_dropout_prob", 0.1),
    )


def _distilbert(settings: StrictJson) -> tuple[BertConfig, Variant]:
    take = settings.take
    config = BertConfig(
        vocab_size=take("vocab_size", 30522),
        hidden_size=take("dim", 768),
        num_hidden_layers=take("n_layers", 6),
        num_attention_heads=take("n_heads", 12),
        intermediate_size=take("hidden_dim", 3072),
        max_position_embeddings=take("max_position_embeddings", 512),
        type_vocab_size=0,
        layer_norm_eps=1e-12,
        hidden_dropout_prob=take("dropout", 0.1),
        attention_probs_dropout_prob=take("attention_dropout", 0.1),
    )
    take("qa_dropout", None)  # another head's
    take("sinusoidal_pos_embds", None)  # how the stored positions were first filled
    # transformers takes these as other names for `dim`, `n_layers` and `n_heads`.
    for alias in ("hidden_size", "num_hidden_layers", "num_attention_heads"):
        take(alias, getattr(config, alias), [getattr(config, alias)])
    activation = ACTIVATIONS[take("activation", "gelu", ACTIVATIONS)]
    return config, Variant(activation, torch.relu, take("seq_classif_dropout", 0.2))


def _others(settings: StrictJson, kind: str) -> tuple[BertConfig, Variant]:
    take = settings.take
    is_electra = kind == "electra"
    words = 50265 if kind == "roberta" else 30522
    if is_electra:
        config = read_config(settings, words, width=256, layers=12, heads=4, inner=1024)
    else:
        config = read_config(settings, words, width=768, layers=12, heads=12, inner=3072)
    head_dropout = take("classifier_dropout", None)
    return config, Variant(
        activation=ACTIVATIONS[take("hidden_act", "gelu", ACTIVATIONS)],
        pooling=ACTIVATIONS["gelu" if is_electra else "tanh"],
        head_dropout=config.hidden_dropout_prob if head_dropout is None else head_dropout,
        padding=take("pad_token_id", 1) if kind in ROBERTAS else None,
        embedding_size=take("embedding_size", 128) if is_electra else None,
    )


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    kind = settings.take("model_type", "bert")
    config, variant = _distilbert(settings) if kind == "distilbert" else _others(settings, kind)
    positions = config.max_position_embeddings - (0 if variant.padding is None else variant.padding + 1)
    return load_pretrained(folder, settings, LAYOUTS[kind], partial(Bert, config, variant), positions, new)
