"""Any classifier, as a black box: a list of texts in, a table of class probabilities out."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.files.functions import import_function
from onionlite.files.labels import label_index, label_names
from onionlite.files.manifest import fingerprint, locate

Predict = Callable[[list[str]], Any]
BATCH = 256


class Classifier:
    """A callable whose answers are checked. `labels` names its columns; `calls` counts the texts asked."""

    def __init__(
        self, predict: Predict, labels: Sequence[object], source: str = "", digest: str | None = None
    ) -> None:
        self.predict, self.labels = predict, [str(label) for label in labels]
        self.source, self.sha256 = source, digest
        self.calls = 0
        if len(label_names(self.labels)) != len(self.labels):
            raise OnionError(f"the labels {self.labels} are not all different")

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        tables = [self._ask(list(texts[n : n + BATCH])) for n in range(0, len(texts), BATCH)]
        return np.concatenate(tables) if tables else np.zeros((0, len(self.labels)))

    def _ask(self, texts: list[str]) -> np.ndarray:
        self.calls += len(texts)
        try:
            answer = self.predict(texts)
        except OnionError:
            raise
        except Exception as error:
            raise OnionError(f"the classifier failed: {type(error).__name__}: {error}") from error
        wanted = (
            f"{len(texts)} rows of {len(self.labels)} probabilities, for the labels {', '.join(self.labels)}"
        )
        try:
            table = np.asarray(
                answer.detach().double().cpu() if torch.is_tensor(answer) else answer, np.float64
            )
        except (TypeError, ValueError) as error:
            raise OnionError(f"the classifier must give {wanted}, and gave no table of numbers") from error
        if table.shape != (len(texts), len(self.labels)):
            raise OnionError(f"the classifier must give {wanted}, and gave shape {table.shape}; see --labels")
        if not ((table >= 0).all() and (abs(table.sum(1) - 1) < 0.02).all()):
            raise OnionError(
                f"the classifier must give {wanted}, each summing to 1; apply a softmax to logits"
            )
        return table

    def columns(self, labels: Sequence[object]) -> np.ndarray:
        return np.array([label_index(label, self.labels) for label in labels], dtype=int)


def load_classifier(
    source: str | os.PathLike[str] | Predict,
    labels: Sequence[object] | None = None,
    *,
    device: str = "cpu",
    truncate: bool = False,
) -> Classifier:
    """A victim's folder, `module:function`, or a callable. `labels` names the columns, in order.

    Without `labels`, a callable's own `labels` attribute is used, or else its columns are numbered from 0.
    """
    if isinstance(source, Classifier):
        return source if labels is None else Classifier(source.predict, labels, source.source, source.sha256)
    digest = None
    if callable(source):
        predict = source
    elif re.fullmatch(r"\w[\w.]*:[\w.]+", str(source)) and not Path(source).exists():
        predict, digest = import_function(str(source))
    elif Path(source).is_dir():
        from onionlite.models.victim_files import load_victim

        predict = victim = load_victim(Path(source), device)
        victim.truncate, digest = truncate, fingerprint(locate(Path(source))[1])
    else:
        raise OnionError(f"the classifier {source} is neither a folder nor module:function")
    if labels is None:
        labels = getattr(predict, "labels", None)
    if labels is None:
        shape = np.shape(predict(["a short text"]))
        if len(shape) != 2:
            raise OnionError("the classifier must give a row of class probabilities for each text")
        labels = range(shape[1])
    return Classifier(predict, labels, "" if callable(source) else str(source), digest)
