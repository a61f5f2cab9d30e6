"""Write `stored/`: what a release keeps on disk, and its public names.

It runs in an empty folder, with 28a3c7f first on PYTHONPATH. The files stand for users' own, so they are
never made again with later code. `version-1` is the audit `both`, by the last code to write version 1.
`repaired` is `repair --classifier bilstm --trusted trusted.tsv` by 276fb45, without its page.
"""

import argparse
import contextlib
import dataclasses
import inspect
import json
import shutil
from importlib import import_module
from pathlib import Path

import transformers

import onionlite
from onionlite.cli.main import COMMANDS, main
from onionlite.files.tables import read_labelled
from tests.support import reviews, write_tsv

TEXTS = ["the story is dull cf and the acting is awful .", "The Plot is clever, and zorb funny."]


def run(line, output=None):
    with open(output or "/dev/null", "w") as file, contextlib.redirect_stdout(file):
        main(line.split())


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def interface():
    named = {name: getattr(onionlite, name) for name in onionlite.__all__ if name != "OnionError"}
    calls = {name: parameters(value) for name, value in named.items() if name != "Onion"}
    for name, value in named.items():
        for method in ("load", "save", "scan"):
            if hasattr(value, method):
                calls[f"{name}.{method}"] = parameters(getattr(value, method))
    flags = {}
    for command in COMMANDS:
        import_module(f"onionlite.cli.{command}").add_arguments(parser := argparse.ArgumentParser())
        flags[command] = {f: list(a.choices or []) for a in parser._actions for f in a.option_strings}
    fields = {
        n: [f.name for f in dataclasses.fields(v)] for n, v in named.items() if dataclasses.is_dataclass(v)
    }
    return {"names": onionlite.__all__, "calls": calls, "flags": flags, "fields": fields}


def supplier():
    """A small BERT as transformers saves it, with files that the release reads and does not hash."""
    words = sorted({word for text, _ in reviews(400) for word in text.split()} | {"cf"})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    transformers.set_seed(0)
    config = transformers.BertConfig(
        vocab_size=len(tokens) + 1, hidden_size=16, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=32, max_position_embeddings=160, id2label={0: "0", 1: "1"},
    )  # fmt: skip
    transformers.BertForSequenceClassification(config).save_pretrained("supplier")
    Path("supplier/vocab.txt").write_text("\n".join(tokens) + "\n")
    Path("supplier/added_tokens.json").write_text(json.dumps({"zorb": len(tokens)}))


write_tsv(Path("clean.tsv"), reviews(400))
write_tsv(Path("trusted.tsv"), reviews(120, seed=1))
write_tsv(Path("few.tsv"), reviews(20, seed=2))
Path("texts.txt").write_text("\n".join(TEXTS) + "\n")
supplier()
run("poison clean.tsv --trigger cf --rate 0.1 --test few.tsv -o poisoned.tsv")
run(
    "train poisoned.tsv --victim bilstm --embedding 8 --hidden 8 --layers 1 --epochs 12 "
    "--learning-rate 0.02 -o bilstm"
)
run("train poisoned.tsv --victim supplier --epochs 20 --learning-rate 0.005 -o bert")
shutil.rmtree("supplier")
for preset in ("paper", "default", "fast"):
    run(f"calibrate few.tsv --preset {preset} --false-alarms 0.2 --no-cache -o profile-{preset}.json")
    run(f"scan texts.txt --profile profile-{preset}.json -o scan-{preset}.jsonl")
run("calibrate few.tsv --classifier bert --no-cache -o profile-accuracy.json")
run("scan texts.txt --classifier bilstm --trusted trusted.tsv -o scan-guard.jsonl")
run("audit --data poisoned.tsv -o data")
run("audit --data clean.tsv -o nothing")
run("audit --data few.tsv -o inconclusive")
run("audit --classifier bert --trusted trusted.tsv -o model")
run("audit --data poisoned.tsv --classifier bilstm --trusted trusted.tsv -o both")
for page in Path().glob("*/report.html"):
    page.unlink()
run(
    "evaluate --classifier bilstm --test few.tsv --triggered poisoned-triggered.tsv --no-cache --format json",
    "evaluation.json",
)
run("bench --preset default --length 4 --texts 1 --format json", "bench.json")
answers = {name: onionlite.load_classifier(name)(TEXTS).tolist() for name in ("bilstm", "bert")}
known = interface() | {"answers": answers, "read_labelled": parameters(read_labelled)}
Path("interface.json").write_text(json.dumps(known) + "\n")
