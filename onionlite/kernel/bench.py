"""Time the kernel against the reference, and against the machine's own peak."""

import gc
import os
import random
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from onionlite.kernel import reference
from onionlite.kernel.kernel import Kernel
from onionlite.kernel.products import linear_map
from onionlite.kernel.stopwatch import Stopwatch
from onionlite.models.gpt2 import GPT2, Config
from onionlite.models.tokenizers.bpe import BytePairs

RESET = Path("/proc/self/clear_refs")


@dataclass(frozen=True)
class Timing:
    seconds: float
    texts_per_second: float
    tokens_per_second: float  # of the texts themselves
    flops_per_second: float  # matrix products really computed
    peak_memory_bytes: int | None  # while it ran: the process's, or the GPU's


def made_up_texts(prose: str, count: int, words: int, seed: int = 0) -> list[str]:
    """Stretches of ordinary prose, so that about as many words look suspect as in real text."""
    source = prose.split()
    rng = random.Random(seed)
    starts = [n for n in range(len(source)) if n == 0 or source[n - 1][-1] in ".!"]
    sentences = [source[a:b] for a, b in zip(starts, [*starts[1:], len(source)], strict=True)]
    texts = []
    for _ in range(count):
        # The first word differs, so that texts do not share their prefixes as real ones would not.
        text = [str(rng.randrange(100_000))]
        while len(text) < words:
            text += rng.choice(sentences)
        texts.append(" ".join(text[:words]))
    return texts


def flops_per_node(config: Config, shortlist: int | None = None) -> int:
    layer = 2 * (4 * config.width**2 + 2 * config.width * config.inner)
    output = 2 * config.width * min(shortlist or config.vocabulary, config.vocabulary)
    return config.layers * layer + output


def forget_peak(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif os.access(RESET, os.W_OK):
        RESET.write_text("5")


def peak_memory(device: torch.device) -> int | None:
    """Since `forget_peak`. Only Linux lets a process start its count again."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if not os.access(RESET, os.W_OK):
        return None
    return 1024 * int(RESET.with_name("status").read_text().partition("VmHWM:")[2].split()[0])


def clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@torch.inference_mode()
def peak_flops(device: torch.device, precision: str) -> float:
    """The best rate of a large product in this precision, through the kernel's operator or torch's own."""
    size = 1536 if device.type == "cpu" else 8192
    x = torch.rand(size, size, device=device, generator=torch.Generator(device).manual_seed(0))
    ways = [linear_map(x, x[0], precision), lambda y: y @ x]
    best = float("inf")
    for way in ways * 6:
        start = clock(device)
        way(x)
        best = min(best, clock(device) - start)
    return 2 * size**3 / best


def _timing(
    tokenizer: BytePairs, device: torch.device, texts: list[str], seconds: float, flops: float
) -> Timing:
    tokens = sum(len(tokenizer.encode(text)) for text in texts)
    return Timing(seconds, len(texts) / seconds, tokens / seconds, flops / seconds, peak_memory(device))


def time_kernel(
    kernel: Kernel,
    tokenizer: BytePairs,
    scan: Callable[[list[str]], Iterable[object]],
    texts: list[str],
    screen: nn.Module | None = None,
) -> tuple[Timing, dict[str, float]]:
    """The timing, and the share of the time in each stage."""
    device = kernel.forward.device
    list(scan(["a text to warm up on, " * 12]))
    forget_peak(device)
    nodes_before = kernel.nodes
    stopwatch = Stopwatch(device)
    start = clock(device)
    with stopwatch.around(kernel.forward, screen):
        list(scan(texts))
        seconds = clock(device) - start
    spent = stopwatch.totals()
    stages = {
        "layer products": spent["products"],
        "output products": spent["output"],
        "softmax": spent["normalise"] - spent["output"],
        "attention": spent["attend"],
        "norms and the rest": spent["run"] - spent["products"] - spent["normalise"] - spent["attend"],
        "words, plan and scores": seconds - spent["run"] - spent["screen"],
    }
    if screen:
        stages["screen"] = spent["screen"]
    config = replace(kernel.config, layers=len(kernel.forward.layers))
    flops = (kernel.nodes - nodes_before) * flops_per_node(config, kernel.forward.shortlist)
    shares = {name: part / seconds for name, part in stages.items()}
    return _timing(tokenizer, device, texts, seconds, flops), shares


def product_rate(timing: Timing, stages: dict[str, float]) -> float | None:
    """The FLOP/s while the products run, with the rounding, norm and GELU that are fused into them."""
    share = stages["layer products"] + stages["output products"]
    return timing.flops_per_second / share if share else None


def time_reference(tokenizer: BytePairs, model: GPT2, texts: list[str]) -> Timing:
    """One fp32 pass for each text and for each of its deletions, in full."""
    device = model.wte.weight.device
    nodes = 0
    reference.log_probs(model, [0, 1, 2])
    forget_peak(device)
    start = clock(device)
    for text in texts:
        words = text.split()
        for variant in [words, *(words[:n] + words[n + 1 :] for n in range(len(words)))]:
            ids = tokenizer.encode(" ".join(variant))[: model.config.positions]
            nodes += len(reference.log_probs(model, ids))
    return _timing(tokenizer, device, texts, clock(device) - start, nodes * flops_per_node(model.config))
