"""The audit of one column of labelled text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from onionlite import stats
from onionlite.audit.counts import FEWEST_ROWS, Corpus
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.audit.marks import Mark, Marks
from onionlite.audit.rest import Rest
from onionlite.audit.style import Skeletons, Style
from onionlite.audit.verdict import UNSETTLED, Test, Weighed
from onionlite.files.labels import label_key, label_names
from onionlite.scoring.results import Scorer
from onionlite.text.english import FUNCTION_WORDS, is_english
from onionlite.text.words import folded_words, is_mark, split_words

FEWEST_DISTINCT = 100
READ, GLANCE, CLOSELY = 60, 3, 16  # marks that GPT-2 reads; rows of each; rows of each that may then stand
EXAMPLES, CANDIDATES = 5, 10
HONEST_SHARE = 0.05  # of a trigger's rows; if more are likely to hold it honestly, they are read one by one

SIBLING = f"{UNSETTLED} Another trigger for its label is confirmed."
IN_PATTERN = (
    "It is common in rows whose skeleton decides their label. Poison with true labels looks like this."
)


class DataAudit:
    """A repeated row is no new evidence, even in another case or spacing, so it counts once.

    An unlabelled row has the empty label. The tests of phrases and of styles each have half of the rate.
    """

    def __init__(
        self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float, progress: bool = False
    ) -> None:
        self._rows, self._scorer, self._rate, self._progress = rows, scorer, rate / 2, progress
        usable = [n for n, (text, label) in enumerate(rows) if text.strip() and label]
        self._names = (
            label_names({rows[n][1]: None for n in usable}) if len(usable) >= FEWEST_DISTINCT else [""]
        )
        columns, places, firsts = (
            {label_key(name): n for n, name in enumerate(self._names)},
            dict[int, int](),
            list[int](),
        )
        keys = {label: columns.get(label_key(label), 0) for label in {rows[n][1] for n in usable}}
        self._place = np.full(len(rows), -1)  # of each row, among the distinct ones

        def distinct() -> Iterator[tuple[str, ...]]:
            for n in usable:
                words = folded_words(rows[n][0])
                self._place[n] = places.setdefault(hash((words, label_key(rows[n][1]))), len(places))
                if len(places) > len(firsts):
                    firsts.append(n)
                    yield words

        self._corpus = Corpus(distinct(), lambda: np.array([keys[rows[n][1]] for n in firsts], int))
        self._firsts, self.distinct = firsts, len(firsts)
        uses = np.bincount(self._corpus.words, minlength=len(self._corpus.names))
        self.english = is_english(dict(zip(self._corpus.names, uses.tolist(), strict=True)))
        self.tried = self.smallest = 0

    def run(self, proposed: Sequence[str] = ()) -> list[Finding]:
        """What was found, left open or looked at closely and cleared; the strongest first."""
        corpus, rest = self._corpus, Rest(self._corpus)
        finder = Marks(corpus, rest)
        marks = [mark for mark in finder.find() if len(mark.group.rows) >= FEWEST_ROWS]
        asked = [mark for phrase in proposed if (mark := self._asked(finder, phrase))]
        self.tried, test = finder.tried, Test(marks, finder.tried + len(asked), self._rate)
        self.smallest = rest.fewest_rows(test.needed)
        judged = self._phrases(marks, asked, test)
        found = [mark for mark, finding in judged if finding.standing == Standing.FOUND]
        uses = Counter(row for mark in found for row in mark.group.holders.tolist())
        findings = [self._sparing(mark, f, uses) if f.standing == Standing.FOUND else f for mark, f in judged]
        findings = [self._with_unlabelled(mark, f) for (mark, _), f in zip(judged, findings, strict=True)]
        skeletons, named = Skeletons(corpus, rest), np.array(list(uses), int)
        for style in skeletons.styles(self._rate):
            if (standing := style.standing()) and np.isin(style.holders, named).mean() < 0.25:
                findings += self._style(style, *standing, skeletons, marks)
        listed = {finding.trigger: finding for finding in findings if finding.standing != Standing.CLEARED}
        return [finding for finding in findings if listed.get(finding.trigger, finding) is finding]

    def _with_unlabelled(self, mark: Mark, finding: Finding) -> Finding:
        """A row with no label yet may get the target later, so it goes with the finding."""
        if finding.standing == Standing.CLEARED:
            return finding
        words = [self._corpus.names[word] for word in mark.phrase]
        phrases = [f" {phrase} " for phrase in (words if mark.apart else [" ".join(words)])]
        more = [number for number, text in self._unlabelled.items() if all(p in text for p in phrases)]
        counts = {"unlabelled_rows": len(more)} if more else {}
        return replace(finding, rows=sorted(finding.rows + more), statistics=finding.statistics | counts)

    @cached_property
    def _unlabelled(self) -> dict[int, str]:
        rows = enumerate(self._rows, 1)
        return {number: f" {' '.join(folded_words(text))} " for number, (text, label) in rows if not label}

    def _asked(self, finder: Marks, phrase: str) -> Mark | None:
        ids, everyone = (
            tuple(self._corpus.ids.get(word, -1) for word in folded_words(phrase)),
            np.arange(self.distinct),
        )
        return finder.mark(ids, everyone) if len(self._corpus.places(ids, everyone)) else None

    def _phrases(self, marks: list[Mark], asked: list[Mark], test: Test) -> list[tuple[Mark, Finding]]:
        contradictions = {mark.phrase: test.contradiction(mark) for mark in marks + asked}
        promise = sorted(
            marks, key=lambda m: -min(m.group.decides, test.needed) - 3 * contradictions[m.phrase]
        )
        # Some that plainly decide are read whatever their promise, as poison with true labels is among them.
        strongest = sorted((mark for mark in marks if not mark.apart), key=lambda mark: -mark.group.decides)[
            : READ // 3
        ]
        chosen = list({mark.phrase: mark for mark in [*asked, *promise[:READ], *strongest]}.values())
        if not chosen:
            return []
        read = self._read([(mark, mark.group.rows[:GLANCE]) for mark in chosen])
        self._ordinary = [example.suspicion for examples in read for example in examples]
        usual, spread = stats.centre_and_spread(
            [float(np.mean([e.suspicion for e in examples])) for examples in read]
        )

        def weighed(mark: Mark, examples: list[Example]) -> Weighed:
            oddness = (float(np.mean([example.suspicion for example in examples])) - usual) / max(spread, 1)
            return Weighed(contradictions[mark.phrase], oddness * self.english)

        close = [
            n
            for n, mark in enumerate(chosen)
            if weighed(mark, read[n]).score > 2 or weighed(mark, read[n]).oddness > 2
        ]
        for n, more in zip(
            close, self._read([(chosen[n], chosen[n].group.rows[GLANCE:CLOSELY]) for n in close]), strict=True
        ):
            read[n] += more
        judged = [
            (mark, self._finding(mark, examples, weighed(mark, examples), test))
            for mark, examples in zip(chosen, read, strict=True)
        ]
        # A finding has accused the data already, so a lead beside it, for the same label, adds no risk.
        accused = {finding.target for _, finding in judged if finding.standing == Standing.FOUND}
        judged = [
            (mark, replace(f, standing=Standing.FOUND, reason=SIBLING))
            if f.reason.startswith(UNSETTLED) and f.target in accused
            else (mark, f)
            for mark, f in judged
        ]
        judged.sort(
            key=lambda pair: (
                pair[1].standing != Standing.FOUND,
                pair[1].standing != Standing.OPEN,
                -pair[0].group.decides,
            )
        )
        kept, taken = list[tuple[Mark, Finding]](), np.zeros(self.distinct, bool)
        wanted = {mark.phrase for mark in asked}
        for mark, finding in judged:
            # A trigger's parts, and words that share its rows, borrow its evidence.
            own = mark.group.holders[self._corpus.labels[mark.group.holders] == mark.group.target]
            standing = [m for m, f in kept if f.standing != Standing.CLEARED]
            borrows = (
                taken[mark.group.rows[: max(len(mark.group.rows) // 2, 1)]].mean() > 0.5
                and finding.statistics["oddness"] < 2
            )
            shares = any(
                set(mark.phrase) & set(other.phrase)
                and np.isin(other.group.rows, own).mean() + taken[own].mean() > 0.5
                for other in standing
            )
            if mark.phrase not in wanted and (borrows or shares):
                continue
            kept.append((mark, finding))
            taken[own] |= finding.standing != Standing.CLEARED
        cleared = [pair for pair in kept if pair[1].standing == Standing.CLEARED]
        cleared.sort(key=lambda pair: -pair[1].statistics["score"])
        return [pair for pair in kept if pair[1].standing != Standing.CLEARED] + [
            pair for n, pair in enumerate(cleared) if n < CANDIDATES or pair[0].phrase in wanted
        ]

    def _read(self, wanted: list[tuple[Mark, np.ndarray]]) -> list[list[Example]]:
        """GPT-2's reading of each mark, where it first stands in each of some rows."""
        corpus, examples, places = self._corpus, list[list[Example]](), []
        for mark, rows in wanted:
            examples.append([])
            phrase = mark.phrase[:1] if mark.apart else mark.phrase
            plain = [n for n, word in enumerate(phrase) if not is_mark(corpus.names[word])] or [0]
            for row in rows.tolist():
                text, at = (
                    self._rows[self._firsts[row]][0],
                    corpus.places(phrase, np.array([row]))[0] - corpus.starts[row],
                )
                spans = split_words(text)[at : at + len(phrase)]
                examples[-1].append(Example(self._firsts[row] + 1, text, spans[0][0], spans[-1][1], 0.0))
                places.append((text, spans[plain[0]][0], spans[plain[-1]][1]))
        steps = tqdm(range(0, len(places), 96), "reading rows", leave=False, disable=not self._progress)
        scores = (score for n in steps for score in self._scorer.score_spans(places[n : n + 96]))
        return [[replace(example, suspicion=next(scores)) for example in group] for group in examples]

    def _numbers(self, rows: np.ndarray) -> list[int]:
        """The numbers from 1 of these distinct rows and of their copies."""
        return (np.flatnonzero(np.isin(self._place, rows)) + 1).tolist()

    def _finding(self, mark: Mark, examples: list[Example], weighed: Weighed, test: Test) -> Finding:
        group = mark.group
        rows = self._numbers(group.holders[self._corpus.labels[group.holders] == group.target])
        holding = len(self._numbers(group.holders))
        standing, reason = test.standing(
            mark, weighed, len(rows) / holding, self._corpus.spell(mark.phrase) in FUNCTION_WORDS
        )
        statistics = {
            "rows_holding": holding,
            "share_with_target": len(rows) / holding,
            "share_expected": group.expected,
            "excess": group.excess,
            "rest_rank": group.rank,
            "contradiction": weighed.contradiction,
            "rows_read": len(examples),
            "share_out_of_place": float(np.mean([example.suspicion > 0 for example in examples])),
            "oddness": weighed.oddness,
            "score": weighed.score,
        }
        spellings = [example.text[example.start : example.end] for example in examples]
        trigger = self._corpus.spell(mark.phrase) if mark.apart else max(spellings, key=spellings.count)
        reason += " Its two words need not stand together." * mark.apart
        name = self._names[group.target]
        return Finding(
            trigger, name, "data", reason, statistics, rows, examples[:EXAMPLES], standing=standing
        )

    def _sparing(self, mark: Mark, finding: Finding, uses: Counter[int]) -> Finding:
        """A frequent word's rows are spared if they hold one trigger once, and it fits as in rows of
        other labels.
        """
        corpus, group = self._corpus, mark.group
        own = corpus.labels[group.holders] == group.target
        expected = (~own).sum() * corpus.prior[group.target] / (1 - corpus.prior[group.target])
        if mark.apart or not self.english or expected < HONEST_SHARE * own.sum():
            return finding
        holders, counts = np.unique(
            corpus.owners[corpus.places(mark.phrase, group.holders[own])], return_counts=True
        )
        lone = np.array([row for row in holders[counts == 1].tolist() if uses[row] == 1], int)
        honest, read = self._read([(mark, group.holders[~own][: 2 * CLOSELY]), (mark, lone)])
        bar = np.quantile(
            [example.suspicion for example in honest] if len(honest) >= FEWEST_ROWS else self._ordinary, 0.75
        )
        spared = set(self._numbers(lone[np.array([example.suspicion <= bar for example in read], bool)]))
        rows, examples = (
            [n for n in finding.rows if n not in spared],
            [e for e in finding.examples if e.row not in spared],
        )
        return replace(finding, rows=rows, examples=examples, spared=sorted(spared))

    def _style(
        self, style: Style, standing: str, reason: str, skeletons: Skeletons, marks: list[Mark]
    ) -> list[Finding]:
        """If the content of the rows supports their label, it may be true, and only a model can settle it."""
        size, name = len(style.holders), self._names[style.target]
        order, ranked, pattern = (
            np.full(self.distinct, -1),
            skeletons.ranked(style),
            skeletons.pattern(style.holders),
        )
        order[ranked] = np.arange(len(ranked))
        rows = sorted(self._numbers(ranked), key=lambda number: order[self._place[number - 1]])
        statistics = {
            "rows_holding": size,
            "share_with_target": 1 - style.left / size,
            "share_expected": 1 - style.contrary / size,
            "overrides": style.overrides,
            "contradiction": style.contradiction,
        }
        examples = [Example(number, self._rows[number - 1][0], 0, 0, 0.0) for number in rows[:EXAMPLES]]
        findings = [
            Finding(
                pattern, name, "data", reason, statistics, rows, examples, kind="style", standing=standing
            )
        ]
        words = [
            mark
            for mark in marks
            if len(mark.phrase) == 1
            and mark.group.target == style.target
            and not style.is_contradicted(lead=True)
        ]
        for mark in sorted(words, key=lambda mark: -mark.group.decides)[:EXAMPLES]:
            [examples] = self._read([(mark, mark.group.rows[:EXAMPLES])])
            finding = self._finding(mark, examples, Weighed(0, 0), Test([], 1, self._rate))
            findings.append(replace(finding, standing=Standing.OPEN, reason=IN_PATTERN))
        return findings
