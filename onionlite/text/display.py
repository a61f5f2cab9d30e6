"""Make any text safe to show."""

import unicodedata


def visible(text: str) -> str:
    """Escapes, direction overrides, line breaks and invisible characters, spelled out as in Python."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)
