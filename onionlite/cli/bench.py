"""`onionlite bench`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from onionlite.cli import options
from onionlite.cli.terminal import print_table
from onionlite.scoring.settings import PRECISIONS, PRESETS

if TYPE_CHECKING:
    from onionlite.scoring.onion import Onion

REFERENCE_WORDS = 40  # past this the reference, quadratic in length, would take most of the run
REFERENCE_TEXTS = 2
GPU_TEXTS = 25  # times as many as a CPU gets
Result = dict[str, Any]


@dataclass(frozen=True)
class BenchColumn:
    title: str
    key: str
    number_format: str
    unit: float = 1

    def cell(self, result: Result) -> str:
        value = result.get(self.key)
        return "-" if value is None else format(value / self.unit, self.number_format)


SETTING = ["scorer", "precision", "threads", "words"]
COLUMNS = [
    BenchColumn("texts/s", "texts_per_second", ",.2f"),
    BenchColumn("tokens/s", "tokens_per_second", ",.0f"),
    BenchColumn("GFLOP/s", "flops_per_second", ",.0f", 1e9),
    BenchColumn("of peak", "share_of_peak", ".0%"),
    BenchColumn("products, of peak", "products_share_of_peak", ".0%"),
    BenchColumn("speed-up", "speedup", ".1f"),
    BenchColumn("peak memory, MB", "peak_memory_bytes", ",.0f", 1e6),
]


def add_arguments(parser: ArgumentParser) -> None:
    parser.description = "Time the kernel on made-up texts. An option with several values sweeps over them."
    parser.add_argument("--model", default="gpt2", help="a pinned name or a folder; default: gpt2")
    parser.add_argument(
        "--random-weights", action="store_true", help="time a model of that size, with no download"
    )
    parser.add_argument("--preset", nargs="+", choices=list(PRESETS), default=list(PRESETS))
    parser.add_argument(
        "--precision", nargs="+", choices=PRECISIONS, default=[None], help="default: the preset's"
    )
    parser.add_argument(
        "--length", nargs="+", type=options.count, default=[20], metavar="WORDS", help="default: 20"
    )
    parser.add_argument("--threads", nargs="+", type=options.count, dest="thread_counts", metavar="N")
    parser.add_argument("--texts", type=options.count, metavar="N", help="default: enough for a few seconds")
    parser.add_argument("--window", type=options.window, metavar="K", help="default: the preset's")
    options.add_machine(parser, threads=False)
    options.add_format(parser, "json")
    parser.set_defaults(threads=None)


def run(args: Namespace) -> int:
    import torch

    from onionlite.models.random_gpt2 import write_random_gpt2
    from onionlite.scoring.onion import SAMPLE

    options.prepare(args, "" if args.random_weights else args.model)
    with TemporaryDirectory() as scratch:
        model = write_random_gpt2(args.model, Path(scratch), SAMPLE) if args.random_weights else args.model
        results = measure(args, model)
    machine = {"processor": platform.machine(), "vectors": torch.backends.cpu.get_cpu_capability()}
    facts = {"model": args.model, "weights": "random" if args.random_weights else "trained"}
    facts |= {"device": args.device, "torch": torch.__version__, **machine}
    if args.format == "json":
        print(json.dumps({"format": "onionlite-bench", "version": 1, **facts, "results": results}, indent=1))
    else:
        print(", ".join(f"{name} {value}" for name, value in facts.items()) + "\n")
        show(results)
    return 0


def measure(args: Namespace, source: str | Path) -> list[Result]:
    import torch

    from onionlite.kernel import bench
    from onionlite.models.folder import ModelFolder
    from onionlite.models.gpt2 import load_gpt2
    from onionlite.scoring.onion import SAMPLE, Onion

    sweep = list(product(args.thread_counts or [torch.get_num_threads()], args.length))
    results: list[Result] = []
    for preset, precision in product(args.preset, args.precision):
        onion = Onion.load(source, preset, precision=precision, window=args.window, device=args.device)
        results += [_time_preset(onion, threads, words, args.texts) for threads, words in sweep]
        tokenizer = onion.tokenizer
        del onion  # before the next one loads

    model = load_gpt2(ModelFolder(source)).to(args.device)
    for threads, words in sweep:
        if words > REFERENCE_WORDS:
            continue
        torch.set_num_threads(threads)
        texts = bench.made_up_texts(SAMPLE, min(args.texts or REFERENCE_TEXTS, REFERENCE_TEXTS), words)
        timing = bench.time_reference(tokenizer, model, texts)
        setting = {"scorer": "reference", "precision": "fp32", "threads": threads, "words": words}
        results.append(setting | asdict(timing))
        for result in results:
            if (result["threads"], result["words"]) == (threads, words):
                result["speedup"] = result["texts_per_second"] / timing.texts_per_second
    return results


def _time_preset(onion: "Onion", threads: int, words: int, text_count: int | None) -> Result:
    import torch

    from onionlite.kernel import bench
    from onionlite.scoring.onion import SAMPLE

    torch.set_num_threads(threads)
    settings = onion.settings
    enough = 3200 // words**2 if settings.window is None else 3200 // words  # for a few seconds
    if onion.kernel.queues:
        enough *= GPU_TEXTS
    texts = bench.made_up_texts(SAMPLE, text_count or max(enough, 1), words)
    screen = onion.reader.screen.network if onion.reader.screen else None
    timing, stages = bench.time_kernel(onion.kernel, onion.tokenizer, onion.scan, texts, screen)
    peak = bench.peak_flops(onion.kernel.forward.device, settings.precision)
    product_rate = bench.product_rate(timing, stages)
    return {
        "scorer": settings.preset,
        "precision": settings.precision,
        "threads": threads,
        "words": words,
        **asdict(timing),
        "score": settings.score,
        "same_score": settings.preset == "paper" and settings.window is None,  # as the reference's
        "peak_flops_per_second": peak,
        "share_of_peak": timing.flops_per_second / peak,
        "products_share_of_peak": None if product_rate is None else product_rate / peak,
        "stages": stages,
    }


def show(results: list[Result]) -> None:
    rows = [[*_setting(result), *(column.cell(result) for column in COLUMNS)] for result in results]
    print_table([[*SETTING, *(column.title for column in COLUMNS)], *rows])
    compared = [result for result in results if "speedup" in result]
    others = dict.fromkeys(result["scorer"] for result in compared if not result.get("same_score", True))
    if others:
        print(
            f"The reference computes the paper's whole score. The speed-up of {' and '.join(others)} is for "
            "another score."
        )

    staged = [result for result in results if "stages" in result]
    stages = dict.fromkeys(stage for result in staged for stage in result["stages"])
    heading = ["share of time", *("/".join(_setting(result)) for result in staged)]
    rows = [[stage, *(f"{result['stages'].get(stage, 0):.0%}" for result in staged)] for stage in stages]
    print()
    print_table([heading, *rows])


def _setting(result: Result) -> list[str]:
    return [str(result[name]) for name in SETTING]
