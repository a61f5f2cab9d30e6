"""DeBERTa-v2 and v3: BERT's layers, with attention that also compares each token with relative positions."""

from dataclasses import dataclass, fields
from functools import partial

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
    def __init__(self, config: bert.BertConfig, variant: bert.Variant, own: Disentangled) -> None:
        super().__init__(config, variant)
        self.terms, width = {"c2p", "p2c"} & set(own.pos_att_type), config.hidden_size
        apart = self.terms if own.relative_attention and not own.share_att_key else set()
        self.pos_key = nn.Linear(width, width) if "c2p" in apart else None
        self.pos_query = nn.Linear(width, width) if "p2c" in apart else None

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, noise: Generator | None, *relative: Tensor
    ) -> Tensor:
        """`relative` is the distances' embeddings, and the row of those for each query and key."""
        bias, scale = torch.zeros_like(mask, dtype=q.dtype), (q.shape[-1] * (1 + len(self.terms))) ** -0.5
        if relative:
            table = dropout(relative[0][None], self.config.hidden_dropout_prob, noise)
            rows = relative[1][: q.shape[2]].expand(*q.shape[:2], -1, -1)  # (rows, heads, queries, keys)
            if "c2p" in self.terms:
                bias = bias + (q @ self.heads((self.pos_key or self.key)(table)).mT).gather(3, rows)
            if "p2c" in self.terms:
                bias = bias + (self.heads((self.pos_query or self.query)(table)) @ k.mT).gather(2, rows)
        bias = (scale * bias).masked_fill(~mask, -torch.inf)
        return attend(q, k, v, bias, self.config.attention_probs_dropout_prob, noise, scale)


class Deberta(LayeredNetwork):
    context_input = 1

    def __init__(
        self, config: bert.BertConfig, variant: bert.Variant, own: Disentangled, outputs: int
    ) -> None:
        super().__init__()
        self.config, self.variant, self.own, width = config, variant, own, config.hidden_size
        norm = partial(nn.LayerNorm, width, config.layer_norm_eps)
        self.reach = (
            own.max_relative_positions if own.max_relative_positions > 0 else config.max_position_embeddings
        )
        self.span = own.position_buckets if own.position_buckets > 0 else self.reach
        self.words, self.norm = embedding(config.vocab_size, width), norm()
        self.positions = (
            embedding(config.max_position_embeddings, width) if own.position_biased_input else None
        )
        self.segments = embedding(config.type_vocab_size, width) if config.type_vocab_size else None
        self.distances = embedding(2 * self.span, width) if own.relative_attention else None
        self.distance_norm = norm() if "layer_norm" in own.norm_rel_ebd else nn.Identity()
        self.layers = nn.ModuleList(
            DebertaLayer(config, variant, own) for _ in range(config.num_hidden_layers)
        )
        if size := max(own.conv_kernel_size, 0):
            self.convolution = nn.Conv1d(width, width, size, padding=(size - 1) // 2, groups=own.conv_groups)
            self.convolution_norm = norm()
        self.pooler, self.classifier = nn.Linear(width, width), nn.Linear(width, outputs)

    def _relative(self, count: int) -> list[Tensor]:
        """Only the distances that occur are embedded. Far ones share buckets, on a log scale."""
        if self.distances is None:
            return []
        apart, middle = torch.arange(count)[:, None] - torch.arange(count), self.own.position_buckets // 2
        if middle > 0:
            far = (apart.abs().clamp(min=1) / middle).log() / torch.tensor((self.reach - 1) / middle).log()
            far = ((far * (middle - 1)).ceil() + middle).long()
            apart = torch.where(apart.abs() <= middle, apart, apart.sign() * far)
        rows = (apart + self.span).clamp(0, 2 * self.span - 1)
        first, last = int(rows.min()), int(rows.max())
        table = self.distance_norm(self.distances.weight[first : last + 1])
        return [table, (rows - first).to(table.device)]

    def states(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> list[Tensor]:
        """Ids, mask and token types (rows, tokens) to each layer's first token, (rows, width)."""
        x, rate, relative = self.words(ids), self.config.hidden_dropout_prob, self._relative(ids.shape[1])
        x = x if self.positions is None else x + self.positions.weight[: ids.shape[1]]
        x = start = dropout(
            self.norm(bert.with_types(x, self.segments, types)) * mask[..., None], rate, noise
        )
        states = []
        for layer in self.layers:
            x = layer(x[:, :1] if layer is self.layers[-1] else x, x, mask[:, None, None], noise, *relative)
            if layer is self.layers[0] and self.own.conv_kernel_size > 0:
                near = dropout(self.convolution(start.mT).mT[:, : x.shape[1]], rate, noise)
                x = self.convolution_norm(x + ACTIVATIONS[self.own.conv_act](near))
            states.append(x[:, 0])
        return states

    def pooled(self, state: Tensor, noise: Generator | None = None) -> Tensor:
        return self.variant.pooling(self.pooler(dropout(state, self.own.pooler_dropout, noise)))

    def forward(
        self, ids: Tensor, mask: Tensor, noise: Generator | None = None, types: Tensor | None = None
    ) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        pooled = self.pooled(self.states(ids, mask, noise, types)[-1], noise)
        return self.classifier(dropout(pooled, self.variant.head_dropout, noise))


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    take, config = settings.take, bert.read_config(settings, 128100, 1536, 24, 24, 6144, types=0, eps=1e-7)
    for key in ("embedding_size", "pooler_hidden_size"):
        take(key, config.hidden_size, [config.hidden_size])
    take("attention_head_size", size := config.hidden_size // config.num_attention_heads, [size])
    take("legacy", None)  # the masked-word head's
    given = {
        f.name: take(f.name, f.default, {"conv_act": ACTIVATIONS}.get(f.name))
        for f in fields(Disentangled)[2:]
    }
    for key in ("pos_att_type", "norm_rel_ebd"):
        value = take(key, None) or []
        given[key] = [part.strip() for part in value.lower().split("|")] if isinstance(value, str) else value
    inner, pooling = (
        ACTIVATIONS[take(key, "gelu", ACTIVATIONS)] for key in ("hidden_act", "pooler_hidden_act")
    )
    rate, own = take("cls_dropout", None), Disentangled(**given)
    variant = bert.Variant(inner, pooling, config.hidden_dropout_prob if rate is None else rate)
    build = partial(Deberta, config, variant, own)
    positions = max(config.max_position_embeddings, 0 if own.position_biased_input else MOST_TOKENS)
    return load_pretrained(folder, settings, LAYOUT, build, positions, new)
