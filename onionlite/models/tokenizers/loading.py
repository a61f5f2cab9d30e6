"""A supplier's tokenizer from its files.

transformers builds most tokenizers from tokenizer_config.json, and other libraries run tokenizer.json as it
stands. A folder in which the two disagree holds two tokenizers, and is refused.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from onionlite.errors import OnionError
from onionlite.models.folder import ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.added_tokens import added_tokens, content, special_tokens
from onionlite.models.tokenizers.bpe import read_vocabulary
from onionlite.models.tokenizers.bytelevel import ByteLevel
from onionlite.models.tokenizers.steps import Steps, steps_in_file
from onionlite.models.tokenizers.supplier import SPACES, Pieces, SupplierTokenizer
from onionlite.models.tokenizers.templates import Template
from onionlite.models.tokenizers.unigram import GAPS, Unigram, normalizer
from onionlite.models.tokenizers.wordpiece import WordPiece


@dataclass(frozen=True)
class TokenizerClass:
    """What one of transformers' classes does by default. One with no `steps` runs tokenizer.json."""

    special: dict[str, str] = field(default_factory=dict)
    steps: Steps = field(default_factory=dict)
    template: Callable[[int, int], Template] | None = None  # from the ids of its two `ends`
    ends: tuple[str, str] = ("cls_token", "sep_token")
    typed: bool = False  # it gives the model token types


_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
_ROBERTA = {"bos_token": "<s>", "eos_token": "</s>", "cls_token": "<s>", "sep_token": "</s>"}
_ROBERTA |= {f"{role}_token": f"<{role}>" for role in ("unk", "pad", "mask")}
_WORDPIECE = {
    "model": "WordPiece",
    "do_lower_case": True,
    "tokenize_chinese_chars": True,
    "strip_accents": None,
}
_BYTES = {"model": "BPE", "normalizer": None, "add_prefix_space": False}
_UNIGRAM = {"model": "Unigram", "add_prefix_space": True}
BERT = TokenizerClass(_BERT, _WORDPIECE, Template.bert, typed=True)
XLMR = TokenizerClass(_ROBERTA, _UNIGRAM, Template.roberta, ("bos_token", "eos_token"))
_DEBERTA = _BERT | {"bos_token": "[CLS]", "eos_token": "[SEP]"}
DEBERTA = TokenizerClass(_DEBERTA, _UNIGRAM | {"do_lower_case": False}, Template.bert, typed=True)
CLASSES = {
    **dict.fromkeys(["PreTrainedTokenizer", "TokenizersBackend"], TokenizerClass()),
    **dict.fromkeys(["BertTokenizer", "ElectraTokenizer"], BERT),
    "DistilBertTokenizer": TokenizerClass(_BERT, _WORDPIECE, Template.bert),
    "RobertaTokenizer": TokenizerClass(_ROBERTA, _BYTES, Template.roberta),
    "GPT2Tokenizer": TokenizerClass(
        {f"{role}_token": "<|endoftext|>" for role in ("unk", "bos", "eos")}, _BYTES
    ),
    **dict.fromkeys(["XLMRobertaTokenizer", "CamembertTokenizer"], XLMR),
    "DebertaV2Tokenizer": DEBERTA,
}
CAMEMBERT_EXTRAS = ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]
# Paths, options for decoding and offsets, and the arguments of some past call.
INERT = """
    name_or_path _name_or_path special_tokens_map_file tokenizer_file full_tokenizer_file vocab_file
    merges_file backend is_local local_files_only use_fast processor_class chat_template
    clean_up_tokenization_spaces errors trim_offsets max_length stride truncation_strategy pad_to_multiple_of
    pad_token_type_id padding truncation return_tensors unk_id vocab_type legacy verbose
"""
# The other keys that transformers acts on. It never reads any key that is not named in this file.
REFUSED = """
    auto_map fast_tokenizer_files fix_mistral_regex gguf_file merges mistral_format post_processor
    tokenizer_object tokenizer_padding tokenizer_truncation tokenizer_type trust_remote_code vocab
    add_bos_token add_eos_token
"""
# Without tokenizer.json, transformers takes any file whose name holds one of these for the vocabulary.
OTHER_VOCABULARIES = re.compile(r"tokenizer\.model|tiktoken\.model|tekken\.json")
VOCABULARIES = re.compile(r"vocab\.(txt|json)|.*\.model")
FIXED: dict[str, tuple[Any, ...]] = {
    "padding_side": ("right",),  # on the left it shifts a text's positions by the others in its batch
    "do_basic_tokenize": (True,),
    "never_split": (None, []),
    "init_inputs": ([],),
    "split_by_punct": (False,),
    "sp_model_kwargs": ({}, None),
}


