"""`onionlite evaluate`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING

from onionlite.cli import caching, options
from onionlite.cli.terminal import print_table, say, shows_progress
from onionlite.errors import OnionError
from onionlite.files.display import visible
from onionlite.files.functions import import_function
from onionlite.lab.records import PoisonRecord

if TYPE_CHECKING:
    from onionlite.defense.classifier import Classifier
    from onionlite.lab.evaluation import Defense, Evaluation

NEEDS = {
    "onion": None,
    "guard": "trusted",
    "strip": "trusted",
    "pso": None,
    "ga": None,
    "bki": "train",
    "none": None,
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--test", required=True, metavar="FILE", help="clean, labelled rows")
    parser.add_argument("--triggered", metavar="FILE", help="rows with a trigger, labelled with the target")
    parser.add_argument(
        "--defense", nargs="+", action="extend", metavar="D",
        help=f"{', '.join(NEEDS)}, or module:function; default: onion. Random deletion is shown beside each",
    )  # fmt: skip
    parser.add_argument("--target", metavar="L", help="default: the label of the triggered rows")
    parser.add_argument(
        "--trigger", "--triggers", nargs="+", action="extend", metavar="T",
        help="for the floor, precision and recall of a file that `onionlite poison` did not make",
    )  # fmt: skip
    parser.add_argument("--train", metavar="FILE", help="for bki: the rows that the victim was trained on")
    parser.add_argument("--keywords", type=options.count, default=1, metavar="N", help="for bki; default: 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    caching.add_arguments(parser)
    options.add_classifier(parser, required=True)
    options.add_onion(parser)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab.evaluation import evaluate

    names = list(dict.fromkeys("onion" if name == "random" else name for name in args.defense or ["onion"]))
    for name in names:
        if name not in NEEDS and ":" not in name:
            raise OnionError(f"unknown defense {name!r}; choose from {', '.join(NEEDS)}, or module:function")
        if (needed := NEEDS.get(name)) and not getattr(args, needed):
            raise OnionError(f"the defense {name} needs --{needed}")
    test, classifier = options.read_rows(args.test, args), options.open_classifier(args)
    triggered, target, spans = list[tuple[str, str]](), args.target, None
    if args.triggered:
        triggered = options.read_rows(args.triggered, args, labelled=target is None)
        if target is None and len(set(classifier.columns([label for _, label in triggered]))) > 1:
            raise OnionError(
                f"{args.triggered} has several labels; give --target, and only rows that hold a trigger"
            )
        target = target or triggered[0][1]
        record = None if args.trigger else PoisonRecord.find(options.open_table(args.triggered, args).path)
        if record and len(record.changes) == len(triggered):
            spans = [change["spans"] for change in record.changes]
    classifier.columns([label for _, label in test] + [target] * bool(triggered))  # fail before the slow part
    defenses = open_defenses(names, classifier, args)
    texts = [text for text, _ in triggered]
    result = evaluate(
        classifier, test, texts, target, defenses, triggers=args.trigger or (), spans=spans, seed=args.seed
    )
    if args.format == "json":
        print(json.dumps({"format": "onionlite-evaluation", "version": 1, **asdict(result)}, indent=1))
    else:
        show(result)
    return 0


def open_defenses(names: list[str], classifier: Classifier, args: Namespace) -> dict[str, Defense]:
    from onionlite.defense.classifier import load_classifier
    from onionlite.defense.guard import Guard
    from onionlite.lab import bki
    from onionlite.lab.evaluation import Retrained
    from onionlite.lab.search import Search
    from onionlite.lab.strip import Strip
    from onionlite.models.victim import Victim

    cached = cache(lambda: caching.open_cached_onion(args))
    trusted = options.read_rows(args.trusted, args) if args.trusted else []

    def retrained() -> Retrained:
        if not isinstance(victim := classifier.predict, Victim):
            raise OnionError("BKI reads hidden states, so --classifier must be a victim's folder")
        rows = options.read_rows(args.train, args)
        options.prepare(args, victim.history[0]["start"])
        top = bki.keywords(victim, rows, shows_progress())[: args.keywords]
        kept = bki.purge(victim, rows, top)
        say(f"BKI dropped {len(rows) - len(kept):,} rows for the keywords {[word for word, _ in top]}")
        return Retrained(load_classifier(bki.retrain(victim, kept, shows_progress())))

    def open_one(name: str) -> Defense:
        match name:
            case "onion":
                return cached()
            case "guard":
                return Guard(cached().onion, classifier, trusted)
            case "strip":
                return Strip(classifier, trusted, seed=args.seed)
            case "pso" | "ga":
                return Search(cached().onion, name, args.seed)
            case "bki":
                return retrained()
        return import_function(name)[0]

    return {name: open_one(name) for name in names if name != "none"}


def show(result: Evaluation) -> None:
    rows: list[list[object]] = [
        ["none", result.asr, result.cacc, *[None] * 5],
        ["floor", result.floor, *[None] * 6],
    ]
    for name, effect in result.defenses.items():
        for title, e in [(name, effect), ("  at random", effect.control)]:
            if e:
                brief = [part and f"{part.value:.1f}" for part in (e.untouched, e.precision, e.recall)]
                rows.append([title, e.asr, e.cacc, e.delta_asr, e.delta_cacc, *brief])
    heading = ["defense", "ASR", "CACC", "ΔASR", "ΔCACC", "untouched", "precision", "recall"]
    print_table([heading, *([str(cell or "-") for cell in row] for row in rows)])
    attack = (
        f" and {result.triggered_rows:,} triggered rows, target {result.target}" if result.asr else " rows"
    )
    print("\n" + visible(f"Percent, with 95% intervals; {result.test_rows:,} clean{attack}."))
