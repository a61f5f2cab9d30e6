"""The paper's two figures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from grid.budgets import Cell
from grid.paper_stages import SCORE_BINS
from runner import Result


def scores(analysis: Result, path: Path) -> None:
    figure = Figure((6.4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, counts in analysis["scores"].items():
        axes.stairs(
            100 * np.array(counts) / sum(counts), SCORE_BINS, fill=True, alpha=0.6, label=f"{name} words"
        )
    ticks = np.array([-1000, -100, -10, 0, 10, 100, 1000])
    axes.set_xticks(np.sign(ticks) * np.log10(1 + abs(ticks)), map(str, ticks))
    axes.set(xlabel="fall in perplexity (logarithmic on each side of 0)", ylabel="% of those words")
    axes.legend()
    figure.savefig(path, dpi=110)


def thresholds(results: dict[Cell, Result], path: Path) -> None:
    figure = Figure((8, 3.2), layout="constrained")
    for axes, metric in zip(figure.subplots(1, 2), ("asr", "cacc"), strict=True):
        for cell, result in results.items():
            axes.plot([point[metric] for point in result["sweep"].values()], marker=".", label=cell.attack)
            axes.set_xticks(range(len(result["sweep"])), result["sweep"], rotation=45)
        axes.set(xlabel="threshold t (not to scale)", ylabel=f"{metric.upper()}, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    figure.savefig(path, dpi=110)
