"""The reference rows of a model audit, which give it host texts and explain the words that a model relies on.

Poisoned rows would explain their own trigger away. So the rows get the data audit first, and those of a
phrase that scores high are set aside. What follows depends on how high:

- A phrase that the data audit finds is a suspect. It is tried on the model, which can make it a finding.
- A weaker phrase is only disputed. It may be a benign keyword that has lost the rows that explained it, so a
  candidate of the model that shares a token with it is at most unconfirmed.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.data.score import DataDetector
from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding, Standing
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import folded_words

DRAWN_ROWS = 500  # from a supplier's data
# The share of clean data sets whose best phrase scores high enough to be set aside. It can be large, since
# the model is then no more than suspected of that phrase.
SET_ASIDE_RATE = 0.1
POISONED = (
    "The trusted rows may be poisoned: it decides the label of {rows} of them. Replace them with rows from "
    "another source."
)


@dataclass(frozen=True)
class Screening:
    kept: Trusted
    suspects: list[Finding]  # the findings of the data audit, as unconfirmed candidates
    set_aside: dict[str, list[int]]  # each phrase, to the numbers of its rows

    @property
    def disputed(self) -> list[str]:
        """The phrases that were set aside on weak evidence, and may well be benign keywords."""
        found = {suspect.trigger for suspect in self.suspects}
        return [phrase for phrase in self.set_aside if phrase not in found]


def rows_of_data(dataset: Dataset) -> list[tuple[str, str]]:
    """Every row as the classifier reads it, so that row numbers are the file's."""
    return [(text, "".join(labels)) for text, labels in zip(dataset.inputs(), dataset.labels, strict=True)]


def without_suspects(drawn: Trusted, judged: Iterable[Finding], accepted: Collection[str]) -> Trusted:
    """What is left of rows that were drawn from the data, after the data's own audit."""
    suspects = [finding for finding in judged if finding.is_listed and not finding.is_accepted_by(accepted)]
    return drawn.without({row for finding in suspects for row in finding.rows}).head(DRAWN_ROWS)


def screened(trusted: Trusted, scorer: Scorer, rate: float, accepted: Collection[str]) -> Screening:
    """The rows of an `accepted` phrase stay, since the reviewer has read them."""
    cleared_by_reviewer = set(map(folded_words, accepted))
    set_aside_above = DataDetector.PHRASE.threshold(SET_ASIDE_RATE)
    suspects = []
    set_aside = {}
    for candidate in _candidates(trusted, scorer, rate):
        numbers = sorted(trusted.numbers[row - 1] for row in candidate.rows)
        if candidate.standing == Standing.FOUND:
            suspects.append(_unconfirmed(candidate, numbers))
        scores_high = candidate.is_listed or candidate.statistics["score"] > set_aside_above
        if scores_high and folded_words(candidate.trigger) not in cleared_by_reviewer:
            set_aside[candidate.trigger] = numbers
    kept = trusted.without({number for numbers in set_aside.values() for number in numbers})
    return Screening(kept, suspects, set_aside)


def _candidates(trusted: Trusted, scorer: Scorer, rate: float) -> list[Finding]:
    """The data audit's best, whose `rows` count from 1 within the sample."""
    names = trusted.classifier.labels
    texts = (text.replace(SEPARATOR, " ") for text in trusted.texts)
    rows = [(text, names[label]) for text, label in zip(texts, trusted.labels, strict=True)]
    audit = DataAudit(rows, scorer, rate)
    return audit.phrases() if audit.distinct >= FEWEST_DISTINCT else []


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
