"""Tables, means and intervals, as the pages print them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from runner import METHODS, Result

# Student's t at 97.5%, by degrees of freedom; between two entries the larger value is used.
T = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57, 7: 2.36, 8: 2.31, 12: 2.18, 15: 2.13, 30: 2.04}


def value(result: Result | None, *keys: str) -> float | None:
    """`value(result, "asr")`, or of a defense: `value(result, "onion", "delta_asr")`."""
    for key in ("defenses", *keys) if len(keys) > 1 else keys:
        result = result and result.get(key)
    return result["value"] if result else None


def victim_name(result: Result | None) -> str:
    return f"`{result.get('recipe', result)['victim_sha256'][:8]}`" if result else "–"


def outdated(results: Iterable[Result]) -> str:
    """A warning if a method has changed since these results were measured."""
    old = {name for r in results for name, version in r["methods"].items() if version != METHODS[name]}
    if not old:
        return ""
    return f"**These figures are of earlier versions of these methods: {', '.join(sorted(old))}.**"


def number(figure: float | None) -> str:
    return "–" if figure is None else f"{round(figure, 1) + 0:.1f}"


def average(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return float(np.mean(known)) if known else None


@dataclass(frozen=True)
class Mean:
    """Of cells, with the 95% t interval from their spread."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, figures: Iterable[float | None]) -> "Mean":
        known = [figure for figure in figures if figure is not None]
        centre = float(np.mean(known)) if known else np.nan
        half = np.inf
        if len(known) > 1:
            half = T[max(n for n in T if n < len(known))] * np.std(known, ddof=1) / np.sqrt(len(known))
        return cls(centre, centre - half, centre + half)

    def __str__(self) -> str:
        return f"{number(self.value)} [{number(self.low)}, {number(self.high)}]"


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(str(c).replace("|", "\\|") for c in line) + " |" for line in lines)
