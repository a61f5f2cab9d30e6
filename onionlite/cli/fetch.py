"""`onionlite fetch`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options
from onionlite.errors import OnionError
from onionlite.files.manifest import PINNED, home


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(PINNED)}; default: gpt2")
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help="a folder to carry across; default: ONIONLITE_HOME"
    )


def run(args: Namespace) -> int:
    if unknown := [name for name in args.names if name not in PINNED]:
        raise OnionError(f"{unknown[0]!r} is not pinned; choose from {', '.join(PINNED)}")
    root = args.to or home()
    for name in args.names or ["gpt2"]:
        options.fetch(name, root, options.is_offline(args))
        print(root / name)
    return 0
