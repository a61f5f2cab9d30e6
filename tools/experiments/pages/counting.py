"""Reading and counting the results of challenges."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import runner
from onionlite.stats import rate
from runner import Result


def read(folder: Path, stage: str) -> list[Result]:
    return [result["recipe"] | result for result in runner.read(folder, stage).values()]


def count(items: list[Any], holds: Callable[[Any], object], interval: bool = True) -> str:
    hits = sum(bool(holds(item)) for item in items)
    return f"{hits} of {len(items)}" + (f", {rate(hits, len(items))}%" if items and interval else "")


def corpora(results: list[Result]) -> str:
    counts = Counter(result["corpus"] for result in results)
    return ", ".join(f"{number} of {name}" for name, number in counts.most_common())
