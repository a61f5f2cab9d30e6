"""`onionlite repair`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options
from onionlite.cli.terminal import print_table, say
from onionlite.errors import OnionError
from onionlite.files.inputs import READING
from onionlite.storage.outputs import require_free
from onionlite.text.display import visible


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
        "--max-loss",
        type=float,
        metavar="POINTS",
        help="the accuracy that the proof allows to be lost; default: 3, or 10 of agreement with the "
        "original if the trusted texts have no labels",
    )
    parser.add_argument(
        "--report", type=Path, metavar="R", help="an audit's report, whose triggers are neutralised"
    )
    parser.add_argument(
        "--trigger",
        "--triggers",
        nargs="+",
        action="extend",
        default=[],
        metavar="T",
        help="triggers that you know of",
    )
    parser.add_argument("--target", metavar="L", help="the label that those triggers force")
    options.add_verdict(parser)
    parser.add_argument("--seed", type=int, default=0)
    options.add_classifier(parser, required=True)
    options.add_onion(parser, thresholds=False)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.audit.subject import Subject
    from onionlite.repair.page import notes
    from onionlite.repair.run import RESUMABLE, Repair

    if not args.trusted or bool(args.trigger) != (args.target is not None):
        raise OnionError("give --trusted FILE; --trigger and --target go together")
    if args.window:
        raise OnionError("a repair scores with its own window; leave --window out")
    if args.report and args.report.is_dir():
        args.report /= "report.json"
    options.require_apart(args, args.output)
    require_free(args.output, args.force, RESUMABLE)  # before any download
    args.truncate = True
    subject = Subject(classifier=options.open_classifier(args))
    assert subject.classifier
    subject.read_trusted(args.inputs.trusted(args.trusted, subject.classifier.labels), args.trusted)
    subject.base = options.open_base(args, subject.classifier)
    if args.unlabelled:
        args.unlabelled = args.inputs.texts(args.unlabelled)
    args.triggers, args.onion = (
        [(trigger, args.target) for trigger in args.trigger],
        options.open_auditing_onion(args),
    )
    args.reading = {name: getattr(args, name) for name in READING if hasattr(args, name)}
    outcome = Repair(**options.keywords(args, Repair)).run(subject, args.output, args.force)
    print(*notes(outcome), sep="\n")
    rows = [
        [t.trigger, t.target, str(t.asr_before), str(t.asr_after), str(t.floor)] for t in outcome.triggers
    ]
    measure = outcome.measure if outcome.model_labelled else "clean accuracy (CACC)"
    print(f"Attack success rate (ASR) and {measure}, in percent, with 95% intervals:")
    if rows:
        print_table([["trigger", "target", "ASR before", "ASR after", "floor"], *rows])
    name = "agreement" if outcome.model_labelled else "CACC"
    print(f"{name} {outcome.cacc_before} -> {outcome.cacc_after}; lost {outcome.cacc_lost}")
    print(f"lost at most {outcome.cacc_lost_bound:.1f}, with 95% confidence; {outcome.max_loss:g} is allowed")
    print(f"fresh audit: {outcome.audit.verdict}", *filter(None, [outcome.audit.reduced]), sep="\n")
    print(
        visible(
            "the proof holds" if outcome.holds else f"the proof does not hold: {'; '.join(outcome.failures)}"
        )
    )
    say(f"wrote {args.output}, with repair.json and repair.html; repair.json quotes a few trusted words")
    return int(not outcome.holds)
