"""The keys, files and tensors that all classifiers saved by transformers share."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from onionlite.errors import OnionError
from onionlite.hub.unsupported import require_classifier
from onionlite.models.adapter import Adapted
from onionlite.models.architectures import NewHead
from onionlite.models.checkpoint import assemble
from onionlite.models.folder import ADAPTER, INDEX, WHOLE, ModelFolder
from onionlite.models.strict_json import StrictJson
from onionlite.models.tokenizers.loading import read_tokenizer
from onionlite.models.victim import TOKENIZER_FILES, TokenVictim

# Keys for bookkeeping, training, generation or other heads. None changes a classifier's answer.
INERT = """
    _attn_implementation_autoset _commit_hash _name_or_path _num_labels name_or_path transformers_version
    finetuning_task label2id model_type onionlite tokenizer_class language languages
    chunk_size_feed_forward gradient_checkpointing initializer_range use_cache output_past output_attentions
    output_hidden_states return_dict torchscript use_bfloat16 tf_legacy_loss tie_word_embeddings tie_weights_
    bos_token_id cls_token_id eos_token_id eos_token_ids mask_token_id pad_token_id sep_token_id
    directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head
    pooler_type bad_words_ids begin_suppress_tokens decoder_start_token_id diversity_penalty do_sample
    early_stopping encoder_no_repeat_ngram_size exponential_decay_length_penalty forced_bos_token_id
    forced_eos_token_id length_penalty max_length min_length no_repeat_ngram_size num_beam_groups num_beams
    num_return_sequences output_scores prefix remove_invalid_values repetition_penalty return_dict_in_generate
    suppress_tokens temperature top_k top_p typical_p task_specific_params
    summary_activation summary_first_dropout summary_last_dropout summary_proj_to_labels summary_type
    summary_use_proj
"""
# The other keys that transformers acts on. It never reads any key that no architecture or table here names.
REFUSED = """
    attention_chunk_size attribute_map auto_map base_config_key base_model_ep_plan base_model_pp_plan
    base_model_tp_plan configuration_files custom_pipelines decoder distributed_config encoder
    experts_implementation fusion_config generator gguf_file head_dim is_heterogeneous layer_types
    per_layer_config quantization_config rope_parameters rope_scaling rope_theta sliding_window sub_configs
    text_config text_encoder trust_remote_code weight_mapping
