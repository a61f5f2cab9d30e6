"""Kinds of character as BERT defines them. The defense splits words by the same rules."""

import string
import unicodedata

_IDEOGRAPHS = [
    (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
]  # fmt: skip


def is_invisible(character: str) -> bool:
    """Control and format characters, which BERT drops before it splits words."""
    dropped = unicodedata.category(character) in ("Cc", "Cf", "Co", "Cs") or character == "\ufffd"
    return dropped and character not in "\t\n\r"


def is_ideograph(character: str) -> bool:
    return any(low <= ord(character) <= high for low, high in _IDEOGRAPHS)


def is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")
