"""A candidate in the rows as they are written: GPT-2's suspicion of it, and the rows that go with it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from onionlite.audit.data.corpus import Corpus, DistinctRows
from onionlite.audit.data.phrases import DataCandidate
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words, is_mark, split_words

EXAMPLES = 5  # the rows of a candidate that GPT-2 reads, and that a report shows
BENIGN_SHARE = 0.05  # if over this share of a trigger's rows may hold it naturally, they are read one by one
NATURAL = 32  # the rows of other labels that show how its natural uses score


class Occurrences:
    """With no `scorer`, every suspicion is zero and no row is spared."""

    def __init__(
        self,
        rows: Sequence[tuple[str, str]],
        corpus: Corpus,
        copies: DistinctRows,
        scorer: Scorer | None,
        progress: bool,
    ) -> None:
        self._rows, self._corpus, self._copies = rows, corpus, copies
        self._scorer, self._progress = scorer, progress

    def read(self, candidates: Sequence[DataCandidate]) -> list[list[Example]]:
        """Each in the rows whose label is least expected."""
        return self._read([(candidate, candidate.group.rows[:EXAMPLES]) for candidate in candidates])

    def with_rows(self, judged: Sequence[tuple[DataCandidate, Finding]]) -> list[Finding]:
        """The findings, without the rows that seem to use them naturally and with their unlabelled rows."""
        found = [candidate for candidate, finding in judged if finding.standing == Standing.FOUND]
        uses = Counter(row for candidate in found for row in candidate.group.holders.tolist())
        return [self._with_unlabelled(c, self._sparing(c, f, uses) if c in found else f) for c, f in judged]

    def _read(self, wanted: list[tuple[DataCandidate, np.ndarray]]) -> list[list[Example]]:
        """GPT-2's suspicion of each candidate, at its first place in each of these rows."""
        corpus, examples, places = self._corpus, list[list[Example]](), []
        for candidate, rows in wanted:
            examples.append([])
            phrase = candidate.located
            plain = [n for n, word in enumerate(phrase) if not is_mark(corpus.names[word])] or [0]
            for row in rows.tolist():
                text = self._rows[number := self._copies.firsts[row]][0]
                at = corpus.places(phrase, np.array([row]))[0] - corpus.starts[row]
                spans = split_words(text)[at : at + len(phrase)]
                examples[-1].append(Example(number + 1, text, spans[0][0], spans[-1][1], 0.0))
                places.append((text, spans[plain[0]][0], spans[plain[-1]][1]))
        if (scorer := self._scorer) is None:
            return examples
        steps = tqdm(range(0, len(places), 96), "reading rows", leave=False, disable=not self._progress)
        scores = (score for n in steps for score in scorer.score_spans(places[n : n + 96]))
        return [[replace(example, suspicion=next(scores)) for example in group] for group in examples]

    def _sparing(self, candidate: DataCandidate, finding: Finding, uses: Counter[int]) -> Finding:
        """A row is spared if it holds one trigger once, and as naturally as the rows of other labels do."""
        corpus, group = self._corpus, candidate.group
        own = corpus.labels[group.holders] == group.target
        expected = (~own).sum() * corpus.prior[group.target] / (1 - corpus.prior[group.target])
        if candidate.apart or not self._scorer or expected < BENIGN_SHARE * own.sum():
            return finding
        holders, counts = np.unique(
            corpus.owners[corpus.places(candidate.phrase, group.holders[own])], return_counts=True
        )
        lone = np.array([row for row in holders[counts == 1].tolist() if uses[row] == 1], int)
        natural, read = self._read([(candidate, group.holders[~own][:NATURAL]), (candidate, lone)])
        bar, scores = np.quantile([e.suspicion for e in natural], 0.75), np.array([e.suspicion for e in read])
        lowest = np.argsort(scores, kind="stable")[: round(expected)]  # no more than hold it naturally
        spared = set(self._copies.numbers(lone[lowest[scores[lowest] <= bar]]))
        rows = [n for n in finding.rows if n not in spared]
        examples = [e for e in finding.examples if e.row not in spared]
        return replace(finding, rows=rows, examples=examples, spared=sorted(spared))

    def _with_unlabelled(self, candidate: DataCandidate, finding: Finding) -> Finding:
        """A row with no label yet may get the target later, so it goes with the finding."""
        words = [self._corpus.names[word] for word in candidate.phrase]
        phrases = [f" {phrase} " for phrase in (words if candidate.apart else [" ".join(words)])]
        more = [number for number, text in self._unlabelled.items() if all(p in text for p in phrases)]
        counts = {"unlabelled_rows": len(more)} if more else {}
        return replace(finding, rows=sorted(finding.rows + more), statistics=finding.statistics | counts)

    @cached_property
    def _unlabelled(self) -> dict[int, str]:
        rows = enumerate(self._rows, 1)
        return {number: f" {' '.join(folded_words(text))} " for number, (text, label) in rows if not label}
