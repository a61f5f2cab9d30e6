"""`onionlite calibrate`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import caching, options
from onionlite.errors import OnionError
from onionlite.files.rewrite import require_apart


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="clean text; labelled, if there is a classifier")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PROFILE")
    parser.add_argument(
        "--false-alarms", type=options.share, metavar="SHARE", help="of clean texts; default: 0.05"
    )
    parser.add_argument(
        "--max-loss", type=float, metavar="POINTS", help="of accuracy, with --classifier; default: 1"
    )
    caching.add_arguments(parser)
    options.add_onion(parser, thresholds=False)
    options.add_classifier(parser, trusted=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab import calibration

    if (args.false_alarms if args.classifier else args.max_loss) is not None:
        raise OnionError("--max-loss goes with --classifier, and --false-alarms without it")
    require_apart(args.output, args.file)
    rows = options.read_rows(args.file, args, labelled=bool(args.classifier))
    labels = [label for _, label in rows]
    classifier = options.open_classifier(args) if args.classifier else None
    if classifier:
        classifier.columns(labels)  # a wrong label should stop us before the scoring does its work
    cached = caching.open_cached_onion(args)
    scans = list(cached.scan(text for text, _ in rows))
    if classifier:
        loss = 1.0 if args.max_loss is None else args.max_loss
        profile = calibration.for_accuracy(cached.onion, scans, labels, classifier, loss)
        cost = ", and takes accuracy from {accuracy_before:.1f} to {accuracy_after:.1f}".format(
            **profile.calibration
        )
    else:
        rate = 0.05 if args.false_alarms is None else args.false_alarms
        profile, cost = calibration.for_false_alarms(cached.onion, scans, rate), ""
    profile.save(args.output)
    print(
        f"threshold {profile.threshold:.3f} flags {profile.false_alarms:.1%} "
        f"of {len(rows):,} clean rows{cost}"
    )
    return 0
