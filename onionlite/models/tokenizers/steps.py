"""The steps that tokenizer.json describes, under tokenizer_config.json's names where it has them."""

from typing import Any

from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.templates import Template
from onionlite.models.tokenizers.unigram import START, normalizer
from onionlite.models.tokenizers.wordpiece import LONGEST_WORD

Steps = dict[str, Any]


def steps_in_file(folder: ModelFolder) -> Steps:
    file = StrictJson(folder.json("tokenizer.json"), folder.path / "tokenizer.json")
    model = file.part("model")
    # Older files name no type.
    guess = "WordPiece" if model.take("merges", None) is None else "BPE"
    kind = model.take("type", "Unigram" if isinstance(model.take("vocab"), list) else guess, READERS)
    steps = {"model": kind} | READERS[kind](file, model)
    steps["post_processor"] = Template.of(file.part("post_processor"))
    steps["truncation_side"] = file.part("truncation").take("direction", "Right").lower()
    padding = file.part("padding")
    padding.take("direction", "Right", ["Right"])
    steps["pad_token"] = padding.take("pad_token", None)
    file.finish(["version", "added_tokens", "decoder"])
    return steps


def _wordpiece(file: StrictJson, model: StrictJson) -> Steps:
    cleaner = file.part("normalizer")
    splitter = file.part("pre_tokenizer")
    cleaner.take("type", None, ["BertNormalizer"])
    lower = cleaner.take("lowercase")
    strip = cleaner.take("strip_accents", None)
    steps = {"do_lower_case": lower, "strip_accents": lower if strip is None else strip}
    steps |= {
        "tokenize_chinese_chars": cleaner.take("handle_chinese_chars"),
        "unk_token": model.take("unk_token"),
    }
    cleaner.finish(fixed={"clean_text": (True,)})
    splitter.take("type", None, ["BertPreTokenizer"])
    splitter.finish()
    model.finish(fixed={"continuing_subword_prefix": ("##",), "max_input_chars_per_word": (LONGEST_WORD,)})
    return steps


def _byte_pairs(file: StrictJson, model: StrictJson) -> Steps:
    cleaner = file.part("normalizer")
    splitter = file.part("pre_tokenizer")
    splitter.take("type", None, ["ByteLevel"])
    steps = {"normalizer": cleaner.take("type", None, [None, "NFC"])}
    steps["add_prefix_space"] = splitter.take("add_prefix_space")
    cleaner.finish()
    splitter.finish(["trim_offsets"], {"use_regex": (True,)})
    unset = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges")
    # Every byte has a token, so nothing is unknown.
    model.finish(["unk_token", "fuse_unk", "byte_fallback"], dict.fromkeys(unset, (None, "", False)))
    return steps


def _unigram(file: StrictJson, model: StrictJson) -> Steps:
    cleaners = file.parts("normalizer", "normalizers")
    *before, splitter = file.parts("pre_tokenizer", "pretokenizers") or [file.part("pre_tokenizer")]
    for other in before:
        other.take("type", None, ["WhitespaceSplit"])
    splitter.take("type", None, ["Metaspace"])
    usual = "always" if splitter.take("add_prefix_space", True) else "never"
    steps = {"add_prefix_space": splitter.take("prepend_scheme", usual, ["always", "never"]) == "always"}
    splitter.finish(["str_rep"], {"replacement": (START,), "split": (True,)})
    kinds = [cleaner.peek("type") for cleaner in cleaners]
    if kinds.count("Precompiled") > 1:
        raise file.refusal("it has several precompiled normalizers")
    steps |= {"do_lower_case": "Lowercase" in kinds, "split_at_spaces": bool(before)}
    normalizers = list(zip(kinds, map(normalizer, cleaners), strict=True))
    unknown = model.take("unk_id")
    model.finish(fixed={"byte_fallback": (False,)})
    return steps | {"unk_id": unknown, "normalizers": normalizers}


READERS = {"WordPiece": _wordpiece, "BPE": _byte_pairs, "Unigram": _unigram}
