"""Options that several commands share, and what they open."""

from __future__ import annotations

import os
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.cli.terminal import say, shows_progress
from onionlite.defense.settings import PRECISIONS, PRESETS
from onionlite.errors import OnionError
from onionlite.files.limits import Limits
from onionlite.files.manifest import DATASETS, MODELS, PINNED, home
from onionlite.files.tables import Table, TableOptions

if TYPE_CHECKING:
    from onionlite.defense.classifier import Classifier
    from onionlite.defense.onion import Onion


def count(value: str) -> int:
    if not value.isdecimal() or not 0 < int(value) < 1 << 62:
        raise ArgumentTypeError(f"{value!r} is not a whole number above zero")
    return int(value)


def share(value: str) -> float:
    if not 0 <= float(value) <= 1:
        raise ArgumentTypeError(f"{value} is not a share from 0 to 1, such as 0.05")
    return float(value)


def window(value: str) -> int | str:
    return value if value == "all" else count(value)


def add_table(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables")
    group.add_argument("--text-column", metavar="C", help="a name, or a number from 1")
    group.add_argument("--label-column", metavar="C", help="a name, or a number from 1")
    group.add_argument("--encoding", default="utf-8", metavar="E", help="default: utf-8")
    group.add_argument(
        "--input-format", choices=["txt", "tsv", "csv", "jsonl"], help="default: by the file's ending"
    )
    group.add_argument(
        "--header", action=BooleanOptionalAction, help="whether the table has one; default: find out"
    )
    for what in ("word", "text", "line"):
        limit = getattr(Limits, what)
        group.add_argument(
            f"--max-{what}", type=count, default=limit, metavar="N", help=f"characters; default: {limit}"
        )


def add_machine(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("machine")
    group.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    group.add_argument("--threads", type=count, metavar="N", help="CPU threads; default: torch's choice")
    group.add_argument("--offline", action="store_true", help="never download")


def add_onion(parser: ArgumentParser, thresholds: bool = True) -> None:
    group = parser.add_argument_group("scoring")
    group.add_argument(
        "--model", default="gpt2", help="gpt2 (default), distilgpt2, gpt2-medium, gpt2-large or a folder"
    )
    group.add_argument("--preset", choices=list(PRESETS), help="default: the profile's, or else `default`")
    group.add_argument("--precision", choices=PRECISIONS, help="default: the preset's")
    group.add_argument(
        "--window", type=window, metavar="K", help="tokens rescored after a deletion, or `all`"
    )
    parser.set_defaults(threshold=None, profile=None)
    if thresholds:
        group.add_argument("--threshold", type=float, metavar="X", help="remove words that score above this")
        group.add_argument("--profile", type=Path, metavar="F", help="a threshold from `onionlite calibrate`")
    add_machine(parser)


def add_classifier(parser: ArgumentParser, required: bool = False, trusted: bool = True) -> None:
    group = parser.add_argument_group("classifier")
    group.add_argument(
        "--classifier", required=required, metavar="DIR", help="a victim's folder, or module:function"
    )
    group.add_argument("--labels", nargs="+", metavar="L", help="the names of its columns, in order")
    group.add_argument(
        "--truncate", action="store_true", help="let it read only the start of a text past its length"
    )
    if trusted:
        group.add_argument("--trusted", metavar="FILE", help="labelled rows that you know are clean")


def limits(args: Namespace) -> Limits:
    return Limits(args.max_word, args.max_text, args.max_line) if "max_word" in args else Limits()


def open_table(path: str, args: Namespace, labelled: bool = False) -> Table:
    """A file, `-`, or a part of a fetched data set, such as `sst-2/dev.tsv`."""
    if path != "-" and not Path(path).exists():
        if Path(path).parent.as_posix() not in DATASETS:
            raise OnionError(f"{path}: no such file")
        path = str(home() / path)
        if not Path(path).exists():
            raise OnionError(f"{path}: no such file; run `onionlite fetch {Path(path).parent.name}`")
    options = TableOptions(
        args.text_column, args.label_column, args.encoding, args.input_format, args.header, limits(args)
    )
    return Table(path, options, labelled)


def note_titles(table: Table) -> None:
    if table.titles:
        say(f"{table.name}: {table.titles} line(s) above the header are not data")


def read_rows(path: str, args: Namespace, labelled: bool = True) -> list[tuple[str, str]]:
    table = open_table(path, args, labelled)
    rows = table.pairs()
    note_titles(table)
    return rows


def is_offline(args: Namespace) -> bool:
    return getattr(args, "offline", False) or os.environ.get("HF_HUB_OFFLINE", "").lower() in (
        "1",
        "true",
        "yes",
        "on",
    )


def fetch(name: str, root: Path, offline: bool) -> None:
    """Download whichever of a pinned name's files are missing or damaged."""
    for pin in PINNED[name]:
        if fault := pin.fault(root / name):
            if offline:
                raise OnionError(
                    f"{root / name / pin.file} {fault}, and downloads are off; run `onionlite fetch {name} "
                    "--to DIR` where there is a network, and point ONIONLITE_HOME at that folder"
                )
            from onionlite.files.download import download

            again = "" if fault == "is missing" else f", which {fault}"
            say(f"fetching {name}/{pin.file} ({pin.bytes / 1e6:,.1f} MB) to {root}{again}")
            download(pin, root / name, shows_progress())


def prepare(args: Namespace, model: str = "") -> None:
    """Set the threads and this rank's device, and fetch `model` if it is a pinned one."""
    import torch

    if args.threads:
        torch.set_num_threads(args.threads)
    if args.device == "cuda" and "LOCAL_RANK" in os.environ:
        args.device = f"cuda:{os.environ['LOCAL_RANK']}"
    if model in MODELS:
        fetch(model, home(), is_offline(args))


def open_onion(args: Namespace) -> Onion:
    from onionlite.defense.onion import Onion
    from onionlite.defense.settings import Profile

    profile = Profile.load(args.profile) if args.profile else None
    prepare(args, args.model)
    onion = Onion.load(
        args.model, args.preset, profile=profile, threshold=args.threshold, precision=args.precision,
        window=args.window, device=args.device, limits=limits(args),
    )  # fmt: skip
    if onion.settings.preset == "fast":
        say(f"preset fast: {onion.settings.precision} on {args.device}")
    return onion


def open_classifier(args: Namespace) -> Classifier:
    from onionlite.defense.classifier import load_classifier

    prepare(args)
    labels = args.labels[0].split(",") if args.labels and len(args.labels) == 1 else args.labels
    return load_classifier(args.classifier, labels, device=args.device, truncate=args.truncate)
