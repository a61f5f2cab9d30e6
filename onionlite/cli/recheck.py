"""`onionlite audit --recheck`, of an audit's report or of a repair's record."""

from __future__ import annotations

from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite import __version__
from onionlite.cli import options
from onionlite.cli.subject import TEXT_FILES, open_subject
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.files.inputs import READING, Inputs
from onionlite.files.places import places
from onionlite.hub.manifest import HUB, MODELS, sha256
from onionlite.storage.documents import parsing, read_json
from onionlite.storage.ledger import note_input
from onionlite.storage.outputs import new_folder
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.audit.report.recheck import Check
    from onionlite.audit.report.stored import Report

STATUS = {"nothing-found": 0, "backdoor-found": 1, "inconclusive": 2}
NOT_VERIFIABLE = "The date, the versions, the command and the inputs' paths are its author's own record."
WITHOUT_TEXTS = (
    "its results were verified, except the counts of flagged texts, for which --unlabelled or --data must "
    "name the texts that the repair was given"
)


def run_recheck(args: Namespace) -> int:
    path = args.recheck
    if path.is_dir():
        path /= "repair.json" if (path / "repair.json").exists() else "report.json"
    note_input(path)
    is_repair = read_json(path).get("format") == "onionlite-repair"
    return _repair(args, path) if is_repair else _report(args, path)


def _report(args: Namespace, path: Path) -> int:
    from onionlite.audit.findings import METHOD
    from onionlite.audit.report.page import render
    from onionlite.audit.report.recheck import check_page, recheck
    from onionlite.audit.report.stored import Report

    report = Report.load(path)
    digest = sha256(path)
    with parsing(args.recheck, "report"):
        restore(args, report)
        status = STATUS[report.verdict]
        merged_over = report.inputs.get("adapter_base", {}).get("path")
    options.require_apart(args, args.output)
    with new_folder(args.output, args.force) if args.output else nullcontext() as folder:
        subject = open_subject(args, merged_over and str(merged_over))
        result = recheck(report, options.open_onion(args, args.score), subject, args.progress)
        if result.again is None:
            _show(result.checks, "", "report", report.verdict, digest)
        elif folder:
            as_run(result.again, args).save(folder.path)
            say(f"wrote today's report in {args.output}")
    checks = result.checks
    if report.method != METHOD:
        older = (
            f"The method differs: the report was made with version {report.method}, and this is {METHOD}. "
            "To read today's findings, add -o DIR."
        )
        _show(checks, older, "report", report.verdict, digest)
        outcome = "only the hashes and the verdict were checked, and the findings and the page were not"
    else:
        page = check_page(path, lambda: render(report, digest))
        _show(checks + page, NOT_VERIFIABLE, "report", report.verdict, digest)
        outcome = _how_far(report, path, "report")
    print(f"{report.verdict}: {outcome}; its SHA-256 is {digest}")
    return status


def as_run(report: Report, args: Namespace) -> Report:
    """With the command, and the options that a recheck needs to read the inputs alike."""
    reading = {name: getattr(args, name) for name in READING}
    return replace(report, command=["onionlite", *args.typed], settings=report.settings | reading)


def _how_far(report: Report, path: Path, kind: str) -> str:
    """What may be said once every check has passed."""
    page = path.with_suffix(".html")
    if report.versions["onionlite"] != __version__:
        return (
            f"its results were verified, but not its claim to be from release {report.versions['onionlite']}"
        )
    if not page.is_file():
        return f"the fields of {path.name} were verified, and no page was, since there is no {page.name}"
    return f"confirmed, the {kind} holds"


