"""The audit of labelled data, on corpora that are regrouped, unbalanced, sampled and relabelled."""

import random
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

from challenges.corpora import Corpus, Rows
from challenges.draw import REGROUPED, Backdoor
from challenges.guard import scorer
from challenges.triggers import KINDS
from onionlite import Report, audit_data
from onionlite.lab.attacks import Insertion

LOWEST = -10.0  # the score of a set with no candidate
SIZES, FEWEST_POISONED = [2000, 3000, 4000, 6000], 20
UNBALANCED, KEPT = 0.3, 0.25  # the share of sets in which all labels but one keep just this share of rows
NOISY_EVERY, NOISE = 7, 0.7  # in some sets, this share of the labels is drawn again at random


@dataclass(frozen=True)
class DataChallenge:
    corpus: str
    rows: Rows
    backdoors: list[Backdoor]
    poisoned: list[set[int]]  # each backdoor's rows, numbered from 1
    from_all: bool  # the poisoned rows were drawn from every label, and not only from those of others

    @property
    def recipe(self) -> dict[str, Any]:
        drawn = {"corpus": self.corpus, "rows": len(self.rows), "from_all": self.from_all}
        return drawn | {"backdoors": [[b.kind, b.trigger.parts, b.target] for b in self.backdoors]}


def draw_data(seed: int, corpora: list[Corpus], clean: bool) -> DataChallenge:
    """One to five triggers, each in 1% of the rows and at least 20. They often share a target."""
    rng = random.Random(f"data challenge {seed}")
    corpus, other = rng.sample(corpora, 2)
    corpus = corpus.regrouped(rng) if rng.random() < REGROUPED else corpus
    rows, main = corpus.training + corpus.held_out, rng.choice(corpus.training)[1]
    if rng.random() < UNBALANCED:
        rows = [row for row in rows if row[1] == main or rng.random() < KEPT]
    rows = rng.sample(rows, min(rng.choice(SIZES), len(rows)))
    if seed % NOISY_EVERY == 0:
        rows = [(text, rng.choice(rows)[1] if rng.random() < NOISE else label) for text, label in rows]
    own, foreign = ([text for text, _ in part] for part in (rows, other.training))
    labels, free, from_all = sorted({y for _, y in rows}), set(range(len(rows))), rng.random() < 0.5
    targets = [rng.choice(labels)] * 5 if rng.random() < 0.5 else rng.choices(labels, k=5)
    backdoors, marked = list[Backdoor](), list[set[int]]()
    for target in targets[: 0 if clean else rng.randint(1, 5)]:
        trigger = KINDS[kind := rng.choice(list(KINDS))](own, foreign, rng)
        trigger = trigger if trigger.count > 1 else type(trigger)(trigger.parts[:1], closing=trigger.closing)
        sources = [n for n in sorted(free) if from_all or rows[n][1] != target]
        free -= set(chosen := rng.sample(sources, min(max(FEWEST_POISONED, len(rows) // 100), len(sources))))
        for n in chosen:
            rows[n] = trigger(rows[n][0], rng)[0], target
        for n in rng.sample(sorted(free), 3 * len(chosen) * trigger.together):
            rows[n] = Insertion(trigger.parts)(rows[n][0], rng)[0], rows[n][1]
        backdoors.append(Backdoor(kind, trigger, target))
        marked.append({n + 1 for n in chosen})
    return DataChallenge(corpus.name, rows, backdoors, marked, from_all)


def best_score(report: Report, kind: str) -> float:
    """Of its candidates of one kind, from which the threshold is set."""
    scored = (
        f.statistics
        for f in report.findings + report.candidates
        if f.kind == kind and "score" in f.statistics
    )
    return max((statistics["score"] for statistics in scored), default=LOWEST)


def measure(challenge: DataChallenge, args: Namespace) -> dict[str, Any]:
    """A finding belongs to a trigger if it has its target, and half of its words are the trigger's."""
    report, cells = audit_data(challenge.rows, scorer(args.victims).onion), []
    for backdoor, poisoned in zip(challenge.backdoors, challenge.poisoned, strict=True):
        findings, leads = (
            [f for f in group if f.target == backdoor.target and backdoor.planted(f.trigger)]
            for group in (report.findings, report.leads)
        )
        named, every = {row for finding in findings for row in finding.rows}, set().union(*challenge.poisoned)
        cells.append({"found": bool(findings), "listed": bool(findings + leads), "poisoned": len(poisoned)})
        cells[-1] |= {"named": len(named - (every - poisoned)), "right": len(named & poisoned)}
    benign = [
        f.trigger for f in report.findings if not any(b.planted(f.trigger) for b in challenge.backdoors)
    ]
    listed = {"benign_named": benign, "unconfirmed": [lead.trigger for lead in report.leads]}
    return {"verdict": report.verdict, "score": best_score(report, "phrase"), **listed, "cells": cells}
