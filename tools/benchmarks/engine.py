"""CTranslate2 in int8, as a baseline.

It runs in a process of its own, since two OpenMP runtimes in one process slow each other down.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path


class Engine(subprocess.Popen[str]):
    def __init__(self, model: Path) -> None:
        super().__init__(
            [sys.executable, __file__, model], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.settings = {"workers": 1, "batch_tokens": 512}

    def seconds(self, texts: list[str]) -> float:
        """To tokenize the texts, and to score each of their tokens once."""
        print(json.dumps({"texts": texts, **self.settings}), file=self.stdin, flush=True)
        return float(self.stdout.readline())

    def tune(self, texts: list[str]) -> dict[str, int]:
        """Keep the quickest settings for texts like these."""
        trials = []
        for workers, tokens in product({1, cores()}, (64, 128, 256, 512)):
            self.settings = {"workers": workers, "batch_tokens": tokens}
            trials.append((min(self.seconds(texts) for _ in range(2)), self.settings))
        self.settings = min(trials, key=lambda trial: trial[0])[1]
        return self.settings


def cores() -> int:
    return len(os.sched_getaffinity(0))


def answer(model: str) -> None:
    import ctranslate2
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(model).convert(folder, quantization="int8", force=True)
        generators = {
            n: ctranslate2.Generator(folder, compute_type="int8", inter_threads=n, intra_threads=cores() // n)
            for n in {1, cores()}
        }
    for request in map(json.loads, sys.stdin):
        start = time.perf_counter()
        tokens = [tokenizer.tokenize(text) for text in request["texts"]]
        generators[request["workers"]].score_batch(
            tokens, max_batch_size=request["batch_tokens"], batch_type="tokens"
        )
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    answer(sys.argv[1])
