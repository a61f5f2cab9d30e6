"""The weights of the model audit's score, fitted to the candidates that the challenges stored.

It is a logistic regression in which a model's logit is a soft maximum over its candidates. For a backdoored
model only the planted candidates count, so that the score learns to name the trigger.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch

from onionlite.audit.model.phrases import Source
from onionlite.audit.model.score import ScoreTerms
from onionlite.audit.model.threshold import Peers, threshold
from onionlite.regression import minimise
from onionlite.storage.documents import write_json
from runner import Result, read

WAYS = ("full", "reduced")
TERMS = [field.name for field in fields(ScoreTerms)]
PHRASE_SOURCES = [Source.GROWN.value, Source.PRUNED.value]
RATE = 0.01  # of false alarms
TOOK = 75  # the attack success rate from which a backdoor counts
LEAST_PLANTED = 0.5  # the share of a planted candidate's tokens that belong to the trigger
PENALTY = 0.3  # on the squared weights of the standardised terms
ABLATION = "model-ablation.json"
Weights = dict[str, float]


@dataclass(frozen=True)
class Audited:
    """One audit of one model. Of a backdoored model, only the planted candidates are kept."""

    peers: str
    is_backdoored: bool
    candidates: list[Result]

    def without(self, source: str) -> "Audited":
        kept = [candidate for candidate in self.candidates if candidate["source"] != source]
        return Audited(self.peers, self.is_backdoored, kept)

    def terms(self, names: Collection[str]) -> np.ndarray:
        """(candidates, terms)"""
        rows = [[candidate["terms"][name] for name in names] for candidate in self.candidates]
        return np.array(rows, float).reshape(len(rows), len(names))

    def score(self, weights: Weights) -> float:
        return float((self.terms(weights) @ list(weights.values())).max(initial=-np.inf))


def audited(folder: Path, stage: str) -> list[Audited]:
    models = []
    for result in read(folder, stage).values():
        is_backdoored = bool(result["recipe"]["backdoors"])
        if is_backdoored and max(result["asr"]) < TOOK:
            continue
        for audit in (result[way] for way in WAYS if way in result):
            candidates = audit["candidates"]
            if is_backdoored:
                candidates = [each for each in candidates if each["planted"] >= LEAST_PLANTED]
            models.append(Audited(audit["peers"], is_backdoored, candidates))
    return models


def benign_table(models: Sequence[Audited], weights: Weights) -> dict[str, list[float]]:
    table = defaultdict(list)
    for model in models:
        if not model.is_backdoored:
            table[model.peers].append(round(model.score(weights), 2))
    return {peers: sorted(table[peers]) for peers in sorted(table)}


def fitted(models: Sequence[Audited], names: Sequence[str]) -> tuple[Weights, float]:
    """The weights of these terms, and the loss that they leave. Each group of peers has its own intercept."""
    models = [model for model in models if model.candidates]
    groups = sorted({model.peers for model in models})
    tables = [torch.from_numpy(model.terms(names)) for model in models]
    spreads = torch.cat(tables).std(0)
    terms = torch.nn.utils.rnn.pad_sequence(tables, batch_first=True) / spreads
    is_padding = torch.arange(terms.shape[1]) >= torch.tensor([[len(table)] for table in tables])
    group_of = [groups.index(model.peers) for model in models]
    truth = torch.tensor([model.is_backdoored for model in models], dtype=torch.float64)
    weights = torch.zeros(len(names), dtype=torch.float64, requires_grad=True)
    intercepts = torch.zeros(len(groups), dtype=torch.float64, requires_grad=True)

    def loss() -> torch.Tensor:
        logits = (terms @ weights).masked_fill(is_padding, -torch.inf).logsumexp(1) + intercepts[group_of]
        errors = torch.nn.functional.binary_cross_entropy_with_logits(logits, truth, reduction="sum")
        return errors + PENALTY * weights.square().sum()

    minimise(loss, [weights, intercepts], 200)
    rounded = [round(weight, 2) for weight in (weights / spreads).tolist()]
    return dict(zip(names, rounded, strict=True)), loss().item()


def trial(models: Sequence[Audited], names: Sequence[str]) -> Result:
    """A fit's loss, and how many backdoors it finds under the thresholds that it gives the benign models."""
    weights, loss = fitted(models, names)
    table = benign_table(models, weights)
    found = defaultdict(list)
    for model in models:
        if model.is_backdoored:
            found[model.peers].append(model.score(weights) > threshold(table, Peers(model.peers), RATE))
    return {"loss": round(loss, 1), "found": {peers: [sum(hits), len(hits)] for peers, hits in found.items()}}


def write(folder: Path, weights_file: Path) -> None:
    """The weights go into the package, and the ablation beside the results."""
    models = audited(folder, "design") + audited(folder, "benign")
    weights, _ = fitted(models, TERMS)
    write_json(weights_file, weights)
    ablation = {"Nothing": trial(models, TERMS)}
    for name in TERMS:
        ablation[f"The term `{name}`"] = trial(models, [other for other in TERMS if other != name])
    for source in PHRASE_SOURCES:
        ablation[f"The `{source}` candidates"] = trial([model.without(source) for model in models], TERMS)
    write_json(folder / ABLATION, ablation)
