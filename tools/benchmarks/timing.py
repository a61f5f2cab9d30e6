"""What the benchmarks share: a clock, and rows to work on."""

import random
import resource
import time
from argparse import Namespace
from collections.abc import Callable

import torch

from onionlite import Onion, read_labelled
from onionlite.kernel.bench import made_up_texts
from onionlite.scoring.onion import SAMPLE

MEAN_WORDS = {"sst-2": 19, "ag": 38}  # in a row of each corpus
WARM_UP = ["a short text to warm up on"]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def scan_all(onion: Onion, texts: list[str]) -> None:
    list(onion.scan(texts, "record"))


def labelled_rows(args: Namespace, corpus: str, split: str) -> list[tuple[str, str]]:
    return read_labelled(args.data / corpus / f"{split}.tsv")


def shuffled_test_texts(args: Namespace, corpus: str) -> list[str]:
    """A run on random weights needs no data, and gets made-up texts of the same length."""
    if args.random_weights:
        return made_up_texts(SAMPLE, 20_000, MEAN_WORDS[corpus])
    texts = [text for text, _ in labelled_rows(args, corpus, "test")]
    random.Random(0).shuffle(texts)
    return texts
