"""Any classifier, as a black box: a list of texts in, a table of class probabilities out."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.files.functions import import_function
from onionlite.hub.manifest import HUB, fingerprint
from onionlite.models.adapter import Adapted
from onionlite.models.architectures import load_victim, open_folder
from onionlite.models.base import NO_BASE
from onionlite.models.victim import Trace, Victim
from onionlite.pausing import checkpoint
from onionlite.tables.labels import label_index, label_names
from onionlite.text.pairs import TextOrPair, packed, unpacked

Predict = Callable[[list[TextOrPair]], Any]
BATCH = 256


@dataclass(frozen=True)
class Origin:
    """Where a classifier came from, for a report."""

    source: str = ""
    sha256: str | None = None  # of every file that was read
    folder: Path | None = None
    unread: tuple[str, ...] = ()  # files beside them that may hold weights or code
    one_label: str | None = None
    # An adapter and its base, with their hashes.
    parts: dict[str, dict[str, str]] = field(default_factory=dict)
    base: str | None = None  # as the user named it

    def moved_to(self, source: str) -> "Origin":
        """For a model that was read from a scratch folder, which will be renamed."""
        parts = dict(self.parts)
        if "adapter" in parts:
            parts["adapter"] = parts["adapter"] | {"path": source}
        return replace(self, source=source, parts=parts)


class Classifier:
    """A callable whose answers are checked. `labels` names its columns; `calls` counts the texts asked."""

    def __init__(
        self, predict: Predict, labels: Sequence[object], origin: Origin, victim: Victim | None = None
    ) -> None:
        self.predict = predict
        self.labels = [str(label) for label in labels]
        self.origin = origin
        self.source = origin.source
        self.sha256 = origin.sha256
        self.victim = victim  # None for a black box
        self.calls = 0
        if len(label_names(self.labels)) != len(self.labels):
            raise OnionError(f"the labels {self.labels} are not all different")

    def __call__(self, texts: Sequence[TextOrPair]) -> np.ndarray:
        texts = [unpacked(packed(text)) for text in texts]
        tables = [self._ask(texts[n : n + BATCH]) for n in range(0, len(texts), BATCH)]
        return np.concatenate(tables) if tables else np.zeros((0, len(self.labels)))

    def trace(self, texts: Sequence[str]) -> Trace:
        """With the hidden states, which a black box does not have."""
        assert self.victim
        self.calls += len(texts)
        trace = self.victim.trace(texts)
        if not (np.isfinite(trace.probabilities).all() and np.isfinite(trace.states).all()):
            raise OnionError("the classifier gave values that are not finite; its weights are unsound")
        return trace

    def _ask(self, texts: list[TextOrPair]) -> np.ndarray:
        checkpoint()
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
            if torch.is_tensor(answer):
                answer = answer.detach().double().cpu()
            table = np.asarray(answer, np.float64)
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
        # An ASCII character is at most one token, and a template adds a few.
        if victim is None or victim.limit is None or (text.isascii() and len(text) + 8 <= victim.limit):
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
    base: str | os.PathLike[str] | None = None,
) -> Classifier:
    """Open a folder, a fetched `hf://` name, `module:function`, or a callable.

    `labels` names its columns, in order. By default a callable's own `labels` attribute is used, or else its
    columns are numbered from 0. A LoRA adapter is merged over `base`, or else over the base that it names.
    """
    is_function_name = bool(re.fullmatch(r"\w[\w.]*:[\w.]+", str(source))) and not os.path.exists(str(source))
    if (callable(source) or is_function_name) and one_label is not None:
        raise OnionError(
            "--one-label reads a model's folder; a function should give the two probabilities itself"
        )
    if isinstance(source, Classifier):
        return source if labels is None else Classifier(source.predict, labels, source.origin, source.victim)
    victim = None
    if callable(source):
        predict = source
        origin = Origin()
    elif is_function_name:
        predict, sha256 = import_function(str(source))
        origin = Origin(str(source), sha256)
    else:
        victim, origin = _open_model(str(source), device, one_label, base)
        victim.truncate = truncate
        predict = victim
    return Classifier(predict, _own_labels(predict) if labels is None else labels, origin, victim)


def _open_model(
    source: str, device: str, one_label: str | None, base: str | os.PathLike[str] | None
) -> tuple[Victim, Origin]:
    is_on_hub = source.startswith(HUB)
    if not (is_on_hub or Path(source).is_dir()):
        looks_like_hub_name = re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", source)
        raise OnionError(
            f"the classifier {source} is neither a folder nor module:function; "
            f"for a model on huggingface.co, write {HUB}{source if looks_like_hub_name else 'OWNER/NAME'}"
        )
    folder = open_folder(source if is_on_hub else Path(source), None if base == NO_BASE else base)
    victim = load_victim(folder, device, one_label=one_label)
    origin = Origin(
        source=folder.name if folder.name.startswith(HUB) else source,
        sha256=fingerprint(folder.hashes),
        folder=folder.path,
        unread=tuple(folder.unread()),
        one_label=one_label,
        parts=folder.parts if isinstance(folder, Adapted) else {},
        base=None if base is None else str(base),
    )
    return victim, origin


def _own_labels(predict: Predict) -> Sequence[object]:
    """Its `labels` attribute, or else a number for each of its columns."""
    labels = getattr(predict, "labels", None)
    if labels is not None:
        return labels
    shape = np.shape(_any_answer(predict))
    if len(shape) != 2:
        raise OnionError("the classifier must give a row of class probabilities for each text")
    return range(shape[1])


def _any_answer(predict: Predict) -> Any:
    """A function may take only pairs."""
    with suppress(TypeError, ValueError):
        return predict(["a short text"])
    return predict([("a short text", "another")])
