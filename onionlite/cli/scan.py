"""`onionlite scan`."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import IO

from onionlite.cli import options, stream
from onionlite.cli.stream import Record
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.scoring.results import as_record
from onionlite.storage.atomic import open_output
from onionlite.storage.documents import as_json
from onionlite.tables.rows import Location, Row
from onionlite.text.display import visible
from onionlite.text.pairs import sides

DOCUMENTS = ("json", "sarif")  # the formats that hold the whole scan in one object


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", metavar="FILE", help="a table or a file of lines, or - for standard input"
    )
    parser.add_argument("--text", action="append", metavar="T", help="scan this text; may be repeated")
    parser.add_argument(
        "--format",
        choices=["text", "jsonl", *DOCUMENTS],
        help="default: text, or jsonl or sarif if OUT ends so",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="write here; resumes if interrupted")
    parser.add_argument(
        "--fail-above",
        type=options.share,
        metavar="SHARE",
        help="exit 1 only if more than this share of the texts is flagged; default: 0, or 1 under torchrun",
    )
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
    form = args.format or output_format(output)

    def scan(rows: Iterable[Row], done: int = 0) -> Iterator[Record]:
        with stream.progress_bar(table, done) as bar:
            for row, result in stream.scan_rows(scanner, table, rows, args.on_error):
                if output is None and sys.stdout.isatty():
                    bar.clear()
                record = as_record(row.number, result)
                if form in DOCUMENTS:
                    location = table.location(row) if table else Location(None, row=row.number)
                    record["location"] = asdict(location)
                yield record
                bar.update()

    with ExitStack() as stack:
        job = None
        if output or options.under_torchrun():
            from onionlite.cli.jobs import claim

            job = stack.enter_context(claim(table, output))
        scanner, identity, expected = stream.open_scanner(args)
        settings = [identity, args.on_error, form in DOCUMENTS]
        records = stack.enter_context(job.journalled(settings, scan)) if job else scan(rows)
        if records is None:
            return 0
        with open_output(output) if output else nullcontext(sys.stdout) as file:
            if form in DOCUMENTS:
                summary = write_document(records, file, form, args.fail_above)
            else:
                summary = write_lines(records, file, form)
    summary.report(expected)
    if args.fail_above is None and options.under_torchrun() and summary.flagged:
        say("torchrun exits 1 for any failure, so flagged texts do not set the status; see --fail-above")
    return status_of(summary, args.fail_above)


def output_format(output: Path | None) -> str:
    name = output.name.lower().removesuffix(".gz") if output else ""
    if name.endswith(".sarif"):
        return "sarif"
    return "jsonl" if name.endswith((".jsonl", ".ndjson", ".json")) else "text"


def status_of(summary: stream.Summary, fail_above: float | None) -> int:
    if summary.errors:
        return 2
    if fail_above is None:
        fail_above = 1 if options.under_torchrun() else 0
    return int(summary.share > fail_above)


def write_lines(records: Iterable[Record], file: IO[str], form: str) -> stream.Summary:
    summary = stream.Summary()
    colour = file.isatty() and not os.environ.get("NO_COLOR")
    for record in records:
        line = json.dumps(record, allow_nan=False) if form == "jsonl" else as_text(record, colour)
        print(line, file=file, flush=file is sys.stdout)
        summary.add(record)
    return summary


def write_document(
    records: Iterable[Record], file: IO[str], form: str, fail_above: float | None
) -> stream.Summary:
    from onionlite.cli.scan_alerts import as_document

    summary = stream.Summary()
    kept = []
    for record in records:
        summary.add(record)
        if form == "json" or record["flagged"]:
            kept.append(record)
    file.write(as_json(as_document(kept, summary, status_of(summary, fail_above), form)))
    return summary


def as_text(record: Record, colour: bool) -> str:
    """`row  status  text`, with each removed word as [word score]."""
    if record["error"] and not record["words"]:
        return f"{record['row']}  error    {visible(record['error'])}"
    text = "\t".join(sides(record["text"]))
    line = ""
    done = 0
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
