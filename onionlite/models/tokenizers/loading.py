"""A supplier's tokenizer from its files.

transformers builds BERT's and RoBERTa's from tokenizer_config.json, and other libraries run tokenizer.json as
it stands. A folder in which the two disagree holds two tokenizers, and is refused.
"""

import re
from typing import Any

from onionlite.errors import OnionError
from onionlite.hub.cache import listed_files
from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.added_tokens import added_tokens, content, special_tokens
from onionlite.models.tokenizers.bpe import read_vocabulary
from onionlite.models.tokenizers.bytelevel import ByteLevel
from onionlite.models.tokenizers.supplier import SPACES, Pieces, SupplierTokenizer
from onionlite.models.tokenizers.wordpiece import LONGEST_WORD, WordPiece

Steps = dict[str, Any]  # what a tokenizer does, under tokenizer_config.json's names where it has them
BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
ROBERTA = {"bos_token": "<s>", "eos_token": "</s>", "cls_token": "<s>", "sep_token": "</s>"}
ROBERTA |= {f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")}
# Each class to its special tokens. One with none is tokenizer.json as it stands.
CLASSES = {"PreTrainedTokenizer": {}, "TokenizersBackend": {}, "RobertaTokenizer": ROBERTA}
CLASSES |= {"BertTokenizer": BERT, "DistilBertTokenizer": BERT}
# Paths, options for decoding and offsets, and the arguments of some past call.
INERT = """
    name_or_path _name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file vocab_file
    merges_file backend is_local local_files_only use_fast processor_class chat_template
    clean_up_tokenization_spaces errors trim_offsets max_length stride truncation_strategy pad_to_multiple_of
    pad_token_type_id padding truncation return_tensors
"""
# Without tokenizer.json, transformers takes any file whose name holds one of these for the vocabulary.
OTHER_VOCABULARIES = re.compile(r"tokenizer\.model|tiktoken\.model|tekken\.json")
FIXED: dict[str, tuple[Any, ...]] = {
    "padding_side": ("right",),  # on the left it shifts a text's positions by the others in its batch
    "do_basic_tokenize": (True,),
    "never_split": (None, []),
    "init_inputs": ([],),
}


def read_tokenizer(folder: ModelFolder, usual_class: str) -> SupplierTokenizer:
    if not (folder.pinned or folder.has("tokenizer.json")):
        names = [*(path.name for path in folder.path.iterdir()), *listed_files(folder.path)]
        for file in filter(OTHER_VOCABULARIES.search, sorted(names)):
            raise OnionError(
                f"{folder.name} has the file {file}, which transformers would read as the vocabulary, "
                "and onionlite would not; remove it, or add tokenizer.json"
            )
    settings = StrictJson(folder.json("tokenizer_config.json", True), folder.path / "tokenizer_config.json")
    name = settings.take("tokenizer_class", None) or usual_class
    if (defaults := CLASSES.get(name.removesuffix("Fast"))) is None:
        raise settings.refusal(f"tokenizer_class is {name}, and onionlite runs {', '.join(CLASSES)}")
    special = special_tokens(folder, settings, defaults)
    in_file = _steps_in_file(folder) if folder.has("tokenizer.json") or not defaults else {}
    side = settings.take("truncation_side", in_file.pop("truncation_side", "right"), ["left", "right"])
    steps = _steps_in_config(settings, defaults, in_file, {role: content(t) for role, t in special.items()})
    pieces = _pieces(folder, steps, settings)
    added = added_tokens(folder, settings, special, pieces.ids, native=not defaults)
    ids = pieces.ids | {token.content: token.id for token in added}
    if defaults:
        steps["post_processor"] = [ids[content(special[role])] for role in ("cls_token", "sep_token")]
    for key in (key for key in in_file if in_file[key] != steps.get(key)):
        raise settings.refusal(
            f"{key} is {steps.get(key)!r} by this file and {in_file[key]!r} by tokenizer.json"
        )
    if "attention_mask" not in settings.take("model_input_names", ["attention_mask"]):
        raise settings.refusal("model_input_names lacks attention_mask")
    limit = settings.take("model_max_length", settings.take("max_len", None))
    if limit is not None and not limit > 2:
        raise settings.refusal(f"model_max_length is {limit}")
    first, last = steps["post_processor"]
    split_special = settings.take("split_special_tokens", False)
    for key in ("add_bos_token", "add_eos_token") if in_file else ():  # which tokenizer.json overrules
        settings.take(key, None)
    settings.finish(INERT.split(), FIXED)
    return SupplierTokenizer(pieces, added, first, last, limit and int(limit), side == "left", split_special)


def _steps_in_config(
    settings: StrictJson, defaults: dict[str, str], in_file: Steps, names: dict[str, str]
) -> Steps:
    steps = dict(in_file)
    if defaults is BERT:
        steps = {"model": "WordPiece", "unk_token": names["unk_token"], "do_lower_case": True}
        steps |= {"tokenize_chinese_chars": True, "strip_accents": None}
    elif defaults is ROBERTA:
        steps = {"model": "BPE", "normalizer": None, "add_prefix_space": False}
    for key in ("do_lower_case", "tokenize_chinese_chars", "strip_accents", "add_prefix_space"):
        value = settings.take(key, steps.get(key))
        if key in steps:  # else it is an option of the other kind of tokenizer, which nothing reads
            steps[key] = steps["do_lower_case"] if key == "strip_accents" and value is None else bool(value)
    return steps


def _steps_in_file(folder: ModelFolder) -> Steps:
    file = StrictJson(folder.json("tokenizer.json"), folder.path / "tokenizer.json")
    model, normalizer, splitter = (file.part(key) for key in ("model", "normalizer", "pre_tokenizer"))
    guess = "WordPiece" if model.take("merges", None) is None else "BPE"  # older files name no type
    steps: Steps = {"model": model.take("type", guess, ["WordPiece", "BPE"])}
    if steps["model"] == "WordPiece":
        normalizer.take("type", None, ["BertNormalizer"])
        lower, strip = normalizer.take("lowercase"), normalizer.take("strip_accents", None)
        steps |= {"do_lower_case": lower, "strip_accents": lower if strip is None else strip}
        steps["tokenize_chinese_chars"] = normalizer.take("handle_chinese_chars")
        steps["unk_token"] = model.take("unk_token")
        normalizer.take("clean_text", True, [True])
        splitter.take("type", None, ["BertPreTokenizer"])
        model.take("continuing_subword_prefix", "##", ["##"])
        model.take("max_input_chars_per_word", LONGEST_WORD, [LONGEST_WORD])
    else:
        steps["normalizer"] = normalizer.take("type", None, [None, "NFC"])
        splitter.take("type", None, ["ByteLevel"])
        steps["add_prefix_space"] = splitter.take("add_prefix_space")
        splitter.take("use_regex", True, [True])
        for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"):
            model.take(key, None, [None, "", False])
    model.finish(["vocab", "unk_token", "fuse_unk", "byte_fallback"])  # every byte has a token
    normalizer.finish()
    splitter.finish(["trim_offsets"])
    steps["post_processor"] = _ends(file.part("post_processor"))
    steps["truncation_side"] = file.part("truncation").take("direction", "Right").lower()
    file.part("padding").take("direction", "Right", ["Right"])
    file.finish(["version", "added_tokens", "decoder"])
    return steps


def _ends(processor: StrictJson) -> list[int]:
    """The ids before and after a text."""
    kind = processor.take("type", None, ["TemplateProcessing", "BertProcessing", "RobertaProcessing"])
    if kind != "TemplateProcessing":
        ends = [processor.take("cls")[1], processor.take("sep")[1]]
        processor.finish(["trim_offsets", "add_prefix_space"])  # both are for offsets
        return ends
    parts, tokens = processor.take("single"), processor.take("special_tokens")
    processor.finish(["pair"])
    shape = [(kind, facts["type_id"]) for part in parts for kind, facts in part.items()]
    if shape == [("SpecialToken", 0), ("Sequence", 0), ("SpecialToken", 0)]:
        first, last = (tokens[part["SpecialToken"]["id"]]["ids"] for part in parts[::2])
        if len(first) == len(last) == 1:
            return first + last
    raise processor.refusal("its template is not one token, the text and one token")


def _pieces(folder: ModelFolder, steps: Steps, settings: StrictJson) -> Pieces:
    """Where the vocabulary is stored twice, the two must be the same."""
    own = "vocab.json" if steps["model"] == "BPE" else "vocab.txt"
    names = [name for name in ("tokenizer.json", own) if folder.has(name)] or [own]
    copies: list[Any] = []
    for name in names:
        if steps["model"] == "BPE":
            copies.append(read_vocabulary(folder, separate=name == own))
        elif name == own:
            lines = folder.read(own).decode().removesuffix("\n").split("\n")
            copies.append({line.rstrip(SPACES): number for number, line in enumerate(lines)})
        else:
            copies.append(folder.json(name)["model"]["vocab"])
    if copies[0] != copies[-1]:
        raise settings.refusal(f"tokenizer.json and {own} hold different vocabularies or merges")
    if steps["model"] == "BPE":
        ids, merges = copies[0]
        return ByteLevel(ids, merges, steps["normalizer"] == "NFC", steps["add_prefix_space"])
    options = ("unk_token", "do_lower_case", "strip_accents", "tokenize_chinese_chars")
    return WordPiece(copies[0], *(steps[key] for key in options))
