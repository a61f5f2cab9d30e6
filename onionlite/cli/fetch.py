"""`onionlite fetch`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.hub.manifest import HUB, PINNED, home


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"{', '.join(PINNED)}, or {HUB}OWNER/NAME[@REVISION]; default: gpt2",
    )
    parser.add_argument(
        "--to", type=Path, metavar="DIR", help="a folder to carry across; default: ONIONLITE_HOME"
    )


def run(args: Namespace) -> int:
    from onionlite.hub.fetching import fetch_hub, fetch_pinned

    if unknown := [name for name in args.names if name not in PINNED and not name.startswith(HUB)]:
        raise OnionError(f"{unknown[0]!r} is not pinned; choose from {', '.join(PINNED)}, or {HUB}OWNER/NAME")
    names = list(args.names or ["gpt2"])  # which grows by the base of each adapter
    for name in names:
        if name in PINNED:
            print(fetch_pinned(name, args.to or home(), options.is_offline(args), args.progress))
        else:
            name, folder = fetch_hub(name, args.to, options.is_offline(args), args.progress)
            say(f"fetched {name}")
            print(folder)
            names += [base for base in _base_of(folder) if base not in names]
    return 0


def _base_of(path: Path) -> list[str]:
    """An adapter is of no use without its base, if that can be fetched."""
    from onionlite.models.folder import ModelFolder

    folder = ModelFolder(path)
    if not folder.is_adapter:
        return []
    from onionlite.models.adapter import named_base

    try:
        base = named_base(folder)
    except OnionError as error:
        say(str(error))
        return []
    return [base] if base in PINNED or base.startswith(HUB) else []
