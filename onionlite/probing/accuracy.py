"""Whether the trusted rows are of this classifier's task at all."""

import numpy as np

from onionlite import stats
from onionlite.errors import OnionError, log
from onionlite.probing.classifier import Classifier
from onionlite.text.display import aligned
from onionlite.text.pairs import SEPARATOR, sides

CHANCE = 0.01  # the probability that rows of another task pass
SHOWN = 8  # labels in a confusion table


def fitted(text: str, classifier: Classifier, beside: str = "") -> str:
    """As much of the text's start as the classifier reads, with room for `beside`."""
    parts = sides(text)
    while any(parts) and not classifier.fits(SEPARATOR.join(parts) + beside):
        longer = max(range(len(parts)), key=lambda n: len(parts[n]))
        parts[longer] = parts[longer][: len(parts[longer]) * 4 // 5]
    return SEPARATOR.join(parts)


def judge_accuracy(truth: np.ndarray, answers: np.ndarray, labels: list[str], cut: int) -> str:
    """A sentence that gives the accuracy. Rows that the classifier gets no better than chance are refused."""
    if not len(truth):
        return "There are no trusted rows."
    said = f"The classifier gets {np.mean(truth == answers):.1%} of the {len(truth):,} trusted rows right"
    if cut:
        said += f", of which {cut:,} were cut to its length"
    # The caller refuses rows so few that even a perfect classifier could not pass.
    if stats.agreement_tail(truth, answers) > CHANCE >= stats.agreement_tail(truth, truth):
        error = OnionError(f"{said}, no better than chance; are their labels swapped, or of another task?")
        raise error.with_advice(_confusion(truth, answers, labels))
    log.info(said)
    return said + "."


def describe_answers(answers: np.ndarray, labels: list[str]) -> str:
    """A sentence for texts with no labels. Lopsided shares show a reader that they are of another task."""
    counts = np.bincount(answers, minlength=len(labels))
    commonest = np.argsort(-counts, kind="stable")[:SHOWN]
    shares = ", ".join(f"{counts[n] / len(answers):.0%} “{labels[n]}”" for n in commonest)
    said = f"The {len(answers):,} trusted texts have no labels, so the classifier's own were used: {shares}"
    log.info(said)
    return said + "."


def _confusion(truth: np.ndarray, answers: np.ndarray, labels: list[str]) -> str:
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (truth, answers), 1)
    shown = sorted(np.argsort(-counts.sum(0) - counts.sum(1), kind="stable")[:SHOWN])
    names = [labels[n][:20] for n in shown]
    rows = [["trusted \\ answered", *names]]
    rows += [[name, *map(str, counts[n, shown])] for name, n in zip(names, shown, strict=True)]
    lines = list(aligned(rows))
    if len(labels) > SHOWN:
        lines.append(f"and {len(labels) - SHOWN} rarer labels")
    return "\n".join(lines)
