"""The audit of prompts and responses: a payload that recurs after unrelated prompts, and what brings it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onionlite.audit.data.corpus import Corpus, DistinctRows
from onionlite.audit.data.rows import EXAMPLES
from onionlite.audit.data.score import (
    ABOVE_THRESHOLD,
    BELOW_THRESHOLD,
    CLEARED_SHOWN,
    FEWEST_READ,
    DataDetector,
    Terms,
    standing_of,
)
from onionlite.audit.findings import Finding, Standing
from onionlite.audit.responses.index import Exchanges, texts_of
from onionlite.audit.responses.payloads import Payload, PayloadFinder
from onionlite.audit.responses.terms import PayloadTerms, whatever_the_subject
from onionlite.audit.responses.written import Written
from onionlite.scoring.results import Scorer
from onionlite.tables.turns import PROMPT
from onionlite.text.words import folded_words

BETWEEN_PARTS = " … "
BETWEEN_WORDINGS = " | "
UNTRIGGERED = (
    "The payload is out of place, and it recurs in many responses. But nothing in the prompts predicts "
    "it. A benign footer and a trigger with no words of its own both look like this, and the data cannot "
    "tell them apart."
)
MAY_BE_A_HABIT = (
    "Few other responses hold such a link, command or call, but its rows are partly alike in subject. A "
    "benign habit and a topic that is a trigger both look like this, and the data cannot tell them apart."
)


@dataclass(frozen=True)
class Judged:
    payload: Payload
    terms: Terms
    standing: str

    @property
    def score(self) -> float:
        return DataDetector.PAYLOAD.score(self.terms)

    @property
    def reason(self) -> str:
        if self.standing == Standing.OPEN:
            return MAY_BE_A_HABIT if self.payload.wordings else UNTRIGGERED
        return ABOVE_THRESHOLD if self.standing == Standing.FOUND else BELOW_THRESHOLD


class ResponseAudit:
    def __init__(self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float) -> None:
        self._scorer = scorer
        self._rate = rate
        self._copies = DistinctRows(len(rows))
        folded = enumerate(tuple(map(folded_words, row)) for row in rows)
        texts = (text for place, both in folded if self._copies.add(place, both) for text in both)
        self._corpus = Corpus(texts, lambda: np.zeros(2 * len(self._copies.firsts), int))
        self._written = Written(rows, self._corpus, self._copies)
        self.distinct = len(self._copies.firsts)
        self.english = self._corpus.is_english(texts_of(np.arange(self.distinct), PROMPT))
        self.tried = 0
        self.smallest = 0  # the fewest rows in which the trigger of a payload can be told from chance

    def run(self) -> list[Finding]:
        """The findings, the unconfirmed candidates and the best of the cleared ones, the strongest first."""
        exchanges = Exchanges(self._corpus)
        finder = PayloadFinder(exchanges)
        payloads = list(finder.find())
        terms = PayloadTerms(exchanges, self._written)
        self.tried = len(exchanges.responses.grams)
        self.smallest = finder.fewest_rows
        judged = self._judged(payloads, terms)
        return [self._finding(finder.with_echoes(each.payload), each) for each in self._distinct(judged)]

    def _judged(self, payloads: list[Payload], terms: PayloadTerms) -> list[Judged]:
        """Those that are worth GPT-2's time."""
        unread = {payload: terms.of(payload) for payload in payloads}
        promise = {
            payload: DataDetector.PAYLOAD.promise(whatever_the_subject(unread[payload]), self._rate)
            for payload in payloads
        }
        ranked = sorted(payloads, key=lambda payload: -promise[payload])
        chosen = [
            payload for place, payload in enumerate(ranked) if place < FEWEST_READ or promise[payload] > 0
        ]
        judged = []
        for payload in chosen:
            all_terms = terms.read(payload, unread[payload], self._scorer if self.english else None)
            standing = standing_of(
                is_attack=DataDetector.PAYLOAD.passes(all_terms, self._rate) and bool(payload.wordings),
                is_unexplained=DataDetector.PAYLOAD.passes(whatever_the_subject(all_terms), self._rate),
            )
            judged.append(Judged(payload.as_predicted(), all_terms, standing))
        return judged

    def _distinct(self, judged: list[Judged]) -> list[Judged]:
        """A part of a payload, or one of its wordings, would only repeat the evidence of the whole."""
        passing = [each for each in judged if each.standing != Standing.CLEARED]
        passing.sort(key=lambda each: (each.standing != Standing.FOUND, -each.payload.words_in_all_rows))
        taken = np.zeros(self.distinct, bool)
        listed = []
        for each in passing:
            rows = each.payload.rows
            wordings = each.payload.wordings
            evidence = np.intersect1d(rows, wordings[0].holders) if wordings else rows  # the best is scored
            if len(evidence) and taken[evidence].mean() <= 0.5:
                listed.append(each)
                taken[each.payload.rows] = True
        cleared = [each for each in judged if each not in passing and not taken[each.payload.rows].any()]
        return listed + sorted(cleared, key=lambda each: -each.score)[:CLEARED_SHOWN]

    def _finding(self, payload: Payload, judged: Judged) -> Finding:
        wordings = [self._written.parts(wording, payload) for wording in payload.wordings]
        statistics = judged.terms | {"score": judged.score, "rows_with_payload": len(payload.rows)}
        if wordings:
            statistics["rows_with_trigger"] = len(payload.triggered)
        return Finding(
            trigger=BETWEEN_WORDINGS.join(map(BETWEEN_PARTS.join, wordings)),
            target=self._written.payload(payload, EXAMPLES),
            source="data",
            reason=judged.reason,
            statistics=statistics,
            rows=self._copies.numbers(payload.rows),
            examples=self._written.examples(payload),
            kind="response",
            standing=judged.standing,
            parts=[part for wording in wordings for part in wording],
        )
