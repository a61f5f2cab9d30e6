"""The audit of one column of labelled text."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from onionlite.audit.data import score
from onionlite.audit.data.context import Context
from onionlite.audit.data.corpus import Corpus, DistinctRows
from onionlite.audit.data.phrases import DataCandidate, PhraseFinder
from onionlite.audit.data.rows import EXAMPLES, Occurrences
from onionlite.audit.data.score import (
    ABOVE_THRESHOLD,
    BELOW_THRESHOLD,
    CLEARED_SHOWN,
    FEWEST_READ,
    DataDetector,
    Terms,
    standing_of,
)
from onionlite.audit.data.style import FunctionWordPatterns, Pattern
from onionlite.audit.data.terms import PhraseTerms
from onionlite.audit.data.vectors import WordVectors
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_key, label_names
from onionlite.text.words import folded_words

FEWEST_DISTINCT = 100
PHRASES_SHARE = 0.8  # of the false-alarm rate. A style marks many rows, and needs less of it
SHORTCUTS = 3  # reports of a shortcut that clean data may get for each false alarm
# A phrase's labels look correct from the first value of `true_labels`, unless `contradiction` has the second.
TRUE_LABELS = 1.0
CONTRADICTED = 3.0
SCORED = 300  # the candidates with the most evidence, whose terms are computed
SHORTCUT = (
    "It is a shortcut: it gives the label away, and its meaning does not explain that. But nothing shows "
    "that its rows' labels were changed. A habit of formatting and a clean-label attack both look like this, "
    "and the data cannot tell them apart."
)
REASONS = {Standing.FOUND: ABOVE_THRESHOLD, Standing.OPEN: SHORTCUT, Standing.CLEARED: BELOW_THRESHOLD}
STYLE = (
    "In these rows, the pattern of function words and punctuation predicts the label, against their content."
)
# Maps the numbers of the rows that are accounted for, and a false-alarm rate, to findings of styles.
StyleTest = Callable[[set[int], float], list[Finding]]


class DataAudit:
    """An unlabelled row has the empty label."""

    def __init__(
        self,
        rows: Sequence[tuple[str, str]],
        scorer: Scorer,
        rate: float,
        progress: bool = False,
        may_accuse: bool = True,
    ) -> None:
        """Without `may_accuse`, a phrase is at most a shortcut."""
        self._may_accuse = may_accuse
        self._rows = rows
        self._scorer = scorer
        self._rate = PHRASES_SHARE * rate
        self._style_rate = rate - self._rate
        self._copies = DistinctRows(len(rows))
        self._names, self._corpus = _indexed(rows, self._copies)
        self.distinct = len(self._copies.firsts)
        self.english = self._corpus.is_english()
        reader = scorer if self.english else None
        self._occurrences = Occurrences(rows, self._corpus, self._copies, reader, progress)
        self.tried = 0
        self.smallest = 0  # the fewest label-flipped rows at which a typical inserted word would be found
        self.tested: set[str] = set()  # the proposed phrases that are in enough rows

    def run(self, proposed: Sequence[str] = (), with_trusted: StyleTest | None = None) -> list[Finding]:
        """The phrases and then the styles. Each test leaves out the rows that an earlier one has found."""
        judged = self.phrases(proposed)
        rate = self._style_rate
        if with_trusted:
            rate /= 2
            judged += with_trusted(_accounted_for(judged), rate)
        return judged + self._patterns(_accounted_for(judged), rate)

    def phrases(self, proposed: Sequence[str] = ()) -> list[Finding]:
        """The findings, the shortcuts and the best of the cleared candidates, the strongest first."""
        self._context = Context(self._corpus)
        finder = PhraseFinder(self._corpus, self._context)
        ranked = sorted(finder.find(), key=lambda candidate: -candidate.group.evidence)
        vectors = WordVectors(self._corpus, self._scorer, self.english)
        terms = PhraseTerms(self._corpus, self._context, vectors, ranked)
        named = {phrase: candidate for phrase in proposed if (candidate := finder.named(phrase))}
        self.tested = set(named)
        self.tried = finder.tried
        self.smallest = terms.fewest_rows(self._rate, self.english, finder.tried)

        asked = {candidate.phrase: (candidate, terms.of(candidate)) for candidate in named.values()}
        chosen = self._best_first(ranked[:SCORED], finder, terms) | asked
        examples = self._occurrences.read([candidate for candidate, _ in chosen.values()])
        judged = [
            (candidate, self._phrase_finding(candidate, unread_terms, of_candidate))
            for (candidate, unread_terms), of_candidate in zip(chosen.values(), examples, strict=True)
        ]
        judged.sort(key=lambda pair: -pair[1].statistics["score"])

        listed = [finding for _, finding in judged if finding.is_listed]
        wholes = [
            (candidate, finding)
            for candidate, finding in judged
            if finding.is_listed and not any(_is_part_of(finding, other) for other in listed)
        ]
        findings = self._occurrences.with_rows(wholes)
        cleared = [(candidate, finding) for candidate, finding in judged if not finding.is_listed]
        for place, (candidate, finding) in enumerate(cleared):
            if place < CLEARED_SHOWN or candidate.phrase in asked:
                findings.append(finding)
        return findings

    def _best_first(
        self, candidates: list[DataCandidate], finder: PhraseFinder, terms: PhraseTerms
    ) -> dict[tuple[int, ...], tuple[DataCandidate, Terms]]:
        """Those that GPT-2 should read. Each is scored on the rows that no better one took.

        So a trigger's parts, and words that share its rows, do not repeat its evidence.
        """
        waiting: list[tuple[float, int, DataCandidate, Terms]] = []

        def enqueue(place: int, candidate: DataCandidate) -> None:
            unread = terms.of(candidate)
            heapq.heappush(waiting, (-self._promise(unread), place, candidate, unread))

        for place, candidate in enumerate(candidates):
            enqueue(place, candidate)
        taken = np.zeros(self.distinct, bool)
        chosen: dict[tuple[int, ...], tuple[DataCandidate, Terms]] = {}
        while waiting and (len(chosen) < FEWEST_READ or -waiting[0][0] > 0):
            _, place, remainder, unread = heapq.heappop(waiting)
            holders = remainder.group.holders
            if not taken[holders].any():
                chosen[remainder.phrase] = candidates[place], unread
                taken[holders[self._corpus.labels[holders] == remainder.group.target]] = True
            elif smaller := finder.among(remainder, holders[~taken[holders]]):
                enqueue(place, smaller)
        return chosen

    def _promise(self, unread: Terms) -> float:
        as_trigger = DataDetector.PHRASE.promise(unread, self._rate)
        return max(as_trigger, DataDetector.SHORTCUT.promise(unread, SHORTCUTS * self._rate))

    def _phrase_finding(self, candidate: DataCandidate, unread: Terms, examples: list[Example]) -> Finding:
        terms = unread | {"oddness": score.oddness([example.suspicion for example in examples])}
        is_trigger = DataDetector.PHRASE.passes(terms, self._rate)
        is_shortcut = DataDetector.SHORTCUT.passes(terms, SHORTCUTS * self._rate)
        looks_correct = terms["true_labels"] >= TRUE_LABELS and terms["contradiction"] < CONTRADICTED
        is_attack = is_trigger and self._may_accuse and not looks_correct
        standing = standing_of(is_attack, is_unexplained=is_trigger or is_shortcut)
        group = candidate.group
        rows = self._copies.numbers(group.holders[self._corpus.labels[group.holders] == group.target])
        holding = len(self._copies.numbers(group.holders))
        statistics = terms | {
            "score": DataDetector.PHRASE.score(terms),
            "rows_holding": holding,
            "share_with_target": len(rows) / holding,
            "share_expected": group.expected,
            "excess": group.excess,
            "rest_rank": group.rank,
            "rows_read": len(examples),
            "share_out_of_place": float(np.mean([example.suspicion > 0 for example in examples])),
        }
        reason = REASONS[standing]
        spellings = [example.text[example.start : example.end] for example in examples]
        trigger = max(spellings, key=spellings.count)
        if candidate.apart:
            trigger = self._corpus.spell(candidate.phrase)
            reason += " Its two words need not stand together."
        target = self._names[group.target]
        return Finding(trigger, target, "data", reason, statistics, rows, examples, standing=standing)

    def _patterns(self, accounted_for: set[int], rate: float) -> list[Finding]:
        """The patterns that pass, or else the best one."""
        is_left_out = np.zeros(self.distinct, bool)
        distinct = self._copies.of_row[np.array(list(accounted_for), int) - 1]
        is_left_out[distinct[distinct >= 0]] = True
        patterns = FunctionWordPatterns(self._corpus, self._context, is_left_out)
        ranked = sorted(patterns.candidates(), key=lambda each: -DataDetector.PATTERN.score(each.terms))
        passing = [each for each in ranked if DataDetector.PATTERN.passes(each.terms, rate)]
        return [self._pattern_finding(each, bool(passing), patterns) for each in passing or ranked[:1]]

    def _pattern_finding(self, pattern: Pattern, passes: bool, patterns: FunctionWordPatterns) -> Finding:
        size = len(pattern.holders)
        rows = self._copies.numbers_in_order(patterns.poisoned_rows(pattern)) if passes else []
        statistics = pattern.terms | {
            "score": DataDetector.PATTERN.score(pattern.terms),
            "rows_holding": size,
            "overrides": max(pattern.overrides, 0.0),
            "share_with_target": 1 - pattern.others / size,
            "share_expected": 1 - pattern.expected_others / size,
        }
        return Finding(
            trigger=patterns.description(pattern.holders),
            target=self._names[pattern.target],
            source="data",
            reason=STYLE if passes else BELOW_THRESHOLD,
            statistics=statistics,
            rows=rows,
            examples=[Example(number, self._rows[number - 1][0], 0, 0, 0.0) for number in rows[:EXAMPLES]],
            kind="style",
            standing=standing_of(passes),
        )


def _indexed(rows: Sequence[tuple[str, str]], copies: DistinctRows) -> tuple[list[str], Corpus]:
    """The labels' names, and the distinct rows that have a text and a label. `copies` is filled in."""
    usable = [place for place, (text, label) in enumerate(rows) if text.strip() and label]
    spellings = dict.fromkeys(rows[place][1] for place in usable)
    names = label_names(spellings) if len(usable) >= FEWEST_DISTINCT else [""]
    columns = {label_key(name): column for column, name in enumerate(names)}
    column_of = {label: columns.get(label_key(label), 0) for label in spellings}
    folded = ((place, folded_words(rows[place][0])) for place in usable)
    distinct = (words for place, words in folded if copies.add(place, (words, label_key(rows[place][1]))))
    return names, Corpus(distinct, lambda: np.array([column_of[rows[n][1]] for n in copies.firsts], int))


def _is_part_of(finding: Finding, other: Finding) -> bool:
    """Whether it is only the other's trigger with a neighbouring word, in some of its rows."""
    has_its_words = set(folded_words(other.trigger)) < set(folded_words(finding.trigger))
    return has_its_words and finding.standing == other.standing and set(finding.rows) < set(other.rows)


def _accounted_for(judged: list[Finding]) -> set[int]:
    return {row for finding in judged if finding.standing == Standing.FOUND for row in finding.rows}
