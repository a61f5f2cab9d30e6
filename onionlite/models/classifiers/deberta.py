"""DeBERTa-v2 and v3: BERT's layers, with attention that also compares each token with relative positions."""

from dataclasses import MISSING, dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor, nn

from onionlite.models.architectures import NewHead
from onionlite.models.checkpoint import embedding
from onionlite.models.classifiers import bert
from onionlite.models.classifiers.layers import ACTIVATIONS, LayeredNetwork, attend, dropout
from onionlite.models.classifiers.pretrained import load_pretrained, named_layout
from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.victim import TokenVictim

STORED = bert.BERT | {
    **{part: f"*.encoder.layer.#.attention.self.{part}_proj" for part in ("query", "key", "value")},
    **{part: f"*.encoder.layer.#.attention.self.{part}_proj" for part in ("pos_query", "pos_key")},
    "distances": "*.encoder.rel_embeddings",
    "distance_norm": "*.encoder.LayerNorm",
    "convolution": "*.encoder.conv.conv",
    "convolution_norm": "*.encoder.conv.LayerNorm",
    "pooler": "pooler.dense",
}
UNUSED = (
    r"(cls|lm_predictions|mask_predictions)\."
    r"|deberta\.embeddings\.(position_embeddings\.|word_embeddings\._weight)"
)
MOST_TOKENS = 4096  # relative positions set no limit, but attention takes memory by the square of the length
LAYOUT = named_layout("DebertaV2", "deberta", STORED, UNUSED, "DebertaV2Tokenizer")


@dataclass(frozen=True)
class Disentangled:
    """As config.json names them, with transformers' defaults."""

    pos_att_type: list[str]  # "c2p" is from a token to a position, and "p2c" the other way
    norm_rel_ebd: list[str]
    relative_attention: bool = False
    position_biased_input: bool = True
    share_att_key: bool = False
    position_buckets: int = -1
    max_relative_positions: int = -1
    conv_kernel_size: int = 0
    conv_groups: int = 1
    conv_act: str = "tanh"
    pooler_dropout: float = 0.0


class DebertaLayer(bert.BertLayer):
    def __init__(self, config: bert.BertConfig, variant: bert.Variant, disentangled: Disentangled) -> None:
        super().__init__(config, variant)
        width = config.hidden_size
        self.terms = {"c2p", "p2c"} & set(disentangled.pos_att_type)
        unshared = self.terms if disentangled.relative_attention and not disentangled.share_att_key else set()
        self.pos_key = nn.Linear(width, width) if "c2p" in unshared else None
        self.pos_query = nn.Linear(width, width) if "p2c" in unshared else None

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, noise: Generator | None, *relative: Tensor
    ) -> Tensor:
        """`relative` is the distances' embeddings, and the row of those for each query and key."""
        scale = (q.shape[-1] * (1 + len(self.terms))) ** -0.5
        bias = torch.zeros_like(mask, dtype=q.dtype)
        if relative:
            embeddings, indexes = relative
            embeddings = dropout(embeddings[None], self.config.hidden_dropout_prob, noise)
            indexes = indexes[: q.shape[2]].expand(*q.shape[:2], -1, -1)  # (rows, heads, queries, keys)
            if "c2p" in self.terms:
                position_keys = self.heads((self.pos_key or self.key)(embeddings))
                bias = bias + (q @ position_keys.mT).gather(3, indexes)
            if "p2c" in self.terms:
                position_queries = self.heads((self.pos_query or self.query)(embeddings))
                bias = bias + (position_queries @ k.mT).gather(2, indexes)
        bias = (scale * bias).masked_fill(~mask, -torch.inf)
        return attend(q, k, v, bias, self.config.attention_probs_dropout_prob, noise, scale)


