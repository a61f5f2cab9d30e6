"""ModernBERT: rotary positions, gated feed-forward layers, and attention that is mostly local."""

from dataclasses import dataclass, fields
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

GLOBAL, LOCAL = "full_attention", "sliding_attention"
STORED = {
    "words": "model.embeddings.tok_embeddings",
    "norm": "model.embeddings.norm",
    "attention_norm": "model.layers.#.attn_norm",
    "qkv": "model.layers.#.attn.Wqkv",
    "mix": "model.layers.#.attn.Wo",
    "mlp_norm": "model.layers.#.mlp_norm",
    "up": "model.layers.#.mlp.Wi",
    "down": "model.layers.#.mlp.Wo",
    "final_norm": "model.final_norm",
    "pooler": "head.dense",
    "pooler_norm": "head.norm",
    "classifier": "classifier",
}
LAYOUT = named_layout("ModernBert", "model", STORED, r"decoder\.", "TokenizersBackend")
# For training, for the masked-word head, or no longer read.
INERT = """
    initializer_cutoff_factor decoder_bias deterministic_flash_attn layer_norm_eps reference_compile
    repad_logits_with_grad sparse_pred_ignore_index sparse_prediction
"""


@dataclass(frozen=True)
class ModernBertConfig:
    """As config.json names them, with transformers' defaults."""

    layer_types: list[str]
    thetas: dict[str, float]  # the base of the rotations, for each type of layer
    vocab_size: int = 50368
    hidden_size: int = 768
    intermediate_size: int = 1152
    num_attention_heads: int = 12
    max_position_embeddings: int = 8192
    local_attention: int = 128
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    hidden_activation: str = "gelu"
    classifier_activation: str = "gelu"
    classifier_pooling: str = "cls"
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    mlp_dropout: float = 0.0
    classifier_dropout: float = 0.0

    def layer_norm(self) -> nn.LayerNorm:
        return nn.LayerNorm(self.hidden_size, self.norm_eps, bias=self.norm_bias)


class ModernBertLayer(nn.Module):
    def __init__(self, config: ModernBertConfig, first: bool) -> None:
        super().__init__()
        self.config, width, inner = config, config.hidden_size, config.intermediate_size
        self.attention_norm = nn.Identity() if first else config.layer_norm()
        self.qkv = nn.Linear(width, 3 * width, config.attention_bias)
        self.mix = nn.Linear(width, width, config.attention_bias)
        self.mlp_norm = config.layer_norm()
        self.up = nn.Linear(width, 2 * inner, config.mlp_bias)
        self.down = nn.Linear(inner, width, config.mlp_bias)

    def forward(self, x: Tensor, mask: Tensor, cos: Tensor, sin: Tensor, noise: Generator | None) -> Tensor:
        """(rows, tokens, width) in and out. `cos` and `sin` are (tokens, a head's size)."""
        config, rate = self.config, self.config.attention_dropout
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, config.num_attention_heads, -1))
        qkv = qkv.permute(2, 0, 3, 1, 4)  # (3, rows, heads, tokens, size)
        q, k = torch.addcmul(qkv[:2] * cos, qkv[:2].roll(qkv.shape[-1] // 2, -1), sin).to(qkv.dtype)
        x = x + dropout(self.mix(attend(q, k, qkv[2], mask, rate, noise)), rate, noise)
        signal, gate = self.up(self.mlp_norm(x)).chunk(2, -1)
        gated = ACTIVATIONS[config.hidden_activation](signal.contiguous()) * gate
        return x + self.down(dropout(gated, config.mlp_dropout, noise))


class ModernBert(LayeredNetwork):
    def __init__(self, config: ModernBertConfig, outputs: int) -> None:
        super().__init__()
        self.config, width = config, config.hidden_size
        self.words, self.norm = embedding(config.vocab_size, width), config.layer_norm()
        self.layers = nn.ModuleList(ModernBertLayer(config, n == 0) for n in range(len(config.layer_types)))
        self.final_norm = config.layer_norm()
        self.pooler, self.pooler_norm = nn.Linear(width, width, config.classifier_bias), config.layer_norm()
        self.classifier = nn.Linear(width, outputs)

    def states(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> list[Tensor]:
        """Ids and mask (rows, tokens) to each layer's first token or mean token, (rows, width)."""
        config, places = self.config, torch.arange(ids.shape[1], device=ids.device)
        apart, real = (places[:, None] - places).abs(), mask[:, None, None]
        # Padding sees itself, so that no query is left with nothing to attend to.
        masks = {GLOBAL: real, LOCAL: (real & (apart <= config.local_attention // 2)) | (apart == 0)}
        size, turns = config.hidden_size // config.num_attention_heads, {}
        for kind, theta in config.thetas.items():
            angles = places[:, None] * (1 / theta ** (torch.arange(0, size, 2, device=ids.device) / size))
            turns[kind] = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
        x = dropout(self.norm(self.words(ids)), config.embedding_dropout, noise)
        states = []
        for layer, kind in zip(self.layers, config.layer_types, strict=True):
            x = layer(x, masks[kind], *turns[kind], noise)
            states.append(self._summary(x, mask))
        return states

    def _summary(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.config.classifier_pooling == "cls":
            return self.final_norm(x[:, 0])
        return (self.final_norm(x) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    def pooled(self, state: Tensor) -> Tensor:
        return self.pooler_norm(ACTIVATIONS[self.config.classifier_activation](self.pooler(state)))

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        pooled = self.pooled(self.states(ids, mask, noise)[-1])
        return self.classifier(dropout(pooled, self.config.classifier_dropout, noise))


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    take, rope, thetas = settings.take, settings.part("rope_parameters"), {}
    for kind, key, usual in ((GLOBAL, "global_rope_theta", 160_000.0), (LOCAL, "local_rope_theta", 10_000.0)):
        part = rope.part(kind)
        thetas[kind] = float(part.take("rope_theta", take(key, usual)))
        part.finish(fixed={"rope_type": ("default",)})
    rope.finish()
    layers, every = take("num_hidden_layers", 22), take("global_attn_every_n_layers", 3)
    kinds = take("layer_types", None) or [LOCAL if n % every else GLOBAL for n in range(min(layers, 1000))]
    if len(kinds) != layers or not set(kinds) <= {GLOBAL, LOCAL}:
        raise settings.refusal(f"layer_types is not {layers} of {GLOBAL} and {LOCAL}")
    allowed = {"hidden_activation": ACTIVATIONS, "classifier_activation": ACTIVATIONS}
    choices = {**allowed, "classifier_pooling": ("cls", "mean")}
    given = {f.name: take(f.name, f.default, choices.get(f.name)) for f in fields(ModernBertConfig)[2:]}
    config = ModernBertConfig(kinds, thetas, **given)
    if config.hidden_size % (2 * config.num_attention_heads):
        raise ValueError(f"impossible sizes in {config}")
    take("rope_scaling", None, [None])
    for key in INERT.split():
        take(key, None)
    build = partial(ModernBert, config)
    return load_pretrained(folder, settings, LAYOUT, build, config.max_position_embeddings, new)
