"""Time the kernel against the reference, and against the machine's own peak."""

import gc
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from onionlite.kernel import reference
from onionlite.kernel.forward import Forward, PackedLayer
from onionlite.kernel.kernel import Kernel
from onionlite.kernel.products import linear_map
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
    source, rng = prose.split(), random.Random(seed)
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


def flops_per_layer(config: Config) -> int:
    return 2 * (4 * config.width**2 + 2 * config.width * config.inner)


def flops_per_node(config: Config, shortlist: int | None = None) -> int:
    output = 2 * config.width * min(shortlist or config.vocabulary, config.vocabulary)
    return config.layers * flops_per_layer(config) + output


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
    kernel: Kernel, tokenizer: BytePairs, scan: Callable[[list[str]], Iterable[object]], texts: list[str]
) -> tuple[Timing, dict[str, float]]:
    """The timing, and the share of the time in each stage."""
    device = kernel.forward.device
    list(scan(["a text to warm up on, " * 12]))
    forget_peak(device)
    nodes, early, start = kernel.nodes, kernel.early_layers, clock(device)
    with _stages(kernel.forward) as spent:
        list(scan(texts))
        seconds = clock(device) - start
    flops = (kernel.nodes - nodes) * flops_per_node(
        replace(kernel.config, layers=len(kernel.forward.layers)), kernel.forward.shortlist
    )
    flops += (kernel.early_layers - early) * flops_per_layer(kernel.config)
    model = spent["run"] + spent["early"]
    stages = {
        "layer products": spent["products"],
        "output products": spent["output"],
        "softmax": spent["normalise"] - spent["output"],
        "attention": spent["attend"],
        "norms and the rest": model - spent["products"] - spent["normalise"] - spent["attend"],
        "words, plan and scores": seconds - model,
    }
    return _timing(tokenizer, device, texts, seconds, flops), {
        name: part / seconds for name, part in stages.items()
    }


def time_reference(tokenizer: BytePairs, model: GPT2, texts: list[str]) -> Timing:
    """One fp32 pass for each text and for each of its deletions, in full."""
    device, nodes = model.wte.weight.device, 0
    reference.log_probs(model, [0, 1, 2])
    forget_peak(device)
    start = clock(device)
    for text in texts:
        words = text.split()
        for variant in [words, *(words[:n] + words[n + 1 :] for n in range(len(words)))]:
            ids = tokenizer.encode(" ".join(variant))[: model.config.positions]
            nodes += len(reference.log_probs(model, ids))
    return _timing(tokenizer, device, texts, clock(device) - start, nodes * flops_per_node(model.config))


@contextmanager
def _stages(forward: Forward) -> Iterator[Counter[str]]:
    """Put timers round the parts of the forward pass. The counts are filled in when it ends."""
    spent, marks = Counter[str](), []

    def mark() -> Any:
        """The host only queues a GPU's work, so there the device reads the clock, as it gets to the mark."""
        if forward.device.type == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(forward.device))
        return event

    def timed(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = mark()
            result = function(*arguments)
            marks.append((stage, start, mark()))
            return result

        return call

    def timed_layer(layer: PackedLayer) -> PackedLayer:
        qkv, mix, up, down = (timed("products", p) for p in (layer.qkv, layer.mix, layer.up, layer.down))
        return replace(layer, qkv=qkv, mix=mix, up=up, down=down)

    original = dict(vars(forward))
    timers: dict[str, Any] = {
        name: timed(name, getattr(forward, name)) for name in ("run", "early", "attend", "normalise")
    }
    timers["blocks"] = [timed("output", block) for block in forward.blocks]
    timers["layers"] = [timed_layer(layer) for layer in forward.layers]
    forward.__dict__ = original | timers
    try:
        yield spent
    finally:
        forward.__dict__ = original
    clock(forward.device)
    for stage, start, end in marks:
        spent[stage] += end - start if forward.device.type == "cpu" else start.elapsed_time(end) / 1000