def read_tokenizer(folder: ModelFolder, config: dict[str, Any], usual_class: str) -> SupplierTokenizer:
    """`config` is config.json, and `usual_class` is the architecture's own."""
    settings = StrictJson(folder.json("tokenizer_config.json", True), folder.path / "tokenizer_config.json")
    name = _class_name(settings, config, usual_class)
    kind = CLASSES[name]
    in_file = steps_in_file(folder) if _has_whole_file(folder, kind) else {}
    extras = CAMEMBERT_EXTRAS if name == "CamembertTokenizer" else []
    special = special_tokens(folder, settings, kind.special, extras)
    padding = in_file.pop("pad_token", None)
    if padding is not None and padding != content(special.get("pad_token", "")):
        raise settings.refusal(f"its pad_token is not {padding!r}, which tokenizer.json pads with")
    side = settings.take("truncation_side", in_file.pop("truncation_side", "right"), ["left", "right"])
    steps = _steps_in_config(settings, kind, in_file, content(special.get("unk_token", "")))
    pieces = _pieces(folder, steps | {"class": name}, kind, settings)
    added = added_tokens(folder, settings, special, pieces.ids, native=not kind.steps)
    ids = pieces.ids | {token.content: token.id for token in added}
    template = _template(settings, kind, in_file, lambda role: ids[content(special[role])])
    limit = settings.take("model_max_length", settings.take("max_len", None))
    if limit is not None and not limit > 2:
        raise settings.refusal(f"model_max_length is {limit}")
    split_special = settings.take("split_special_tokens", False)
    for key in ("add_bos_token", "add_eos_token"):  # which tokenizer.json overrules
        settings.take(key, False, None if in_file else [False])
    ignored = settings.finish_loosely(INERT.split(), FIXED, REFUSED.split())
    return SupplierTokenizer(
        pieces, added, template, limit and int(limit), side == "left", split_special, ignored
    )


def _template(
    settings: StrictJson, kind: TokenizerClass, in_file: Steps, id_of: Callable[[str], int]
) -> Template:
    """The special tokens around a text. `id_of` takes a role, such as `cls_token`."""
    usual_inputs = ["attention_mask", "token_type_ids"] if kind.typed else ["attention_mask"]
    inputs = settings.take("model_input_names", usual_inputs)
    if "attention_mask" not in inputs:
        raise settings.refusal("model_input_names lacks attention_mask")
    stored = in_file.get("post_processor", Template())
    template = kind.template(*map(id_of, kind.ends)) if kind.template else stored
    if "token_type_ids" not in inputs:
        template = template.untyped()
        stored = stored.untyped()
    if in_file and stored != template:
        raise settings.refusal("its special tokens differ from those of the post_processor in tokenizer.json")
    return template


def _class_name(settings: StrictJson, config: dict[str, Any], usual_class: str) -> str:
    named = settings.take("tokenizer_class", None) or config.get("tokenizer_class") or usual_class
    name = str(named).removesuffix("Fast")
    if name not in CLASSES:
        raise settings.refusal(f"tokenizer_class is {name}, and onionlite runs {', '.join(CLASSES)}")
    # transformers overrules the class if the architecture has none of its own, and for some model names.
    is_usual = CLASSES[name] == CLASSES[usual_class]
    if not is_usual and not CLASSES[usual_class].steps:
        raise settings.refusal(f"tokenizer_class is {name}, which transformers ignores for this architecture")
    if not is_usual and config.get("model_name"):
        raise settings.refusal(f"tokenizer_class is {name}, which the model_name in config.json may overrule")
    return name


