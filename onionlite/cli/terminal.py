"""Text for people. Whatever comes from the user's data is shown, never obeyed."""

import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from onionlite.errors import log
from onionlite.text.display import aligned, visible


def say(message: str) -> None:
    print(visible(message), file=sys.stderr, flush=True)


@contextmanager
def showing_notes() -> Iterator[None]:
    """The library's log and warnings, a line each on standard error."""

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    log.setLevel(logging.INFO)
    log.addHandler(handler := Notes())
    handler.addFilter(lambda record: record.name == log.name)  # and not the events of a scan
    log.propagate = False
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: say(f"warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.propagate = True


def shows_progress() -> bool:
    return sys.stderr.isatty()


def print_table(rows: Sequence[Sequence[str]]) -> None:
    print(*aligned(rows), sep="\n")
