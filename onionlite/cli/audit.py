"""`onionlite audit`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import say, shows_progress
from onionlite.errors import OnionError
from onionlite.files.documents import require_apart
from onionlite.files.inputs import Inputs
from onionlite.files.manifest import HUB, sha256
from onionlite.files.rewrite import rewriting
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report import Report

STATUS = {"nothing-found": 0, "backdoor-found": 1, "inconclusive": 2}
READING = (
    "text_column",
    "label_column",
    "encoding",
    "input_format",
    "header",
    "max_text",
    "max_line",
    "truncate",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", metavar="FILE", help="a labelled training set to audit")
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="for report.html and report.json")
    parser.add_argument(
        "--purged", type=Path, metavar="OUT", help="write the data without the findings' rows"
    )
    parser.add_argument(
        "--candidate",
        "--candidates",
        nargs="+",
        action="extend",
        metavar="T",
        help="words or phrases to try as well",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--recheck", type=Path, metavar="REPORT",
        help="check a report.json again; name any input that has moved with its usual option",
    )  # fmt: skip
    options.add_classifier(parser)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.audit.run import audit_data, audit_model

    if args.recheck:
        return run_recheck(args)
    if not (args.data or args.classifier) or bool(args.classifier) != bool(args.trusted) or not args.output:
        raise OnionError("give --data FILE, or --classifier DIR with --trusted FILE, or both; and -o DIR")
    if args.window:
        raise OnionError("an audit's limits hold for its own window only; leave --window out")
    if args.purged and args.data in (None, "-"):
        raise OnionError("--purged needs --data, as a file")
    paths = {
        name: args.inputs.table(path).path for name in ("data", "trusted") if (path := getattr(args, name))
    }
    for output in (args.purged, args.output / "report.json"):
        require_apart(output or args.output, *paths.values())
    args.output.mkdir(parents=True, exist_ok=True)
    rows = {name: args.inputs.rows(getattr(args, name)) for name in paths}
    classifier = options.open_classifier(args) if args.classifier else None
    onion = options.open_onion(args)
    common = {"candidates": args.candidate or (), "seed": args.seed, "progress": shows_progress()}
    if classifier and not args.data:
        report = audit_model(classifier, rows["trusted"], onion, **common)
    else:
        report = audit_data(rows["data"], onion, classifier=classifier, trusted=rows.get("trusted"), **common)
    for name, path in paths.items():
        report.inputs[name] |= {
            "path": getattr(args, name),
            "sha256": sha256(path) if path.is_file() else None,
        }
    reading = {name: getattr(args, name) for name in READING}
    report = replace(report, command=["onionlite", *args.typed], settings=report.settings | reading)
    report.save(args.output)
    show(report)
    say(f"wrote {args.output / 'report.html'} and report.json")
    if args.purged and report.verdict != "inconclusive":
        table, gone = args.inputs.table(args.data), set(report.rows)
        with rewriting(table, args.purged) as writer:
            for row in table.strict():
                (writer.skip if row.number in gone else writer.write)(row)
        say(f"wrote {args.purged}, without {len(gone):,} rows")
    return STATUS[report.verdict]


def show(report: Report) -> None:
    print(report.verdict)
    for finding in report.findings:
        facts = [f"{len(finding.rows):,} rows"] if finding.rows else []
        if tried := finding.on_model:
            facts.append(
                f"flips {tried.flip_rate:.0%} of trusted rows, controls {tried.control_flip_rate:.0%}"
            )
        print(visible(f"  {finding.trigger} -> {finding.target}: {'; '.join(facts)}"))
    if not report.findings:
        print("Not examined:", *map(visible, report.not_examined), sep="\n  ")


def run_recheck(args: Namespace) -> int:
    from onionlite.audit.recheck import recheck
    from onionlite.audit.report import Report

    report = Report.load(args.recheck / "report.json" if args.recheck.is_dir() else args.recheck)
    try:
        restore(args, report)
        status = STATUS[report.verdict]
    except (AttributeError, KeyError, TypeError) as error:
        raise OnionError(f"{args.recheck} is a damaged report ({error})") from error
    args.inputs = Inputs(**options.reading(args))
    data, trusted = (args.inputs.rows(path) if path else None for path in (args.data, args.trusted))
    classifier = options.open_classifier(args, fetch=False) if args.classifier else None
    checks = recheck(report, options.open_onion(args), data, classifier, trusted)
    for check in checks:
        print(visible(f"{'ok     ' if check.holds else 'DIFFERS'}  {check.claim}"))
    if failures := [check.claim for check in checks if not check.holds]:
        raise OnionError(f"the report is not confirmed: it does not hold that {failures[0]}")
    print(
        f"{report.verdict}: confirmed"
        if report.findings
        else f"{report.verdict}: the inputs match; repeat the audit to search again"
    )
    return status


def restore(args: Namespace, report: Report) -> None:
    """Take from the report whatever the command line leaves open."""
    for name in ("data", "trusted", "classifier"):
        if name in report.inputs and not getattr(args, name):
            path = report.inputs[name].get("path")
            # A report is data. It may name a folder of weights, and never code to run.
            if (
                not path
                or path == "-"
                or (name == "classifier" and not (Path(path).is_dir() or path.startswith(HUB)))
            ):
                raise OnionError(
                    f"say where the audited {name} is, with --{name}"
                    + f"; the report has {path}" * bool(path)
                )
            setattr(args, name, str(path))
    if args.model == "gpt2":
        args.model = str(report.inputs["language_model"]["path"])
    for name in ("labels", "one_label"):
        setattr(args, name, getattr(args, name) or report.inputs.get("classifier", {}).get(name))
    for name in ("preset", "precision", *READING):
        setattr(args, name, report.settings.get(name, getattr(args, name)))
