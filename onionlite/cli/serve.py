"""`onionlite serve`."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

from onionlite.cli import options, stream
from onionlite.errors import OnionError
from onionlite.scoring.results import events


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("the service")
    group.add_argument(
        "--host",
        default="127.0.0.1",
        help="default: 127.0.0.1; any address but loopback needs ONIONLITE_TOKEN",
    )
    group.add_argument("--port", type=int, default=8000, help="default: 8000; 0 takes a free one")
    for name, kind, unit, meaning in (
        (
            "batch-wait",
            float,
            "SECONDS",
            "how long a request waits for others to join its batch; default: 0.01",
        ),
        ("batch-size", options.count, "N", "the texts at which a batch starts at once; default: 64"),
        ("max-queue", options.count, "N", "the texts that may wait; default: 1024"),
        ("max-body", options.count, "BYTES", "the size of a request; default: 1048576"),
        ("max-texts", options.count, "N", "the texts in a request; default: 256"),
        ("body-timeout", float, "SECONDS", "the time in which a body must arrive; default: 10"),
    ):
        group.add_argument(f"--{name}", type=kind, metavar=unit, help=meaning)
    group.add_argument("--log-texts", action="store_true", help="put each flagged text into its log line")
    stream.add_scanner(parser)


def run(args: Namespace) -> int:
    from onionlite.serve import create_app, listening

    if not 0 <= args.port < 1 << 16:
        raise OnionError(f"--port must be from 0 to 65535, not {args.port}")
    options.require_apart(args)
    # SIGTERM is a request to stop, and no failure, while the models load too.
    with listening.bound(args.host, args.port) as listener, suppress(KeyboardInterrupt):
        app = create_app(stream.open_scanner(args)[0], **options.keywords(args, create_app))
        events.addHandler(logging.StreamHandler(sys.stdout))
        events.setLevel(logging.DEBUG if args.log_texts else logging.INFO)
        listening.run(app, listener)
    return 0
