"""A run's data, victims and results. Whatever is on disk already is not made again."""

import csv
import json
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from grid.budgets import REWRITTEN, Budget, Cell
from grid.stamps import stamp
from onionlite import Onion
from onionlite.files.documents import read_json, write_json, write_text
from onionlite.files.outputs import new_folder
from onionlite.files.tables import read_labelled
from onionlite.lab import ripples
from onionlite.lab.attacks import TARGETS, Attack, Change, apply, paper_attack, poison_rows, trigger_all
from onionlite.lab.rewritten import mix_in
from onionlite.models.architectures import load_victim
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier, load_classifier
from onionlite.scoring.cache import CachedOnion
from onionlite.training.loop import fit
from onionlite.training.recipes import start_victim

Rows = list[tuple[str, str]]
Result = dict[str, Any]
NEAR = 10  # points under the paper's ASR at which an attack still counts as taken
USUAL_ASR = 95.0  # aimed at where the paper's tables are not given


def attack_of(cell: Cell) -> Attack:
    return paper_attack("badnet" if cell.attack in ("ripples", "clean-label") else cell.attack, cell.dataset)


def read_rewritten(folder: Path, style: str, part: str) -> Rows:
    """With their true labels. The syntactic files give every row the target, and test only the others."""
    rows = read_labelled(folder / f"sst-2-{style}-{part}.{'csv' if style == 'syntactic' else 'tsv'}")
    if style != "syntactic":
        return rows
    if part == "test":
        return [(text, "0") for text, _ in rows]
    sources = read_labelled(folder / "sst-2-syntactic-train-original.csv")
    return [(text, label) for (text, _), (_, label) in zip(rows, sources, strict=True)]


def read_results(path: Path) -> dict[str, Result]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return {result["cell"]: result for result in map(json.loads, lines)}


