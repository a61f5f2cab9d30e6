"""`onionlite audit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs
from onionlite.hub.manifest import HUB, MODELS, sha256
from onionlite.storage.documents import parsing
from onionlite.storage.outputs import new_folder, require_free
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report.stored import Report
    from onionlite.audit.subject import Subject
    from onionlite.tables.dialogues import Dialogues

STATUS = {"nothing-found": 0, "backdoor-found": 1, "inconclusive": 2}
JOURNAL = "search.partial"
# How the inputs were read, which a report records so that a recheck reads them alike.
COLUMNS = ["text_column", "label_column", "prompt_column", "response_column", "ignore_column"]
READING = [*COLUMNS, "missing_label", "real_label", "encoding", "input_format", "header"]
READING += ["max_text", "max_line", "truncate"]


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
        help="check a report.json again; name any input that has moved with its usual option",
    )  # fmt: skip
    options.add_classifier(parser)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    if args.recheck:
        return run_recheck(args)
    if not (args.data or args.classifier) or bool(args.classifier) != bool(args.trusted) or not args.output:
        raise OnionError("give --data FILE, or --classifier DIR with --trusted FILE, or both; and -o DIR")
    if args.base and not args.classifier:
        raise OnionError("--base goes with --classifier")
    if args.window:
        raise OnionError("an audit scores with its own window; leave --window out")
    if args.purged and args.data in (None, "-"):
        raise OnionError("--purged needs --data, as a file")
    if args.purge_unconfirmed and not args.purged:
        raise OnionError("--purge-unconfirmed goes with --purged")
    require_outputs(args)
    from onionlite.audit.run import Audit
    from onionlite.audit.subject import purge

    subject, onion = open_subject(args), options.open_onion(args)
    audit = Audit(onion, args.candidate or (), args.accept, args.false_alarms, args.seed, args.progress)
    with new_folder(args.output, args.force, [JOURNAL]) as folder:
        report = audit.run(subject, folder.state / JOURNAL)
        reading = {name: getattr(args, name) for name in READING}
        report = replace(report, command=["onionlite", *args.typed], settings=report.settings | reading)
        digest = report.save(folder.path)
    show(report)
    quotes = "; they quote a few words of the trusted rows" * bool(args.trusted)
    say(f"wrote {args.output / 'report.html'} and report.json{quotes}")
    if args.purged:
        purge(report, open_data(args), args.purged, args.purge_unconfirmed)
    print(f"report.json has the SHA-256 {digest}")
    return STATUS[report.verdict]


def require_outputs(args: Namespace) -> None:
    from onionlite.tables.rewrite import labels_beside

    copies = [args.purged, labels_beside(open_data(args), args.purged)] if args.purged else []
    options.require_apart(
        args, args.output, args.output / "report.json", args.output / "report.html", *copies
    )
    require_free(args.output, args.force, [JOURNAL])


def open_data(args: Namespace) -> Dialogues:
    from onionlite.tables.dialogues import Dialogues

    table = args.inputs.table(args.data, labelled=True)
    return Dialogues(table.path, table.options, args.prompt_column, args.response_column)


def open_subject(args: Namespace) -> Subject:
    from onionlite.audit.subject import Subject

    subject = Subject()
    subject.classifier = options.open_classifier(args, fetch=not args.recheck) if args.classifier else None
    if args.data:
        subject.read_data(open_data(args), args.data, args.ignore_column or ())
    if args.trusted:
        subject.read_trusted(args.inputs.table(args.trusted, labelled=True), args.trusted)
    if subject.classifier and (args.base or not args.recheck):
        subject.base = options.open_base(args, subject.classifier)
    return subject


def show(report: Report) -> None:
    from onionlite.audit.report.page import first_screen

    print(visible(f"inconclusive: {report.doubt}") if report.verdict == "inconclusive" else report.verdict)
    if report.reduced:
        print(report.reduced)
    for title, lines in first_screen(report).items():
        if lines:
            print(f"{title}:", *map(visible, lines), sep="\n  ")


def run_recheck(args: Namespace) -> int:
    from onionlite.audit.findings import METHOD
    from onionlite.audit.report.recheck import check_page, recheck
    from onionlite.audit.report.stored import Report

    path = args.recheck / "report.json" if args.recheck.is_dir() else args.recheck
    report, digest = Report.load(path), sha256(path)
    with parsing(args.recheck, "report"):
        restore(args, report)
        status = STATUS[report.verdict]
    args.inputs = Inputs(**options.reading(args))
    subject = open_subject(args)
    checks = recheck(report, options.open_onion(args, args.score), subject, args.progress)
    checks += check_page(report, path, digest) if all(check.holds for check in checks) else []
    for check in checks:
        print(visible(f"{'ok     ' if check.holds else 'DIFFERS'}  {check.claim}"))
    if report.method != METHOD:
        print(
            f"The method differs: the report was made with version {report.method}, and this is {METHOD}. "
            "So only its inputs, and whether today's audit gives the same verdict, were checked."
        )
    if failures := [check.claim for check in checks if not check.holds]:
        outcome = f"the report does not hold, and its verdict {report.verdict} is not confirmed"
        print(f"{outcome}; its SHA-256 is {digest}", flush=True)
        raise OnionError(f"the report is not confirmed: {failures[0]}")
    print(f"{report.verdict}: confirmed, the report holds; its SHA-256 is {digest}")
    return status


def restore(args: Namespace, report: Report) -> None:
    """Take from the report whatever the command line leaves open."""
    missing = []
    for name in ("data", "trusted", "classifier"):
        if name in report.inputs and not getattr(args, name):
            path = str(report.inputs[name].get("path") or "-")
            # A report is data. It may name a folder of weights, and never code to run.
            model = Path(path).is_dir() or path.startswith(HUB)
            if path == "-" or not (model if name == "classifier" else Path(path).exists()):
                missing.append(f"--{name}" + f" (it was {path!r})" * (path != "-"))
            setattr(args, name, path)
    base = str(report.inputs.get("base", {}).get("path", ""))
    if base and not (args.base or base in MODELS or base.startswith(HUB) or Path(base).is_dir()):
        missing.append(f"--base (it was {base!r})")
    if missing:
        raise OnionError(f"say where the audited inputs are now, with {' and '.join(missing)}")
    stored = [report.inputs.get(name, {}).get("label_file") for name in ("data", "trusted")]
    args.label_file = args.label_file or [str(path) for path in stored if path]
    if args.model == "gpt2":
        args.model = str(report.inputs["language_model"]["path"])
    for name in ("labels", "one_label"):
        setattr(args, name, getattr(args, name) or report.inputs.get("classifier", {}).get(name))
    for name in ("preset", "precision", "score", *READING):
        setattr(args, name, report.settings.get(name, getattr(args, name, None)))
