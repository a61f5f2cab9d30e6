"""Change one thing in a tiny folder. We must then answer as transformers or peft does, or refuse by name.

The keys come from those libraries' own classes and source, so a release that reads a new one is tested too.
Each key is tried with one seeded value. DIFFERENTIAL_VALUES=99 tries them all.
"""

import dataclasses
import inspect
import json
import os
import random
import re
import shutil
import warnings
from dataclasses import dataclass
from functools import partial
from importlib import import_module

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from onionlite import OnionError, load_classifier
from tests.models.suppliers import KINDS, transformers, write_supplier
from tests.models.test_adapters import adapted, peft

pytestmark = pytest.mark.slow
VALUES_PER_KEY = int(os.environ.get("DIFFERENTIAL_VALUES", 1))
TEXTS = ["The Film is dull , naïve Café 电影 ☃☃ <pad> [MASK] zorb", " we found  the cast clever"]
PAIRS = [("the Cast", "is dull ."), ("a funny film", "")]
ANY_VALUES = [True, False, None, {}, 1, "phi3"]
STRINGS = ["relu", "left", "mean", "zorb", "BertTokenizer", "TokenizersBackend", "RobertaTokenizer"]
ADAPTER_VALUES = [
    [],
    ["query"],
    [".*value"],
    ["q.ery"],
    "(query",
    ".*key",
    [0],
    {"value": 4},
    "encoder.layer",
]
# A message that names a tensor or one of these has named the part that does not fit.
NAMED_PART = re.compile(
    r"\.(weight|bias)|\w\.(json|txt|safetensors)|impossible sizes|the tokenizer|added token"
)


@dataclass(frozen=True)
class Change:
    name: str  # which a refusal must give
    value: object
    apply: object


def source_of(*modules):
    return "\n".join(inspect.getsource(import_module(f"transformers.{name}")) for name in modules)


def config_keys(folder):
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(config)]
    source = source_of(model.__module__.partition(".")[2], "masking_utils", "models.auto.tokenization_auto")
    read = re.findall(r"\bconfig(?:\.|, \")(\w+)\b(?!\()", source)
    return {*(field.name for field in dataclasses.fields(config)), *config.attribute_map, *read}


def tokenizer_keys(folder):
    tokenizer = type(transformers.AutoTokenizer.from_pretrained(folder))
    source = source_of("tokenization_utils_tokenizers")
    source += inspect.getsource(transformers.PreTrainedTokenizerBase.__init__)
    read = re.findall(r"kwargs\.(?:pop|get|setdefault)\(\"(\w+)\"", source)
    arguments = inspect.signature(tokenizer.__init__).parameters.keys() - {"self", "args", "kwargs"}
    return {*arguments, *read, "tokenizer_class"}


def other_values(old, extra):
    """Those of the old value's own type come first, since they are the least likely to be refused."""
    if isinstance(old, bool):
        return [not old], [None, 1]
    if isinstance(old, int | float):
        return [old + 1, old * 2 or 2], [0, None, -1]
    if isinstance(old, str):
        return STRINGS, [None, *extra]
    return [*ANY_VALUES, *extra], []


def key_changes(path, steps, old, rng, extra=()):
    likely, unlikely = other_values(old, list(extra))
    values = rng.sample(likely, len(likely)) + unlikely
    return [Change(steps[-1], v, partial(set_key, path.name, steps, v)) for v in values[:VALUES_PER_KEY]]


def set_key(file, steps, value, folder):
    document = holder = json.loads((folder / file).read_text("utf-8"))
    for step in steps[:-1]:
        holder = holder[step]
    holder[steps[-1]] = value
    (folder / file).write_text(json.dumps(document))


def settings_changes(path, keys, rng, extra=()):
    stored = json.loads(path.read_text("utf-8"))
    for key in sorted({*keys, *stored}):
        yield from key_changes(path, [key], stored.get(key), rng, extra)


def pipeline_changes(path, rng):
    """Each setting of tokenizer.json, apart from the vocabulary's entries."""

    def settings(value, steps):
        if isinstance(value, dict | list) and steps[-1:] not in (["vocab"], ["merges"]):
            for key in value if isinstance(value, dict) else range(min(len(value), 2)):
                yield from settings(value[key], [*steps, key])
        elif isinstance(steps[-1], str) and not isinstance(value, dict | list):
            yield steps, value

    for steps, old in settings(json.loads(path.read_text("utf-8")), []):
        yield from key_changes(path, steps, old, rng)
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "zorb"}

    def padded_by_this_file_alone(folder):
        set_key(path.name, ["padding"], padding, folder)
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        del settings["pad_token"]
        (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    yield Change("pad_token", padding, padded_by_this_file_alone)


def tensor_changes(path, rng):
    """A tensor is renamed, dropped, or joined by another of a similar name."""

    def retensor(old, new, keeps_old, folder):
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / path.name).items()}
        tensor = tensors[old] if keeps_old else tensors.pop(old)
        save_file(tensors | ({new: tensor + 0.5} if new else {}), folder / path.name, {"format": "pt"})

    names = sorted(load_file(path))
    for name in rng.sample(names, min(len(names), 2 * VALUES_PER_KEY)):
        module, _, kind = name.rpartition(".")
        spellings = [f"{name}.weight", name.partition(".")[2], f"model.{name}", f"{module}.default.{kind}"]
        spellings += [f"{module}.gamma", f"{module}.base_layer.{kind}", f"{module}.modules_to_save.{kind}"]
        yield Change(kind, f"without {name}", partial(retensor, name, None, False))
        for new in spellings:
            keeps_old = rng.random() < 0.5
            yield Change(kind, (new, keeps_old), partial(retensor, name, new, keeps_old))


