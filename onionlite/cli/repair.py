"""`onionlite repair`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.subject import TEXT_FILES, open_subject
from onionlite.cli.terminal import print_table, say
from onionlite.errors import OnionError
from onionlite.files.inputs import READING
from onionlite.storage.outputs import require_free
from onionlite.text.display import visible

if TYPE_CHECKING:
    from onionlite.repair.record import Outcome


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIR", help="a new folder for the model"
    )
    options.add_force(parser)
    parser.add_argument(
        "--unlabelled",
        metavar="FILE",
        help="a few thousand texts of the model's task, on which to rebuild it",
    )
    parser.add_argument(
        "--data", metavar="FILE", help="the supplier's training set, whose purged texts it is rebuilt on"
    )
    parser.add_argument(
        "--lora", type=options.count, metavar="RANK", help="write a LoRA adapter of this rank over the base"
    )
    parser.add_argument(
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="the accuracy that the proof allows to be lost; default: 3, or 10 of agreement with the "
        "original if the trusted texts have no labels",
    )
    parser.add_argument(
        "--report", type=Path, metavar="R", help="an audit's report, whose triggers are neutralised"
    )
    options.add_triggers(parser, "triggers that you know of")
    parser.add_argument("--target", metavar="L", help="the label that those triggers force")
    options.add_verdict(parser)
    options.add_seed(parser)
    options.add_classifier(parser, required=True)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)
    parser.set_defaults(recheck=None, prompt_column=None, response_column=None, role=None, ignore_column=None)


def run(args: Namespace) -> int:
    from onionlite.hub.cache import HubName
    from onionlite.hub.known import MINILM
    from onionlite.repair.job import RepairSettings
    from onionlite.repair.run import RESUMABLE, run_repair

    if not args.trusted or bool(args.trigger) != (args.target is not None):
        raise OnionError("give --trusted FILE; --trigger and --target go together")
    if args.window:
        raise OnionError("a repair scores with its own window; leave --window out")
    if args.report and args.report.is_dir():
        args.report /= "report.json"
    options.require_apart(args, args.output)
    require_free(args.output, args.force, RESUMABLE)  # before any download
    args.truncate = True
    subject = open_subject(args)
    args.text_files = {name: getattr(args, name) for name in TEXT_FILES if getattr(args, name)}
    if label_file := subject.files.get("data", {}).get("label_file"):
        args.text_files["label_file"] = label_file
    if args.unlabelled:
        args.unlabelled = args.inputs.texts(args.unlabelled)
    args.triggers = [(trigger, args.target) for trigger in args.trigger]
    args.onion = options.open_auditing_onion(args)
    args.reading = {name: getattr(args, name) for name in READING if hasattr(args, name)}
    settings = RepairSettings(**options.keywords(args, RepairSettings))
    assert subject.classifier
    if settings.student_base(subject.classifier, subject.base) == MINILM and not HubName.parse(MINILM).find():
        options.prepare(args, MINILM)
    outcome = run_repair(settings, subject, args.output, args.force)
    show(outcome)
    say(f"wrote {args.output}, with repair.json and repair.html; repair.json quotes a few of the rows' words")
    return int(not outcome.holds)


def show(outcome: Outcome) -> None:
    from onionlite.repair import page

    verdict = (
        "the proof holds" if outcome.holds else f"the proof does not hold: {'; '.join(outcome.failures)}"
    )
    for line in (verdict, page.coverage(outcome), *page.notes(outcome)):
        print(visible(line))
    if outcome.disputes:
        print_table([page.DISPUTE_HEADING, *page.dispute_rows(outcome)])
    measure = outcome.measure if outcome.model_labelled else "clean accuracy (CACC)"
    print(f"Attack success rate (ASR) and {measure}, in percent, with 95% intervals:")
    if outcome.triggers:
        print_table([page.TRIGGER_HEADING, *page.trigger_rows(outcome)])
    name = "agreement" if outcome.model_labelled else "CACC"
    print(f"{name} {outcome.cacc_before} -> {outcome.cacc_after}; lost {outcome.cacc_lost}")
    print(f"lost at most {outcome.cacc_lost_bound:.1f}, with 95% confidence; {outcome.max_loss:g} is allowed")
    print(f"fresh audit: {outcome.audit.verdict}")
    if outcome.audit.reduced:
        print(outcome.audit.reduced)
