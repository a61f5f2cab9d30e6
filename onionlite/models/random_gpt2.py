"""A GPT-2 folder of a real size with seeded random weights, for timing where there is no network."""

import re
from pathlib import Path

import torch
from safetensors.torch import save_file

from onionlite.errors import OnionError
from onionlite.models.gpt2 import GPT2, TRANSPOSED, Config
from onionlite.models.tokenizers.bpe import SPELLING
from onionlite.storage.documents import write_json

VOCABULARY = 50257
POSITIONS = 1024
# The width, the layers and the heads.
SIZES = {
    "distilgpt2": (768, 6, 12),
    "gpt2": (768, 12, 12),
    "gpt2-medium": (1024, 24, 16),
    "gpt2-large": (1280, 36, 20),
}


def write_random_gpt2(name: str, folder: Path, prose: str, seed: int = 0) -> Path:
    """Each word of `prose` is about one token, as it would be to the real tokenizer."""
    if name not in SIZES:
        raise OnionError(f"random weights need the size of one of {', '.join(SIZES)}, and not {name!r}")
    width, layers, heads = SIZES[name]
    with torch.device("meta"):
        shapes = GPT2(Config(VOCABULARY, POSITIONS, width, 4 * width, layers, heads)).state_dict()
    del shapes["lm_head.weight"]  # which is the embedding
    noise = torch.Generator().manual_seed(seed)
    tensors = {}
    for key, empty in shapes.items():
        is_gain = "ln_" in key and key.endswith("weight")
        shape = empty.shape[::-1] if key.endswith(TRANSPOSED) else empty.shape
        tensors[key] = torch.empty(shape).normal_(float(is_gain), 0.02, generator=noise)
    save_file(tensors, folder / "model.safetensors")
    sizes = {"n_embd": width, "n_layer": layers, "n_head": heads}
    write_json(
        folder / "config.json",
        {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_positions": POSITIONS} | sizes,
    )
    words = ["Ġ" + word for word in re.findall("[a-z]+", prose.lower())]  # Ġ spells a space
    merges = dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word)))
    tokens = [*SPELLING, *map("".join, merges)]
    unused = [f"<{n}>" for n in range(len(tokens), VOCABULARY - 1)]
    write_json(
        folder / "vocab.json", {token: n for n, token in enumerate([*tokens, *unused, "<|endoftext|>"])}
    )
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), "utf-8")
    return folder
