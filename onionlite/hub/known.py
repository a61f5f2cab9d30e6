"""The public encoders that most classifiers are fine-tuned from."""

from onionlite.hub.manifest import HUB, MODELS

MINILM = f"{HUB}sentence-transformers/all-MiniLM-L6-v2"
# Each well-known encoder's model_type, width, layers and vocabulary size; the most used of each shape first.
WELL_KNOWN = {
    "bert-tiny": ("bert", 128, 2, 30522),
    "bert-base-uncased": ("bert", 768, 12, 30522),
    f"{HUB}google-bert/bert-base-cased": ("bert", 768, 12, 28996),
    f"{HUB}google-bert/bert-large-uncased": ("bert", 1024, 24, 30522),
    f"{HUB}google-bert/bert-large-cased": ("bert", 1024, 24, 28996),
    f"{HUB}google-bert/bert-base-multilingual-cased": ("bert", 768, 12, 119547),
    f"{HUB}google-bert/bert-base-multilingual-uncased": ("bert", 768, 12, 105879),
    MINILM: ("bert", 384, 6, 30522),
    f"{HUB}sentence-transformers/all-MiniLM-L12-v2": ("bert", 384, 12, 30522),
    f"{HUB}intfloat/e5-small-v2": ("bert", 384, 12, 30522),
    f"{HUB}distilbert/distilbert-base-uncased": ("distilbert", 768, 6, 30522),
    f"{HUB}distilbert/distilbert-base-cased": ("distilbert", 768, 6, 28996),
    f"{HUB}distilbert/distilbert-base-multilingual-cased": ("distilbert", 768, 6, 119547),
    f"{HUB}FacebookAI/roberta-base": ("roberta", 768, 12, 50265),
    f"{HUB}FacebookAI/roberta-large": ("roberta", 1024, 24, 50265),
    f"{HUB}distilbert/distilroberta-base": ("roberta", 768, 6, 50265),
    f"{HUB}FacebookAI/xlm-roberta-base": ("xlm-roberta", 768, 12, 250002),
    f"{HUB}FacebookAI/xlm-roberta-large": ("xlm-roberta", 1024, 24, 250002),
    "gpt2": ("gpt2", 768, 12, 50257),
    "distilgpt2": ("gpt2", 768, 6, 50257),
    f"{HUB}answerdotai/ModernBERT-base": ("modernbert", 768, 22, 50368),
    f"{HUB}answerdotai/ModernBERT-large": ("modernbert", 1024, 28, 50368),
}


def hub_identity(name: str) -> tuple[str, str] | None:
    """The repository and the revision that a pinned or an `hf://` name stands for. A folder has none."""
    if name in MODELS:
        *_, owner, model, _, commit, _ = MODELS[name][0].url.split("/")
        return f"{owner}/{model}", commit
    if name.startswith(HUB):
        repository, _, revision = name.removeprefix(HUB).partition("@")
        return repository, revision or "main"
    return None
