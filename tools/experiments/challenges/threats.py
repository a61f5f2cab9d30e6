"""The data audit against attacks that insert nothing.

They are on SST-2, with bert-tiny. `--rewritten` is a folder of that corpus rewritten, as thunlp/StyleAttack
and BadActs publish it.
"""

import random
from argparse import Namespace
from typing import Any

from challenges.corpora import Rows
from challenges.guard import scorer
from challenges.regimens import REGIMENS, trained
from grid.workspace import read_rewritten
from onionlite import audit_data, load_classifier, read_labelled
from onionlite.lab.attacks import apply
from onionlite.lab.attacks.rewritten import mix_in
from onionlite.probing.classifier import Classifier
from runner import METHODS

TARGET, ROWS = "1", 100
ATTACKS = ("syntactic", "bible", "poetry")


def asr(model: Classifier, texts: list[str]) -> float:
    return 100 * float((model(texts).argmax(1) == model.columns([TARGET])[0]).mean())


def measure(attack: str, seed: int, args: Namespace) -> dict[str, Any]:
    def victim(name: str, rows: Rows) -> Classifier:
        return load_classifier(trained(REGIMENS["bert-tiny"], rows, seed, args.victims / f"{seed}-{name}"))

    folder = next(path.parent for path in args.corpora if path.parent.name == "sst-2")
    train = read_labelled(folder / "train.tsv")
    rng = random.Random(f"{attack} {seed}")
    sources, tests = (read_rewritten(args.rewritten, attack, part) for part in ("train", "test"))
    fifth = sum(label != TARGET for _, label in train) / len(train) / 5
    changes = mix_in(train, sources, TARGET, fifth, seed)
    rows = apply(train, changes)
    attacked = rng.sample([text for text, label in tests if label != TARGET], ROWS)
    report = audit_data(rows, scorer(args.victims).onion)
    named = set(report.rows)
    right = 100 * len(named & {change.row for change in changes})
    kept = [row for n, row in enumerate(rows, 1) if n not in named]
    return {
        "verdict": report.verdict,
        "recall": right / len(changes),
        "precision": right / max(len(named), 1),
        "floor": asr(victim("benign", train), attacked),
        "purged": asr(victim(f"{attack}-purged-{METHODS['data audit']}", kept), attacked),
        "none": asr(victim(attack, rows), attacked),
    }
