"""Write onionlite/models/tokenizers/unicode.json: how the `tokenizers` library classes each character.

Its Unicode tables are of other versions than Python's, and a trigger could hide in the difference.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from sentencepiece import SentencePieceNormalizer, sentencepiece_model_pb2
from tokenizers import normalizers, pre_tokenizers

from commands import parser_for

CHARACTERS = [chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000]


def step(name: str) -> Callable[[str], str]:
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    return normalizers.BertNormalizer(**off | {name: True}).normalize_str


def replacing(code: int) -> Callable[[str], str]:
    """It turns a short grapheme that starts with this character into one `B`, which shows where it ends."""
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder, "rules.tsv")
        rules.write_text(f"{code:X}\t42\n")
        stored = SentencePieceNormalizer(rule_tsv=str(rules)).serialized_normalizer_spec()
    spec = sentencepiece_model_pb2.NormalizerSpec.FromString(stored)
    return normalizers.Precompiled(spec.precompiled_charsmap).normalize_str


def ranges(holds: Callable[[str], bool]) -> str:
    """As the inside of a regular expression's character class."""
    found: list[list[int]] = []
    for code in map(ord, filter(holds, CHARACTERS)):
        if found and found[-1][1] == code - 1:
            found[-1][1] = code
        else:
            found.append([code, code])
    return "".join(f"\\U{low:08x}-\\U{high:08x}" for low, high in found)


def main() -> None:
    parser_for(__doc__).parse_args()
    clean, chinese, strip, lower = map(
        step, ["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"]
    )
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    decompose = normalizers.NFD().normalize_str
    letter = replacing(ord("A"))
    number_sign = replacing(0x600)  # which joins whatever follows it
    tables = {
        "dropped": ranges(lambda c: not clean(c)),
        "ideographs": ranges(lambda c: chinese(c) != c),
        "composed": ranges(lambda c: decompose(c) != c),
        # A combining mark changes places with one of the highest class, or of the lowest.
        "combining": ranges(lambda c: decompose(f"\u0345{c}\u0334") != f"\u0345{decompose(c)}\u0334"),
        "marks": ranges(lambda c: not strip(c)),
        "punctuation": ranges(lambda c: len(split(f"a{c}a")) == 3),
        "extending": ranges(lambda c: letter(f"A{c}") == "B"),
        "prepending": ranges(lambda c: c != "A" and letter(f"{c}A\u0301").endswith("\u0301")),
        "controls": ranges(lambda c: c <= "\uffff" and number_sign(f"\u0600{c}") != "B"),
        "lower": {c: lower(c) for c in CHARACTERS if lower(c) != c},
    }
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(table)}" for key, table in tables.items())
    (Path(__file__).parents[2] / "onionlite/models/tokenizers/unicode.json").write_text(
        "{\n" + lines + "\n}\n"
    )
