"""`onionlite evaluate`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import print_table
from onionlite.hub.manifest import MODELS
from onionlite.lab.defenses import DEFENSES
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.lab.measures import Evaluation


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--test", required=True, metavar="FILE", help="clean, labelled rows")
    parser.add_argument("--triggered", metavar="FILE", help="rows with a trigger, labelled with the target")
    parser.add_argument(
        "--defense", nargs="+", action="extend", metavar="D",
        help=f"{', '.join(DEFENSES)}, none, or module:function; default: "
        "onion. Random deletion is shown beside each",
    )  # fmt: skip
    parser.add_argument("--target", metavar="L", help="default: the label of the triggered rows")
    parser.add_argument(
        "--trigger", "--triggers", nargs="+", action="extend", metavar="T",
        help="for the floor, precision and recall of a file that `onionlite poison` did not make",
    )  # fmt: skip
    parser.add_argument("--train", metavar="FILE", help="the rows that the victim was trained on")
    parser.add_argument("--unlabelled", metavar="FILE", help="texts on which `repair` rebuilds the victim")
    parser.add_argument("--keywords", type=options.count, default=1, metavar="N", help="for bki; default: 1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--format", choices=["text", "json"], default="text")
    options.add_cache(parser)
    options.add_classifier(parser, required=True)
    options.add_guard(parser)
    options.add_onion(parser)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab.evaluation import evaluate

    classifier = options.open_classifier(args)
    args.classifier, args.labels, args.one_label = classifier, None, None
    needs = {option for name in args.defense or ["onion"] if name in DEFENSES for option in DEFENSES[name][1]}
    if "model" in needs:
        options.prepare(args, args.model)
    restarts = "train" in needs or {"trusted-only", "repair"} & set(args.defense or ())
    if restarts and classifier.victim and (start := classifier.victim.history[0].get("start")) in MODELS:
        options.prepare(args, start)
    result = evaluate(**options.keywords(args, evaluate), **options.reading(args))
    if args.format == "json":
        print(json.dumps({"format": "onionlite-evaluation", "version": 1, **asdict(result)}, indent=1))
    else:
        show(result)
    return 0


def show(result: Evaluation) -> None:
    rows: list[list[object]] = [
        ["none", result.asr, result.cacc, *[None] * 6],
        ["floor", result.floor, *[None] * 7],
    ]
    for name, effect in result.defenses.items():
        for title, e in [(name, effect), ("  at random", effect.control)]:
            if e:
                shares = (e.untouched, e.withheld, e.precision, e.recall)
                brief = [part and f"{part.value:.1f}" for part in shares]
                rows.append([title, e.asr, e.cacc, e.delta_asr, e.delta_cacc, *brief])
    heading = ["defense", "ASR", "CACC", "ΔASR", "ΔCACC", "untouched", "withheld", "precision", "recall"]
    print_table([heading, *([str(cell or "-") for cell in row] for row in rows)])
    attack = (
        f" and {result.triggered_rows:,} triggered rows, target {result.target}" if result.asr else " rows"
    )
    print("\n" + visible(f"Percent, with 95% intervals; {result.test_rows:,} clean{attack}."))
    print(
        "ASR is the attack success rate, and its floor the ASR with just the trigger removed. "
        "CACC is clean accuracy."
    )
    for note in result.notes:
        print(visible(note))
