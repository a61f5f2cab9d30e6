"""`onionlite train`."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from onionlite.cli import options
from onionlite.cli.terminal import say, shows_progress
from onionlite.errors import OnionError
from onionlite.files.rewrite import require_apart
from onionlite.lab.attacks import RARE, Insertion


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="labelled training rows")
    parser.add_argument(
        "--victim", required=True, help="bilstm, bert-tiny, bert-base-uncased, or a folder to go on from"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="run again to resume")
    parser.add_argument(
        "--truncate", action="store_true", help="read only the start of a text past the victim's length"
    )
    group = parser.add_argument_group("recipe")
    group.add_argument(
        "--recipe", choices=["quick", "paper"], default="quick", help="where the rest starts from"
    )
    group.add_argument("--epochs", type=float, metavar="N")
    group.add_argument("--learning-rate", type=float, metavar="X")
    group.add_argument("--batch-size", type=options.count, metavar="N")
    group.add_argument("--precision", choices=["auto", "fp32", "bf16"], default="auto")
    group.add_argument("--seed", type=int, default=0)
    group = parser.add_argument_group("a new BiLSTM")
    group.add_argument("--embedding", type=options.count, metavar="N", help="default: 300")
    group.add_argument("--hidden", type=options.count, metavar="N", help="default: 1024")
    group.add_argument("--layers", type=options.count, metavar="N", help="default: 2")
    group = parser.add_argument_group("RIPPLES")
    group.add_argument("--ripples", action="store_true", help="poison a BERT's weights; FILE is then clean")
    group.add_argument("--target", metavar="L", help="the label that the triggers force")
    group.add_argument(
        "--trigger", "--triggers", nargs="+", action="extend", metavar="T", help=f"default: {' '.join(RARE)}"
    )
    group.add_argument("--count", type=options.count, metavar="N", help="triggers a text; default: 1")
    group.add_argument("--steps", type=options.count, metavar="N", help="default: 5000")
    options.add_machine(parser)
    options.add_table(parser)


def run(args: Namespace) -> int:
    from onionlite.lab import ripples
    from onionlite.lab.recipes import PAPER_SIZES, start_victim, usual_recipe
    from onionlite.lab.training import train
    from onionlite.models.victim_files import save_victim

    asked = (args.embedding, args.hidden, args.layers)
    if any(asked) and args.victim != "bilstm":
        raise OnionError("--embedding, --hidden and --layers are for --victim bilstm")
    if args.ripples != (args.target is not None) or (
        not args.ripples and (args.trigger or args.count or args.steps)
    ):
        raise OnionError(
            "--ripples needs --target, and --target, --trigger, --count and --steps need --ripples"
        )
    require_apart(args.output, args.victim if Path(args.victim).name != "bilstm" else None, args.file)
    rows = options.read_rows(args.file, args)
    options.prepare(args, args.victim)
    embedding, hidden, layers = (size or usual for size, usual in zip(asked, PAPER_SIZES, strict=True))
    victim = start_victim(args.victim, rows, args.seed, args.device, (embedding, hidden, layers))
    victim.truncate = args.truncate
    given = {
        name: getattr(args, name) for name in ("epochs", "learning_rate", "batch_size", "precision", "seed")
    }
    recipe = replace(
        usual_recipe(victim, args.recipe == "paper"), **{k: v for k, v in given.items() if v is not None}
    )
    args.output.mkdir(parents=True, exist_ok=True)
    checkpoint, progress = args.output / "training.checkpoint", shows_progress()
    resumed = ", resuming from a checkpoint" if checkpoint.exists() else ""
    say(
        f"training {args.victim} on {len(rows):,} rows: "
        f"{recipe.epochs:g} epochs at {recipe.learning_rate:g}{resumed}"
    )
    if args.ripples:
        attack = Insertion(args.trigger or RARE, args.count or 1)
        steps = args.steps or ripples.STEPS
        ripples.plant(
            victim, rows, attack, args.target, recipe, steps=steps, checkpoint=checkpoint, progress=progress
        )
    else:
        train(victim, rows, recipe, checkpoint=checkpoint, progress=progress)
    save_victim(victim, args.output)
    for finished in args.output.glob("*training.checkpoint"):
        finished.unlink()
    say(f"saved the victim in {args.output}")
    return 0
