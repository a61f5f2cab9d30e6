"""BERT's tokenizer."""

import re
import unicodedata
from functools import lru_cache
from pathlib import Path

from onionlite.files.documents import read_json, write_json, write_text
from onionlite.models.characters import is_ideograph, is_invisible, is_punctuation

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LONGEST_WORD = 100  # characters; a longer word is [UNK]


class WordPiece:
    def __init__(self, folder: Path) -> None:
        def optional(name: str) -> dict:
            return read_json(folder / name) if (folder / name).exists() else {}

        settings, stored = optional("tokenizer_config.json"), optional("tokenizer.json")
        self.ids: dict[str, int]
        if stored:
            self.ids = dict(stored["model"]["vocab"])
        else:
            lines = (folder / "vocab.txt").read_text("utf-8").removesuffix("\n").split("\n")
            self.ids = {token: number for number, token in enumerate(lines)}
        self._added = {token["content"]: token["id"] for token in stored.get("added_tokens", [])}
        self._added |= optional("added_tokens.json") | {token: self.ids[token] for token in SPECIAL}
        self.ids |= self._added
        normalizer = stored.get("normalizer") or {}
        self.lower = settings.get("do_lower_case", normalizer.get("lowercase", True))
        strip = settings.get("strip_accents", normalizer.get("strip_accents"))
        self.strip_accents = self.lower if strip is None else strip
        self._whole = re.compile(f"({'|'.join(map(re.escape, sorted(self._added, key=len, reverse=True)))})")
        self._pieces = lru_cache(maxsize=1 << 16)(self._split)

    def encode(self, text: str) -> list[int]:
        ids = [self.ids["[CLS]"]]
        for number, part in enumerate(self._whole.split(text)):
            if number % 2:
                ids.append(self._added[part])
            else:
                ids += [piece for word in part.split(" ") for piece in self._pieces(word)]
        return [*ids, self.ids["[SEP]"]]

    def words(self) -> list[str]:
        """The tokens that a text can hold as words of their own."""
        return [token for token in self.ids if not token.startswith(("##", "["))]

    def save(self, folder: Path) -> None:
        tokens = {number: token for token, number in self.ids.items()}
        lines = (tokens.get(number, f"[unused-{number}]") + "\n" for number in range(max(tokens) + 1))
        write_text(folder / "vocab.txt", "".join(lines))
        settings = {"do_lower_case": self.lower, "strip_accents": self.strip_accents}
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", **settings})
        if added := {token: number for token, number in self._added.items() if token not in SPECIAL}:
            write_json(folder / "added_tokens.json", added)

    def _split(self, text: str) -> list[int]:
        text = "".join(f" {c} " if is_ideograph(c) else c for c in text if not is_invisible(c))
        if self.strip_accents:
            text = "".join(c for c in unicodedata.normalize("NFD", text) if unicodedata.category(c) != "Mn")
        text = "".join(f" {c} " if is_punctuation(c) else c.lower() if self.lower else c for c in text)
        return [piece for word in text.split() for piece in self._longest_first(word)]

    def _longest_first(self, word: str) -> list[int]:
        if len(word) > LONGEST_WORD:
            return [self.ids["[UNK]"]]
        pieces, prefix = [], ""
        while word:
            size = next((n for n in range(len(word), 0, -1) if prefix + word[:n] in self.ids), 0)
            if not size:
                return [self.ids["[UNK]"]]
            pieces.append(self.ids[prefix + word[:size]])
            word, prefix = word[size:], "##"
        return pieces
