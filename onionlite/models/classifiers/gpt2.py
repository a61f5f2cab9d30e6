"""GPT-2 with a classification head, which reads the last token. `models/gpt2.py` is the scanner's."""

import json
from dataclasses import dataclass, replace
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

STORED = {
    "words": "*.wte",
    "positions": "*.wpe",
    "attention_norm": "*.h.#.ln_1",
    "qkv": "*.h.#.attn.c_attn",
    "mix": "*.h.#.attn.c_proj",
    "mlp_norm": "*.h.#.ln_2",
    "up": "*.h.#.mlp.c_fc",
    "down": "*.h.#.mlp.c_proj",
    "final_norm": "*.ln_f",
    "classifier": "score",
}
UNUSED = r"lm_head\.|transformer\.h\.\d+\.attn\.(masked_)?bias$"  # the second is the causal mask
LAYOUT = named_layout("GPT2", "transformer", STORED, UNUSED, "GPT2Tokenizer")
END = "<|endoftext|>"
# Each size's key in config.json: its default, and another name that transformers takes for it.
SIZES = {
    "n_embd": (768, "hidden_size"),
    "n_positions": (1024, "max_position_embeddings"),
    "n_head": (12, "num_attention_heads"),
    "n_layer": (12, "num_hidden_layers"),
}


@dataclass(frozen=True)
class DecoderConfig:
    vocab_size: int
    hidden_size: int
    max_position_embeddings: int
    num_attention_heads: int
    num_hidden_layers: int
    intermediate_size: int
    activation: str
    epsilon: float
    embedding_dropout: float
    attention_dropout: float
    residual_dropout: float
    padding: int | None  # the id of the tokens that are passed over at a text's end

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_attention_heads or not 0 < self.num_hidden_layers <= 1000:
            raise ValueError(f"impossible sizes in {self}")


class Projection(nn.Module):
    """A linear layer whose weight is (in, out), as these checkpoints store it."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight.T, self.bias)


class DecoderLayer(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        inner = config.intermediate_size
        self.attention_norm = nn.LayerNorm(width, config.epsilon)
        self.mlp_norm = nn.LayerNorm(width, config.epsilon)
        self.qkv = Projection(width, 3 * width)
        self.mix = Projection(width, width)
        self.up = Projection(width, inner)
        self.down = Projection(inner, width)

    def forward(self, x: Tensor, mask: Tensor, noise: Generator | None, read: Tensor | None) -> Tensor:
        """(rows, tokens, width) in and out. With `read`, only that token of each row comes out."""
        config = self.config
        qkv = self.qkv(self.attention_norm(x)).unflatten(2, (3, config.num_attention_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)  # each (rows, heads, tokens, size)
        if read is not None:
            rows = torch.arange(len(x), device=x.device)
            x = x[rows, read, None]
            q = q[rows, :, read, None]
            mask = mask[read, None, None]
        mixed = attend(q, k, v, mask, config.attention_dropout, noise)
        x = x + dropout(self.mix(mixed), config.residual_dropout, noise)
        inner = ACTIVATIONS[config.activation](self.up(self.mlp_norm(x)))
        return x + dropout(self.down(inner), config.residual_dropout, noise)


class Decoder(LayeredNetwork):
    def __init__(self, config: DecoderConfig, outputs: int) -> None:
        super().__init__()
        self.config = config
        width = config.hidden_size
        self.words = embedding(config.vocab_size, width)
        self.positions = embedding(config.max_position_embeddings, width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.num_hidden_layers))
        self.final_norm = nn.LayerNorm(width, config.epsilon)
        self.classifier = nn.Linear(width, outputs, bias=False)

    def states(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> list[Tensor]:
        """Ids and mask (rows, tokens) to each layer's last token, (rows, width)."""
        config = self.config
        places = torch.arange(ids.shape[1], device=ids.device)
        is_text = mask if config.padding is None else mask & (ids != config.padding)
        last = (places * is_text).argmax(1)
        x = dropout(self.words(ids) + self.positions.weight[: len(places)], config.embedding_dropout, noise)
        causal = places[:, None] >= places
        rows = torch.arange(len(ids), device=ids.device)
        *earlier, final = self.layers
        states = []
        for layer in earlier:
            x = layer(x, causal, noise, None)
            states.append(x[rows, last])
        return [*states, final(x, causal, noise, last)[:, 0]]

    def pooled(self, state: Tensor) -> Tensor:
        return self.final_norm(state)

    def forward(self, ids: Tensor, mask: Tensor, noise: Generator | None = None) -> Tensor:
        """To logits (rows, outputs). `noise` turns dropout on."""
        return self.classifier(self.pooled(self.states(ids, mask, noise)[-1]))


def load(folder: ModelFolder, new: NewHead | None) -> TokenVictim:
    settings = StrictJson(folder.json("config.json"), folder.path / "config.json")
    take = settings.take
    sizes = {}
    for key, (default, alias) in SIZES.items():
        sizes[alias] = take(key, default)
        take(alias, sizes[alias], [sizes[alias]])
    config = DecoderConfig(
        vocab_size=take("vocab_size", 50257),
        intermediate_size=take("n_inner", None) or 4 * sizes["hidden_size"],
        activation=take("activation_function", "gelu_new", ACTIVATIONS),
        epsilon=take("layer_norm_epsilon", 1e-5),
        embedding_dropout=take("embd_pdrop", 0.1),
        attention_dropout=take("attn_pdrop", 0.1),
        residual_dropout=take("resid_pdrop", 0.1),
        padding=take("pad_token_id", None),
        **sizes,
    )
    take("is_causal", True, [True])
    take("scale_attn_weights", True, [True])
    take("scale_attn_by_inverse_layer_idx", False, [False])
    take("reorder_and_upcast_attn", None)  # for half precision
    take("n_ctx", None)
    if "token_type_ids" in folder.json("tokenizer_config.json", True).get("model_input_names", []):
        raise settings.refusal("its tokenizer gives token_type_ids, which GPT-2 would add as words")
    build = partial(Decoder, config)
    victim = load_pretrained(folder, settings, LAYOUT, build, config.max_position_embeddings, new)
    if victim.new_head and config.padding is None and END in victim.added_tokens:
        # A language model has no padding token, and transformers needs one to classify a batch.
        padding = victim.tokenizer.pieces.ids[END]
        victim.config["pad_token_id"] = padding
        victim.network.config = replace(config, padding=padding)
        stored = folder.json("tokenizer_config.json", True) | {"pad_token": END}
        victim.files["tokenizer_config.json"] = json.dumps(stored).encode()
    return victim
