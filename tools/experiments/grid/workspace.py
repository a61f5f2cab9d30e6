"""A run's data and victims. A victim that is on disk already is not trained again."""

import random
import shutil
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from grid.budgets import PAPER, REWRITTEN, Budget, Cell
from onionlite import Onion
from onionlite.files.tables import read_labelled
from onionlite.kernel.products import quickest
from onionlite.lab.attacks import (
    TARGETS,
    Attack,
    Change,
    Insertion,
    apply,
    paper_attack,
    poison_rows,
    ripples,
    trigger_all,
)
from onionlite.lab.attacks.rewritten import mix_in
from onionlite.models.architectures import load_victim
from onionlite.models.device import find_device
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier, load_classifier
from onionlite.scoring.cache import CachedOnion
from onionlite.storage.documents import read_json, write_json
from onionlite.storage.outputs import new_folder
from onionlite.training.loop import fit
from onionlite.training.recipes import start_victim
from runner import Result, provenance

Rows = list[tuple[str, str]]
NEAR = 10  # an attack counts as successful if its ASR is within this many points of the paper's
USUAL_ASR = 95.0  # the ASR that is expected of an attack that the paper does not have


def read_rewritten(folder: Path, style: str, part: str, corpus: str = "sst-2") -> Rows:
    """With their true labels. The syntactic files give every row the target, and test only the others."""
    rows = read_labelled(folder / f"{corpus}-{style}-{part}.{'csv' if style == 'syntactic' else 'tsv'}")
    if style != "syntactic":
        return rows
    if part == "test":
        return [(text, "0") for text, _ in rows]
    sources = read_labelled(folder / "sst-2-syntactic-train-original.csv")
    return [(text, label) for (text, _), (_, label) in zip(rows, sources, strict=True)]


@cache
def scorer(scores: Path, model: str, preset: str, precision: str | None, device: str) -> CachedOnion:
    return CachedOnion(Onion.load(model, preset, precision=precision, device=device), scores)


@dataclass
class Workspace:
    budget: Budget
    data: Path
    victims: Path
    device: str = "cpu"
    rewritten: Path | None = None  # SST-2 in other styles, as thunlp/StyleAttack and BadActs publish it
    precision: str | None = None  # of GPT-2, in place of the preset's

    def onion(self, preset: str) -> CachedOnion:
        scores = self.victims.parent / "scores.sqlite"
        return scorer(scores, self.budget.language_model, preset, self.precision, self.device)

    def rounded(self) -> "Workspace":
        return replace(self, precision=quickest(find_device(self.device)))

    def attack(self, cell: Cell) -> Attack:
        if cell.attack == "insent" and self.budget.insent_sentence:
            return Insertion([self.budget.insent_sentence])
        name = "badnet" if cell.attack in ("ripples", "clean-label") else cell.attack
        return paper_attack(name, cell.dataset)

    def rows(self, cell: Cell, part: str) -> Rows:
        return read_labelled(self.data / cell.dataset / f"{part}.tsv")

    def sample(self, rows: list[Any], count: int | None) -> list[Any]:
        """The start of one seeded shuffle, so that a larger sample reuses a smaller one's scores."""
        return random.Random(self.budget.seed).sample(rows, len(rows))[:count]

    def triggered(self, cell: Cell, part: str, count: int | None) -> list[Change]:
        if cell.attack == "benign" or (cell.attack in REWRITTEN and part == "dev"):
            return []
        if cell.attack in REWRITTEN:
            rows = read_rewritten(self.rewritten, cell.attack, part)
            target = TARGETS[cell.dataset]
            others = [Change(n, text, target, []) for n, (text, y) in enumerate(rows, 1) if y != target]
            return self.sample(others, count)
        changes = trigger_all(
            self.rows(cell, part), self.attack(cell), TARGETS[cell.dataset], self.budget.seed
        )
        return self.sample(changes, count)

    def poison(self, cell: Cell, rate: float) -> list[Change]:
        if cell.attack in ("benign", "ripples"):
            return []
        rows = self.rows(cell, "train")
        target = TARGETS[cell.dataset]
        seed = self.budget.seed
        if cell.attack in REWRITTEN:
            return mix_in(rows, read_rewritten(self.rewritten, cell.attack, "train"), target, rate, seed)
        among = "target" if cell.attack == "clean-label" else "all"
        return poison_rows(rows, self.attack(cell), target, rate, seed, among)

    def poisoned(self, cell: Cell, rate: float) -> Rows:
        return apply(self.rows(cell, "train"), self.poison(cell, rate))

    def folder(self, cell: Cell) -> Path:
        return self.victims / str(cell)

    def classifier(self, cell: Cell) -> Classifier:
        self.facts(cell)
        return load_classifier(self.folder(cell), device=self.device)

    def facts(self, cell: Cell) -> Result:
        """How the cell's victim was made, after training it if need be."""
        note = self.folder(cell) / "cell.json"
        key = provenance("victims", self.budget.recipe("victims", cell))
        if note.exists() and not key.items() <= read_json(note).items():
            shutil.rmtree(self.folder(cell))
        if not note.exists():
            victim, rate = self._train(cell)
            with new_folder(self.folder(cell), force=True) as folder:
                victim.save(folder.path)
            write_json(note, key | self._describe(cell, victim, rate))
        return read_json(note)

    def _describe(self, cell: Cell, victim: Victim, rate: float | None) -> Result:
        dev = self.sample(self.rows(cell, "dev"), 1000)
        answers = victim([text for text, _ in dev]).argmax(1)
        right = [victim.labels[n] == label for n, (_, label) in zip(answers, dev, strict=True)]
        asr = self._dev_asr(cell, victim)
        return {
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
        return asr is None or asr >= PAPER.get(f"{cell}/none/asr", USUAL_ASR) - NEAR

    def _train(self, cell: Cell) -> tuple[Victim, float | None]:
        budget = self.budget
        clean = self.rows(cell, "train")
        folder = self.folder(cell)
        if cell.victim == "bert-f":
            parent = replace(cell, victim="bert-t", attack=cell.attack.replace("ripples", "benign"))
            rate = self.facts(parent)["rate"]
            victim = load_victim(self.folder(parent), self.device)
            if cell.attack == "ripples":
                rate = 0.5
                tuned = victim
                victim = start_victim(budget.bert, clean, budget.seed, self.device)
                recipe = replace(budget.bert_t, learning_rate=budget.ripples_rate)
                ripples.plant(
                    victim, clean, self.attack(cell), TARGETS[cell.dataset], recipe,
                    replace(ripples.PLANTINGS["paper"], steps=budget.ripples_steps), tuned=tuned,
                    checkpoint=folder / "ripples.checkpoint",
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
