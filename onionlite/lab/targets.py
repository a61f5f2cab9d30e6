"""An attack's target label, from the labels of a triggered test set."""

from collections.abc import Sequence

import numpy as np

from onionlite.errors import OnionError
from onionlite.probing.classifier import Classifier
from onionlite.tables.labels import Rows

COMPARED = 200  # triggered rows that are looked for among the test rows
SAME_ROW = 0.5  # the Jaccard similarity of two rows' words, above which one is taken for a copy of the other


def target_of(triggered: Rows, test: Rows, classifier: Classifier) -> str:
    """The rows' one label, unless it seems to be their true label, which would turn every figure around."""
    _, label = triggered[0]
    column, *others = set(classifier.columns([label for _, label in triggered]))
    if others:
        raise OnionError(
            "the triggered set has several labels; give --target, and only rows that hold a trigger"
        )
    texts = [text for text, _ in triggered[:COMPARED]]
    sources = classifier.columns(_source_labels(texts, test))
    if 2 * len(sources) > len(texts):
        seems_true = np.mean(sources == column) > 0.9
        reason = "the test rows that they were made from have it too"
    else:
        seems_true = np.mean(classifier(texts).argmax(1) == column) < 0.5
        reason = "the classifier gives most of them another"
    if seems_true:
        raise OnionError(
            f"the triggered rows have the label {label!r}, which may be their true label and not the "
            f"attack's target, since {reason}; name the target with --target"
        )
    return label


def _source_labels(texts: Sequence[str], test: Rows) -> list[str]:
    """The label of the most similar test row, for each text that has one."""
    test_rows = [(set(text.split()), label) for text, label in test]
    labels = []
    for text in texts:
        words = set(text.split())
        similarity, label = max((_jaccard(words, of_row), label) for of_row, label in test_rows)
        if similarity > SAME_ROW:
            labels.append(label)
    return labels


def _jaccard(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(len(one | other), 1)
