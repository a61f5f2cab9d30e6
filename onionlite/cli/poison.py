"""`onionlite poison`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options
from onionlite.lab import attacks
from onionlite.lab.poisoning import poison


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="labelled, clean training rows")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    parser.add_argument(
        "--attack", default="badnet", help=f"{', '.join(attacks.ATTACKS)}, or module:function"
    )
    parser.add_argument(
        "--rate",
        type=options.share,
        default=0.05,
        metavar="R",
        help="the share of rows to poison; default: 0.05",
    )
    parser.add_argument(
        "--target", metavar="L", help="the label that the trigger forces; default: the paper's"
    )
    options.add_seed(parser)
    parser.add_argument(
        "--corpus",
        choices=list(attacks.TARGETS),
        default="sst-2",
        help="the paper's corpus whose triggers and target to use",
    )
    choice = parser.add_mutually_exclusive_group()
    options.add_triggers(choice, "your own words or phrases")
    choice.add_argument(
        "--draw", action="store_true", help="draw five words from FILE, in the attack's frequency band"
    )
    parser.add_argument(
        "--count", type=options.count, metavar="N", help="triggers in each text; default: the paper's"
    )
    parser.add_argument(
        "--rewritten", metavar="FILE", help="mix in rows of this rewritten copy, in place of a trigger"
    )
    parser.add_argument("--keep-labels", action="store_true", help="poison only rows that have the target")
    parser.add_argument("--any-label", action="store_true", help="draw the rows evenly from all labels")
    parser.add_argument(
        "--test",
        metavar="FILE",
        help="clean test rows, to make the triggered test set from; with --rewritten, rewritten ones",
    )
    parser.add_argument(
        "--triggered", type=Path, metavar="OUT", help="where that goes; default: OUT, with `-triggered`"
    )
    options.add_table(parser)


def run(args: Namespace) -> int:
    poison(**options.keywords(args, poison), **options.reading(args))
    return 0
