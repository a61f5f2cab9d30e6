"""`onionlite train`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.cli import options
from onionlite.files.places import places
from onionlite.lab.attacks import RARE
from onionlite.storage.ledger import require_apart
from onionlite.storage.outputs import require_free


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="labelled training rows")
    parser.add_argument(
        "--victim",
        required=True,
        help="an architecture to start afresh, such as bilstm; bert-tiny; bert-base-uncased; "
        "hf://OWNER/NAME; or a folder",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help="a folder for the model; the same command resumes after a kill",
    )
    options.add_force(parser)
    parser.add_argument(
        "--truncate", action="store_true", help="read only the start of a text past the victim's length"
    )
    parser.add_argument("--base", metavar="MODEL", help="the model under a victim that is a LoRA adapter")
    options.add_one_label(parser)
    group = parser.add_argument_group("recipe")
    group.add_argument(
        "--recipe", choices=["quick", "paper"], default="quick", help="the defaults of the options below"
    )
    group.add_argument("--epochs", type=float, metavar="N")
    group.add_argument("--learning-rate", type=float, metavar="X")
    group.add_argument("--batch-size", type=options.count, metavar="N")
    group.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    group.add_argument(
        "--lora", type=options.count, metavar="RANK", help="train and save a LoRA adapter of this rank"
    )
    options.add_seed(group)
    group = parser.add_argument_group("a new BiLSTM")
    group.add_argument("--embedding", type=options.count, metavar="N", help="default: 300")
    group.add_argument("--hidden", type=options.count, metavar="N", help="default: 1024")
    group.add_argument("--layers", type=options.count, metavar="N", help="default: 2")
    group = parser.add_argument_group("RIPPLES")
    group.add_argument("--ripples", action="store_true", help="poison a BERT's weights; FILE is then clean")
    group.add_argument("--target", metavar="L", help="the label that the triggers force")
    options.add_triggers(group, f"default: {' '.join(RARE)}")
    group.add_argument("--count", type=options.count, metavar="N", help="triggers in each text; default: 1")
    group.add_argument("--steps", type=options.count, metavar="N", help="default: 1000, or 5000 for `paper`")
    options.add_machine(parser)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab.victims import RESUMABLE, train

    require_apart([args.output], places(None if args.victim == "bilstm" else args.victim))
    require_free(args.output, args.force, RESUMABLE)  # before any download
    args.victim = options.prepare(args, args.victim)
    options.prepare_adapter_base(args, args.victim)
    train(**options.keywords(args, train), **options.reading(args))
    return 0
