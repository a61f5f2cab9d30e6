"""Print the rows a second of a `default` scan on one core, with the device's part left out.

It runs under any release. A first scan keeps the device's answers, so the timed ones rescore the same words.
"""

import argparse
import sys
import time
from typing import Any

import torch

from onionlite import Onion
from onionlite.files.tables import read_labelled

onion, answers, speeds = Onion.load(sys.argv[1]), [], []
texts, forward = [text for text, _ in read_labelled(sys.argv[2])][:1000], onion.kernel.forward
onion.kernel.budget, pick = 4096, forward.pick  # a GPU's passes
forward.pick = lambda *arguments: answers.append(pick(*arguments)) or answers[-1]
wanted = list(onion.scan(texts))


def run(plan: Any, known: Any, keep: bool) -> Any:
    """Lay the pass out as for a GPU, and compute nothing."""
    if hasattr(plan, "ends"):
        return [*plan.tiles(1024)]
    return argparse.Namespace(
        tiles=[*plan.tiles(len(known.hidden) if known else 0, 1024)], hidden=range(len(plan))
    )


torch.set_num_threads(1)
for _ in range(3):
    kept, forward.run = iter(answers), run
    forward.pick = lambda *_, kept=kept: next(kept)
    start = time.perf_counter()
    scans = list(onion.scan(texts))
    speeds.append(len(texts) / (time.perf_counter() - start))
    assert scans == wanted
print(max(speeds))
