"""What `scan` and `clean` share: rows through a scanner, and the summary at the end."""

from __future__ import annotations

import queue
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onionlite.cli import options
from onionlite.cli.terminal import say, shows_progress
from onionlite.errors import OnionError
from onionlite.scoring.results import Defense, Scan, failed
from onionlite.tables.rows import Row
from onionlite.text.pairs import unpacked

if TYPE_CHECKING:
    from tqdm import tqdm

    from onionlite.tables.table import Table

Record = dict[str, Any]
BATCH_ROWS = 512
BATCH_CHARACTERS = 1 << 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--on-error",
        choices=["stop", "record"],
        help="for a row that cannot be scanned: stop, or record the error and go on; both exit 2. "
        "Default: record for standard input, and stop otherwise",
    )
    add_scanner(parser)


def add_scanner(parser: ArgumentParser) -> None:
    options.add_onion(parser)
    options.add_classifier(parser)
    group = options.add_guard(parser)
    group.add_argument(
        "--calibration",
        type=Path,
        metavar="F",
        help="read the guard's calibration from this file, or save it there if there is none",
    )
    options.add_table(parser)


def open_scanner(args: Namespace) -> tuple[Defense, dict[str, Any], float | None]:
    """The scanner, all that its results depend on, and the share of clean texts it is expected to flag."""
    if args.classifier or args.calibration or args.lazy is not None:
        from onionlite.cli.guarding import open_guard

        return open_guard(args)
    if args.false_alarms is not None and not args.trusted:
        raise OnionError("--false-alarms needs --trusted FILE, with clean texts of your own")
    if args.trusted and (args.profile or args.threshold is not None):
        raise OnionError("--trusted sets the threshold, so leave out --profile and --threshold")
    clean = args.inputs.rows(args.trusted, labelled=False) if args.trusted else []
    onion = options.open_onion(args)
    if clean:
        from onionlite.scoring.calibration import FALSE_ALARMS, for_false_alarms

        rate = FALSE_ALARMS if args.false_alarms is None else args.false_alarms
        scans = list(onion.scan((unpacked(text) for text, _ in clean), "record"))
        profile = for_false_alarms(onion, scans, rate)
        onion.threshold = profile.threshold
        onion.false_alarms = rate
        say(f"threshold {profile.threshold:.3f} flags {profile.false_alarms:.1%} of the trusted rows")
    return onion, asdict(onion.settings) | {"threshold": str(onion.threshold)}, onion.false_alarms


def scan_rows(
    scanner: Defense, table: Table | None, rows: Iterable[Row], on_error: str | None
) -> Iterator[tuple[Row, Scan]]:
    is_stream = table is not None and table.is_stream
    on_error = on_error or ("record" if is_stream else "stop")
    batches = _as_they_arrive(rows) if is_stream else _batches(rows)
    for batch in batches:
        scans = scanner.scan([unpacked(row.text) for row in batch if not row.error], "record")
        for row in batch:
            scan = failed(row.text, row.error) if row.error else next(scans)
            if scan.failed and on_error == "stop":
                raise OnionError(f"{table.place(row) if table else f'row {row.number}'}: {scan.error}")
            yield row, scan


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row.raw or row.text)
        if row.error or len(batch) == BATCH_ROWS or size >= BATCH_CHARACTERS:
            yield batch
            batch = []
            size = 0
    yield batch


def _as_they_arrive(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Batches of what has come so far, so that a lone line never waits for company."""
    arrived: queue.Queue[Row | Exception | None] = queue.Queue(64)

    def read() -> None:
        try:
            for row in rows:
                arrived.put(row)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        items = [arrived.get(), *(arrived.get() for _ in range(arrived.qsize()))]
        yield [item for item in items if isinstance(item, Row)]
        if isinstance(items[-1], Exception):
            raise items[-1]
        if items[-1] is None:
            return


def progress_bar(table: Table | None, done: int = 0) -> tqdm:
    from tqdm import tqdm

    quiet = not table or table.is_stream or not shows_progress()
    return tqdm(desc="scanning", unit=" rows", initial=done, delay=2, leave=False, disable=quiet)


@dataclass
class Summary:
    rows: int = 0
    flagged: int = 0
    withheld: int = 0
    errors: int = 0

    def add(self, record: Record) -> None:
        self.rows += 1
        self.errors += bool(record["error"])
        self.flagged += record["flagged"] and not record["error"]
        self.withheld += record.get("unresolved", False)

    @property
    def share(self) -> float:
        return self.flagged / max(self.rows - self.errors, 1)

    def report(self, expected: float | None) -> None:
        line = f"{self.flagged:,} of {self.rows - self.errors:,} texts flagged ({self.share:.1%})"
        if self.withheld:
            line += f", and {self.withheld:,} of those withheld"
        if expected is not None:
            line += f"; expect about {100 * expected:.2g}% of clean texts like those that set the threshold"
        if self.errors:
            line += f"; {self.errors:,} more could not be scanned"
        say(line)
