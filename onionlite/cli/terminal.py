"""Text for people. Whatever comes from the user's data is shown, never obeyed."""

import sys
from collections.abc import Sequence

from onionlite.files.display import visible


def say(message: str) -> None:
    print(visible(message), file=sys.stderr, flush=True)


def shows_progress() -> bool:
    return sys.stderr.isatty()


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print(visible("  ".join([first.ljust(widths[0]), *cells]).rstrip()))
