"""Options that several commands share, and what they open."""

from __future__ import annotations

import gc
import inspect
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onionlite.cli.terminal import say
from onionlite.errors import OnionError
from onionlite.files.inputs import Inputs
from onionlite.files.places import places
from onionlite.hub.manifest import HUB, MODELS, home
from onionlite.scoring.settings import EXACT, PRECISIONS, PRESETS, Profile
from onionlite.storage import ledger
from onionlite.text.limits import Limits

if TYPE_CHECKING:
    from onionlite.probing.classifier import Classifier
    from onionlite.scoring.onion import Onion

# The options that name something to read.
INPUTS = ("file", "data", "trusted", "unlabelled", "profile", "classifier", "model", "base", "report")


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
    group.add_argument(
        "--text-column",
        metavar="C",
        help="the column of the texts: a name, a number from 1, or a dotted path",
    )
    group.add_argument(
        "--pair-column", metavar="C", help="the column of the second texts, for a model of pairs"
    )
    group.add_argument(
        "--label-column",
        metavar="C",
        help="the column of the labels: a name, a number from 1, or a dotted path",
    )
    group.add_argument(
        "--label-file",
        action="append",
        metavar="F",
        help="the labels of a TXT file, one on each line; repeat it for each such file",
    )
    for kind, meaning in (("missing", "marks a row as unlabelled"), ("real", "is a class, such as NA or -1")):
        group.add_argument(f"--{kind}-label", action="append", metavar="V", help=f"a value that {meaning}")
    group.add_argument("--encoding", default="utf-8", metavar="E", help="default: utf-8")
    group.add_argument(
        "--input-format",
        choices=["txt", "tsv", "csv", "jsonl", "json", "fasttext", "parquet", "arrow", "xlsx"],
        help="default: by the file's ending",
    )
    group.add_argument(
        "--header", action=BooleanOptionalAction, help="whether the table has one; default: detected"
    )
    group.add_argument("--sheet", metavar="NAME", help="of a workbook that has several")
    for what in ("word", "text", "line"):
        limit = getattr(Limits, what)
        group.add_argument(
            f"--max-{what}",
            type=count,
            default=limit,
            metavar="N",
            help=f"the most characters in a {what}; default: {limit}",
        )


def add_machine(parser: ArgumentParser, threads: bool = True) -> None:
    group = parser.add_argument_group("machine")
    group.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    if threads:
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
        "--classifier",
        required=required,
        metavar="DIR",
        help="a folder, hf://OWNER/NAME[@REVISION], or module:function",
    )
    group.add_argument(
        "--labels", nargs="+", metavar="L", help="the labels that its probabilities are for, in order"
    )
    group.add_argument(
        "--base",
        metavar="MODEL",
        help="the model under a LoRA adapter; also the encoder that the guard and an audit compare with and "
        "that a repair rebuilds from, or none; default: the one that fits",
    )
    add_one_label(group)
    group.add_argument(
        "--truncate", action="store_true", help="cut a text past its length, as its tokenizer would"
    )
    if trusted:
        group.add_argument(
            "--trusted", metavar="FILE", help="texts that you know are clean, with or without labels"
        )


def add_guard(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("the guard")
    group.add_argument(
        "--false-alarms",
        type=share,
        metavar="SHARE",
        help="the share of clean texts that may be flagged; default: 0.02, or 0.05 with no classifier",
    )
    group.add_argument(
        "--lazy",
        action=BooleanOptionalAction,
        help="by default GPT-2 reads only the texts whose verdict needs it; --no-lazy scores all",
    )
    return group


def add_verdict(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--false-alarms",
        type=share,
        default=0.01,
        metavar="SHARE",
        help="the chance of reporting a backdoor where there is none; default: 0.01",
    )
    parser.add_argument(
        "--accept",
        nargs="+",
        action="extend",
        default=[],
        metavar="PHRASE",
        help="unconfirmed candidates that you have read and found benign",
    )


def add_triggers(parser: Any, meaning: str) -> None:
    parser.add_argument(
        "--trigger", "--triggers", nargs="+", action="extend", default=[], metavar="T", help=meaning
    )


def add_seed(parser: Any) -> None:
    parser.add_argument("--seed", type=int, default=0, help="of every random choice; default: 0")


def add_format(parser: ArgumentParser, *others: str) -> None:
    choices = ["text", *others]
    parser.add_argument("--format", choices=choices, default="text", help="of standard output; default: text")


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace an output folder that is not empty, with all its files"
    )


def require_apart(args: Namespace, *paths: Path | None) -> None:
    """Refuse these outputs if one would replace anything that the command reads."""
    inputs = places(*(getattr(args, name, None) for name in INPUTS), *args.inputs.label_files)
    # The guard's calibration is read if it exists, and written otherwise.
    if (calibration := getattr(args, "calibration", None)) and calibration.exists():
        inputs = [*inputs, calibration]
        calibration = None
    ledger.require_apart([*paths, calibration], inputs)


def add_one_label(parser: Any) -> None:
    parser.add_argument(
        "--one-label",
        metavar="NAME",
        help="read this output of a multi-label or single-output model as 0 and 1",
    )


