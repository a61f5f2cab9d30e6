"""ModernBERT: rotary positions, gated feed-forward layers, and attention that is mostly local."""

from dataclasses import MISSING, dataclass, fields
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

GLOBAL = "full_attention"
LOCAL = "sliding_attention"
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
        self.config = config
        width = config.hidden_size
        inner = config.intermediate_size
        self.attention_norm = nn.Identity() if first else config.layer_norm()
        self.qkv = nn.Linear(width, 3 * width, config.attention_bias)
        self.mix = nn.Linear(width, width, config.attention_bias)
        self.mlp_norm = config.layer_norm()
        self.up = nn.Linear(width, 2 * inner, config.mlp_bias)
        self.down = nn.Linear(inner, width, config.mlp_bias)

    def forward(self, x: Tensor, mask: Tensor, cos: Tensor, sin: Tensor, noise: Generator | None) -> Tensor:
        """(rows, tokens, width) in and out. `cos` and `sin` are (tokens, a head's size)."""
        config = self.config
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, config.num_attention_heads, -1))
        qkv = qkv.permute(2, 0, 3, 1, 4)  # (3, rows, heads, tokens, size)
        halves_swapped = qkv[:2].roll(qkv.shape[-1] // 2, -1)
        q, k = torch.addcmul(qkv[:2] * cos, halves_swapped, sin).to(qkv.dtype)
        mixed = attend(q, k, qkv[2], mask, config.attention_dropout, noise)
        x = x + dropout(self.mix(mixed), config.attention_dropout, noise)

        signal, gate = self.up(self.mlp_norm(x)).chunk(2, -1)
        gated = ACTIVATIONS[config.hidden_activation](signal.contiguous()) * gate
        return x + self.down(dropout(gated, config.mlp_dropout, noise))


class ModernBert(LayeredNetwork):
    def __init__(self, config: ModernBertConfig, outputs: int) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.words = embedding(config.vocab_size, width)
        self.norm = config.layer_norm()
        self.layers = nn.ModuleList(ModernBertLayer(config, n == 0) for n in range(len(config.layer_types)))
        self.final_norm = config.layer_norm()
        self.pooler = nn.Linear(width, width, config.classifier_bias)
        self.pooler_norm = config.layer_norm()
        self.classifier = nn.Linear(width, outputs)

    def states(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> list[Tensor]:
        """Ids and mask (rows, tokens) to each layer's first token or mean token, (rows, width)."""
        config = self.config
        places = torch.arange(ids.shape[1], device=ids.device)
        distances = (places[:, None] - places).abs()
        is_real = mask[:, None, None]
        is_near = distances <= config.local_attention // 2
        # Padding sees itself, so that no query is left with nothing to attend to.
        masks = {GLOBAL: is_real, LOCAL: (is_real & is_near) | (distances == 0)}
        rotations = {kind: self._rotation(places, theta) for kind, theta in config.thetas.items()}
        x = dropout(self.norm(self.words(ids)), config.embedding_dropout, noise)
        states = []
        for layer, kind in zip(self.layers, config.layer_types, strict=True):
            x = layer(x, masks[kind], *rotations[kind], noise)
            states.append(self._summary(x, mask))
        return states

    def _rotation(self, places: Tensor, theta: float) -> tuple[Tensor, Tensor]:
        """The cosines and the signed sines by which each place turns a query or a key."""
        size = self.config.hidden_size // self.config.num_attention_heads
        frequencies = 1 / theta ** (torch.arange(0, size, 2, device=places.device) / size)
        angles = places[:, None] * frequencies
        return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)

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
    take = settings.take
    thetas = _thetas(settings)
    layer_types = _layer_types(settings)
    choices = {
        "hidden_activation": ACTIVATIONS,
        "classifier_activation": ACTIVATIONS,
        "classifier_pooling": ("cls", "mean"),
    }
    with_defaults = [field for field in fields(ModernBertConfig) if field.default is not MISSING]
    given = {field.name: take(field.name, field.default, choices.get(field.name)) for field in with_defaults}
    config = ModernBertConfig(layer_types, thetas, **given)
    if config.hidden_size % (2 * config.num_attention_heads):
        raise ValueError(f"impossible sizes in {config}")
    take("rope_scaling", None, [None])
    for key in INERT.split():
        take(key, None)
    build = partial(ModernBert, config)
    return load_pretrained(folder, settings, LAYOUT, build, config.max_position_embeddings, new)


def _thetas(settings: StrictJson) -> dict[str, float]:
    """From `rope_parameters`, or from the keys that older files have."""
    older = {GLOBAL: ("global_rope_theta", 160_000.0), LOCAL: ("local_rope_theta", 10_000.0)}
    rope = settings.part("rope_parameters")
    thetas = {}
    for kind, (key, default) in older.items():
        part = rope.part(kind)
        thetas[kind] = float(part.take("rope_theta", settings.take(key, default)))
        part.finish(fixed={"rope_type": ("default",)})
    rope.finish()
    return thetas


def _layer_types(settings: StrictJson) -> list[str]:
    count = settings.take("num_hidden_layers", 22)
    period = settings.take("global_attn_every_n_layers", 3)
    kinds = settings.take("layer_types", None)
    if not kinds:
        kinds = [LOCAL if layer % period else GLOBAL for layer in range(min(count, 1000))]
    if len(kinds) != count or not set(kinds) <= {GLOBAL, LOCAL}:
        raise settings.refusal(f"layer_types is not {count} of {GLOBAL} and {LOCAL}")
    return kinds
