"""`onionlite calibrate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="clean text; labelled, if there is a classifier")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PROFILE")
    parser.add_argument(
        "--false-alarms",
        type=options.share,
        metavar="SHARE",
        help="the share of clean texts that may be flagged; default: 0.05",
    )
    parser.add_argument(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="the accuracy that may be lost, with --classifier; default: 1",
    )
    options.add_cache(parser)
    options.add_onion(parser, thresholds=False)
    options.add_classifier(parser, trusted=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab.calibrating import calibrate

    options.require_apart(args, args.output)
    if args.classifier:
        options.open_classifier_in_place(args)
    options.prepare(args, args.model)
    profile = calibrate(**options.keywords(args, calibrate), **options.reading(args))
    line = f"threshold {profile.threshold:.3f} flags {profile.false_alarms:.1%} of {{rows:,}} clean rows"
    if args.classifier:
        line += ", and takes accuracy from {accuracy_before:.1f} to {accuracy_after:.1f}"
    print(line.format(**profile.calibration))
    return 0
