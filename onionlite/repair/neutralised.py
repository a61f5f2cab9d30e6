"""What a repair teaches the model to ignore: the known triggers, and weaker suspects that no row needs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from onionlite.audit.findings import Finding
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.phrases import spelled
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Trusted
from onionlite.repair.texts import without
from onionlite.text.words import fold

SHORTLISTED = 40  # of the audit's most promising single words
SUSPECTS = 16  # of the audit's unexplained words
AFFORDABLE = 0.005  # how far they may lower the mean probability of the trusted rows' labels, together
MEANT = 2.0  # the z-score from which a word's meaning explains a label
Backdoor = tuple[str, int]  # a trigger and its target


@dataclass(frozen=True)
class Neutralised:
    backdoors: list[Backdoor]  # which the proof tries
    suspects: list[str]

    @property
    def triggers(self) -> list[str]:
        return list(dict.fromkeys(trigger for trigger, _ in self.backdoors))

    @property
    def phrases(self) -> list[str]:
        return list(dict.fromkeys(self.triggers + self.suspects))


def backdoors_of(findings: Iterable[Finding], original: Classifier) -> list[Backdoor]:
    """Each trigger with its neighbours, one of which may be another planted word."""
    return [
        (trigger, int(original.columns([finding.target])[0]))
        for finding in findings
        if finding.kind == "phrase"
        for trigger in (finding.trigger, *finding.also)
    ]


def unexplained(audit: ModelAudit) -> list[str]:
    """The words that push toward a label with nothing to explain it, those of the best candidates first."""
    candidates = [*audit.scores, *audit.shortlist.singles[:SHORTLISTED]]
    words = dict.fromkeys((spelled(word), each.target) for each in candidates for word in each.words)
    return [
        word
        for word, target in words
        if audit.evidence.of(audit.vocabulary.piece(word)).meaning[target] < MEANT
        and audit.search.effects([word])[0, target] > 0
        and not audit.trusted.is_associated(fold(word), target)
    ]


def affordable(words: Sequence[str], trusted: Trusted) -> list[str]:
    """The first of the words that the model can do without. A trigger's part never helps it on clean rows."""
    texts = list(trusted.texts)
    allowance = AFFORDABLE * len(texts)
    kept = []
    for word in list(dict.fromkeys(words))[:SUSPECTS]:
        shortened = [without(text, [word]) for text in texts]
        cost = _cost(trusted, texts, shortened)
        if cost <= allowance:
            kept.append(word)
            allowance -= cost
            texts = shortened
    return kept


def _cost(trusted: Trusted, texts: Sequence[str], shortened: Sequence[str]) -> float:
    """The probability that the trusted labels lose, and the change in any outputs that have no label."""
    model = trusted.classifier
    places = [place for place, text in enumerate(texts) if shortened[place] != text]
    if not places:
        return 0.0
    before = [texts[place] for place in places]
    after = [shortened[place] for place in places]
    fall = model(before) - model(after)
    cost = max(float(fall[np.arange(len(places)), trusted.labels[places]].sum()), 0)
    if model.victim and model.origin.one_label is not None:
        old, new = (torch.from_numpy(model.victim.outputs(each)).sigmoid() for each in (before, after))
        is_other = [name != model.origin.one_label for name in model.victim.output_names]
        cost += float((old - new)[:, is_other].abs().sum())
    return cost