def file_changes(model):
    """Each file that the libraries have a name for, with other weights or settings in it."""

    def write(name, folder):
        weights = {key: 1.5 * tensor for key, tensor in load_file(model / "model.safetensors").items()}
        if name.endswith(".bin"):
            torch.save(weights, folder / name)
        elif name.endswith(".safetensors"):
            save_file(weights, folder / name, {"format": "pt"})
        else:
            (folder / name).write_text('{"cls_token": "dull"}' if "special" in name else '{"zorb": 0}')
        if not (folder / "config.json").exists():
            shutil.copy(model / "config.json", folder)

    modules = [transformers.utils, transformers.tokenization_utils_base, peft.utils]
    names = {
        value for module in modules for key, value in vars(module).items() if key.endswith(("_NAME", "_FILE"))
    }
    names = {name for name in names if isinstance(name, str)} | {"vocab.txt", "vocab.json", "merges.txt"}
    for name in sorted(names):
        yield Change(name, "written", partial(write, name))


@torch.inference_mode()
def answers_of(model, tokenizer):
    """One text at a time, as the text-classification pipeline gives them."""
    rows = [tokenizer(text, return_tensors="pt") for text in TEXTS]
    rows += [tokenizer(first, text_pair=second, return_tensors="pt") for first, second in PAIRS]
    return np.array([model.float().eval()(**row).logits[0].double().softmax(0).numpy() for row in rows])


def by_transformers(folder):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return answers_of(model, transformers.AutoTokenizer.from_pretrained(folder))


def by_peft(base, folder):
    """Beside whole weights, transformers runs the adapter over those."""
    has_weights = any((folder / name).exists() for name in ("pytorch_model.bin", "model.safetensors"))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder if has_weights else base)
    model = model if has_weights else peft.PeftModel.from_pretrained(model, folder)
    return answers_of(model, transformers.AutoTokenizer.from_pretrained(base))


def if_it_runs(reference, folder):
    """None for a folder that is so damaged that production cannot run it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            answers = reference(folder)
    except KeyboardInterrupt:
        raise
    except BaseException:  # which a panic in `tokenizers` is
        return None
    return answers if np.isfinite(answers).all() else None


def differences(original, changes, reference, scratch):
    """What went wrong, and how many changes were compared and how many refused."""
    faults, compared, refused = [], 0, 0
    for change in changes:
        shutil.rmtree(scratch, ignore_errors=True)
        change.apply(shutil.copytree(original, scratch))
        described = f"{change.name} = {change.value!r}"
        try:
            ours = load_classifier(scratch)([*TEXTS, *PAIRS])
        except OnionError as error:
            refused += 1
            is_named = str(change.name) in str(error) or NAMED_PART.search(str(error))
            if not is_named and if_it_runs(reference, scratch) is not None:
                faults.append(f"{described} is refused without its name: {str(error)[:300]}")
            continue
        if (theirs := if_it_runs(reference, scratch)) is not None:
            compared += 1
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=0, atol=1e-4):
                faults.append(f"{described} gives other answers")
    return faults, compared, refused


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_model_is_run_as_transformers_runs_it_or_refused(tmp_path, kind):
    rng = random.Random(kind)
    folder = write_supplier(tmp_path / "original", kind)
    changes = [
        *settings_changes(folder / "config.json", config_keys(folder), rng),
        *settings_changes(folder / "tokenizer_config.json", tokenizer_keys(folder), rng),
        *pipeline_changes(folder / "tokenizer.json", rng),
        *tensor_changes(folder / "model.safetensors", rng),
        *file_changes(folder),
    ]
    faults, compared, refused = differences(folder, changes, by_transformers, tmp_path / "changed")
    assert not faults, "\n".join(faults)
    assert compared > 30 and refused > 30


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {}),
        ("distilbert", {"target_modules": ["q_lin", "v_lin"], "use_dora": True}),
        ("roberta", {"target_modules": ["query", "value", "word_embeddings"]}),
        ("deberta-v2", {"modules_to_save": ["pooler"]}),
        ("gpt2", {}),
    ],
)
def test_a_changed_adapter_is_run_as_peft_runs_it_or_refused(tmp_path, kind, options):
    rng = random.Random(kind)
    base = write_supplier(tmp_path / "base", kind)
    adapted(base, labels=3, **options).save_pretrained(folder := tmp_path / "original")
    keys = {field.name for field in dataclasses.fields(peft.LoraConfig)}
    changes = [
        *settings_changes(folder / "adapter_config.json", keys, rng, ADAPTER_VALUES),
        *tensor_changes(folder / "adapter_model.safetensors", rng),
        *file_changes(base),
    ]
    faults, compared, refused = differences(folder, changes, partial(by_peft, base), tmp_path / "changed")
    assert not faults, "\n".join(faults)
    assert compared > 10 and refused > 10
