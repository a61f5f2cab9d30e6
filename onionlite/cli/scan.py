"""`onionlite scan`."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from onionlite.cli import options, stream
from onionlite.cli.stream import Record
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.scoring.results import as_record
from onionlite.storage.atomic import open_output
from onionlite.tables.rows import Row
from onionlite.text.display import visible
from onionlite.text.pairs import sides


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a table or a file of lines, or - for standard input"
    )
    parser.add_argument("--text", action="append", metavar="T", help="scan this text; may be repeated")
    parser.add_argument("--format", choices=["text", "jsonl"], help="default: text, or jsonl if OUT ends so")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="write here; resumes if interrupted")
    parser.add_argument(
        "--fail-above", type=options.share, metavar="SHARE",
        help="exit 1 only if more than this share of the texts is flagged; default: 0, or 1 under torchrun",
    )  # fmt: skip
    stream.add_arguments(parser)


def run(args: Namespace) -> int:
    if (args.text and args.file) or not (args.text or args.file or not sys.stdin.isatty()):
        raise OnionError("give one of FILE, - for standard input, or --text")
    if args.text and args.pair_column:
        raise OnionError("--pair-column is for a table, and --text gives single texts")
    table = None if args.text else args.inputs.table(args.file or "-")
    rows: Iterable[Row] = table or [Row(n, t, number=n, text=t) for n, t in enumerate(args.text, 1)]
    output: Path | None = args.output
    args.file = args.file or (table and "-")
    options.require_apart(args, output)
    if output and output.is_dir():
        raise OnionError(f"the output {output} is a folder; name a file")

    def scan(rows: Iterable[Row], done: int = 0) -> Iterator[Record]:
        with stream.progress_bar(table, done) as bar:
            for row, result in stream.scan_rows(scanner, table, rows, args.on_error):
                if output is None and sys.stdout.isatty():
                    bar.clear()
                yield as_record(row.number, result)
                bar.update()

    with ExitStack() as stack:
        job = None
        if output or options.under_torchrun():
            from onionlite.cli.jobs import claim

            job = stack.enter_context(claim(table, output))
        scanner, identity, expected = stream.open_scanner(args)
        records = stack.enter_context(job.journalled([identity, args.on_error], scan)) if job else scan(rows)
        if records is None:
            return 0
        summary = write(records, output, args.format)
    summary.report(expected)
    if args.fail_above is None and options.under_torchrun() and summary.flagged:
        say("torchrun exits 1 for any failure, so flagged texts do not set the status; see --fail-above")
        args.fail_above = 1
    return 2 if summary.errors else int(summary.share > (args.fail_above or 0))


def write(records: Iterable[Record], output: Path | None, form: str | None) -> stream.Summary:
    summary = stream.Summary()
    endings = output.name.lower().removesuffix(".gz") if output and not form else ""
    as_json = form == "jsonl" or endings.endswith((".jsonl", ".ndjson", ".json"))
    with ExitStack() as stack:
        file = stack.enter_context(open_output(output)) if output else sys.stdout
        colour = file.isatty() and not os.environ.get("NO_COLOR")
        for record in records:
            line = json.dumps(record, allow_nan=False) if as_json else as_text(record, colour)
            print(line, file=file, flush=output is None)
            summary.add(record)
    return summary


def as_text(record: Record, colour: bool) -> str:
    """`row  status  text`, with each removed word as [word score]."""
    if record["error"] and not record["words"]:
        return f"{record['row']}  error    {visible(record['error'])}"
    text, line, done = "\t".join(sides(record["text"])), "", 0
    for word in record["words"]:
        if word["removed"]:
            mark = f"[{visible(word['text'])} {word['score'] or 0:.1f}]"
            line += visible(text[done : word["start"]]) + (f"\x1b[1;31m{mark}\x1b[0m" if colour else mark)
            done = word["end"]
    line += visible(text[done:])
    if record["error"]:
        return f"{record['row']}  error    {line}  ({visible(record['error'])})"
    if record.get("unresolved"):
        line += visible(
            f"  (withheld: flagged by `{record['signal']}` under the label {record['label_before']}, "
            "and no removal makes it safe)"
        )
    elif record["flagged"] and "label_before" in record:
        line += visible(f"  (label {record['label_before']} -> {record['label_after']})")
    return f"{record['row']}  {'flagged' if record['flagged'] else 'ok     '}  {line}"
