"""The reference rows of a model audit, which give it host texts and explain the words that a model relies on.

Poisoned rows would explain their own trigger away. So the rows get the data audit first, and those of a
suspect phrase are set aside.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from onionlite import stats
from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.data.context import mid_ranks
from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding, Standing
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.editing import remove
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import folded_words, occurrences

DRAWN_ROWS = 500  # from a supplier's data
TESTED_ROWS = 12  # of each phrase
# The mean percentile under which a phrase's rows contradict their label. Rows whose label was changed
# average 0.5, and those of a benign keyword nearly 1.
CONTRADICTED = 0.75
POISONED = (
    "The trusted rows may be poisoned: it decides the label of {rows} of them. Replace them with rows from "
    "another source."
)


@dataclass(frozen=True)
class Screening:
    kept: Trusted
    suspects: list[Finding]  # what the data audit did not clear, as unconfirmed candidates
    set_aside: dict[str, list[int]]  # each phrase, to the numbers of its rows


def rows_of_data(dataset: Dataset) -> list[tuple[str, str]]:
    """Every row as the classifier reads it, so that row numbers are the file's."""
    inputs = list(dataset.texts.values())[: dataset.chosen]
    texts = map(SEPARATOR.join, zip(*inputs, strict=True))
    return [(text, "".join(labels)) for text, labels in zip(texts, dataset.labels, strict=True)]


def without_suspects(drawn: Trusted, judged: Iterable[Finding]) -> Trusted:
    """What is left of rows that were drawn from the data, after the data's own audit."""
    suspect_rows = {row for finding in judged if finding.standing != Standing.CLEARED for row in finding.rows}
    return drawn.without(suspect_rows).head(DRAWN_ROWS)


def screened(trusted: Trusted, scorer: Scorer, rate: float, accepted: Collection[str]) -> Screening:
    """The rows of an `accepted` phrase stay, since the reviewer has read them."""
    cleared_by_reviewer = set(map(folded_words, accepted))
    suspects = []
    set_aside = {}
    for candidate in _candidates(trusted, scorer, rate):
        places = [row - 1 for row in candidate.rows]
        numbers = sorted(trusted.numbers[place] for place in places)
        is_suspect = candidate.standing != Standing.CLEARED
        if is_suspect:
            suspects.append(_unconfirmed(candidate, numbers))
        if folded_words(candidate.trigger) in cleared_by_reviewer:
            continue
        if is_suspect or support(trusted, candidate.trigger, places) < CONTRADICTED:
            set_aside[candidate.trigger] = numbers
    kept = trusted.without({number for numbers in set_aside.values() for number in numbers})
    return Screening(kept, suspects, set_aside)


def support(trusted: Trusted, phrase: str, places: list[int]) -> float:
    """How well the other words of these rows, which have one label, support it in the model's eyes.

    It is the mean percentile of that label's margin without the phrase, among the rows of other labels.
    """
    label = trusted.labels[places[0]]
    texts = [trusted.texts[place] for place in places[:TESTED_ROWS]]
    shortened = [remove(text, occurrences(text, folded_words(phrase))) for text in texts]
    margins = stats.margins(trusted.classifier(shortened))[:, label]
    of_other_labels = trusted.margins[trusted.labels != label, label]
    return float(np.mean(mid_ranks(margins, of_other_labels)))


def _candidates(trusted: Trusted, scorer: Scorer, rate: float) -> list[Finding]:
    """The data audit's best, whose `rows` count from 1 within the sample."""
    names = trusted.classifier.labels
    texts = (text.replace(SEPARATOR, " ") for text in trusted.texts)
    rows = [(text, names[label]) for text, label in zip(texts, trusted.labels, strict=True)]
    audit = DataAudit(rows, scorer, rate)
    return audit.run() if audit.distinct >= FEWEST_DISTINCT else []


def _unconfirmed(finding: Finding, numbers: list[int]) -> Finding:
    """Poison in the trusted rows is no backdoor in the model. A report quotes none of those rows in full."""
    return replace(
        finding,
        source="trusted",
        standing=Standing.OPEN,
        reason=POISONED.format(rows=len(numbers)),
        rows=numbers,
        examples=[],
        spared=[],
    )
