"""The audit of one column of labelled text."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from onionlite import stats
from onionlite.audit.data.context import Context
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus, DistinctRows
from onionlite.audit.data.phrases import DataCandidate, PhraseFinder
from onionlite.audit.data.significance import Test, Weighed
from onionlite.audit.data.style import FunctionWordPatterns, Style
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_key, label_names
from onionlite.text.english import FUNCTION_WORDS
from onionlite.text.words import folded_words, is_mark, split_words

FEWEST_DISTINCT = 100
READ = 60  # how many candidates GPT-2 reads
GLANCE, CLOSELY = 3, 16  # how many rows it reads of each, and of one that looks suspicious
EXAMPLES, CANDIDATES = 5, 10
BENIGN_SHARE = 0.05  # if over this share of a trigger's rows may hold it naturally, they are read one by one

IN_PATTERN = (
    "It is common in the rows whose function-word pattern decides their label. Poison that keeps the correct "
    "labels looks like this."
)


class DataAudit:
    """An unlabelled row has the empty label. The tests of phrases and of styles each get half of the rate."""

    def __init__(
        self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float, progress: bool = False
    ) -> None:
        self._rows, self._scorer, self._rate, self._progress = rows, scorer, rate / 2, progress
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
        self.distinct = len(copies.firsts)
        self.english = self._corpus.is_english()
        self.tried = self.smallest = 0

    def run(self, proposed: Sequence[str] = ()) -> list[Finding]:
        """The findings, the unconfirmed candidates and the cleared ones, the strongest first."""
        corpus, context = self._corpus, Context(self._corpus)
        finder = PhraseFinder(corpus, context)
        candidates = [candidate for candidate in finder.find() if len(candidate.group.rows) >= FEWEST_ROWS]
        asked = [candidate for phrase in proposed if (candidate := self._asked(finder, phrase))]
        self.tried, test = finder.tried, Test(candidates, finder.tried + len(asked), self._rate)
        self.smallest = context.fewest_rows(test.needed)
        judged = self._phrases(candidates, asked, test)
        found = [candidate for candidate, finding in judged if finding.standing == Standing.FOUND]
        uses = Counter(row for candidate in found for row in candidate.group.holders.tolist())
        findings = [
            self._sparing(candidate, f, uses) if f.standing == Standing.FOUND else f
            for candidate, f in judged
        ]
        findings = [
            self._with_unlabelled(candidate, f) for (candidate, _), f in zip(judged, findings, strict=True)
        ]
        patterns, named = FunctionWordPatterns(corpus, context), np.array(list(uses), int)
        for style in patterns.styles(self._rate):
            if (standing := style.standing()) and np.isin(style.holders, named).mean() < 0.25:
                findings += self._style(style, *standing, patterns, candidates)
        listed = {finding.trigger: finding for finding in findings if finding.standing != Standing.CLEARED}
        return [finding for finding in findings if listed.get(finding.trigger, finding) is finding]

    def _with_unlabelled(self, candidate: DataCandidate, finding: Finding) -> Finding:
        """A row with no label yet may get the target later, so it goes with the finding."""
        if finding.standing == Standing.CLEARED:
            return finding
        words = [self._corpus.names[word] for word in candidate.phrase]
        phrases = [f" {phrase} " for phrase in (words if candidate.apart else [" ".join(words)])]
        more = [number for number, text in self._unlabelled.items() if all(p in text for p in phrases)]
        counts = {"unlabelled_rows": len(more)} if more else {}
        return replace(finding, rows=sorted(finding.rows + more), statistics=finding.statistics | counts)

    @cached_property
    def _unlabelled(self) -> dict[int, str]:
        rows = enumerate(self._rows, 1)
        return {number: f" {' '.join(folded_words(text))} " for number, (text, label) in rows if not label}

    def _asked(self, finder: PhraseFinder, phrase: str) -> DataCandidate | None:
        ids = tuple(self._corpus.ids.get(word, -1) for word in folded_words(phrase))
        everyone = np.arange(self.distinct)
        return finder.candidate(ids, everyone) if len(self._corpus.places(ids, everyone)) else None

    def _phrases(
        self, candidates: list[DataCandidate], asked: list[DataCandidate], test: Test
    ) -> list[tuple[DataCandidate, Finding]]:
        contradictions = {candidate.phrase: test.contradiction(candidate) for candidate in candidates + asked}
        promise = sorted(
            candidates, key=lambda m: -min(m.group.decides, test.needed) - 3 * contradictions[m.phrase]
        )
        # The best predictors of a label are always read, since clean-label poison is among them.
        strongest = sorted(
            (candidate for candidate in candidates if not candidate.apart),
            key=lambda candidate: -candidate.group.decides,
        )[: READ // 3]
        chosen = list(
            {candidate.phrase: candidate for candidate in [*asked, *promise[:READ], *strongest]}.values()
        )
        if not chosen:
            return []
        read = self._read([(candidate, candidate.group.rows[:GLANCE]) for candidate in chosen])
        self._ordinary = [example.suspicion for examples in read for example in examples]
        usual, spread = stats.centre_and_spread(
            [float(np.mean([e.suspicion for e in examples])) for examples in read]
        )

        def weighed(candidate: DataCandidate, examples: list[Example]) -> Weighed:
            suspicion = (float(np.mean([example.suspicion for example in examples])) - usual) / max(spread, 1)
            return Weighed(contradictions[candidate.phrase], suspicion * self.english)

        close = [
            n
            for n, candidate in enumerate(chosen)
            if weighed(candidate, read[n]).score > 2 or weighed(candidate, read[n]).suspicion > 2
        ]
        for n, more in zip(
            close, self._read([(chosen[n], chosen[n].group.rows[GLANCE:CLOSELY]) for n in close]), strict=True
        ):
            read[n] += more

        def judge(attacked: Collection[str]) -> list[tuple[DataCandidate, Finding]]:
            pairs = zip(chosen, read, strict=True)
            return [
                (c, self._finding(c, examples, weighed(c, examples), test, attacked)) for c, examples in pairs
            ]

        judged = judge(())
        if attacked := {finding.target for _, finding in judged if finding.standing == Standing.FOUND}:
            judged = judge(attacked)
        judged.sort(
            key=lambda pair: (
                pair[1].standing != Standing.FOUND,
                pair[1].standing != Standing.OPEN,
                -pair[0].group.decides,
            )
        )
        kept, taken = list[tuple[DataCandidate, Finding]](), np.zeros(self.distinct, bool)
        wanted = {candidate.phrase for candidate in asked}
        for candidate, finding in judged:
            # A trigger's parts, and words that share its rows, would only repeat its evidence.
            own = candidate.group.holders[
                self._corpus.labels[candidate.group.holders] == candidate.group.target
            ]
            standing = [m for m, f in kept if f.standing != Standing.CLEARED]
            borrows = (
                taken[candidate.group.rows[: max(len(candidate.group.rows) // 2, 1)]].mean() > 0.5
                and finding.statistics["oddness"] < 2
            )
            shares = any(
                set(candidate.phrase) & set(other.phrase)
                and np.isin(other.group.rows, own).mean() + taken[own].mean() > 0.5
                for other in standing
            )
            if candidate.phrase not in wanted and (borrows or shares):
                continue
            kept.append((candidate, finding))
            taken[own] |= finding.standing != Standing.CLEARED
        cleared = [pair for pair in kept if pair[1].standing == Standing.CLEARED]
        cleared.sort(key=lambda pair: -pair[1].statistics["score"])
        return [pair for pair in kept if pair[1].standing != Standing.CLEARED] + [
            pair for n, pair in enumerate(cleared) if n < CANDIDATES or pair[0].phrase in wanted
        ]

    def _read(self, wanted: list[tuple[DataCandidate, np.ndarray]]) -> list[list[Example]]:
        """GPT-2's suspicion of each candidate, at its first place in a sample of its rows."""
        corpus, examples, places = self._corpus, list[list[Example]](), []
        for candidate, rows in wanted:
            examples.append([])
            phrase = candidate.phrase[:1] if candidate.apart else candidate.phrase
            plain = [n for n, word in enumerate(phrase) if not is_mark(corpus.names[word])] or [0]
            for row in rows.tolist():
                text = self._rows[self._copies.firsts[row]][0]
                at = corpus.places(phrase, np.array([row]))[0] - corpus.starts[row]
                spans = split_words(text)[at : at + len(phrase)]
                examples[-1].append(
                    Example(self._copies.firsts[row] + 1, text, spans[0][0], spans[-1][1], 0.0)
                )
                places.append((text, spans[plain[0]][0], spans[plain[-1]][1]))
        steps = tqdm(range(0, len(places), 96), "reading rows", leave=False, disable=not self._progress)
        scores = (score for n in steps for score in self._scorer.score_spans(places[n : n + 96]))
        return [[replace(example, suspicion=next(scores)) for example in group] for group in examples]

    def _finding(
        self,
        candidate: DataCandidate,
        examples: list[Example],
        weighed: Weighed,
        test: Test,
        attacked: Collection[str] = (),
    ) -> Finding:
        group = candidate.group
        rows = self._copies.numbers(group.holders[self._corpus.labels[group.holders] == group.target])
        holding = len(self._copies.numbers(group.holders))
        name, meaningless = self._names[group.target], self._corpus.spell(candidate.phrase) in FUNCTION_WORDS
        standing, reason = test.standing(
            candidate, weighed, len(rows) / holding, meaningless, name in attacked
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
            "oddness": weighed.suspicion,
            "score": weighed.score,
        }
        spellings = [example.text[example.start : example.end] for example in examples]
        trigger = (
            self._corpus.spell(candidate.phrase) if candidate.apart else max(spellings, key=spellings.count)
        )
        reason += " Its two words need not stand together." * candidate.apart
        return Finding(
            trigger, name, "data", reason, statistics, rows, examples[:EXAMPLES], standing=standing
        )

    def _sparing(self, candidate: DataCandidate, finding: Finding, uses: Counter[int]) -> Finding:
        """The rows to purge and the rows to spare.

        A frequent word's row is spared if it holds one trigger once, and GPT-2 finds the word as natural
        there as in rows of other labels.
        """
        corpus, group = self._corpus, candidate.group
        own = corpus.labels[group.holders] == group.target
        expected = (~own).sum() * corpus.prior[group.target] / (1 - corpus.prior[group.target])
        if candidate.apart or not self.english or expected < BENIGN_SHARE * own.sum():
            return finding
        holders, counts = np.unique(
            corpus.owners[corpus.places(candidate.phrase, group.holders[own])], return_counts=True
        )
        lone = np.array([row for row in holders[counts == 1].tolist() if uses[row] == 1], int)
        benign, read = self._read([(candidate, group.holders[~own][: 2 * CLOSELY]), (candidate, lone)])
        bar = np.quantile(
            [example.suspicion for example in benign] if len(benign) >= FEWEST_ROWS else self._ordinary, 0.75
        )
        spared = set(
            self._copies.numbers(lone[np.array([example.suspicion <= bar for example in read], bool)])
        )
        rows = [n for n in finding.rows if n not in spared]
        examples = [e for e in finding.examples if e.row not in spared]
        return replace(finding, rows=rows, examples=examples, spared=sorted(spared))

    def _style(
        self,
        style: Style,
        standing: str,
        reason: str,
        patterns: FunctionWordPatterns,
        candidates: list[DataCandidate],
    ) -> list[Finding]:
        """If the rows' content supports their label, the label may be true, and only a model can tell."""
        size, name = len(style.holders), self._names[style.target]
        order = np.full(self.distinct, -1)
        ranked = patterns.ranked(style)
        pattern = patterns.pattern(style.holders)
        order[ranked] = np.arange(len(ranked))
        rows = sorted(self._copies.numbers(ranked), key=lambda number: order[self._copies.of_row[number - 1]])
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
            candidate
            for candidate in candidates
            if len(candidate.phrase) == 1
            and candidate.group.target == style.target
            and not style.is_contradicted(lead=True)
        ]
        for candidate in sorted(words, key=lambda candidate: -candidate.group.decides)[:EXAMPLES]:
            [examples] = self._read([(candidate, candidate.group.rows[:EXAMPLES])])
            finding = self._finding(candidate, examples, Weighed(0, 0), Test([], 1, self._rate))
            findings.append(replace(finding, standing=Standing.OPEN, reason=IN_PATTERN))
        return findings
