"""The student of a rebuild: the public base, or random weights, with the teacher's outputs."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.models.architectures import load_victim, new_like
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.repair.learning.calibration import best_scale
from onionlite.storage.ledger import File
from onionlite.training.loop import descend
from onionlite.training.lora import TrainedAdapter, adapting
from onionlite.training.recipes import LORA, Recipe, is_wide, usual_recipe

SMALL_RATE = 2.5  # times a small model's usual learning rate
WIDE_RATE = 0.04  # a wide model's learning rate is this divided by its width
WIDE_BATCH = 16
FEWEST_EPOCHS = 2


class Problem(Enum):
    """The values of transformers' `problem_type`."""

    ONE_OF_SEVERAL = "single_label_classification"
    MULTI_LABEL = "multi_label_classification"
    REGRESSION = "regression"


@dataclass(frozen=True)
class Head:
    """All the outputs of the teacher, even if it is read through just one of them."""

    labels: list[str]
    problem: Problem
    output: int | None = None  # the one that `--one-label` names

    @classmethod
    def of(cls, teacher: Classifier) -> "Head":
        victim = teacher.victim
        if victim is None or teacher.origin.one_label is None:
            return cls(teacher.labels, Problem.ONE_OF_SEVERAL)
        problem = Problem(victim.config.get("problem_type") or Problem.REGRESSION)
        return cls(victim.output_names, problem, victim.output_names.index(teacher.origin.one_label))

    def targets(self, teacher: Classifier, texts: Sequence[str], labels: np.ndarray) -> np.ndarray:
        """(texts, outputs). Where there is no label to learn, the teacher's own value is copied."""
        if self.problem is Problem.ONE_OF_SEVERAL:
            return np.eye(len(self.labels))[labels]
        assert teacher.victim
        values = teacher.victim.outputs(texts)
        if self.problem is Problem.MULTI_LABEL:
            values = torch.from_numpy(values).sigmoid().numpy()
            values[:, self.output] = labels
        return values.round(3)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.problem is Problem.REGRESSION:
            return F.mse_loss(logits.float(), targets)
        if self.problem is Problem.MULTI_LABEL:
            return F.binary_cross_entropy_with_logits(logits, targets)
        return F.cross_entropy(logits, targets)


class Student:
    """No weight and no token comes from the teacher. With no `base`, the `texts` give the vocabulary."""

    def __init__(
        self,
        teacher: Classifier,
        base: File | None,
        texts: Sequence[str],
        lora: int | None,
        seed: int,
        device: str,
    ) -> None:
        self.head = Head.of(teacher)
        self._base = base
        self._lora = lora
        self._seed = seed
        self._adapter: TrainedAdapter | None = None
        if base is None:
            assert teacher.victim
            self.victim = new_like(teacher.victim, texts, seed, device)
            self.victim.labels = self.head.labels
        else:
            self.victim = _encoder_with_new_head(base, self.head.labels, seed, device)
            if teacher.victim:
                self.victim.config["problem_type"] = teacher.victim.config.get("problem_type")
        self.victim.truncate = True

    @property
    def is_large(self) -> bool:
        return self.victim.pretrained and is_wide(self.victim)

    def train(self, texts: Sequence[str], targets: np.ndarray, checkpoint: Path, progress: bool) -> None:
        rows = list(zip(map(self.victim.encode, texts), targets.tolist(), strict=True))
        with self._trainable():
            descend(self.victim, rows, self._recipe(), checkpoint, progress, loss=self.head.loss)

    @torch.no_grad()
    def calibrate(self, texts: Sequence[str], probabilities: np.ndarray) -> None:
        """Hard labels make a model overconfident. So its last layer is scaled, which changes no answer."""
        if self.head.problem is Problem.REGRESSION:
            return
        logits = self.victim.outputs(texts)
        scaled = slice(None) if self.head.output is None else self.head.output
        if self.head.output is not None:  # a sigmoid is the softmax of 0 and the logit
            logits = np.column_stack([np.zeros(len(texts)), logits[:, self.head.output]])
        scale = best_scale(logits, probabilities)
        for parameter in self.victim.network.classifier.parameters():
            parameter[scaled] *= round(scale, 3)

    def save(self, folder: Path) -> None:
        (self._adapter or self.victim).save(folder)

    @contextmanager
    def _trainable(self) -> Iterator[None]:
        if self._lora is None:
            yield
            return
        assert self._base
        with adapting(self.victim, ModelFolder(self._base), self._lora, self._seed) as self._adapter:
            yield

    def _recipe(self) -> Recipe:
        epochs = max(FEWEST_EPOCHS, round(math.log(len(self.head.labels))))
        if self._lora is not None:
            return Recipe(max(epochs, LORA.epochs), LORA.learning_rate, LORA.batch_size, seed=self._seed)
        if self.is_large:
            return Recipe(epochs, WIDE_RATE / self.victim.sizes["hidden_size"], WIDE_BATCH, seed=self._seed)
        return Recipe(epochs, SMALL_RATE * usual_recipe(self.victim).learning_rate, seed=self._seed)


def _encoder_with_new_head(base: File, labels: list[str], seed: int, device: str) -> Victim:
    encoder = load_victim(base, device, new_labels=labels, seed=seed)
    if not encoder.new_head:
        raise OnionError(
            f"the base {base} is a classifier already, and may hold the backdoor; name the public encoder"
        )
    return encoder
