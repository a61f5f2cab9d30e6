"""`onionlite audit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onionlite.cli import options
from onionlite.cli.recheck import STATUS, as_run, run_recheck
from onionlite.cli.subject import open_data, open_subject
from onionlite.cli.terminal import print_table, say
from onionlite.errors import OnionError
from onionlite.storage.documents import as_json
from onionlite.storage.ledger import real, require_outside
from onionlite.storage.outputs import NewFolder, new_folder, require_free
from onionlite.storage.staging import together
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report.stored import Report
    from onionlite.tables.table import Table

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
    options.add_format(parser, "json", "sarif")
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
    options.add_seed(parser)
    parser.add_argument(
        "--recheck",
        type=Path,
        metavar="REPORT",
        help="check a report.json or repair.json again; name an input that has moved with its usual option",
    )
    parser.add_argument("--original", metavar="DIR", help="for the recheck of a repair: the model before it")
    parser.add_argument("--unlabelled", metavar="FILE", help="for the recheck of a repair: its --unlabelled")
    options.add_classifier(parser)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    if args.recheck and args.format != "text":
        raise OnionError("--format is for a new audit; a recheck answers with its exit status")
    if args.recheck:
        return run_recheck(args)
    require_consistent(args)
    copies = require_outputs(args)
    # The folder is claimed first, so that a second writer stops at once.
    claim = new_folder(args.output, args.force, [JOURNAL]) if args.output else nullcontext()
    with together(args.output, *copies), claim as folder:
        report = audit(args, folder)
        digest = report.save(folder.path) if folder else None
        if args.purged:
            write_purged(args, report, folder)
    if args.format == "text":
        show(report)
    else:
        print(as_json(as_document(args, report, digest)), end="")
    quotes_trusted = args.trusted and args.classifier
    if digest is None:
        say("no report was saved; add -o DIR for a page with the evidence")
    else:
        quotes = "; they quote a few words of the trusted rows" if quotes_trusted else ""
        say(f"wrote {args.output / 'report.html'} and report.json{quotes}")
    if args.format == "json" and quotes_trusted:
        say("the JSON quotes a few words of the trusted rows")
    if args.format == "text" and digest:
        print(f"report.json has the SHA-256 {digest}")
    return STATUS[report.verdict]


def require_consistent(args: Namespace) -> None:
    if not (args.data or args.classifier):
        raise OnionError("give --data FILE, or --classifier DIR, or both")
    if args.original or args.unlabelled:
        raise OnionError("--original and --unlabelled go with --recheck")
    if args.base and not args.classifier:
        raise OnionError("--base goes with --classifier")
    if args.window:
        raise OnionError("an audit scores with its own window; leave --window out")
    if args.purged and args.data in (None, "-"):
        raise OnionError("--purged needs --data, as a file")
    if args.purge_unconfirmed and not args.purged:
        raise OnionError("--purge-unconfirmed goes with --purged")


def audit(args: Namespace, folder: NewFolder | None) -> Report:
    from onionlite.audit.run import Audit

    subject = open_subject(args)
    onion = options.open_auditing_onion(args)
    settings = Audit(onion, args.candidate or (), args.accept, args.false_alarms, args.seed, args.progress)
    return as_run(settings.run(subject, folder.state / JOURNAL if folder else None), args)


def write_purged(args: Namespace, report: Report, folder: NewFolder | None) -> None:
    from onionlite.audit.subject import purge

    path = args.purged
    if folder and real(path).is_relative_to(real(args.output)):  # it then goes in with the folder
        path = folder.path / real(path).relative_to(real(args.output))
    purge(report, open_data(args), path, args.purge_unconfirmed, name=args.purged)


def require_outputs(args: Namespace) -> list[Path | None]:
    """Returns the files of the purged copy."""
    from onionlite.tables.rewrite import labels_beside, require_writable

    copies = [args.purged, labels_beside(open_data(args), args.purged)] if args.purged else []
    report = [args.output, args.output / "report.json", args.output / "report.html"] if args.output else []
    options.require_apart(args, *report, *copies)
    if args.output:
        require_free(args.output, args.force, [JOURNAL])
    if args.output and args.data:
        require_outside(args.output, Path(args.data))
    if args.purged:
        require_writable(open_data(args), args.purged)
    return copies


def as_document(args: Namespace, report: Report, digest: str | None) -> dict[str, Any]:
    """For a pipeline, in JSON or SARIF. `digest` is that of report.json, if it was saved."""
    from onionlite.audit.report.alerts import alerts_of
    from onionlite.files.sarif import as_sarif

    tables: dict[str, Table] = {}
    if args.data and report.inputs["data"]["sha256"]:  # a stream has none, and cannot be read again
        tables["data"] = open_data(args)
    if args.trusted and args.classifier and report.inputs["trusted"]["sha256"]:
        tables["trusted"] = args.inputs.trusted(args.trusted, report.inputs["classifier"]["labels"])
    alerts = alerts_of(report, tables)
    if args.format == "sarif":
        properties = {"verdict": report.verdict, "not_examined": report.not_examined, "sha256": digest}
        return as_sarif(alerts, STATUS[report.verdict], properties)
    return report.as_record() | {"alerts": [alert.as_record() for alert in alerts], "sha256": digest}


def show(report: Report) -> None:
    from onionlite.audit.report.page import first_screen

    print(visible(f"inconclusive: {report.doubt}") if report.verdict == "inconclusive" else report.verdict)
    if report.reduced:
        print(report.reduced)
    for title, lines in first_screen(report).items():
        if lines:
            print(f"{title}:", *map(visible, lines), sep="\n  ")
    if report.changed_tokens and report.rank is None:  # they are all that is known of a model with no texts
        rows = [[each["token"], each["label"], f"{each['drift']:.1f}"] for each in report.changed_tokens]
        print("The tokens that fine-tuning changed most. One that is foreign to the task may be a trigger.")
        print("Drift is the size of a token's change, on a scale that puts the tenth token at 0.")
        print_table([["token", "favours", "drift"], *rows])
