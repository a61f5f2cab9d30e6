"""Time onionlite beside transformers and CTranslate2, in one run, with the ways taking turns."""

from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import transformers

from benchmarks.audits import data, responses
from benchmarks.classifiers import bert, guard
from benchmarks.quality import quality
from benchmarks.scanning import engine, kernel, length, passes, start
from benchmarks.serving import serve
from commands import parser_for
from onionlite.hub.manifest import home
from onionlite.models.random_gpt2 import write_random_gpt2
from onionlite.scoring.onion import SAMPLE

PARTS = {
    part.__name__: part
    for part in (kernel, passes, engine, quality, start, length, bert, guard, serve, data, responses)
}


def command_line() -> ArgumentParser:
    listing = "\n".join(f"{name:11}{part.__doc__}" for name, part in PARTS.items())
    parser = parser_for(f"{__doc__}\n\n{listing}")
    parser.add_argument("part", nargs="?", choices=list(PARTS), default="kernel")
    parser.add_argument("--data", type=Path, default=home(), help="a folder with sst-2/ and ag/")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--turns", type=int, default=3)

    group = parser.add_argument_group("for kernel, passes and engine")
    group.add_argument("--random-weights", action="store_true", help="download nothing")
    group.add_argument("--presets", nargs="+", default=["paper", "default", "fast"])
    group.add_argument("--rows", nargs=2, type=int, default=[6, 2], help="SST-2 and AG News rows a turn")
    group.add_argument("--skip-single", action="store_true", help="leave out one pass a variant")

    group = parser.add_argument_group("for quality")
    group.add_argument("--corpora", type=Path, nargs="+", default=[], metavar="FILE", help="for engine too")
    group.add_argument("--texts", type=int, default=300, help="clean, and for each kind of trigger")
    group.add_argument("--alone", type=int, default=0, help="rows that are also scanned one by one")
    group.add_argument("--scores", nargs="+", default=[], help="further scores to measure")

    group = parser.add_argument_group("for bert")
    group.add_argument("--victims", nargs="+", default=["bert-tiny"], help="fetch them first")
    group.add_argument("--skip-training", action="store_true")
    group.add_argument("--batches", type=int, default=40, help="of 32 rows")

    group = parser.add_argument_group("for guard")
    group.add_argument("--victim", default="bert-tiny")
    group.add_argument("--trusted", type=int, default=500, help="rows")

    group = parser.add_argument_group("for serve")
    group.add_argument("--requests", type=int, default=0, help="over which memory is watched")
    return parser


def main() -> None:
    args = command_line().parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(
        f"torch {torch.__version__}, transformers {transformers.__version__}, "
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    )
    with TemporaryDirectory() as scratch:
        if args.random_weights:
            args.model = write_random_gpt2(args.model, Path(scratch), SAMPLE)
        PARTS[args.part](args)
