"""`onionlite clean`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import stream
from onionlite.cli.terminal import say
from onionlite.files.documents import require_apart
from onionlite.files.rewrite import rewriting


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a table or a file of lines, or - for standard input")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="in the input's format"
    )
    stream.add_arguments(parser)


def run(args: Namespace) -> int:
    table, summary = args.inputs.table(args.file), stream.Summary()
    require_apart(args.output, args.trusted, args.profile, args.calibration)
    with rewriting(table, args.output) as writer:
        scanner, _, expected = stream.open_scanner(args)
        with stream.progress_bar(table) as bar:
            for row, scan in stream.scan_rows(scanner, table, table, args.on_error):
                if scan.error:
                    writer.refuse(row, scan.error)
                else:
                    writer.write(row, scan.cleaned)
                if scan.unresolved:
                    say(f"{table.place(row)}: unresolved, and left whole; no small part of it is to blame")
                summary.add(scan.flagged, scan.error)
                bar.update()
    summary.report(expected)
    return 2 if summary.errors else 0
