"""`onionlite audit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError, log
from onionlite.files.documents import require_apart
from onionlite.files.inputs import Inputs, find
from onionlite.files.locks import locked
from onionlite.files.manifest import HUB, MODELS, sha256
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report import Report
    from onionlite.audit.subject import Subject
    from onionlite.files.tables import Table

STATUS = {"nothing-found": 0, "backdoor-found": 1, "inconclusive": 2}
READING = (
    "text_column",
    "label_column",
    "prompt_column",
    "response_column",
    "encoding",
    "input_format",
    "header",
    "max_text",
    "max_line",
    "truncate",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="FILE", help="a training set: labelled texts, or prompts and responses"
    )
    for part in ("prompt", "response"):
        parser.add_argument(f"--{part}-column", metavar="C", help="a name, or a number from 1")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for report.html and report.json")
    parser.add_argument(
        "--purged",
        type=Path,
        metavar="OUT",
        help="write the data without the rows of the findings and the open leads",
    )
    parser.add_argument(
        "--candidate",
        "--candidates",
        nargs="+",
        action="extend",
        metavar="T",
        help="words or phrases to try as well",
    )
    options.add_verdict(parser)
    parser.add_argument("--seed", type=int, default=0, help="for the search; another may name other words")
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
    for output in filter(None, [args.purged, args.output / "report.json"]):
        require_apart(output, *(find(path) for path in (args.data, args.trusted) if path))
    subject, onion = open_subject(args), options.open_onion(args)  # before the lock makes the folder
    with locked(args.output / "report.json"):
        if (earlier := args.output / "report.json").exists():
            log.warning(f"{earlier} will be replaced when this audit ends; give another -o to keep it")
        report = subject.audit(
            onion, candidates=args.candidate or (), accept=args.accept, seed=args.seed,
            false_alarms=args.false_alarms, progress=args.progress, journal=args.output / "search.partial",
        )  # fmt: skip
        reading = {name: getattr(args, name) for name in READING}
        report = replace(report, command=["onionlite", *args.typed], settings=report.settings | reading)
        digest = report.save(args.output)
    show(report)
    say(f"wrote {args.output / 'report.html'} and report.json")
    if args.purged:
        from onionlite.audit.subject import purge

        purge(report, open_table(args, "data"), args.purged)
    print(f"report.json has the SHA-256 {digest}")
    return STATUS[report.verdict]


def open_table(args: Namespace, name: str, version: int = 3) -> Table:
    from onionlite.files.dialogues import Dialogues

    table: Table = args.inputs.table(getattr(args, name), labelled=True)
    if name == "data" and version >= 3:
        return Dialogues(table.path, table.options, args.prompt_column, args.response_column)
    return table


def open_subject(args: Namespace, version: int = 3) -> Subject:
    from onionlite.audit.subject import Subject

    subject = Subject()
    for name in (name for name in ("data", "trusted") if getattr(args, name)):
        subject.read(name, open_table(args, name, version), getattr(args, name), version)
    subject.classifier = options.open_classifier(args, fetch=not args.recheck) if args.classifier else None
    subject.base = args.base and options.prepare(args, args.base)
    return subject


def show(report: Report) -> None:
    from onionlite.audit.page import counts

    print(report.verdict)
    for mark, group in (("", report.findings), ("open lead: ", report.leads)):
        for finding in group:
            print(
                visible(f"  {mark}{finding.trigger or '(no trigger)'} -> {finding.target}: {counts(finding)}")
            )
    if base := report.inputs.get("base"):
        print(visible(f"Base: {base['path']}"))
    if report.error_rate:
        print("Error rate:", *report.error_rate, sep="\n  ")
    if not report.findings:
        print("Not examined:", *map(visible, report.not_examined), sep="\n  ")
    print("Next:", *report.next_steps, sep="\n  ")


def run_recheck(args: Namespace) -> int:
    from onionlite.audit.report import Report
    from onionlite.audit.subject import check_page, recheck

    path = args.recheck / "report.json" if args.recheck.is_dir() else args.recheck
    report, digest = Report.load(path), sha256(path)
    try:
        restore(args, report)
        status = STATUS[report.verdict]
    except (AttributeError, KeyError, TypeError) as error:
        raise OnionError(f"{args.recheck} is a damaged report ({error})") from error
    args.inputs = Inputs(**options.reading(args))
    subject = open_subject(args, report.version)
    checks = recheck(report, options.open_onion(args, args.score), subject, args.progress)
    checks += check_page(report, path, digest) if all(check.holds for check in checks) else []
    for check in checks:
        print(visible(f"{'ok     ' if check.holds else 'DIFFERS'}  {check.claim}"))
    if report.version < 3:
        print(
            f"This check is weaker, as the report has version {report.version}: "
            "it replays the findings, and does not audit again."
        )
    failures = [check.claim for check in checks if not check.holds]
    outcome = f"{report.verdict}: confirmed, the report holds"
    outcome = (
        f"the report does not hold, and its verdict {report.verdict} is not confirmed"
        if failures
        else outcome
    )
    print(f"{outcome}; its SHA-256 is {digest}", flush=True)
    if failures:
        raise OnionError(
            f"the report is not confirmed: {'it does not hold that ' * (report.version < 3)}{failures[0]}"
        )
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