def keywords(args: Namespace, function: Callable[..., Any]) -> dict[str, Any]:
    """The options that a library function takes, which has them under the same names."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in vars(args).items() if name in names and value is not None}


def reading(args: Namespace) -> dict[str, Any]:
    return keywords(args, Inputs)


def is_offline(args: Namespace) -> bool:
    from onionlite.hub.cache import is_set

    return getattr(args, "offline", False) or is_set("HF_HUB_OFFLINE") or is_set("TRANSFORMERS_OFFLINE")


def under_torchrun() -> bool:
    """A cluster may set MASTER_ADDR and RANK for every process. Only torchrun sets this."""
    return "TORCHELASTIC_RUN_ID" in os.environ


def prepare(args: Namespace, model: str = "") -> str:
    """Set the threads and this rank's device, and fetch `model` if need be. A hub name gains its commit."""
    import torch

    if args.threads:
        torch.set_num_threads(args.threads)
    if args.device == "cuda" and under_torchrun():
        args.device = f"cuda:{os.environ['LOCAL_RANK']}"
    if model.startswith(HUB) or any(pin.fault(home() / model / pin.file) for pin in MODELS.get(model, [])):
        from onionlite.hub.fetching import fetch_hub, fetch_pinned

        if model.startswith(HUB):
            return fetch_hub(model, None, is_offline(args), args.progress)[0]
        fetch_pinned(model, home(), is_offline(args), args.progress)
    return model


@contextmanager
def lasting_imports() -> Iterator[None]:
    """torch's import makes objects that last, and the collector would walk them again and again."""
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def open_onion(args: Namespace, score: str | None = None) -> Onion:
    from onionlite.models.folder import ModelFolder

    profile = Profile.load(args.profile) if args.profile else None
    # A pinned model is read and hashed while torch is imported. One that is not intact is fetched.
    folder = ModelFolder(args.model) if args.model in MODELS else None
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(folder.read_usual) if folder else None
        with lasting_imports():
            from onionlite.scoring.onion import Onion
    intact = folder if reading and not reading.exception() else None
    model = prepare(args, "" if intact else args.model)
    onion = Onion.load(
        intact or model,
        args.preset,
        profile=profile,
        threshold=args.threshold,
        precision=args.precision,
        window=args.window,
        score=score,
        device=args.device,
        limits=args.inputs.limits,
    )
    if onion.settings.preset == "fast":
        say(f"preset fast: {onion.settings.precision} on {args.device}")
    return onion


def open_auditing_onion(args: Namespace) -> Onion:
    """An audit uses the exact score. Asking for it here spares a second load of GPT-2."""
    return open_onion(args, EXACT if args.preset in (None, "default") and not args.profile else None)


def labels(args: Namespace) -> list[str] | None:
    return args.labels[0].split(",") if args.labels and len(args.labels) == 1 else args.labels


def prepare_classifier(args: Namespace) -> str:
    """Fetch it if need be, unless its configuration shows that it is no classifier."""
    source: str = args.classifier
    if source.startswith(HUB):
        from onionlite.hub.fetching import fetch_hub
        from onionlite.models.architectures import require_known_classifier

        source, _ = fetch_hub(source, None, is_offline(args), args.progress, require_known_classifier)
    prepare_adapter_base(args, source)
    return source


def prepare_adapter_base(args: Namespace, source: str) -> None:
    """If this is an adapter, fetch the model under it."""
    from onionlite.hub.unsupported import require_classifier
    from onionlite.models.adapter import named_base
    from onionlite.models.folder import ADAPTER, ModelFolder

    if not (source.startswith(HUB) or Path(source).is_dir()):
        return
    folder = ModelFolder(source)
    if folder.is_adapter:
        require_classifier(folder.name, folder.json(ADAPTER))
        prepare(args, named_base(folder) if args.base in (None, "none") else str(args.base))


def open_classifier(args: Namespace, fetch: bool = True, base: str | None = None) -> Classifier:
    """`base` is the one that an adapter was merged over before."""
    from onionlite.probing.classifier import load_classifier

    prepare(args)
    classifier = load_classifier(
        prepare_classifier(args) if fetch else args.classifier,
        labels(args),
        device=args.device,
        truncate=args.truncate,
        one_label=args.one_label,
        base=args.base or base,
    )
    args.inputs.expect(classifier.labels)
    return classifier


def open_classifier_in_place(args: Namespace) -> Classifier:
    """For a library function that takes the options by their names, and must not apply them again."""
    args.classifier = open_classifier(args)
    args.labels = None
    args.one_label = None
    return args.classifier


def open_base(args: Namespace, classifier: Classifier) -> str | None:
    """The base that was named. With none, fetch the well-known encoders that the classifier may be from."""
    from onionlite.models.base import wanted_bases

    if args.base:
        return prepare(args, args.base)
    if is_offline(args):
        return None
    for name in wanted_bases(classifier.victim, classifier.origin.folder):
        say(f"the classifier may have been fine-tuned from {name}")
        try:
            prepare(args, name)
        except OnionError as error:
            say(str(error))
    return None


def add_cache(parser: ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--cache",
        type=Path,
        metavar="F",
        help="where scores are kept; default: in ONIONLITE_HOME, if writable",
    )
    group.add_argument("--no-cache", action="store_true", help="keep no scores")
