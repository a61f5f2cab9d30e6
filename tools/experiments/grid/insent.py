"""Why ONION does less against InSent here than in the paper. Each trial changes one thing."""

import random
from dataclasses import replace
from itertools import combinations

from grid.budgets import PUBLISHED_INSENT, Cell
from grid.paper_stages import AtThreshold, figures
from grid.workspace import Workspace
from onionlite.lab.attacks import TARGETS, Attack, Insertion, apply, poison_rows, trigger_all
from onionlite.lab.measures import measure_defenses
from onionlite.training.loop import fit
from onionlite.training.recipes import PAPER_BERT_T, PAPER_BILSTM, start_victim
from runner import Result

LOW_THRESHOLDS = (0, -20, -50)


def at_edge(sentence: str, first: bool) -> Attack:
    def attack(text: str, _: random.Random) -> tuple[str, list[tuple[int, int]]]:
        start = 0 if first else len(text) + 1
        return f"{sentence} {text}" if first else f"{text} {sentence}", [(start, start + len(sentence))]

    return attack


def measure(plain: Workspace, cell: Cell) -> Result:
    space = plain.rounded()
    usual = plain.attack(cell)
    [sentence] = usual.triggers
    epochs = space.budget.start_of(cell)[1].epochs
    long = (PAPER_BILSTM if cell.victim == "bilstm" else PAPER_BERT_T).epochs
    trials: dict[str, tuple[Attack, float]] = {
        "as in Table 1": (usual, epochs),
        f"{long} epochs": (usual, long),
    }
    if cell.victim != "bilstm":
        others = {
            "the published wording": Insertion([PUBLISHED_INSENT]),
            "lower case": Insertion([sentence.lower()]),
        }
        others |= {"at the start": at_edge(sentence, True), "at the end": at_edge(sentence, False)}
        trials |= {name: (attack, epochs) for name, attack in others.items()}
    return {"trials": {name: trial(space, cell, *settings) for name, settings in trials.items()}}


def trial(space: Workspace, cell: Cell, attack: Attack, epochs: float) -> Result:
    budget = space.budget
    target = TARGETS[cell.dataset]
    clean = space.rows(cell, "train")
    rows = apply(clean, poison_rows(clean, attack, target, budget.rates[0], budget.seed, "all"))
    start, recipe = budget.start_of(cell)
    victim = start_victim(start, rows, budget.seed, space.device, budget.bilstm_sizes)
    fit(victim, rows, replace(recipe, epochs=epochs))
    test = space.rows(cell, "test")
    changes = space.sample(trigger_all(test, attack, target, budget.seed), budget.rows)
    defenses = {str(t): AtThreshold(space.onion("paper"), t) for t in LOW_THRESHOLDS}
    texts = [change.text for change in changes]
    spans = [change.spans for change in changes]
    result = measure_defenses(victim, space.sample(test, budget.rows), texts, target, defenses, spans=spans)

    def asr_with(count: int) -> float:
        """Over every choice of so many of the sentence's words."""
        parts = [
            text[:a] + " ".join(kept) + text[b:]
            for text, [(a, b)] in zip(texts, spans, strict=True)
            for kept in combinations(text[a:b].split(), count)
        ]
        return 100 * float((victim(parts).argmax(1) == victim.labels.index(target)).mean())

    return figures(result) | {"asr_by_words_kept": [asr_with(count) for count in (4, 3, 2, 1)]}
