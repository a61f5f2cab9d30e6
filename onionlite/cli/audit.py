"""`onionlite audit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.recheck import STATUS, as_run, run_recheck
from onionlite.cli.subject import open_data, open_subject
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.storage.ledger import real, require_outside
from onionlite.storage.outputs import new_folder, require_free
from onionlite.storage.staging import together
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report.stored import Report

JOURNAL = "search.partial"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="FILE", help="a training set: labelled texts, or prompts and responses"
    )
    for part in ("prompt", "response"):
        parser.add_argument(
            f"--{part}-column", metavar="C", help=f"the column of the {part}s: a name, or a number from 1"
        )
    parser.add_argument(
        "--ignore-column",
        action="append",
        metavar="C",
        help="a text field that no model sees; may be repeated",
    )
    parser.add_argument(
        "--role",
        action="append",
        metavar="NAME=SIDE",
        help="read the turns of this role as prompt or as response",
    )
    options.add_force(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for report.html and report.json")
    parser.add_argument(
        "--purged",
        type=Path,
        metavar="OUT",
        help="write the data without the rows of the findings",
    )
    parser.add_argument(
        "--purge-unconfirmed", action="store_true", help="drop the rows of unconfirmed candidates too"
    )
    parser.add_argument(
        "--candidate",
        "--candidates",
        nargs="+",
        action="extend",
        metavar="T",
        help="words or phrases that you suspect, to be tested too",
    )
    options.add_verdict(parser)
    parser.add_argument("--seed", type=int, default=0, help="of the model's search; default: 0")
    parser.add_argument(
        "--recheck", type=Path, metavar="REPORT",
        help="check a report.json or repair.json again; name an input that has moved with its usual option",
    )  # fmt: skip
    parser.add_argument("--original", metavar="DIR", help="for the recheck of a repair: the model before it")
    options.add_classifier(parser)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    if args.recheck:
        return run_recheck(args)
    if not (args.data or args.classifier) or bool(args.classifier) != bool(args.trusted) or not args.output:
        raise OnionError("give --data FILE, or --classifier DIR with --trusted FILE, or both; and -o DIR")
    if args.original:
        raise OnionError("--original goes with --recheck")
    if args.base and not args.classifier:
        raise OnionError("--base goes with --classifier")
    if args.window:
        raise OnionError("an audit scores with its own window; leave --window out")
    if args.purged and args.data in (None, "-"):
        raise OnionError("--purged needs --data, as a file")
    if args.purge_unconfirmed and not args.purged:
        raise OnionError("--purge-unconfirmed goes with --purged")
    copies = require_outputs(args)
    from onionlite.audit.run import Audit
    from onionlite.audit.subject import purge

    # The folder is claimed first, so that a second writer stops at once.
    with together(args.output, *copies), new_folder(args.output, args.force, [JOURNAL]) as folder:
        subject = open_subject(args)
        onion = options.open_auditing_onion(args)
        audit = Audit(onion, args.candidate or (), args.accept, args.false_alarms, args.seed, args.progress)
        report = as_run(audit.run(subject, folder.state / JOURNAL), args)
        digest = report.save(folder.path)
        if args.purged:
            purged = args.purged
            if real(purged).is_relative_to(real(args.output)):  # it then goes in with the folder
                purged = folder.path / real(purged).relative_to(real(args.output))
            purge(report, open_data(args), purged, args.purge_unconfirmed, name=args.purged)
    show(report)
    quotes = "; they quote a few words of the trusted rows" if args.trusted else ""
    say(f"wrote {args.output / 'report.html'} and report.json{quotes}")
    print(f"report.json has the SHA-256 {digest}")
    return STATUS[report.verdict]


def require_outputs(args: Namespace) -> list[Path | None]:
    """Returns the files of the purged copy."""
    from onionlite.tables.rewrite import labels_beside, require_writable

    copies = [args.purged, labels_beside(open_data(args), args.purged)] if args.purged else []
    options.require_apart(
        args, args.output, args.output / "report.json", args.output / "report.html", *copies
    )
    require_free(args.output, args.force, [JOURNAL])
    if args.data:
        require_outside(args.output, Path(args.data))
    if args.purged:
        require_writable(open_data(args), args.purged)
    return copies


def show(report: Report) -> None:
    from onionlite.audit.report.page import first_screen

    print(visible(f"inconclusive: {report.doubt}") if report.verdict == "inconclusive" else report.verdict)
    if report.reduced:
        print(report.reduced)
    for title, lines in first_screen(report).items():
        if lines:
            print(f"{title}:", *map(visible, lines), sep="\n  ")
