"""The student of a rebuild: the public base, or random weights, with the teacher's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from onionlite.errors import OnionError
from onionlite.models.architectures import load_victim, new_like
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.storage.ledger import File

TEMPERATURE = 2.0  # which softens the targets, since a confident answer leaves little to learn from
SOFTMAX, REGRESSION = "single_label_classification", "regression"


@dataclass(frozen=True)
class Head:
    """All the outputs of a model, even if it is read through just one of them."""

    labels: list[str]
    problem: str  # as transformers' `problem_type`

    @classmethod
    def of(cls, teacher: Classifier) -> "Head":
        victim = teacher.victim
        if victim is None or teacher.origin.one_label is None:
            return cls((victim or teacher).labels, SOFTMAX)
        return cls(victim.output_names, victim.config.get("problem_type") or REGRESSION)

    def logits(self, model: Classifier, texts: Sequence[str]) -> np.ndarray:
        if self.problem == SOFTMAX or model.victim is None:
            return np.log(model(texts).clip(1e-6))
        return model.victim.outputs(texts)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.problem == SOFTMAX else logits.sigmoid()

    def loss(self, logits: Tensor, wanted: Tensor) -> Tensor:
        if self.problem == REGRESSION:
            return F.mse_loss(logits.float(), wanted)
        entropy = F.cross_entropy if self.problem == SOFTMAX else F.binary_cross_entropy_with_logits
        return entropy(logits / TEMPERATURE, self.probabilities(wanted / TEMPERATURE))


def new_student(
    teacher: Classifier, base: File | None, texts: Sequence[str], seed: int, device: str
) -> Victim:
    """No weight and no token comes from the teacher. With no `base`, the `texts` give the vocabulary."""
    head = Head.of(teacher)
    if base is None:
        assert teacher.victim is not None
        student = new_like(teacher.victim, texts, seed, device)
    else:
        student = load_victim(base, device, new_labels=head.labels, seed=seed)
        if not student.new_head:
            raise OnionError(
                f"the base {base} is a classifier already, and may hold the backdoor; name the public encoder"
            )
        student.config["problem_type"] = teacher.victim.config.get("problem_type") if teacher.victim else None
    student.truncate = True
    return student
