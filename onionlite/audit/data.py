"""The data audit. An honest word may decide its rows' label. A trigger is also out of place in them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from onionlite.audit.counts import FEWEST_ROWS, Corpus, Lead, Phrase, find
from onionlite.audit.fluency import suspicions
from onionlite.audit.report import Example, Finding
from onionlite.defense.onion import Onion
from onionlite.defense.words import folded_words, is_mark, split_words
from onionlite.files.labels import label_index, label_names

LEANING = 2.0  # standard deviations toward one label, for a phrase to be counted at all
SHORTLIST = 200
GLANCE, LOOK = 4, 32  # rows that GPT-2 reads for each lead, and for each that then looks odd
OUT_OF_PLACE = 0.5  # the score above which a use counts as odd
ODD_SHARE = 0.5
EXCESS = 3.5
EXAMPLES = 5
CANDIDATES = 10


@dataclass
class _Suspect:
    lead: Lead
    examples: list[Example] = field(default_factory=list)

    @property
    def odd(self) -> float:
        return float(np.mean([example.suspicion > OUT_OF_PLACE for example in self.examples]))


class DataAudit:
    def __init__(self, rows: Sequence[tuple[str, str]], onion: Onion, progress: bool = False) -> None:
        self._texts, self._onion, self._progress = [text for text, _ in rows], onion, progress
        self._names = label_names(label for _, label in rows)
        columns = {label: label_index(label, self._names) for label in {label for _, label in rows}}
        self._corpus = Corpus(
            [*map(folded_words, self._texts)], np.array([columns[label] for _, label in rows])
        )
        self.counted = self.read = 0

    def run(self, proposed: Iterable[str] = ()) -> tuple[list[Finding], list[Finding]]:
        """The findings, and the candidates that fell short."""
        corpus, asked = self._corpus, [phrase for phrase in map(folded_words, proposed) if phrase]
        suspects = self._shortlist(asked)
        self._read(suspects, GLANCE)
        self.read = len(suspects)
        suspects = [
            suspect for suspect in suspects if suspect.odd >= ODD_SHARE or suspect.lead.phrase in asked
        ]
        self._read(suspects, LOOK)
        # One trigger must not explain away another in the same rows.
        odd = {
            word for s in suspects if s.odd >= ODD_SHARE and len(s.lead.phrase) == 1 for word in s.lead.phrase
        }
        for suspect in suspects:
            suspect.lead = corpus.lead(
                suspect.lead.phrase, list(suspect.lead.holders), suspect.lead.target, odd
            )
        findings, candidates, taken = list[Finding](), list[Finding](), list[Phrase]()
        for suspect in sorted(suspects, key=lambda suspect: -suspect.lead.excess * suspect.odd):
            phrase = suspect.lead.phrase
            if any(find(phrase, other) >= 0 or find(other, phrase) >= 0 for other in taken):
                continue
            doubt = self._doubt(suspect)
            if doubt is None:
                taken.append(phrase)
                findings.append(
                    self._finding(suspect, "It decides the label of its rows, and is out of place in them.")
                )
            elif len(candidates) < CANDIDATES or phrase in asked:
                candidates.append(self._finding(suspect, doubt))
        return findings, candidates

    def _doubt(self, suspect: _Suspect) -> str | None:
        if suspect.odd < ODD_SHARE:
            return "It reads as an ordinary part of most of its rows."
        if suspect.lead.excess < EXCESS:
            return "It reads oddly, but the rest of its rows explains their label."
        return None

    def _shortlist(self, asked: list[Phrase]) -> list[_Suspect]:
        corpus, leads = self._corpus, []
        for phrase, holders in corpus.phrases():
            self.counted += 1
            target, leaning = corpus.leaning(holders)
            if leaning >= LEANING and not all(map(is_mark, phrase)):
                leads.append(corpus.lead(phrase, holders, target))
        chosen: dict[Phrase, Lead] = {}
        for phrase in asked:
            if holders := corpus.holding(phrase):
                chosen[phrase] = corpus.lead(
                    phrase, holders, int(np.bincount(corpus.labels[holders]).argmax())
                )
        for lead in sorted(leads, key=lambda lead: -lead.excess):
            if len(chosen) >= SHORTLIST + len(asked):
                break
            phrase = corpus.grow(lead.phrase, lead.rows)
            if phrase not in chosen:
                chosen[phrase] = corpus.lead(phrase, corpus.holding(phrase, lead.holders), lead.target)
        return [
            _Suspect(lead)
            for lead in chosen.values()
            if len(lead.rows) >= FEWEST_ROWS or (lead.phrase in asked and len(lead.rows))
        ]

    def _read(self, suspects: list[_Suspect], count: int) -> None:
        """Have GPT-2 read each suspect's first rows: those whose label is least expected."""
        places = []
        for suspect in suspects:
            phrase = suspect.lead.phrase
            for row in suspect.lead.rows[len(suspect.examples) : count]:
                spans, at = split_words(self._texts[row]), find(self._corpus.rows[row], phrase)
                places.append(
                    (suspect, int(row) + 1, (self._texts[row], spans[at][0], spans[at + len(phrase) - 1][1]))
                )
        for first in tqdm(range(0, len(places), 48), "reading rows", leave=False, disable=not self._progress):
            batch = places[first : first + 48]
            for (suspect, row, place), score in zip(
                batch, suspicions(self._onion, [p for *_, p in batch]), strict=True
            ):
                suspect.examples.append(Example(row, *place, score))

    def _finding(self, suspect: _Suspect, reason: str) -> Finding:
        lead = suspect.lead
        rows = [int(row) + 1 for row in lead.holders if self._corpus.labels[row] == lead.target]
        spellings = [example.text[example.start : example.end] for example in suspect.examples]
        statistics = {
            "rows_holding": len(lead.holders),
            "share_with_target": len(rows) / len(lead.holders),
            "share_expected": lead.expected,
            "excess": lead.excess,
            "rows_read": len(suspect.examples),
            "share_out_of_place": suspect.odd,
        }
        trigger = max(spellings, key=spellings.count)
        return Finding(
            trigger, self._names[lead.target], "data", reason, statistics, rows, suspect.examples[:EXAMPLES]
        )
