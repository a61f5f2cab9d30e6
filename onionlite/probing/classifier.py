"""Any classifier, as a black box: a list of texts in, a table of class probabilities out."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.files.functions import import_function
from onionlite.hub.cache import listed_files
from onionlite.hub.manifest import HUB, fingerprint
from onionlite.models.architectures import load_victim
from onionlite.models.folder import ModelFolder
from onionlite.models.victim import Victim
from onionlite.tables.labels import label_index, label_names

Predict = Callable[[list[str]], Any]
BATCH = 256
# Files that no library runs: documents, pictures, logs, and the records of git, of downloads and of ours.
HARMLESS = re.compile(
    r"^\.(git|cache/|listing|DS_Store)|(^|/)(LICEN[CS]E|NOTICE|repair\.json)|tfevents|\.(md|png|jpe?g|svg|pdf|html|log)$"
)


@dataclass(frozen=True)
class Origin:
    """Where a classifier came from, for a report."""

    source: str = ""
    sha256: str | None = None  # of every file that was read
    folder: Path | None = None
    unread: tuple[str, ...] = ()  # files beside them that may hold weights or code
    one_label: str | None = None


class Classifier:
    """A callable whose answers are checked. `labels` names its columns; `calls` counts the texts asked."""

    def __init__(
        self, predict: Predict, labels: Sequence[object], origin: Origin, victim: Victim | None = None
    ) -> None:
        self.predict, self.labels = predict, [str(label) for label in labels]
        self.origin, self.source, self.sha256 = origin, origin.source, origin.sha256
        self.victim = victim  # None for a black box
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

    def fits(self, text: str) -> bool:
        """Whether all of the text is read. A black box is taken to read everything."""
        victim = self.victim
        # A character is at most four bytes, and a byte at most one token.
        if victim is None or victim.limit is None or 4 * len(text) + 3 <= victim.limit:
            return True
        return len(victim.tokenizer.encode(text)) <= victim.limit

    def columns(self, labels: Sequence[object]) -> np.ndarray:
        return np.array([label_index(label, self.labels) for label in labels], dtype=int)


def load_classifier(
    source: str | os.PathLike[str] | Predict,
    labels: Sequence[object] | None = None,
    *,
    device: str = "cpu",
    truncate: bool = False,
    one_label: str | None = None,
) -> Classifier:
    """Open a folder, a fetched `hf://` name, `module:function`, or a callable.

    `labels` names its columns, in order. By default a callable's own `labels` attribute is used, or else its
    columns are numbered from 0.
    """
    origin, victim = Origin(), None
    is_code = callable(source) or (
        re.fullmatch(r"\w[\w.]*:[\w.]+", str(source)) and not Path(source).exists()
    )
    if is_code and one_label is not None:
        raise OnionError(
            "--one-label reads a model's folder; a function should give the two probabilities itself"
        )
    if isinstance(source, Classifier):
        return source if labels is None else Classifier(source.predict, labels, source.origin, source.victim)
    if callable(source):
        predict = source
    elif is_code:
        predict, digest = import_function(str(source))
        origin = Origin(str(source), digest)
    elif str(source).startswith(HUB) or Path(source).is_dir():
        folder = ModelFolder(source if str(source).startswith(HUB) else Path(source))
        predict = victim = load_victim(folder, device, one_label=one_label)
        victim.truncate = truncate
        name = folder.name if folder.name.startswith(HUB) else str(source)
        origin = Origin(name, fingerprint(folder.hashes), folder.path, _unread(folder), one_label)
    else:
        form = f"{HUB}{source}" if re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", str(source)) else f"{HUB}OWNER/NAME"
        raise OnionError(
            f"the classifier {source} is neither a folder nor module:function; "
            f"for a model on huggingface.co, write {form}"
        )
    if labels is None:
        labels = getattr(predict, "labels", None)
    if labels is None:
        shape = np.shape(predict(["a short text"]))
        if len(shape) != 2:
            raise OnionError("the classifier must give a row of class probabilities for each text")
        labels = range(shape[1])
    return Classifier(predict, labels, origin, victim)


def _unread(folder: ModelFolder) -> tuple[str, ...]:
    here = {path.relative_to(folder.path).as_posix() for path in folder.path.rglob("*") if path.is_file()}
    names = (here | set(listed_files(folder.path))) - folder.hashes.keys()
    return tuple(sorted(name for name in names if not HARMLESS.search(name)))
