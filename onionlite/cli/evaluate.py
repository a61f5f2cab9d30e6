"""`onionlite evaluate`."""

import json
from argparse import ArgumentParser, Namespace

from onionlite.cli import options
from onionlite.hub.manifest import MODELS
from onionlite.lab.defenses import DEFENSES


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--test", required=True, metavar="FILE", help="clean, labelled rows")
    parser.add_argument("--triggered", metavar="FILE", help="rows with a trigger, labelled with the target")
    parser.add_argument(
        "--defense",
        nargs="+",
        action="extend",
        metavar="D",
        help=f"{', '.join(DEFENSES)}, none, or module:function; default: "
        "onion. Random deletion is shown beside each",
    )
    parser.add_argument("--target", metavar="L", help="default: the label of the triggered rows")
    options.add_triggers(
        parser, "for the floor, precision and recall of a file that `onionlite poison` did not make"
    )
    parser.add_argument("--train", metavar="FILE", help="the rows that the victim was trained on")
    parser.add_argument("--unlabelled", metavar="FILE", help="texts on which `repair` rebuilds the victim")
    parser.add_argument("--keywords", type=options.count, default=1, metavar="N", help="for bki; default: 1")
    options.add_seed(parser)
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=[],
        metavar="N",
        help="repeat the run with each of these seeds. One number is a count of runs, from --seed on",
    )
    options.add_format(parser, "json")
    options.add_cache(parser)
    options.add_classifier(parser, required=True)
    options.add_guard(parser)
    options.add_onion(parser)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.cli.evaluation_text import show
    from onionlite.lab.evaluation import evaluate

    classifier = options.open_classifier_in_place(args)
    needs = {option for name in args.defense or ["onion"] if name in DEFENSES for option in DEFENSES[name][1]}
    if "model" in needs:
        options.prepare(args, args.model)
    if {"guard", "dan"} & set(args.defense or ()):
        options.open_base(args, classifier)
    restarts = "train" in needs or {"trusted-only", "repair"} & set(args.defense or ())
    if restarts and classifier.victim and (start := classifier.victim.history[0].get("start")) in MODELS:
        options.prepare(args, start)
    args.seeds = args.seeds[0] if len(args.seeds) == 1 else args.seeds
    result = evaluate(**options.keywords(args, evaluate), **options.reading(args))
    if args.format == "json":
        print(json.dumps(result.as_document(), indent=1))
    else:
        show(result)
    return 0
