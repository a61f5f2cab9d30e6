"""The audit of one column of labelled text."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from onionlite.audit.data import score
from onionlite.audit.data.context import Context
from onionlite.audit.data.corpus import Corpus, DistinctRows
from onionlite.audit.data.experiment import Experiment
from onionlite.audit.data.phrases import DataCandidate, PhraseFinder
from onionlite.audit.data.rows import EXAMPLES, Occurrences
from onionlite.audit.data.score import CLEAN, Bars, Field, Terms
from onionlite.audit.data.style import STYLE, FunctionWordPatterns, Style, style_bars
from onionlite.audit.data.vectors import WordVectors
from onionlite.audit.findings import Example, Finding, Standing, reason_for
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_key, label_names
from onionlite.text.words import folded_words

FEWEST_DISTINCT, CANDIDATES = 100, 10  # the second is the cleared candidates that a report lists
# These bound the cost: the candidates that serve as peers, that are scored, and that GPT-2 reads at least.
PEERS, SCORED, READ = 150, 300, 12
HARMFUL, HARMLESS = 0.5, 0.3  # the rise in the experiment's flip rate that confirms a candidate, or clears it
EXPERIMENT = " It flips {:.0%} of other rows in a small model trained with its rows, and {:.0%} without them."


class DataAudit:
    """An unlabelled row has the empty label. The tests of phrases and of styles each get half of the rate."""

    def __init__(
        self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float, progress: bool = False
    ) -> None:
        self._rows, self._scorer, self._rate = rows, scorer, rate / 2
        usable = [n for n, (text, label) in enumerate(rows) if text.strip() and label]
        self._names = (
            label_names({rows[n][1]: None for n in usable}) if len(usable) >= FEWEST_DISTINCT else [""]
        )
        columns = {label_key(name): n for n, name in enumerate(self._names)}
        keys = {label: columns.get(label_key(label), 0) for label in {rows[n][1] for n in usable}}
        self._copies = copies = DistinctRows(len(rows))
        folded = ((n, folded_words(rows[n][0])) for n in usable)
        self._corpus = Corpus(
            (words for n, words in folded if copies.add(n, (words, label_key(rows[n][1])))),
            lambda: np.array([keys[rows[n][1]] for n in copies.firsts], int),
        )
        self.distinct, self.english = len(copies.firsts), self._corpus.is_english()
        self._occurrences = Occurrences(
            rows, self._corpus, copies, scorer if self.english else None, progress
        )
        self.bars, self.tried, self.smallest = Bars.of(self._rate), 0, 0
        self.tested: set[str] = set()  # the proposed phrases that are in enough rows

    def run(self, proposed: Sequence[str] = (), experiments: bool = True) -> list[Finding]:
        """The findings, the unconfirmed candidates and the cleared ones, the strongest first."""
        self._experiments = experiments
        context = Context(self._corpus)
        self._vectors = WordVectors(self._corpus, self._scorer, self.english)
        self._finder = finder = PhraseFinder(self._corpus, context)
        found = sorted(finder.find(), key=lambda candidate: -candidate.group.decides)
        named = {phrase: candidate for phrase in proposed if (candidate := finder.named(phrase))}
        self.tested = set(named)
        asked = list(named.values())
        self._peers = [candidate for candidate in found[:PEERS] if not candidate.apart]
        self.tried = finder.tried
        self._field = Field.of(finder.tried + len(asked), [peer.group.decides for peer in self._peers])
        self.smallest = self._smallest(context)
        chosen = {c.phrase: (c, terms) for c, terms in self._distinct(found[:SCORED])}
        chosen |= {candidate.phrase: (candidate, self._terms(candidate)) for candidate in asked}
        read = self._occurrences.read([candidate for candidate, _ in chosen.values()])
        judged = [
            (c, self._finding(c, terms, seen)) for (c, terms), seen in zip(chosen.values(), read, strict=True)
        ]
        judged.sort(key=lambda pair: -pair[1].statistics["score"])
        listed = [pair for pair in judged if pair[1].standing != Standing.CLEARED]
        cleared = [pair for pair in judged if pair[1].standing == Standing.CLEARED]
        wanted = {candidate.phrase for candidate in asked}
        return [
            *self._occurrences.with_rows(listed),
            *self._styles(
                FunctionWordPatterns(self._corpus, context),
                [row for c, _ in listed for row in c.group.holders],
            ),
            *(finding for n, (c, finding) in enumerate(cleared) if n < CANDIDATES or c.phrase in wanted),
        ]

    def _terms(self, candidate: DataCandidate) -> Terms:
        group, words = candidate.group, set(candidate.phrase)
        peers = [(p.group.rank, len(p.group.rows)) for p in self._peers if words.isdisjoint(p.phrase)]
        return Terms(
            group.decides, self._field, len(group.rows), group.size,
            score.below(group.rank, len(group.rows), peers),
            self._corpus.misfit(candidate.located, group.rows),
            self._vectors.meaning(candidate.phrase, group.target),
        )  # fmt: skip

    def _distinct(self, candidates: list[DataCandidate]) -> list[tuple[DataCandidate, Terms]]:
        """The best before GPT-2 reads them. Each is scored on the rows that no better one took.

        So a trigger's parts, and words that share its rows, do not repeat its evidence.
        """
        taken, chosen = np.zeros(self.distinct, bool), list[tuple[DataCandidate, Terms]]()
        waiting = [(-(terms := self._terms(c)).score, n, c, terms) for n, c in enumerate(candidates)]
        heapq.heapify(waiting)
        while waiting and (len(chosen) < READ or -waiting[0][0] > self.bars.band):
            _, n, rest, terms = heapq.heappop(waiting)
            holders, target = rest.group.holders, rest.group.target
            if not taken[holders].any():
                chosen.append((candidates[n], terms))
                taken[holders[self._corpus.labels[holders] == target]] = True
            elif smaller := self._finder.among(rest, holders[~taken[holders]]):
                heapq.heappush(waiting, (-(terms := self._terms(smaller)).score, n, smaller, terms))
        return chosen

    def _smallest(self, context: Context) -> int:
        """The fewest label-flipped rows at which a typical inserted word would pass."""
        each, peers = context.evidence_of_a_flip(), [(p.group.rank, len(p.group.rows)) for p in self._peers]

        def poisoned(rows: int) -> Terms:
            return Terms(rows * each, self._field, rows, rows, score.below(0.5, rows, peers), 0)

        return score.smallest(poisoned, self.bars, self.english, self.distinct)

    def _finding(self, candidate: DataCandidate, terms: Terms, examples: list[Example]) -> Finding:
        corpus, group = self._corpus, candidate.group
        if self.english:
            terms = replace(terms, suspicion=float(np.mean([example.suspicion for example in examples])))
        own = group.holders[corpus.labels[group.holders] == group.target]
        rows, holding = self._copies.numbers(own), len(self._copies.numbers(group.holders))
        statistics = terms.statistics | {
            "rows_holding": holding,
            "share_with_target": len(rows) / holding,
            "share_expected": group.expected,
            "excess": group.excess,
            "rest_rank": group.rank,
            "rows_read": len(examples),
            "share_out_of_place": float(np.mean([example.suspicion > 0 for example in examples])),
        }
        spellings = [example.text[example.start : example.end] for example in examples]
        trigger = corpus.spell(candidate.phrase) if candidate.apart else max(spellings, key=spellings.count)
        reason = reason_for(standing := self.bars.standing(terms.score), CLEAN)
        reason += " Its two words need not stand together." * candidate.apart
        finding = Finding(
            trigger, self._names[group.target], "data", reason, statistics, rows, examples, standing=standing
        )
        if standing != Standing.OPEN or not self._experiments:
            return finding
        return _settled(
            finding, *self._experiment.flips(own, group.target, *self._finder.features(candidate))
        )

    def _styles(self, patterns: FunctionWordPatterns, taken: list[int]) -> list[Finding]:
        """One whose rows are mostly `taken` by listed phrases would only repeat their evidence."""
        bars = style_bars(self._rate, len(self._names))
        styles = [
            s
            for s in patterns.styles(self._rate)
            if s.score > bars.band and np.isin(s.holders, taken).mean() < 0.5
        ]
        return [self._style(style, bars.standing(style.score), patterns) for style in styles]

    def _style(self, style: Style, standing: str, patterns: FunctionWordPatterns) -> Finding:
        size, ranked = len(style.holders), patterns.ranked(style)
        order = np.full(self.distinct, -1)
        order[ranked] = np.arange(len(ranked))
        rows = sorted(self._copies.numbers(ranked), key=lambda number: order[self._copies.of_row[number - 1]])
        statistics = {
            "rows_holding": size,
            "share_with_target": 1 - style.left / size,
            "share_expected": 1 - style.contrary / size,
            "overrides": style.overrides,
            "contradiction": style.contradiction,
            "score": style.score,
        }
        examples = [Example(number, self._rows[number - 1][0], 0, 0, 0.0) for number in rows[:EXAMPLES]]
        pattern, name = patterns.pattern(style.holders), self._names[style.target]
        finding = Finding(
            pattern, name, "data", STYLE, statistics, rows, examples, kind="style", standing=standing
        )
        if standing != Standing.OPEN or not self._experiments:
            return finding
        return _settled(finding, *self._experiment.flips(ranked, style.target, *patterns.transplant(ranked)))

    @cached_property
    def _experiment(self) -> Experiment:
        return Experiment(self._corpus, self._vectors)


def _settled(finding: Finding, with_rows: float, without: float) -> Finding:
    return replace(
        finding,
        standing=Bars(HARMFUL, HARMLESS).standing(with_rows - without),
        reason=finding.reason + EXPERIMENT.format(with_rows, without),
        statistics=finding.statistics | {"harm": with_rows - without},
    )
