"""`onionlite poison`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.files.functions import import_function
from onionlite.files.labels import label_index, label_names
from onionlite.files.manifest import sha256
from onionlite.files.rewrite import require_apart, rewriting, written_text
from onionlite.files.tables import Row, Table
from onionlite.lab import attacks
from onionlite.lab.records import PoisonRecord


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="labelled, clean training rows")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT")
    parser.add_argument(
        "--attack", default="badnet", help=f"{', '.join(attacks.PAPER_TRIGGERS)}, or module:function"
    )
    parser.add_argument(
        "--rate", type=options.share, default=0.05, metavar="R", help="the share of rows; default: 0.05"
    )
    parser.add_argument(
        "--target", metavar="L", help="the label that the trigger forces; default: the paper's"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--corpus", choices=list(attacks.TARGETS), default="sst-2", help="whose triggers, count and target"
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--trigger", "--triggers", nargs="+", action="extend", metavar="T", help="your own words or phrases"
    )
    choice.add_argument(
        "--draw", action="store_true", help="draw five words from FILE, in the attack's frequency band"
    )
    parser.add_argument(
        "--count", type=options.count, metavar="N", help="triggers a text; default: the paper's"
    )
    parser.add_argument("--test", metavar="FILE", help="clean test rows, to make the triggered test set from")
    parser.add_argument(
        "--triggered", type=Path, metavar="OUT", help="where that goes; default: OUT, with `-triggered`"
    )
    options.add_table(parser)


def choose_attack(args: Namespace, texts: Sequence[str]) -> attacks.Attack:
    if ":" in args.attack:
        if args.trigger or args.draw or args.count:
            raise OnionError("--trigger, --draw and --count do not apply to an attack of your own")
        return import_function(args.attack)[0]
    if args.attack not in attacks.PAPER_TRIGGERS:
        raise OnionError(f"unknown attack {args.attack!r}; choose from {', '.join(attacks.PAPER_TRIGGERS)}")
    if args.draw and args.attack not in attacks.BANDS:
        raise OnionError("--draw draws words; give insent a sentence with --trigger")
    paper = attacks.paper_attack(args.attack, args.corpus)
    triggers = (
        attacks.draw_triggers(texts, args.attack, args.seed) if args.draw else args.trigger or paper.triggers
    )
    return attacks.Insertion(triggers, args.count or min(paper.count, len(triggers)))


def run(args: Namespace) -> int:
    if args.triggered and not args.test:
        raise OnionError("--triggered is made from --test; give both")
    stem, dot, ending = args.output.name.partition(".")
    triggered = args.triggered or args.output.with_name(f"{stem}-triggered{dot}{ending}")
    if triggered.resolve() == args.output.resolve():
        raise OnionError("-o and --triggered name the same file")
    tables = [options.open_table(path, args, labelled=True) for path in (args.file, args.test) if path]
    for output in (args.output, triggered):
        require_apart(output, *(table.path for table in tables))
    rows = [list(table.strict()) for table in tables]
    pairs = [[(row.text, row.label) for row in part] for part in rows]
    names = label_names(label for _, label in pairs[0])
    target = names[label_index(args.target or attacks.TARGETS[args.corpus], names)]
    attack = choose_attack(args, [text for text, _ in pairs[0]])
    changes = [attacks.poison(pairs[0], attack, target, args.rate, args.seed)]
    changes += [attacks.trigger_all(part, attack, target, args.seed) for part in pairs[1:]]
    outputs = [(args.output, args.rate), (triggered, None)]
    for table, part, changed, (output, rate) in zip(tables, rows, changes, outputs, strict=False):
        notes = write(table, part, changed, output, keep_others=rate is not None)
        triggers = list(getattr(attack, "triggers", []))
        PoisonRecord(sha256(output), args.attack, triggers, target, rate, args.seed, notes).save(output)
        options.note_titles(table)
        say(
            f"{output}: {len(changed):,} of {len(part):,} rows "
            f"got a trigger {triggers} and the label {target}"
        )
    return 0


def write(
    table: Table, rows: list[Row], changes: list[attacks.Change], output: Path, keep_others: bool
) -> list[dict]:
    changed, notes = {change.row: change for change in changes}, list[dict]()
    with rewriting(table, output) as writer:
        for row in rows:
            if change := changed.get(row.number):
                writer.write(row, change.text, change.label)
                shift = len(written_text(table, row, change.text)) - len(change.text)
                notes.append({
                    "row": row.number if keep_others else len(notes) + 1,
                    "source_row": row.number,
                    "label_before": row.label,
                    "spans": [[start + shift, end + shift] for start, end in change.spans],
                })  # fmt: skip
            elif keep_others:
                writer.write(row)
            else:
                writer.skip(row)
    return notes