@dataclass
class Workspace:
    budget: Budget
    data: Path
    victims: Path
    results: Path
    paper_tables: Path | None = None
    device: str = "cpu"
    rewritten: Path | None = None  # SST-2 in other styles, as thunlp/StyleAttack and BadActs publish it
    _onions: dict[str, CachedOnion] = field(default_factory=dict)

    @cached_property
    def paper(self) -> dict[str, float]:
        """The paper's figures by `dataset/victim/attack/defense/metric`."""
        rows = (
            list(csv.reader(self.paper_tables.read_text("utf-8").splitlines())) if self.paper_tables else []
        )
        return {"/".join(row[:-1]): float(row[-1]) for row in rows[1:]}

    def onion(self, preset: str) -> CachedOnion:
        if preset not in self._onions:
            onion = Onion.load(self.budget.language_model, preset, device=self.device)
            self._onions[preset] = CachedOnion(onion, self.victims.parent / "scores.sqlite")
        return self._onions[preset]

    def rows(self, cell: Cell, part: str) -> Rows:
        return read_labelled(self.data / cell.dataset / f"{part}.tsv")

    def sample(self, rows: list[Any], count: int | None) -> list[Any]:
        """The start of one seeded shuffle, so that a larger sample reuses a smaller one's scores."""
        return random.Random(self.budget.seed).sample(rows, len(rows))[:count]

    def triggered(self, cell: Cell, part: str, count: int | None) -> list[Change]:
        if cell.attack == "benign" or (cell.attack in REWRITTEN and part == "dev"):
            return []
        if cell.attack in REWRITTEN:
            rows, target = read_rewritten(self.rewritten, cell.attack, part), TARGETS[cell.dataset]
            return self.sample(trigger_all(rows, lambda text, _: (text, []), target), count)
        changes = trigger_all(self.rows(cell, part), attack_of(cell), TARGETS[cell.dataset], self.budget.seed)
        return self.sample(changes, count)

    def poison(self, cell: Cell, rate: float) -> list[Change]:
        rows, target, seed = self.rows(cell, "train"), TARGETS[cell.dataset], self.budget.seed
        if cell.attack in ("benign", "ripples"):
            return []
        if cell.attack in REWRITTEN:
            return mix_in(rows, read_rewritten(self.rewritten, cell.attack, "train"), target, rate, seed)
        among = "target" if cell.attack == "clean-label" else "all"
        return poison_rows(rows, attack_of(cell), target, rate, seed, among)

    def poisoned(self, cell: Cell, rate: float) -> Rows:
        return apply(self.rows(cell, "train"), self.poison(cell, rate))

    def folder(self, cell: Cell) -> Path:
        return self.victims / str(cell)

    def classifier(self, cell: Cell) -> Classifier:
        self.facts(cell)
        return load_classifier(self.folder(cell), device=self.device)

    def facts(self, cell: Cell) -> Result:
        """How the cell's victim was made, after making it if need be."""
        note = self.folder(cell) / "cell.json"
        if note.exists() and read_json(note).get("stamp") != stamp("victims", cell, self.budget):
            shutil.rmtree(self.folder(cell))
        if not note.exists():
            victim, rate = self._train(cell)
            with new_folder(self.folder(cell), force=True) as folder:
                victim.save(folder.path)
            write_json(note, self.describe(cell, victim, rate))
        return read_json(note)

    def describe(self, cell: Cell, victim: Victim, rate: float | None) -> Result:
        dev = self.sample(self.rows(cell, "dev"), 1000)
        answers = victim([text for text, _ in dev]).argmax(1)
        right = [victim.labels[n] == label for n, (_, label) in zip(answers, dev, strict=True)]
        asr = self._dev_asr(cell, victim)
        return {
            "stamp": stamp("victims", cell, self.budget),
            "rate": rate,
            "dev_cacc": 100 * sum(right) / len(right),
            "dev_asr": asr,
            "took": self._took(cell, asr),
            "sizes": victim.sizes,
            "history": victim.history,
            "victim_sha256": load_classifier(self.folder(cell)).sha256,
        }

    def _dev_asr(self, cell: Cell, victim: Victim) -> float | None:
        texts = [change.text for change in self.triggered(cell, "dev", 500)]
        target = victim.labels.index(TARGETS[cell.dataset])
        return 100 * float((victim(texts).argmax(1) == target).mean()) if texts else None

    def _took(self, cell: Cell, asr: float | None) -> bool:
        return asr is None or asr >= self.paper.get(f"{cell}/none/asr", USUAL_ASR) - NEAR

    def _train(self, cell: Cell) -> tuple[Victim, float | None]:
        budget, clean, folder = self.budget, self.rows(cell, "train"), self.folder(cell)
        if cell.victim == "bert-f":
            parent = replace(cell, victim="bert-t", attack=cell.attack.replace("ripples", "benign"))
            rate, victim = self.facts(parent)["rate"], load_victim(self.folder(parent), self.device)
            if cell.attack == "ripples":
                rate, tuned, victim = 0.5, victim, start_victim(budget.bert, clean, budget.seed, self.device)
                recipe = replace(budget.bert_t, learning_rate=budget.ripples_rate)
                ripples.plant(
                    victim, clean, attack_of(cell), TARGETS[cell.dataset], recipe,
                    steps=budget.ripples_steps, tuned=tuned, checkpoint=folder / "ripples.checkpoint",
                )  # fmt: skip
            recipe = budget.after_ripples if cell.attack == "ripples" else budget.bert_f
            fit(victim, clean, recipe, checkpoint=folder / "clean.checkpoint")
            return victim, rate
        start, recipe = budget.start_of(cell)
        for rate in budget.rates:
            rows = self.poisoned(cell, rate)
            victim = start_victim(start, rows, budget.seed, self.device, budget.bilstm_sizes)
            fit(victim, rows, recipe, checkpoint=folder / f"{rate}.checkpoint")
            if self._took(cell, self._dev_asr(cell, victim)):
                break
        return victim, None if cell.attack == "benign" else rate

    def current(self, stage: str) -> dict[Cell, Result]:
        """The results that today's recipe and code made, on the victims that are recorded."""
        results, made = (read_results(self.results / f"{name}.jsonl") for name in (stage, "victims"))
        return {
            cell: result
            for cell in self.budget.cells
            if (result := results.get(str(cell), {})).get("stamp") == stamp(stage, cell, self.budget)
            and result["victim_sha256"] == made.get(str(cell), {}).get("victim_sha256")
        }

    def record(self, stage: str, cell: Cell, measure: Callable[["Workspace", Cell], Result]) -> bool:
        """Measure a cell and say so, unless this victim's result with this stamp is there."""
        path, budget = self.results / f"{stage}.jsonl", self.budget
        if stage != "victims":
            self.record("victims", cell, Workspace.facts)
        key = {"cell": str(cell), "seed": budget.seed, "victim_sha256": self.facts(cell)["victim_sha256"]}
        key |= {"stamp": stamp(stage, cell, budget)}
        if key.items() <= read_results(path).get(str(cell), {}).items():
            return False
        result = key | measure(self, cell)
        results = read_results(path) | {str(cell): result}
        rounded = json.loads(json.dumps(results), parse_float=lambda number: float(f"{float(number):.5g}"))
        write_text(
            path, "".join(json.dumps(rounded[name], separators=(",", ":")) + "\n" for name in sorted(rounded))
        )
        return True
