"""The time in each part of the forward pass."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from onionlite.kernel.forward import Forward, PackedLayer
from onionlite.kernel.workers import WORKERS


@dataclass(frozen=True)
class Lap:
    stage: str
    start: Any  # a time on a CPU, and an event on a GPU
    end: Any
    share_of_cores: float


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._owner = threading.get_ident()
        self._laps: list[Lap] = []

    @contextmanager
    def around(self, forward: Forward, screen: nn.Module | None) -> Iterator[None]:
        """Meanwhile, the parts of the pass and the screen are timed."""
        original = dict(vars(forward))
        timers: dict[str, Any] = {
            name: self._timed(name, getattr(forward, name)) for name in ("run", "attend", "normalise")
        }
        timers["blocks"] = [self._timed("output", block) for block in forward.blocks]
        timers["layers"] = [self._timed_layer(layer) for layer in forward.layers]
        forward.__dict__ = original | timers
        if screen:
            screen.forward = self._timed("screen", screen.forward)
        try:
            yield
        finally:
            forward.__dict__ = original
            if screen:
                del screen.forward

    def totals(self) -> Counter[str]:
        """The seconds in each stage. A GPU must have finished its work."""
        totals = Counter[str]()
        for lap in self._laps:
            is_cpu = self._device.type == "cpu"
            seconds = lap.end - lap.start if is_cpu else lap.start.elapsed_time(lap.end) / 1000
            totals[lap.stage] += seconds * lap.share_of_cores
        return totals

    def _timed_layer(self, layer: PackedLayer) -> PackedLayer:
        products = {name: getattr(layer, name) for name in ("qkv", "mix", "up", "down")}
        timed: dict[str, Any] = {name: self._timed("products", product) for name, product in products.items()}
        return replace(layer, **timed)

    def _timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = self._mark()
            result = function(*arguments)
            share_of_cores = 1 if threading.get_ident() == self._owner else 1 / WORKERS
            self._laps.append(Lap(stage, start, self._mark(), share_of_cores))
            return result

        return call

    def _mark(self) -> Any:
        """The host only queues a GPU's work, so there the device reads the clock, as it gets to the mark."""
        if self._device.type == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event
