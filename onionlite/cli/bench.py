"""`onionlite bench`."""

import json
import platform
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onionlite.cli import options
from onionlite.cli.terminal import print_table
from onionlite.scoring.settings import PRECISIONS, PRESETS

REFERENCE_WORDS = 40  # past this the reference, quadratic in length, would take most of the run
GPU_TEXTS = 50  # times as many as a CPU gets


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
    parser.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
    parser.add_argument("--offline", action="store_true", help="never download")
    parser.add_argument("--format", choices=["text", "json"], default="text")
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


def measure(args: Namespace, source: str | Path) -> list[dict[str, Any]]:
    import torch

    from onionlite.kernel import bench
    from onionlite.models.folder import ModelFolder
    from onionlite.models.gpt2 import load_gpt2
    from onionlite.scoring.onion import SAMPLE, Onion

    sweep = list(product(args.thread_counts or [torch.get_num_threads()], args.length))
    results: list[dict[str, Any]] = []
    onion = None
    for preset, precision in product(args.preset, args.precision):
        onion = None  # free one model before the next loads
        onion = Onion.load(source, preset, precision=precision, window=args.window, device=args.device)
        for threads, words in sweep:
            torch.set_num_threads(threads)
            enough = 3200 // words**2 if onion.settings.window is None else 1600 // words
            enough *= GPU_TEXTS if onion.kernel.queues else 1
            timing, stages = bench.time_kernel(
                onion.kernel,
                onion.tokenizer,
                onion.scan,
                bench.made_up_texts(SAMPLE, args.texts or max(enough, 1), words),
            )
            peak = bench.peak_flops(onion.kernel.forward.device, onion.settings.precision)
            results.append(
                {"scorer": preset, "precision": onion.settings.precision, "threads": threads, "words": words}
                | asdict(timing)
                | {
                    "score": onion.settings.score,
                    "same_score": preset == "paper" and onion.settings.window is None,  # as the reference's
                    "peak_flops_per_second": peak,
                    "share_of_peak": timing.flops_per_second / peak,
                    "stages": stages,
                }
            )
    assert onion is not None
    tokenizer, onion = onion.tokenizer, None
    model = load_gpt2(ModelFolder(source)).to(args.device)
    for threads, words in sweep:
        if words <= REFERENCE_WORDS:
            torch.set_num_threads(threads)
            timing = bench.time_reference(
                tokenizer, model, bench.made_up_texts(SAMPLE, min(args.texts or 2, 2), words)
            )
            results.append(
                {"scorer": "reference", "precision": "fp32", "threads": threads, "words": words}
                | asdict(timing)
            )
            for result in results:
                if (result["threads"], result["words"]) == (threads, words):
                    result["speedup"] = result["texts_per_second"] / timing.texts_per_second
    return results


def show(results: list[dict[str, Any]]) -> None:
    def cell(result: dict[str, Any], key: str, form: str, unit: float = 1) -> str:
        return "-" if result.get(key) is None else format(result[key] / unit, form)

    columns = {
        "texts/s": ("texts_per_second", ",.2f", 1), "tokens/s": ("tokens_per_second", ",.0f", 1),
        "GFLOP/s": ("flops_per_second", ",.0f", 1e9), "of peak": ("share_of_peak", ".0%", 1),
        "speed-up": ("speedup", ".1f", 1), "peak memory, MB": ("peak_memory_bytes", ",.0f", 1e6),
    }  # fmt: skip
    names = ["scorer", "precision", "threads", "words"]
    keys = [[str(result[name]) for name in names] for result in results]
    rows = [
        key + [cell(result, *column) for column in columns.values()]
        for key, result in zip(keys, results, strict=True)
    ]
    print_table([names + list(columns), *rows])
    if others := dict.fromkeys(
        r["scorer"] for r in results if "speedup" in r and not r.get("same_score", True)
    ):
        print(
            f"The reference computes the paper's whole score. The speed-up of {' and '.join(others)} is for "
            "another score."
        )
    staged = [
        (key, result["stages"]) for key, result in zip(keys, results, strict=True) if "stages" in result
    ]
    print()
    print_table(
        [["share of time", *("/".join(key) for key, _ in staged)]]
        + [[stage, *(f"{stages[stage]:.0%}" for _, stages in staged)] for stage in staged[0][1]]
    )
