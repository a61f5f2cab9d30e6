"""The data audit. An honest word may decide its rows' label. A trigger is also out of place in them."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from onionlite.audit.counts import FEWEST_ROWS, Corpus, Lead, Phrase, find
from onionlite.audit.findings import Example, Finding
from onionlite.files.labels import label_key, label_names
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words, is_mark, split_words

ASSOCIATION = 2.0  # standard deviations toward one label, for a phrase to be counted at all
SHORTLIST = 200
FIRST_ROUND, SECOND_ROUND = 4, 32  # rows that GPT-2 reads for each lead, and for each that then looks odd
OUT_OF_PLACE = 0.5  # the score above which a use counts as odd
ODD_SHARE = 0.45  # of the rows read, at the least
PURITY = 0.85  # the share of its odd uses that must have the target label
EXCESS, BESIDE_ANOTHER, GLARING = 3.0, 2.0, 6.0  # standard deviations
HONEST_SHARE = 0.05  # of a trigger's rows; if more are likely to hold it honestly, they are read one by one
TYPICAL = 0.75  # the quantile of its uses under other labels, up to which a use is taken for honest
EXAMPLES = 5
BATCH = 48
CANDIDATES = 10

PLANTED = "It decides the label of its rows, and is out of place in them."

Copies = dict[tuple[Phrase, str], list[int]]  # a row's folded words and label, to the rows that have them


@dataclass
class _Suspect:
    lead: Lead
    examples: list[Example] = field(default_factory=list)
    contrasts: list[Example] = field(default_factory=list)  # its uses in rows of other labels

    def bar(self, quantile: float) -> float:
        """`with` never surprises much, so a frequent word is measured against its honest uses."""
        honest = [example.suspicion for example in self.contrasts]
        if len(honest) < SECOND_ROUND:
            return OUT_OF_PLACE
        return min(OUT_OF_PLACE, float(np.quantile(honest, quantile)))

    @property
    def odd(self) -> float:
        return _share_above(self.examples, self.bar(0.9))


def _share_above(examples: list[Example], bar: float) -> float:
    return sum(example.suspicion > bar for example in examples) / max(len(examples), 1)


def distinct_rows(rows: Sequence[tuple[str, str]]) -> Copies:
    """A repeated row is no new evidence, even in another case or spacing, so the audit counts it once."""
    copies: Copies = {}
    for number, (text, label) in enumerate(rows, 1):
        copies.setdefault((folded_words(text), label_key(label)), []).append(number)
    return copies


class DataAudit:
    def __init__(
        self, rows: Sequence[tuple[str, str]], copies: Copies, onion: Scorer, progress: bool = False
    ) -> None:
        self._onion, self._progress = onion, progress
        self._names = label_names(label for _, label in rows)
        columns = {label_key(name): column for column, name in enumerate(self._names)}
        self._numbers = list(copies.values())
        self._texts = [rows[numbers[0] - 1][0] for numbers in self._numbers]
        self._corpus = Corpus([words for words, _ in copies], np.array([columns[key] for _, key in copies]))
        self.counted = self.read = 0

    def run(self, proposed: Iterable[str] = ()) -> tuple[list[Finding], list[Finding]]:
        """The findings, and the candidates that fell short."""
        corpus, asked = self._corpus, [phrase for phrase in map(folded_words, proposed) if phrase]
        suspects = self._shortlist(asked)
        self._read(suspects, FIRST_ROUND)
        self.read = len(suspects)
        suspects = [
            s
            for s in suspects
            if s.odd >= ODD_SHARE
            or s.lead.phrase in asked
            or (s.lead.excess >= GLARING and not corpus.belongs(s.lead))
        ]
        self._read(suspects, SECOND_ROUND, contrasts=True)
        # One trigger must not explain away another in the same rows.
        odd = {
            word for s in suspects if s.odd >= ODD_SHARE and len(s.lead.phrase) == 1 for word in s.lead.phrase
        }
        for suspect in suspects:
            suspect.lead = corpus.lead(
                suspect.lead.phrase, list(suspect.lead.holders), suspect.lead.target, odd
            )
        found, candidates = list[_Suspect](), list[Finding]()
        for suspect in sorted(suspects, key=lambda suspect: -suspect.lead.excess * suspect.odd):
            phrase = suspect.lead.phrase
            if any(find(phrase, s.lead.phrase) >= 0 or find(s.lead.phrase, phrase) >= 0 for s in found):
                continue
            second = any(other.lead.target == suspect.lead.target for other in found)
            doubt = self._doubt(suspect, BESIDE_ANOTHER if second else EXCESS)
            if doubt is None:
                found.append(suspect)
            elif len(candidates) < CANDIDATES or phrase in asked:
                candidates.append(self._finding(suspect, doubt))
        held = Counter(row for suspect in found for row in self._labelled(suspect.lead))
        return [self._finding(s, PLANTED, self._honest_rows(s, held)) for s in found], candidates

    def _honest_rows(self, suspect: _Suspect, held: Counter[int]) -> set[int]:
        """Of a frequent word: the rows that use it once, as rows of other labels do, and no other trigger."""
        lead, rows = suspect.lead, self._labelled(suspect.lead)
        prior = self._corpus.prior[lead.target]
        expected = (len(lead.holders) - len(rows)) * prior / (1 - prior)
        if len(suspect.contrasts) < SECOND_ROUND or expected < HONEST_SHARE * len(rows):
            return set()
        words = self._corpus.rows
        after = {row: words[row][find(words[row], lead.phrase) + 1 :] for row in rows if held[row] == 1}
        lone = [row for row, rest in after.items() if find(rest, lead.phrase) < 0]
        examples, bar = self._examples([(lead.phrase, row) for row in lone]), suspect.bar(TYPICAL)
        return {row for row, example in zip(lone, examples, strict=True) if example.suspicion <= bar}

    def _labelled(self, lead: Lead) -> list[int]:
        return [int(row) for row in lead.holders if self._corpus.labels[row] == lead.target]

    def _doubt(self, suspect: _Suspect, excess: float) -> str | None:
        lead = suspect.lead
        # Few rows must agree more, since a share of them is less certain.
        if suspect.odd < max(ODD_SHARE, 0.3 + 1 / np.sqrt(len(suspect.examples))):
            return "It reads as an ordinary part of many of its rows."
        if lead.excess < excess or self._corpus.belongs(lead):
            return "It reads oddly, but the rest of its rows explains their label."
        purity = np.mean(self._corpus.labels[lead.holders] == lead.target)
        inside = purity * _share_above(suspect.examples, OUT_OF_PLACE)
        outside = (1 - purity) * _share_above(suspect.contrasts, OUT_OF_PLACE)
        if inside < PURITY * (inside + outside):
            return "It reads just as oddly in rows of other labels."
        return None

    def _shortlist(self, asked: list[Phrase]) -> list[_Suspect]:
        corpus, leads = self._corpus, []
        for phrase, holders in corpus.phrases():
            self.counted += 1
            target, association = corpus.association(holders)
            if association >= ASSOCIATION and not all(map(is_mark, phrase)):
                leads.append(corpus.lead(phrase, holders, target, rough=True))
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

    def _read(self, suspects: list[_Suspect], count: int, contrasts: bool = False) -> None:
        """Have GPT-2 read each suspect's first rows: those whose label is least expected."""
        wanted = []
        for suspect in suspects:
            lead = suspect.lead
            rows = lead.rows[len(suspect.examples) : count]
            wanted += [(suspect.examples, (lead.phrase, row)) for row in rows]
            if contrasts:
                rest = lead.holders[self._corpus.labels[lead.holders] != lead.target]
                wanted += [(suspect.contrasts, (lead.phrase, row)) for row in rest[:count]]
        for (results, _), example in zip(wanted, self._examples([use for _, use in wanted]), strict=True):
            results.append(example)

    def _examples(self, uses: list[tuple[Phrase, int]]) -> Iterator[Example]:
        """GPT-2's reading of each phrase, where it first stands in a row."""
        places = []
        for phrase, row in uses:
            spans, at = split_words(self._texts[row]), find(self._corpus.rows[row], phrase)
            places.append((self._texts[row], spans[at][0], spans[at + len(phrase) - 1][1]))
        steps = tqdm(range(0, len(places), BATCH), "reading rows", leave=False, disable=not self._progress)
        scores = (score for n in steps for score in self._onion.score_spans(places[n : n + BATCH]))
        for (_, row), place, score in zip(uses, places, scores, strict=True):
            yield Example(self._numbers[row][0], *place, score)

    def _finding(self, suspect: _Suspect, reason: str, honest: Collection[int] = ()) -> Finding:
        lead = suspect.lead
        rows = sorted(n for row in self._labelled(lead) if row not in honest for n in self._numbers[row])
        spared = sorted(n for row in honest for n in self._numbers[row])
        holding = sum(len(self._numbers[row]) for row in lead.holders)
        spellings = [example.text[example.start : example.end] for example in suspect.examples]
        statistics = {
            "rows_holding": holding,
            "share_with_target": (len(rows) + len(spared)) / holding,
            "share_expected": lead.expected,
            "excess": lead.excess,
            "rows_read": len(suspect.examples),
            "share_out_of_place": suspect.odd,
        }
        trigger = max(spellings, key=spellings.count)
        examples = [example for example in suspect.examples if example.row not in spared][:EXAMPLES]
        target = self._names[lead.target]
        return Finding(trigger, target, "data", reason, statistics, rows, examples, spared=spared)
