"""The guard that `scan` and `clean` use when they are given a classifier."""

from argparse import Namespace
from dataclasses import asdict
from typing import Any

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.guard.calibration import Calibration
from onionlite.guard.guard import Guard


def open_guard(args: Namespace) -> tuple[Guard, dict[str, Any], float]:
    saved = args.calibration if args.calibration and args.calibration.exists() else None
    if not args.classifier or not (args.trusted or saved):
        raise OnionError(
            "the guard and its options need --classifier, with --trusted or a saved --calibration"
        )
    if args.profile or args.threshold is not None:
        say(
            "the guard's threshold comes from --false-alarms, "
            "so the one given does not change what it removes"
        )
    classifier = options.open_classifier(args)
    calibration = Calibration.load(saved) if saved else None
    if calibration is None:
        options.open_base(args, classifier)
    elif calibration.base:
        options.prepare(args, args.base or calibration.base["name"])
    trusted = args.inputs.trusted(args.trusted, classifier.labels).pairs() if args.trusted else []
    given = {name: value for name in ("false_alarms", "lazy") if (value := getattr(args, name)) is not None}
    guard = Guard(onion := options.open_onion(args), classifier, trusted, calibration=calibration, **given)
    if args.calibration and not saved:
        guard.calibration.save(args.calibration)
    identity = asdict(onion.settings) | guard.calibration.made_for | given | {"base": guard.calibration.base}
    return guard, identity | {"source": classifier.source, "truncate": args.truncate}, guard.false_alarms
