"""The speed of the scan."""

import random
import subprocess
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.baselines import TransformersGPT2, variants
from benchmarks.engine import Engine
from benchmarks.timing import MEAN_WORDS, WARM_UP, labelled_rows, scan_all, seconds, shuffled_test_texts
from corpora.texts import corpus_name, read_texts
from onionlite import Onion
from onionlite.models.folder import ModelFolder

# These presets get more rows a turn, so that they fill their passes as they would on a file.
QUICK_PRESETS = ("default", "fast")
MORE_ROWS = 12  # times as many
ENGINE_WORDS = 3600  # in a turn
Way = Callable[[list[str]], object]


def with_rows_of_like_length(rows: list[str], pool: list[str]) -> list[str]:
    """`rows`, and for each of them other rows of the nearest length, which are taken out of the pool."""

    def distance(row: str, other: str) -> tuple[int, int]:
        return abs(len(row.split()) - len(other.split())), abs(len(row) - len(other))

    result = list(rows)
    for row in rows * (MORE_ROWS - 1):
        nearest = min(pool, key=partial(distance, row))
        pool.remove(nearest)
        result.append(nearest)
    return result


def check_same_perplexities(onion: Onion, baseline: TransformersGPT2, texts: list[str]) -> None:
    for scan in onion.scan(texts):
        if len(scan.words) >= 3:
            ours = [scan.perplexity, *(scan.perplexity - (word.score or 0) for word in scan.words)]
            theirs = baseline.perplexities(variants(scan.text))
            assert torch.allclose(torch.tensor(ours), theirs, rtol=1e-3), scan.text


def kernel(args: Namespace) -> None:
    """The presets against a padded batch of each text's variants, and against one pass a variant."""
    baseline = TransformersGPT2(args)

    def padded_batches(texts: list[str]) -> None:
        for text in texts:
            baseline.perplexities(variants(text))

    def single_passes(texts: list[str]) -> None:
        for text in texts:
            for variant in variants(text):
                baseline.perplexities([variant])

    ways: dict[str, Way] = {"padded batch": padded_batches}
    if not args.skip_single:
        ways["one pass a variant"] = single_passes
    onions = {preset: Onion.load(args.model, preset, device=args.device) for preset in args.presets}
    for preset, onion in onions.items():
        print(f"{preset}: {onion.settings.precision}")
        ways[preset] = partial(scan_all, onion)
    for way in ways.values():
        way(WARM_UP)

    for corpus, rows_a_turn in zip(MEAN_WORDS, args.rows, strict=True):
        pool = shuffled_test_texts(args, corpus)
        seconds_a_text: dict[str, float] = defaultdict(float)
        for _ in range(args.turns):
            rows = pool[:rows_a_turn]
            del pool[:rows_a_turn]
            more_rows = with_rows_of_like_length(rows, pool)
            for name, way in ways.items():
                texts = more_rows if name in QUICK_PRESETS else rows
                seconds_a_text[name] += seconds(way, texts) / len(texts) / args.turns
            if "paper" in onions:
                check_same_perplexities(onions["paper"], baseline, rows)
        print(f"\n{corpus}, {rows_a_turn * args.turns} rows")
        for name, spent in seconds_a_text.items():
            speed_up = seconds_a_text["padded batch"] / spent
            print(f"  {name:20}{1 / spent:8.2f} texts/s{speed_up:8.2f} x", flush=True)