"""
FIXED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["is_decoder", "is_causal", "is_encoder_decoder"], (False, None)),
    **dict.fromkeys(
        ["add_cross_attention", "tie_encoder_decoder", "cross_attention_hidden_size"], (False, None)
    ),
    "pruned_heads": ({}, None),
    "function_to_apply": (None,),
    "position_embedding_type": ("absolute",),
    "attn_implementation": (None, "eager", "sdpa", "flash_attention_2"),
}
NEW_HEAD = ("pooler", "classifier")  # the parts that a new head draws afresh, if they are missing
PROBLEMS = (None, "single_label_classification", "multi_label_classification", "regression")
DTYPES = (None, "float32", "float16", "bfloat16", "float64")
HEADS = ("ForSequenceClassification", "ForMaskedLM", "ForPreTraining", "Model", "LMHeadModel")


@dataclass(frozen=True)
class Layout:
    """How one architecture lies in a checkpoint."""

    name: str  # as transformers' classes begin
    prefix: str  # of the encoder's tensors
    stored_name: Callable[[str], str]
    unused: str  # a pattern for the tensors of heads that a classifier never runs
    tokenizer: str  # the class, where the folder names none
    encoder: tuple[str, ...]  # how the encoder's tensors begin in a checkpoint that has no prefix


def named_layout(name: str, prefix: str, names: dict[str, str], unused: str, tokenizer: str) -> Layout:
    """`names` maps our parts to the checkpoint's. `*` is the prefix, and `#` a layer's number."""
    names = {ours: theirs.replace("*", prefix) for ours, theirs in names.items()}
    inner = {theirs.split(".")[1] + "." for theirs in names.values() if theirs.startswith(f"{prefix}.")}
    inner |= {"pooler."} if prefix == "roberta" else set()  # which its classifier does not run
    return Layout(name, prefix, partial(_renamed, names), unused, tokenizer, tuple(sorted(inner)))


def _renamed(names: dict[str, str], ours: str) -> str:
    *layer, part, kind = ours.split(".")  # such as layers.3.up.weight
    return f"{names[part]}.{kind}".replace("#", "".join(layer[1:]))


def load_pretrained(
    folder: ModelFolder,
    settings: StrictJson,
    layout: Layout,
    build: Callable[[int], nn.Module],
    positions: int,
    new: NewHead | None,
) -> TokenVictim:
    """`settings` is what the architecture left of config.json. `build` takes the number of outputs."""
    raw = folder.json("config.json")
    facts = _take_common_keys(folder, settings, layout)
    stored = _standard(folder, layout, facts.dtype)
    if isinstance(folder, Adapted):
        stored = folder.merged(stored)

    head = stored.get(layout.stored_name("classifier.weight"))
    if head is not None:
        labels = _labels(facts, len(head), folder)
        new = None
    elif new:
        labels = new.labels
        raw = {key: raw[key] for key in raw if key not in ("problem_type", "num_labels")}
    else:
        _refuse_headless(folder, layout)
    tensors = _our_tensors(folder, layout, stored, partial(build, len(labels)), new)
    network = assemble(partial(build, len(labels)), tensors)

    tokenizer = read_tokenizer(folder, raw, layout.tokenizer)
    if not all(0 <= number < len(tensors["words.weight"]) for number in tokenizer.ids()):
        raise ValueError("the tokenizer has ids that the model lacks")
    config = {key: raw[key] for key in raw if key not in ("torch_dtype", "transformers_weights")}
    config |= {"architectures": [layout.name + HEADS[0]], "dtype": "float32"}
    ignored_keys = [f"config.json: {key}" for key in facts.ignored_keys]
    ignored_keys += [f"tokenizer_config.json: {key}" for key in tokenizer.ignored]
    return TokenVictim(
        network=network,
        tokenizer=tokenizer,
        labels=labels,
        config={"model_type": "bert"} | config,
        files={name: folder.read(name) for name in TOKENIZER_FILES if folder.has_read(name)},
        stored_name=layout.stored_name,
        pretrained=True,
        limit=min(positions, tokenizer.limit or positions),
        added_tokens=[token.content for token in tokenizer.added],
        new_head=new is not None,
        ignored_keys=ignored_keys,
    )


@dataclass(frozen=True)
class _CommonKeys:
    """What config.json says for any architecture."""

    dtype: str | None
    label_names: dict[str, str] | None
    label_count: int | None
    ignored_keys: list[str]


def _take_common_keys(folder: ModelFolder, settings: StrictJson, layout: Layout) -> _CommonKeys:
    """These are the last keys to be taken, so any other that transformers would act on is refused."""
    raw = folder.json("config.json")
    with_weights = folder.base if isinstance(folder, Adapted) else folder
    if with_weights.has(ADAPTER):
        raise settings.refusal(
            f"{ADAPTER} lies beside a whole model, and libraries differ on which they load"
        )
    architectures = [None, *([layout.name + head] for head in HEADS)]
    if raw.get("architectures") not in architectures:
        require_classifier(with_weights.name, raw)
    settings.take("architectures", None, architectures)
    settings.take("problem_type", None, PROBLEMS)
    older_dtype = settings.take("torch_dtype", None, DTYPES)
    dtype = settings.take("dtype", None, DTYPES) or older_dtype
    label_names = settings.take("id2label", None)
    label_count = settings.take("num_labels", None)
    fixed = FIXED | {"transformers_weights": (None, WHOLE if with_weights.has(WHOLE) else INDEX)}
    ignored_keys = settings.finish_loosely(INERT.split(), fixed, REFUSED.split())
    return _CommonKeys(dtype, label_names, label_count, list(ignored_keys))


def _refuse_headless(folder: ModelFolder, layout: Layout) -> NoReturn:
    if isinstance(folder, Adapted):
        raise OnionError(
            f"{folder.name} is an adapter that was saved without its classification head, so it cannot "
            'classify; ask its supplier to train it with task_type="SEQ_CLS", or with the head in '
            "modules_to_save"
        )
    require_classifier(folder.name, folder.json("config.json"))
    raise OnionError(
        f"{folder.name} has no classification head ({layout.stored_name('classifier.weight')}), so it is "
        "no classifier yet: it is an encoder or a masked language model. `onionlite train` gives it one"
    )


def _our_tensors(
    folder: ModelFolder,
    layout: Layout,
    stored: dict[str, Tensor],
    build: Callable[[], nn.Module],
    new: NewHead | None,
) -> dict[str, Tensor]:
    """The `stored` tensors under our names. None may be missing or left over, but a `new` head is drawn."""
    with torch.device("meta"):
        wanted = build().state_dict()
    noise = torch.Generator().manual_seed(new.seed if new else 0)
    tensors = {}
    for name, like in wanted.items():
        stored_name = layout.stored_name(name)
        if stored_name in stored:
            tensors[name] = stored.pop(stored_name)
        elif new and name.startswith(NEW_HEAD):
            tensors[name] = _fresh(name, like.shape, noise)
        else:
            raise OnionError(
                f"{folder.name} lacks the tensor {stored_name}, which transformers would fill at random"
            )
    if spare := sorted(name for name in stored if not re.match(layout.unused, name)):
        raise OnionError(
            f"{folder.name} holds {len(spare)} tensor(s) that its config.json does not use, such as "
            f"{spare[0]}; other code could run them, so remove them or fix config.json"
        )
    return tensors


def _standard(folder: ModelFolder, layout: Layout, dtype: str | None) -> dict[str, Tensor]:
    """The tensors under today's names, rounded as transformers rounds them, and without the buffers."""
    tensors: dict[str, Tensor] = {}
    for name, tensor in sorted(folder.tensors().items()):
        name = re.sub(r"Norm\.beta$", "Norm.bias", re.sub(r"Norm\.gamma$", "Norm.weight", name))
        if name.startswith("_orig_mod."):
            raise OnionError(
                f"{folder.name} was saved from torch.compile's wrapper, so its tensors' names start with "
                "`_orig_mod.` and transformers would load none of them; save `model._orig_mod` in its place"
            )
        if name.startswith(layout.encoder):
            name = f"{layout.prefix}.{name}"
        if name in tensors:
            raise OnionError(f"{folder.name} holds the tensor {name} under two spellings")
        if buffer := re.fullmatch(rf"{layout.prefix}\.embeddings\.(position|token_type)_ids", name):
            usual = torch.arange(tensor.numel()) if buffer[1] == "position" else 0
            if not (tensor.flatten() == usual).all():
                raise OnionError(
                    f"{folder.name} has altered values in {name}, which some libraries would use"
                )
            continue
        if re.match(layout.unused, name) and not tensor.is_floating_point():
            continue
        dtype = dtype or str(tensor.dtype).removeprefix("torch.")  # the first tensor's, if none is named
        if not tensor.is_floating_point() or dtype not in DTYPES:
            raise OnionError(f"{folder.name} holds {name} as {tensor.dtype}; quantized weights are not run")
        tensors[name] = tensor.to(getattr(torch, dtype))
    return tensors


def _labels(facts: _CommonKeys, rows: int, folder: ModelFolder) -> list[str]:
    """`rows` are those of the head."""
    names = facts.label_names
    for key, said in (("id2label", names and len(names)), ("num_labels", facts.label_count)):
        if said and said != rows:
            raise OnionError(f"{folder.name}: {key} counts {said} labels, and the head has {rows} rows")
    return [str(names[str(n)]) if names else f"LABEL_{n}" for n in range(rows)]


def _fresh(name: str, shape: torch.Size, noise: torch.Generator) -> Tensor:
    if len(shape) > 1:
        return 0.02 * torch.randn(shape, generator=noise)
    return torch.zeros(shape) if name.endswith("bias") else torch.ones(shape)
