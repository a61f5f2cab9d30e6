"""Runs each experiment once, and keeps its result with the recipe and the method versions that made it."""

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onionlite.storage.atomic import write_text

Result = dict[str, Any]

# Raise a version by hand when that method's output changes. tests/test_methods.py pins each one's output.
METHODS = {
    "training": 1,
    "paper's scan": 1,
    "baselines": 1,
    "default scan": 4,
    "guard": 5,
    "data audit": 4,
    "response audit": 3,
    "model audit": 5,
    "repair": 4,
}
# The methods on which each stage's results depend.
USES = {
    "victims": ["training"],
    **dict.fromkeys(["onion", "large", "causes", "insent"], ["training", "paper's scan"]),
    **dict.fromkeys(["bki", "search"], ["training", "paper's scan", "baselines"]),
    "defenses": ["training", "baselines", "default scan"],
    "audits": ["training", "data audit"],
    "repairs": ["training", "model audit", "repair"],
    **dict.fromkeys(["guard", "guards", "adaptive"], ["training", "default scan", "guard"]),
    **dict.fromkeys(["design", "benign"], ["training", "model audit"]),
    **dict.fromkeys(["model", "references"], ["training", "model audit", "data audit"]),
    "repair": ["training", "guard", "model audit", "data audit", "repair"],
    **dict.fromkeys(["design-data", "data"], ["data audit"]),
    **dict.fromkeys(["design-responses", "responses"], ["data audit", "response audit"]),
    "rewriting": ["training", "data audit"],
}


@dataclass(frozen=True)
class Task:
    stage: str
    name: str
    recipe: Result  # every setting that the result depends on
    measure: Callable[[], Result]


def as_stored(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda number: float(f"{float(number):.5g}"))


def provenance(stage: str, recipe: Result) -> Result:
    return {"recipe": as_stored(recipe), "methods": {name: METHODS[name] for name in USES[stage]}}


def read(folder: Path, stage: str) -> dict[str, Result]:
    path = folder / f"{stage}.jsonl"
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {result["task"]: result for result in map(json.loads, lines)}


def store(folder: Path, stage: str, result: Result) -> None:
    results = read(folder, stage) | {result["task"]: as_stored(result)}
    lines = (json.dumps(results[name], separators=(",", ":")) + "\n" for name in sorted(results))
    write_text(folder / f"{stage}.jsonl", "".join(lines))


def run(tasks: Iterable[Task], folder: Path) -> None:
    """Skips each task whose stored result has the same recipe and today's method versions."""
    for task in tasks:
        key = {"task": task.name} | provenance(task.stage, task.recipe)
        start = time.monotonic()
        if not key.items() <= read(folder, task.stage).get(task.name, {}).items():
            store(folder, task.stage, key | task.measure())
            print(f"{task.stage} {task.name}: {time.monotonic() - start:.0f} s", flush=True)
