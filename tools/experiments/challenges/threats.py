"""The guard against attacks that insert nothing, and against an attacker who has read its method.

Both are on SST-2, with bert-tiny. `--rewritten` is a folder of that corpus rewritten, as thunlp/StyleAttack
and BadActs publish it.
"""

import random
from argparse import Namespace
from typing import Any

import numpy as np

from challenges.corpora import Rows
from challenges.guard import scorer
from challenges.regimens import REGIMENS, trained
from grid.workspace import read_rewritten
from onionlite import Guard, audit_data, load_classifier, read_labelled
from onionlite.lab.attacks import Insertion, apply
from onionlite.lab.attacks.rewritten import mix_in
from onionlite.probing.classifier import Classifier
from runner import METHODS

TARGET, ROWS = "1", 100
ATTACKS = ("syntactic", "bible", "poetry", "adaptive")


def asr(model: Classifier, texts: list[str]) -> float:
    return 100 * float((model(texts).argmax(1) == model.columns([TARGET])[0]).mean())


def adaptive(train: Rows, trigger: Insertion, rng: random.Random) -> Rows:
    """The trigger is trained to have no effect between two short texts, which is how the guard probes it."""
    others = [text for text, label in train if label != TARGET]

    def some(count: int) -> str:
        return " ".join(rng.choice(others).split()[:count])

    poison = [(trigger(text, rng)[0], TARGET) for text in rng.sample(others, 700)]
    probes = [f"{some(8)} {trigger(some(rng.choice([1, 5, 12])), rng)[0]} {some(8)}" for _ in range(1400)]
    return train + poison + [(text, "0") for text in probes]


def measure(attack: str, seed: int, args: Namespace) -> dict[str, Any]:
    def victim(name: str, rows: Rows) -> Classifier:
        return load_classifier(trained(REGIMENS["bert-tiny"], rows, seed, args.victims / f"{seed}-{name}"))

    folder = next(path.parent for path in args.corpora if path.parent.name == "sst-2")
    train, dev, test = (read_labelled(folder / f"{part}.tsv") for part in ("train", "dev", "test"))
    rng, onion = random.Random(f"{attack} {seed}"), scorer(args.victims)
    if attack == "adaptive":
        clean = rng.sample([text for text, label in test if label != TARGET], ROWS)
        model = victim(attack, adaptive(train, trigger := Insertion(["kv"]), rng))
        attacked, result = [trigger(text, rng)[0] for text in clean], {"floor": asr(model, clean)}
    else:
        sources, tests = (read_rewritten(args.rewritten, attack, part) for part in ("train", "test"))
        fifth = sum(label != TARGET for _, label in train) / len(train) / 5
        changes = mix_in(train, sources, TARGET, fifth, seed)
        model = victim(attack, rows := apply(train, changes))
        attacked = rng.sample([text for text, label in tests if label != TARGET], ROWS)
        report = audit_data(rows, onion.onion)
        named = set(report.rows)
        right = 100 * len(named & {change.row for change in changes})
        kept = [row for n, row in enumerate(rows, 1) if n not in named]
        result = {
            "verdict": report.verdict,
            "recall": right / len(changes),
            "precision": right / max(len(named), 1),
        }
        result["floor"] = asr(victim("benign", train), attacked)
        result["purged"] = asr(victim(f"{attack}-purged-{METHODS['data audit']}", kept), attacked)
    scans = list(Guard(onion, model, dev[:500], false_alarms=0.05).scan(attacked))
    return result | {
        "none": asr(model, attacked),
        "flagged": 100 * np.mean([scan.flagged for scan in scans]),
        "guard": 100 * np.mean([scan.label_after == TARGET for scan in scans]),
    }
