"""Text that tokenizers get wrong, from a seed."""

import random

PARTS = [
    *" \t\n\r\x00\x1c\x85\xa0\u2003\u2028\u3000\u200b\u200d\u202e\ufeff\ufffd\u0301\u0327",
    *"İßΣſǅﬁÅ电影한글😀🏽²½٣_#'’-.,!$^`|~\u2e49\u1ab0\u0d3b\U0002b820",
    *["  ", "   ", "the", " the", "dull", "CF", "çf", "'s", "'LL", "12.5", "a" * 101, "zorb", "Zorb", "ing"],
    *["[CLS]", "[MASK]", "[mask]", "[PAD]", "<s>", "<pad>", "<mask>", "<|endoftext|>", "[unused1]"],
    *[
        "[UNK]",
        "[SEP]",
        "<unk>",
        "▁",
        "\r\n",
        "\u0600",
        "\uff9e",
        "ｶ",
        "Ａ",
        "¨",
        "e\u0301",
        "\u1100\u1161",
        "क्षि",
    ],
    *["Straße", "привет", "مرحبا", "שָׁלוֹם", "สวัสดี", "こんにちは", "Việt", "👩\u200d💻", "🇫🇷", "‼\ufe0f"],
]


def awkward_texts(count: int, seed: int = 0) -> list[str]:
    rng = random.Random(seed)

    def part() -> str:
        return rng.choice(PARTS) if rng.random() < 0.9 else chr(rng.randrange(0x20, 0xD800))

    return ["".join(part() for _ in range(rng.randrange(12))) for _ in range(count)]