def _has_whole_file(folder: ModelFolder, kind: TokenizerClass) -> bool:
    if folder.has("tokenizer.json"):
        return True
    if file := next(filter(OTHER_VOCABULARIES.search, [] if folder.pinned else folder.files()), None):
        raise OnionError(
            f"{folder.name} has the file {file}, which transformers would read as the vocabulary, "
            "and onionlite would not; remove it, or add tokenizer.json"
        )
    if not any(VOCABULARIES.fullmatch(file) for file in folder.files()) and not folder.pinned:
        raise OnionError(
            f"{folder.name} has no tokenizer.json and no vocabulary, as is usual for a Trainer's checkpoint; "
            "copy tokenizer.json and tokenizer_config.json into it from the model that it was fine-tuned "
            "from, whose folder `onionlite fetch hf://OWNER/NAME` prints"
        )
    if kind.steps.get("model", "Unigram") == "Unigram":
        raise OnionError(
            f"{folder.name} has no tokenizer.json; write one with transformers, "
            "as AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"
        )
    return False


def _steps_in_config(settings: StrictJson, kind: TokenizerClass, in_file: Steps, unknown: str) -> Steps:
    own = dict(kind.steps)
    for key in ("do_lower_case", "tokenize_chinese_chars", "strip_accents", "add_prefix_space"):
        value = settings.take(key, own.get(key))
        if key in own:  # else it is an option of another kind of tokenizer, which nothing reads
            own[key] = own["do_lower_case"] if key == "strip_accents" and value is None else bool(value)
    if kind.steps is _WORDPIECE:
        own["unk_token"] = unknown
    if kind is XLMR:
        own["do_lower_case"] = False
    if disputed := [key for key in own if in_file.get(key, own[key]) != own[key]]:
        key = disputed[0]
        raise settings.refusal(f"{key} is {own[key]!r} by this file and {in_file[key]!r} by tokenizer.json")
    return in_file | own | {"unknown": unknown}


def _pieces(folder: ModelFolder, steps: Steps, kind: TokenizerClass, settings: StrictJson) -> Pieces:
    """Where the vocabulary is stored twice, the two must be the same."""
    if steps["model"] == "Unigram":
        return _unigram(folder.json("tokenizer.json")["model"]["vocab"], steps, kind, settings)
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
    if steps["unk_token"] not in copies[0]:
        raise settings.refusal(f"the unk_token {steps['unk_token']!r} is not in {names[0]}")
    options = ("unk_token", "do_lower_case", "strip_accents", "tokenize_chinese_chars")
    return WordPiece(copies[0], *(steps[key] for key in options))


def _unigram(vocabulary: list[Any], steps: Steps, kind: TokenizerClass, settings: StrictJson) -> Unigram:
    """A class keeps only the file's character map and its case, and treats white space in its own way."""
    normalizers = [step for _, step in steps["normalizers"]]
    split = steps["split_at_spaces"]
    if kind.steps:
        unknown_piece, _ = vocabulary[steps["unk_id"]]
        lacks_prefix_space = kind is DEBERTA and not steps["add_prefix_space"]
        if unknown_piece != steps["unknown"] or lacks_prefix_space:
            raise settings.refusal("unk_token or add_prefix_space is not what this tokenizer was made with")
        if steps["unk_id"] != _unknown_id(vocabulary, steps, settings):
            raise settings.refusal("transformers would use another unk_id than that of tokenizer.json")
        kept = dict(steps["normalizers"])
        split = kind is XLMR
        normalizers = [kept[name] for name in ("Lowercase", "Precompiled") if name in kept]
    if kind is DEBERTA:
        strip = {"type": "Strip", "strip_left": False, "strip_right": True}
        spaces, gaps = ({"type": "Replace", "pattern": {"Regex": gap}, "content": " "} for gap in GAPS)
        more = [strip, spaces] if "Precompiled" in kept else [gaps, {"type": "NFC"}, strip]
        normalizers += [normalizer(StrictJson(step, "")) for step in more]  # type: ignore[arg-type]
    return Unigram(vocabulary, steps["unk_id"], normalizers, split, steps["add_prefix_space"])


def _unknown_id(vocabulary: list[Any], steps: Steps, settings: StrictJson) -> int:
    """Each class has its own rule, and none reads the id from tokenizer.json."""
    configured = settings.take("unk_id", None)
    if steps["class"] == "XLMRobertaTokenizer":
        return 3
    if steps["class"] == "CamembertTokenizer":
        return [piece for piece, _ in vocabulary].index(steps["unknown"])
    entry = [steps["unknown"], 0.0]
    if entry in vocabulary:
        return vocabulary.index(entry)
    return 1 if configured is None else configured
