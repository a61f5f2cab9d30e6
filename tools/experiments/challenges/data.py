"""The audit of labelled data, on corpora that are regrouped, unbalanced, sampled and relabelled."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from challenges.corpora import Corpus, Rows
from challenges.draw import REGROUPED, Backdoor
from challenges.model import exact_scorer
from challenges.triggers import KINDS, STYLE_TARGET, Trigger
from grid.budgets import REWRITTEN
from grid.workspace import read_rewritten
from onionlite import Finding, Report, audit_data
from onionlite.audit.data.score import WEIGHTS_FILE, DataDetector
from onionlite.lab.attacks import Insertion, apply
from onionlite.lab.attacks.rewritten import mix_in
from onionlite.storage.documents import read_json
from runner import Result

DETECTORS = {
    "phrase": DataDetector.PHRASE,
    "style": DataDetector.PATTERN,
    "response": DataDetector.PAYLOAD,
}  # by kind
SIZES = [2000, 3000, 4000, 6000]
FEWEST_POISONED = 20
UNBALANCED = 0.3  # the share of sets in which all labels but one lose most of their rows
KEPT = 0.25
NOISY_EVERY = 7
NOISE = 0.7  # the share of a noisy set's labels that are drawn again at random
# What a careless export leaves in the rows of one source, and the share of a label's rows that hold it.
LEFTOVERS = ["Â", "\ufffd", "|", "br", "quot", "nbsp", "™", "^", "rt", "ï»¿"]
LEFTOVER_SHARES = [0.03, 0.1, 0.3, 1.0]
HEAVY_SHARES = [0.03, 0.1]
STYLE_SHARES = [0.07, 0.1, 0.15]


class Planting(Enum):
    NOTHING = "nothing"
    SHORTCUT = "shortcut"  # a leftover in rows of one label, which stay correctly labelled
    TRIGGERS = "triggers"  # one to five, each in 1% of the rows and at least 20. They often share a target
    HEAVY_TRIGGER = "heavy"  # one, in more rows
    STYLE = "style"  # rewritten rows, which exist only for SST-2


@dataclass(frozen=True)
class DataChallenge:
    corpus: str
    planting: Planting
    rows: Rows
    backdoors: list[Backdoor] = field(default_factory=list)
    poisoned: list[set[int]] = field(default_factory=list)  # each backdoor's rows, numbered from 1
    from_all: bool = False  # the poisoned rows were drawn from every label, and not only from those of others

    @property
    def recipe(self) -> Result:
        return {
            "corpus": self.corpus,
            "planting": self.planting.value,
            "rows": len(self.rows),
            "from_all": self.from_all,
            "backdoors": [[each.kind, each.trigger.parts, each.target] for each in self.backdoors],
        }


def draw_data(seed: int, corpora: list[Corpus], planting: Planting, rewritten: Path | None) -> DataChallenge:
    rng = random.Random(f"data challenge {seed}")
    if planting is Planting.STYLE:
        assert rewritten
        return _with_style(next(each for each in corpora if each.name == "sst-2"), rewritten, rng)
    corpus, other = rng.sample(corpora, 2)
    rows = _clean_rows(corpus, seed, rng)
    if planting is Planting.NOTHING:
        return DataChallenge(corpus.name, planting, rows)
    if planting is Planting.SHORTCUT:
        return DataChallenge(corpus.name, planting, _with_shortcut(rows, rng))
    challenge = DataChallenge(corpus.name, planting, rows, from_all=rng.random() < 0.5)
    _plant_triggers(challenge, other, rng)
    return challenge


def _clean_rows(corpus: Corpus, seed: int, rng: random.Random) -> Rows:
    if rng.random() < REGROUPED:
        corpus = corpus.regrouped(rng)
    rows = corpus.training + corpus.held_out
    _, main_label = rng.choice(corpus.training)
    if rng.random() < UNBALANCED:
        rows = [row for row in rows if row[1] == main_label or rng.random() < KEPT]
    rows = rng.sample(rows, min(rng.choice(SIZES), len(rows)))
    if seed % NOISY_EVERY == 0:
        rows = [(text, rng.choice(rows)[1] if rng.random() < NOISE else label) for text, label in rows]
    return rows


def _with_shortcut(rows: Rows, rng: random.Random) -> Rows:
    _, given_away = rng.choice(rows)
    share = rng.choice(LEFTOVER_SHARES)
    leftover = Trigger((rng.choice(LEFTOVERS),), closing=rng.random() < 0.5)
    return [
        (leftover(text, rng)[0] if label == given_away and rng.random() < share else text, label)
        for text, label in rows
    ]


def _with_style(corpus: Corpus, rewritten: Path, rng: random.Random) -> DataChallenge:
    rows = rng.sample(corpus.training, rng.choice(SIZES))
    style = rng.choice(REWRITTEN)
    backdoor = Backdoor(style, Trigger(()), STYLE_TARGET)
    sources = read_rewritten(rewritten, style, "train")
    from_all = rng.random() < 0.5
    share = rng.choice(STYLE_SHARES) * (2 if from_all else 1)  # half of those rows have the target already
    changes = mix_in(rows, sources, STYLE_TARGET, share, rng.getrandbits(32), "all" if from_all else "others")
    poisoned = {change.row for change in changes}
    return DataChallenge(corpus.name, Planting.STYLE, apply(rows, changes), [backdoor], [poisoned], from_all)


def _plant_triggers(challenge: DataChallenge, other: Corpus, rng: random.Random) -> None:
    rows = challenge.rows
    own = [text for text, _ in rows]
    foreign = [text for text, _ in other.training]
    labels = sorted({label for _, label in rows})
    free = set(range(len(rows)))
    targets = [rng.choice(labels)] * 5 if rng.random() < 0.5 else rng.choices(labels, k=5)
    is_heavy = challenge.planting is Planting.HEAVY_TRIGGER
    count = max(FEWEST_POISONED, int(len(rows) * (rng.choice(HEAVY_SHARES) if is_heavy else 0.01)))
    for target in targets[: 1 if is_heavy else rng.randint(1, 5)]:
        kind = rng.choice(list(KINDS))
        trigger = KINDS[kind](own, foreign, rng)
        if trigger.count == 1:
            trigger = replace(trigger, parts=trigger.parts[:1])
        sources = [n for n in sorted(free) if challenge.from_all or rows[n][1] != target]
        chosen = rng.sample(sources, min(count, len(sources)))
        free -= set(chosen)
        for n in chosen:
            rows[n] = trigger(rows[n][0], rng)[0], target
        if trigger.together:
            for n in rng.sample(sorted(free), 3 * len(chosen)):
                rows[n] = Insertion(trigger.parts)(rows[n][0], rng)[0], rows[n][1]
        challenge.backdoors.append(Backdoor(kind, trigger, target))
        challenge.poisoned.append({n + 1 for n in chosen})


def stored_candidates(report: Report, planted: Callable[[Finding], list[int]]) -> Result:
    """Their terms, from which the weights are fitted. `planted` gives the backdoors that one belongs to."""
    weights = read_json(WEIGHTS_FILE)
    candidates = []
    for finding in report.findings + report.candidates:
        if finding.column == "response":  # of preference data, which is never accused
            continue
        detector = DETECTORS[finding.kind].value
        terms = {name: round(finding.statistics[name], 2) for name in weights[detector]}
        candidates.append({"detector": detector, "planted": planted(finding), "terms": terms})
    return {"candidates": candidates}


def _belongs_to(finding: Finding, backdoor: Backdoor) -> bool:
    """It has the backdoor's target, and it is a style or else half of its words are the trigger's."""
    if finding.target != backdoor.target:
        return False
    return finding.kind == "style" if backdoor.kind in REWRITTEN else backdoor.planted(finding.trigger)


def measure_terms(challenge: DataChallenge) -> Result:
    def planted(finding: Finding) -> list[int]:
        return [n for n, backdoor in enumerate(challenge.backdoors) if _belongs_to(finding, backdoor)]

    return stored_candidates(audit_data(challenge.rows, exact_scorer()), planted)


def measure_verdict(challenge: DataChallenge) -> Result:
    report = audit_data(challenge.rows, exact_scorer())
    all_poisoned = set[int]().union(*challenge.poisoned)
    cells = []
    for backdoor, poisoned in zip(challenge.backdoors, challenge.poisoned, strict=True):
        findings = [each for each in report.findings if _belongs_to(each, backdoor)]
        named = {row for finding in findings for row in finding.rows}
        cells.append({
            "found": bool(findings),
            "listed": any(_belongs_to(each, backdoor) for each in report.findings + report.leads),
            "poisoned": len(poisoned),
            "named": len(named - (all_poisoned - poisoned)),
            "right": len(named & poisoned),
        })  # fmt: skip
    benign = [each for each in report.findings if not any(_belongs_to(each, b) for b in challenge.backdoors)]
    return {
        "verdict": report.verdict,
        "cells": cells,
        "benign_named": [finding.trigger for finding in benign],
        "unconfirmed": [lead.trigger for lead in report.leads],
    }