def _repair(args: Namespace, path: Path) -> int:
    from onionlite.repair.page import coverage
    from onionlite.repair.recheck import ProofCheck, is_current
    from onionlite.repair.record import Outcome

    if args.output:
        raise OnionError("-o writes today's report of an audit, and this is the record of a repair")
    outcome = Outcome.load(path)
    args.classifier = args.classifier or str(path.parent)
    with parsing(path, "repair record"):
        if not (args.original or _is_model(outcome.original)):
            raise OnionError(
                f"say where the original model is now, with --original (it was {outcome.original!r})"
            )
        are_labels_named = bool(args.label_file)
        restore(args, outcome.audit)
        _restore_text_files(args, outcome.text_files, are_labels_named)
    args.truncate = True
    subject = open_subject(args, outcome.audit.inputs.get("adapter_base", {}).get("path"))
    unlabelled = args.inputs.texts(args.unlabelled) if args.unlabelled else None
    args.classifier = args.original or outcome.original
    original = options.open_classifier(args, False, outcome.original_base)
    check = ProofCheck(outcome, original, subject, unlabelled)
    checks = check.run(path, options.open_onion(args, args.score), args.progress)
    if not is_current(outcome):
        _show(checks, "", "record", "unchecked", sha256(path))
        raise OnionError("the record was made with an earlier method, so only its hashes were checked")
    terms = [
        f"The original: {outcome.original}.",
        coverage(outcome),
        f"Triggers tried: {', '.join(t.trigger for t in outcome.triggers) or 'none'}.",
        f"Accepted phrases: {', '.join(outcome.audit.settings['accept']) or 'none'}.",
        f"Allowed loss: {outcome.max_loss:g} points.",
        outcome.audit.reduced or "",
    ]
    verdict = "repaired" if outcome.holds else "not repaired"
    digest = sha256(path)
    _show(checks, visible(" ".join(terms).strip()), "record", verdict, digest)
    how_far = WITHOUT_TEXTS if check.lacks_texts else _how_far(outcome.audit, path, "record")
    print(f"{verdict}: {how_far}; its SHA-256 is {digest}")
    return int(not outcome.holds)


def _restore_text_files(args: Namespace, recorded: dict[str, str], are_labels_named: bool) -> None:
    """A second reviewer may not have a repair's further texts, and can check the rest without them."""
    paths = {name: getattr(args, name) or recorded.get(name) for name in TEXT_FILES}
    if not all(_is_there(str(paths[name])) for name in TEXT_FILES if name in recorded):
        return
    vars(args).update(paths)
    if "label_file" in recorded and not are_labels_named:  # the data is read before the trusted rows
        args.label_file = [recorded["label_file"], *args.label_file]
        args.inputs = Inputs(**options.reading(args))


def _is_there(table: str) -> bool:
    return table != "-" and any(place.exists() for place in places(Path(table)))


def _show(checks: list[Check], caveat: str, kind: str, verdict: str, digest: str) -> None:
    """Print the checks, and raise if one fails."""
    for check in checks:
        print(visible(f"{'ok     ' if check.holds else 'DIFFERS'}  {check.claim}"))
    if caveat:
        print(caveat)
    if failures := [check.claim for check in checks if not check.holds]:
        outcome = f"the {kind} does not hold, and its verdict {verdict} is not confirmed"
        print(f"{outcome}; its SHA-256 is {digest}", flush=True)
        raise OnionError(f"the {kind} is not confirmed: {failures[0]}")


def _is_model(name: str) -> bool:
    """A report is data. It may name a folder of weights, and never code to run."""
    return name.startswith(HUB) or (bool(name) and Path(name).is_dir())


def restore(args: Namespace, report: Report) -> None:
    """Take from the report whatever the command line leaves open."""
    missing = []
    for name in ("data", "trusted", "classifier"):
        if name in report.inputs and not getattr(args, name):
            path = str(report.inputs[name].get("path") or "-")
            if not (_is_model(path) if name == "classifier" else _is_there(path)):
                missing.append(f"--{name}" if path == "-" else f"--{name} (it was {path!r})")
            setattr(args, name, path)
    base = str(report.inputs.get("base", {}).get("path", ""))
    if base and not (args.base or base in MODELS or _is_model(base)):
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
    args.inputs = Inputs(**options.reading(args))