class Deberta(LayeredNetwork):
    context_input = 1

    def __init__(
        self, config: bert.BertConfig, variant: bert.Variant, disentangled: Disentangled, outputs: int
    ) -> None:
        super().__init__()
        self.config = config
        self.variant = variant
        self.disentangled = disentangled
        width = config.hidden_size
        positions = config.max_position_embeddings
        norm = partial(nn.LayerNorm, width, config.layer_norm_eps)
        self.farthest = (
            disentangled.max_relative_positions if disentangled.max_relative_positions > 0 else positions
        )
        self.buckets = (
            disentangled.position_buckets if disentangled.position_buckets > 0 else self.farthest
        )  # on each side

        self.words = embedding(config.vocab_size, width)
        self.norm = norm()
        self.positions = embedding(positions, width) if disentangled.position_biased_input else None
        self.segments = embedding(config.type_vocab_size, width) if config.type_vocab_size else None
        self.distances = embedding(2 * self.buckets, width) if disentangled.relative_attention else None
        self.distance_norm = norm() if "layer_norm" in disentangled.norm_rel_ebd else nn.Identity()
        self.layers = nn.ModuleList(
            DebertaLayer(config, variant, disentangled) for _ in range(config.num_hidden_layers)
        )
        size = disentangled.conv_kernel_size
        if size > 0:
            self.convolution = nn.Conv1d(
                width, width, size, padding=(size - 1) // 2, groups=disentangled.conv_groups
            )
            self.convolution_norm = norm()
        self.pooler = nn.Linear(width, width)
        self.classifier = nn.Linear(width, outputs)

    def _relative(self, count: int) -> list[Tensor]:
        """Only the distances that occur are embedded. Far ones share buckets, on a log scale."""
        if self.distances is None:
            return []
        distances = torch.arange(count)[:, None] - torch.arange(count)
        near = self.disentangled.position_buckets // 2  # up to which each distance has a bucket of its own
        if near > 0:
            log_range = torch.tensor((self.farthest - 1) / near).log()
            share_of_range = (distances.abs().clamp(min=1) / near).log() / log_range
            far_buckets = ((share_of_range * (near - 1)).ceil() + near).long()
            distances = torch.where(distances.abs() <= near, distances, distances.sign() * far_buckets)
        indexes = (distances + self.buckets).clamp(0, 2 * self.buckets - 1)
        first = int(indexes.min())
        last = int(indexes.max())
        embeddings = self.distance_norm(self.distances.weight[first : last + 1])
        return [embeddings, (indexes - first).to(embeddings.device)]

    def states(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> list[Tensor]:
        """Ids, mask and token types (rows, tokens) to each layer's first token, (rows, width)."""
        rate = self.config.hidden_dropout_prob
        x = self.words(ids)
        if self.positions is not None:
            x = x + self.positions.weight[: ids.shape[1]]
        x = self.norm(bert.with_types(x, self.segments, types))
        embedded = dropout(x * mask[..., None], rate, noise)

        relative = self._relative(ids.shape[1])
        x = embedded
        states = []
        for layer in self.layers:
            queries = (
                x[:, :1] if layer is self.layers[-1] else x
            )  # only the first token is read from the last
            x = layer(queries, x, mask[:, None, None], noise, *relative)
            if layer is self.layers[0] and self.disentangled.conv_kernel_size > 0:
                convolved = dropout(self.convolution(embedded.mT).mT[:, : x.shape[1]], rate, noise)
                x = self.convolution_norm(x + ACTIVATIONS[self.disentangled.conv_act](convolved))
            states.append(x[:, 0])
        return states

    def pooled(self, state: Tensor, noise: Generator | None = None) -> Tensor:
        return self.variant.pooling(self.pooler(dropout(state, self.disentangled.pooler_dropout, noise)))

    def forward(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        pooled = self.pooled(self.states(ids, mask, noise, types)[-1], noise)
        return self.classifier(dropout(pooled, self.variant.head_dropout, noise))


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    take = settings.take
    config = bert.read_config(
        settings, words=128100, width=1536, layers=24, heads=24, inner=6144, types=0, eps=1e-7
    )
    head_size = config.hidden_size // config.num_attention_heads
    for key in ("embedding_size", "pooler_hidden_size"):
        take(key, config.hidden_size, [config.hidden_size])
    take("attention_head_size", head_size, [head_size])
    take("legacy", None)  # the masked-word head's
    disentangled = _disentangled(settings)
    head_dropout = take("cls_dropout", None)
    variant = bert.Variant(
        activation=ACTIVATIONS[take("hidden_act", "gelu", ACTIVATIONS)],
        pooling=ACTIVATIONS[take("pooler_hidden_act", "gelu", ACTIVATIONS)],
        head_dropout=config.hidden_dropout_prob if head_dropout is None else head_dropout,
    )
    build = partial(Deberta, config, variant, disentangled)
    positions = max(config.max_position_embeddings, 0 if disentangled.position_biased_input else MOST_TOKENS)
    return load_pretrained(folder, settings, LAYOUT, build, positions, new)


def _disentangled(settings: StrictJson) -> Disentangled:
    given: dict[str, Any] = {}
    for field in fields(Disentangled):
        if field.default is MISSING:  # a list, which older files write as `a|b`
            value = settings.take(field.name, None) or []
            if isinstance(value, str):
                value = [part.strip() for part in value.lower().split("|")]
        else:
            choices = ACTIVATIONS if field.name == "conv_act" else None
            value = settings.take(field.name, field.default, choices)
        given[field.name] = value
    return Disentangled(**given)
