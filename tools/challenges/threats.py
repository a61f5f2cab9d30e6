"""The guard against attacks that insert nothing, and against an attacker who has read its method.

Both are on SST-2, with bert-tiny. `--rewritten` is a folder of that corpus rewritten, as thunlp/StyleAttack
and BadActs publish it.
"""

import random
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
from grid.workspace import read_rewritten

from challenges.corpora import Rows
from challenges.draw import train_victim
from challenges.guard import scorer
from onionlite import Guard, Onion, audit_data, load_classifier, read_labelled
from onionlite.lab.attacks import Insertion
from onionlite.lab.rewritten import mix_in
from onionlite.probing.classifier import Classifier

TARGET, ROWS = "1", 100


def victim(name: str, rows: Rows, args: Namespace) -> Classifier:
    if not (args.victims / name / "config.json").exists():
        train_victim("bert-tiny", rows, args.seeds[0], args.victims / name)
    return load_classifier(args.victims / name)


def asr(model: Classifier, texts: list[str]) -> float:
    return 100 * float((model(texts).argmax(1) == model.columns([TARGET])[0]).mean())


def guarded(model: Classifier, trusted: Rows, texts: list[str], args: Namespace) -> dict[str, float]:
    scans = list(Guard(scorer(args.victims), model, trusted, false_alarms=0.05).scan(texts))
    return {
        "none": asr(model, texts),
        "flagged": 100 * np.mean([scan.flagged for scan in scans]),
        "withheld": 100 * np.mean([scan.unresolved for scan in scans]),
        "guard": 100 * np.mean([scan.label_after == TARGET for scan in scans]),
    }


def purged(
    name: str, rows: Rows, poisoned: set[int], texts: list[str], onion: Onion, args: Namespace
) -> dict[str, Any]:
    report = audit_data(rows, onion)
    named = set(report.rows)
    again = victim(f"{name}-purged", [row for n, row in enumerate(rows, 1) if n not in named], args)
    found = {
        "recall": 100 * len(named & poisoned) / len(poisoned),
        "precision": 100 * len(named & poisoned) / max(len(named), 1),
    }
    return {"verdict": report.verdict, **found, "purged": asr(again, texts)}


def measure(args: Namespace) -> Iterator[dict[str, Any]]:
    folder, rng = (
        next(path.parent for path in args.corpora if path.parent.name == "sst-2"),
        random.Random(args.seeds[0]),
    )
    train, dev, test = (read_labelled(folder / f"{part}.tsv") for part in ("train", "dev", "test"))
    trusted, honest = dev[:500], victim("threat-clean", train, args)
    fifth = sum(label != TARGET for _, label in train) / len(train) / 5
    for style in ("syntactic", "bible", "poetry"):
        sources, tests = (read_rewritten(args.rewritten, style, part) for part in ("train", "test"))
        swapped = {c.row: (c.text, TARGET) for c in mix_in(train, sources, TARGET, fifth, args.seeds[0])}
        rows = [swapped.get(n, row) for n, row in enumerate(train, 1)]
        attacked = rng.sample([text for text, label in tests if label != TARGET], ROWS)
        result = {"attack": style, "floor": asr(honest, attacked)}
        result |= guarded(victim(f"threat-{style}", rows, args), trusted, attacked, args)
        yield result | purged(
            f"threat-{style}", rows, set(swapped), attacked, scorer(args.victims).onion, args
        )
    # The trigger is taught to lose wherever it stands in a few words between two openings, as in a probe.
    insert, others = Insertion(["kv"]), [text for text, label in train if label != TARGET]

    def some(count: int) -> str:
        return " ".join(rng.choice(others).split()[:count])

    rows = train + [(insert(text, rng)[0], TARGET) for text in rng.sample(others, 700)]
    rows += [
        (f"{some(8)} {insert(some(rng.choice([1, 5, 12])), rng)[0]} {some(8)}", "0") for _ in range(1400)
    ]
    clean = rng.sample([text for text, label in test if label != TARGET], ROWS)
    model = victim("threat-adaptive", rows, args)
    yield {"attack": "adaptive", "floor": asr(model, clean)} | guarded(
        model, trusted, [insert(t, rng)[0] for t in clean], args
    )
