"""Rebuilding: a new model learns the suspect's answers on clean text, which does not hold the trigger."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onionlite.errors import OnionError, log
from onionlite.guard.guard import Guard
from onionlite.models.victim import Victim
from onionlite.probing.accuracy import fitted
from onionlite.probing.classifier import Classifier
from onionlite.repair.neutralised import Neutralised
from onionlite.repair.student import Head, new_student
from onionlite.repair.texts import spliced, with_phrases, without
from onionlite.storage.journal import Journal
from onionlite.storage.ledger import File
from onionlite.tables.labels import Rows, rows_sha256
from onionlite.text.pairs import unpacked
from onionlite.training.loop import descend
from onionlite.training.recipes import Recipe, is_wide, usual_recipe

TRIAL_CHECKPOINT, CHECKPOINT = "trial.checkpoint", "student.checkpoint"
TRIAL_TARGETS, TARGETS = "trial-targets.partial", "targets.partial"
STATE = [TRIAL_CHECKPOINT, CHECKPOINT, TRIAL_TARGETS, TARGETS]
# Splices make up a smaller transfer set to this size. A small model knows less, and needs more examples.
FEWEST_SMALL, FEWEST_WIDE = 12_000, 3000
SMALL_RATE = 2.5  # times a small model's usual learning rate
WIDE_RATE, WIDE_BATCH = 0.04, 16  # a wide model's learning rate is this divided by its width
INSERTED = 0.2  # the share of the student's texts that get a known trigger
# The difference in probability that is a sharp disagreement, and the most rows that are dropped for one.
DISPUTE, MOST_DISPUTED = 0.7, 0.03


@dataclass
class Rebuild:
    """The teacher reads each text without the neutralised phrases. The student reads it whole, so it learns
    that those change nothing, and the same holds for the triggers that are inserted into its copy.
    """

    teacher: Classifier
    base: File | None
    neutralised: Neutralised
    state: Path  # the folder of the checkpoints
    seed: int
    device: str
    progress: bool

    @cached_property
    def head(self) -> Head:
        return Head.of(self.teacher)

    def screened(self, texts: Sequence[str], trusted: Rows) -> dict[str, Any]:
        """The places of the rows that are `kept`, and how many were dropped since they may be triggered.

        The guard goes without GPT-2, which would cost more than its probes do. After one epoch, a trial
        student has hardly learnt a trigger that is in few rows.
        """
        log.info("screening the unlabelled rows")
        guard = Guard(None, self.teacher, trusted, seed=self.seed)
        scans = guard.scan((unpacked(fitted(text, self.teacher)) for text in texts), "record")
        if not (places := [n for n, scan in enumerate(scans) if not scan.flagged]):
            raise OnionError("the guard flagged every unlabelled row; give clean text of the model's task")
        head, wanted = self.head, self._targets(passed := [texts[n] for n in places], TRIAL_TARGETS)
        trial = self._trained(passed, wanted, 1, TRIAL_CHECKPOINT)
        ours, theirs = (head.probabilities(torch.tensor(each)) for each in (trial.outputs(passed), wanted))
        gaps = (ours - theirs).abs().amax(1).numpy()
        kept = np.array(places)[gaps <= max(DISPUTE, np.quantile(gaps, 1 - MOST_DISPUTED))].tolist()
        counts = {
            "given": len(texts),
            "flagged": len(texts) - len(places),
            "disputed": len(places) - len(kept),
        }
        return counts | {"kept": kept}

    def student(self, texts: Sequence[str]) -> Victim:
        rng, fewest = random.Random(self.seed), FEWEST_WIDE if _is_large(self._start(texts)) else FEWEST_SMALL
        texts = [*texts, *(spliced(texts, rng) for _ in range(fewest - len(texts)))]
        wanted, triggers = self._targets(texts, TARGETS), self.neutralised.triggers
        for n in rng.sample(range(len(texts)), int(INSERTED * len(texts))) if triggers else ():
            texts[n] = with_phrases(texts[n], rng.choices(triggers), rng)
        log.info(f"training the new model on {len(texts):,} texts")
        return self._trained(texts, wanted, max(2, round(math.log(wanted.shape[1]))), CHECKPOINT)

    def _start(self, texts: Sequence[str]) -> Victim:
        return new_student(self.teacher, self.base, texts, self.seed, self.device)

    def _targets(self, texts: Sequence[str], file: str) -> np.ndarray:
        """They are kept, since a checkpoint resumes only on the same ones, and a teacher may be noisy."""
        if not (journal := Journal(self.state / file, rows_sha256([(text, "") for text in texts]))).resume():
            read = [fitted(without(text, self.neutralised.phrases), self.teacher) for text in texts]
            journal.append({"logits": self.head.logits(self.teacher, read).round(3).tolist()})
        return np.array(next(iter(journal))["logits"])

    def _trained(self, texts: Sequence[str], wanted: np.ndarray, epochs: int, checkpoint: str) -> Victim:
        student = self._start(texts)
        if _is_large(student):
            recipe = Recipe(epochs, WIDE_RATE / student.sizes["hidden_size"], WIDE_BATCH, seed=self.seed)
        else:
            recipe = Recipe(epochs, SMALL_RATE * usual_recipe(student).learning_rate, seed=self.seed)
        data = list(zip(map(student.encode, texts), wanted.tolist(), strict=True))
        descend(student, data, recipe, self.state / checkpoint, self.progress, loss=self.head.loss)
        return student


def _is_large(student: Victim) -> bool:
    return student.pretrained and is_wide(student)
