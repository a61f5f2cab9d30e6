"""Unicode as the `tokenizers` library knows it. Its tables are of other versions than Python's."""

import json
import re
import unicodedata
from itertools import groupby
from pathlib import Path
from typing import Literal

TABLES = json.loads(Path(__file__).with_name("unicode.json").read_bytes())  # from tools/unicode-tables
LOWER = str.maketrans(TABLES["lower"])
_KNOWN = re.compile(f"[{TABLES['composed']}{TABLES['combining']}]")


def normalize(form: Literal["NFC", "NFD"], text: str) -> str:
    """A character that is too new for the library is left alone, and nothing moves past it."""
    if unicodedata.is_normalized(form, text):
        return text
    parts = []
    for new, group in groupby(text, _is_new):
        part = "".join(group)
        if not new:  # nor may a new one be composed
            composed = unicodedata.normalize(form, part)
            part = "".join(unicodedata.normalize("NFD", c) if _is_new(c) else c for c in composed)
        parts.append(part)
    return "".join(parts)


def _is_new(character: str) -> bool:
    changes = unicodedata.combining(character) or not unicodedata.is_normalized("NFD", character)
    return bool(changes) and not _KNOWN.match(character)