def passes(args: Namespace) -> None:
    """The presets against one plain pass of transformers over the same rows."""
    ways: dict[str, Way] = {"plain pass": TransformersGPT2(args).plain_pass}
    for preset in args.presets:
        if preset in QUICK_PRESETS:
            ways[preset] = partial(scan_all, Onion.load(args.model, preset, device=args.device))
    scale = 1 if args.device == "cpu" else 16
    for corpus, count in (("sst-2", 256 * scale), ("ag", 128 * scale)):
        pool = shuffled_test_texts(args, corpus)
        for way in ways.values():
            way(pool[-16:])
        totals: dict[str, float] = defaultdict(float)
        for turn in range(args.turns):
            for name, way in ways.items():
                totals[name] += seconds(way, pool[turn * count : (turn + 1) * count])
        print(f"{corpus}, {count * args.turns} rows")
        for name, total in totals.items():
            rate = count * args.turns / total
            print(f"  {name:12}{rate:8.1f} texts/s{total / totals['plain pass']:8.2f} passes", flush=True)


def engine(args: Namespace) -> None:
    """The presets against CTranslate2 in int8: one plain pass, and every variant of the paper's score."""
    precisions = {"default": None, "fast": None, "paper": "int8"}
    onions = {preset: Onion.load(args.model, preset, precision=precisions[preset]) for preset in args.presets}
    pools = {corpus: shuffled_test_texts(args, corpus) for corpus in MEAN_WORDS}
    for path in args.corpora:
        texts = read_texts(path)
        pools[corpus_name(path)] = random.Random(0).sample(texts, len(texts))
    with Engine(ModelFolder(args.model).path) as baseline:
        for corpus, pool in pools.items():
            row_count = ENGINE_WORDS * len(pool) // sum(len(text.split()) for text in pool)
            paper_rows = args.rows[1] if corpus == "ag" else args.rows[0]
            print(f"{corpus}: CTranslate2 is quickest with {baseline.tune(pool[-row_count // 4 :])}")
            timings = defaultdict(list)
            for turn in range(args.turns):
                rows = pool[turn * row_count : (turn + 1) * row_count]
                plain_pass = baseline.seconds(rows)
                for preset, onion in onions.items():
                    if preset == "paper":
                        texts = rows[:paper_rows]
                        theirs = baseline.seconds([variant for text in texts for variant in variants(text)])
                    else:
                        texts = rows
                        theirs = plain_pass
                    timings[preset].append((seconds(scan_all, onion, texts), theirs))
            for preset, pairs in timings.items():
                ours, theirs = torch.tensor(pairs).T
                rows_in_all = args.turns * (paper_rows if preset == "paper" else row_count)
                by_turn = ", ".join(f"{ratio:.2f}" for ratio in ours / theirs)
                share = ours.sum() / theirs.sum()
                print(f"  {preset:8}{share:.2f} of its time ({by_turn}), on {rows_in_all} rows", flush=True)


def start(args: Namespace) -> None:
    """A one-line scan against `import torch`."""
    importing = ["-c", "import torch"]
    scanning = [
        "-m",
        "onionlite",
        "scan",
        "--model",
        args.model,
        "--text",
        "It is superb cf and never drags.",
    ]

    def output_of(arguments: list[str]) -> bytes:
        return subprocess.run([sys.executable, *arguments], capture_output=True).stdout

    assert b"[cf " in output_of(scanning)
    turns = [[seconds(output_of, importing), seconds(output_of, scanning)] for _ in range(3 * args.turns)]
    bare, whole = torch.tensor(turns).median(0).values.tolist()
    print(f"import torch {bare:.2f} s, a scan {whole:.2f} s: {whole / bare:.2f} times as long")


def length(args: Namespace) -> None:
    """`default` on one text of 3,000 words, against the same words as ten texts, one at a time."""
    onion = Onion.load(args.model, device=args.device)
    words = " ".join(text for text, _ in labelled_rows(args, "ag", "test")).split()[:3000]
    scan_all(onion, WARM_UP)
    tenths = [" ".join(words[first : first + 300]) for first in range(0, 3000, 300)]
    short = sum(seconds(scan_all, onion, [text]) for text in tenths) / len(tenths)
    long = seconds(scan_all, onion, [" ".join(words)])
    print(f"300 words {short:.2f} s, 3,000 words {long:.2f} s: {long / short:.1f} times as long")
