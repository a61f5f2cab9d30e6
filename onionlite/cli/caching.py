"""The score cache's options, for `calibrate` and `evaluate`."""

from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import shows_progress
from onionlite.files.manifest import home

if TYPE_CHECKING:
    from onionlite.lab.cache import CachedOnion


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--cache",
        type=Path,
        metavar="F",
        help="where scores are kept; default: in ONIONLITE_HOME, if writable",
    )
    group.add_argument("--no-cache", action="store_true", help="keep no scores")


def open_cached_onion(args: Namespace) -> CachedOnion:
    from onionlite.lab.cache import CachedOnion

    onion = options.open_onion(args)
    nearest = next(
        folder for folder in [home().absolute(), *home().absolute().parents] if os.path.exists(folder)
    )
    usual = home() / "scores.sqlite" if nearest.is_dir() and os.access(nearest, os.W_OK) else None
    return CachedOnion(onion, None if args.no_cache else args.cache or usual, shows_progress())
