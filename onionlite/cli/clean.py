"""`onionlite clean`."""

import json
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path

from onionlite.cli import options, stream
from onionlite.cli.terminal import say
from onionlite.scoring.results import as_record
from onionlite.storage.atomic import open_output
from onionlite.storage.locks import is_device
from onionlite.storage.staging import together
from onionlite.tables.rewrite import rewriting
from onionlite.text.pairs import packed, unpacked


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a table or a file of lines, or - for standard input")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="in the input's format"
    )
    stream.add_arguments(parser)


def run(args: Namespace) -> int:
    table = args.inputs.table(args.file)
    summary = stream.Summary()
    removals = None if is_device(args.output) else Path(f"{args.output.resolve()}.removed.jsonl")
    options.require_apart(args, args.output, removals)
    with together(args.output, removals), ExitStack() as stack:
        # Entered last, the record is finished first, so no cleaned table is ever without it.
        writer = stack.enter_context(rewriting(table, args.output))
        file = stack.enter_context(open_output(removals)) if removals else None
        scanner, _, expected = stream.open_scanner(args)
        bar = stack.enter_context(stream.progress_bar(table))
        for row, scan in stream.scan_rows(scanner, table, table, args.on_error):
            if scan.unresolved:
                writer.mark(row, "withheld", "the guard flagged it, and no removal made it safe")
                say(f"{table.place(row)}: unresolved, so it is withheld")
            elif scan.failed:
                writer.mark(row, "not scanned", scan.error or "")
            else:
                writer.write(row, packed(scan.cleaned))
            record = as_record(row.number, scan)
            summary.add(record)
            if scan.flagged and file:
                record["words"] = [word for word in record["words"] if word["removed"]]
                # The copy has lost the whole of a malformed row.
                record["text"] = (row.raw or json.dumps(row.values)) if row.error else unpacked(row.text)
                print(json.dumps(record, allow_nan=False), file=file)
            bar.update()
    summary.report(expected)
    if removals:
        say(f"{removals} records each row that was changed, withheld or not scanned")
    return 2 if summary.errors else int(summary.withheld > 0)
