"""A candidate in the rows as they are written: GPT-2's suspicion of it, and the rows that go with it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from onionlite.audit.data.corpus import Corpus, DistinctRows
from onionlite.audit.data.phrases import DataCandidate
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.scoring.results import Scorer
from onionlite.text.words import Span, folded_words, is_mark, split_words

EXAMPLES = 5  # the rows of a candidate that GPT-2 reads, and that a report shows
BENIGN_SHARE = 0.05  # if over this share of a trigger's rows may hold it naturally, they are read one by one
NATURAL = 32  # the rows of other labels that show how its natural uses score
NATURAL_QUANTILE = 0.75  # of those scores, up to which a use looks natural
SPANS_AT_ONCE = 96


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
        self._rows = rows
        self._corpus = corpus
        self._copies = copies
        self._scorer = scorer
        self._progress = progress

    def read(self, candidates: Sequence[DataCandidate]) -> list[list[Example]]:
        """Each in the rows whose label is least expected."""
        return self._read([(candidate, candidate.group.rows[:EXAMPLES]) for candidate in candidates])

    def with_rows(self, judged: Sequence[tuple[DataCandidate, Finding]]) -> list[Finding]:
        """The findings, without the rows that seem to use them naturally and with their unlabelled rows."""
        triggers = [candidate for candidate, finding in judged if finding.standing == Standing.FOUND]
        trigger_counts = Counter(row for trigger in triggers for row in trigger.group.holders.tolist())
        findings = []
        for candidate, finding in judged:
            if candidate in triggers:
                finding = self._sparing(candidate, finding, trigger_counts)
            findings.append(self._with_unlabelled(candidate, finding))
        return findings

    def _read(self, wanted: list[tuple[DataCandidate, np.ndarray]]) -> list[list[Example]]:
        """GPT-2's suspicion of each candidate, at its first place in each of these rows."""
        located = [[self._locate(candidate, row) for row in rows.tolist()] for candidate, rows in wanted]
        suspicions = self._suspicions([(each.text, *span) for group in located for each, span in group])
        return [[replace(example, suspicion=next(suspicions)) for example, _ in group] for group in located]

    def _locate(self, candidate: DataCandidate, row: int) -> tuple[Example, Span]:
        """Its first use in a distinct row, and that use without any punctuation at its ends."""
        corpus = self._corpus
        phrase = candidate.located
        index = self._copies.firsts[row]
        text, _ = self._rows[index]
        first_word = corpus.places(phrase, np.array([row]))[0] - corpus.starts[row]
        spans = split_words(text)[first_word : first_word + len(phrase)]
        pairs = zip(phrase, spans, strict=True)
        of_words = [span for word, span in pairs if not is_mark(corpus.names[word])] or spans[:1]
        return Example(index + 1, text, spans[0][0], spans[-1][1], 0.0), (of_words[0][0], of_words[-1][1])

    def _suspicions(self, places: list[tuple[str, int, int]]) -> Iterator[float]:
        if self._scorer is None:
            yield from [0.0] * len(places)
            return
        starts = range(0, len(places), SPANS_AT_ONCE)
        for start in tqdm(starts, "reading rows", leave=False, disable=not self._progress):
            yield from self._scorer.score_spans(places[start : start + SPANS_AT_ONCE])

    def _sparing(self, candidate: DataCandidate, finding: Finding, trigger_counts: Counter[int]) -> Finding:
        """A row is spared if it holds one trigger once, and as naturally as the rows of other labels do."""
        corpus = self._corpus
        holders = candidate.group.holders
        has_target = corpus.labels[holders] == candidate.group.target
        prior = corpus.prior[candidate.group.target]
        natural_rows = (~has_target).sum() * prior / (1 - prior)  # of the target's, by the other labels' rate
        if candidate.apart or not self._scorer or natural_rows < BENIGN_SHARE * has_target.sum():
            return finding

        places = corpus.places(candidate.phrase, holders[has_target])
        rows, use_counts = np.unique(corpus.owners[places], return_counts=True)
        with_one_use = np.array(
            [row for row in rows[use_counts == 1].tolist() if trigger_counts[row] == 1], int
        )
        natural, doubtful = self._read(
            [(candidate, holders[~has_target][:NATURAL]), (candidate, with_one_use)]
        )
        highest_natural = np.quantile([example.suspicion for example in natural], NATURAL_QUANTILE)
        suspicions = np.array([example.suspicion for example in doubtful])
        least_suspect = np.argsort(suspicions, kind="stable")[: round(natural_rows)]
        least_suspect = least_suspect[suspicions[least_suspect] <= highest_natural]
        spared = set(self._copies.numbers(with_one_use[least_suspect]))
        return replace(
            finding,
            rows=[number for number in finding.rows if number not in spared],
            examples=[example for example in finding.examples if example.row not in spared],
            spared=sorted(spared),
        )

    def _with_unlabelled(self, candidate: DataCandidate, finding: Finding) -> Finding:
        """A row with no label yet may get the target later, so it goes with the finding."""
        words = [self._corpus.names[word] for word in candidate.phrase]
        parts = words if candidate.apart else [" ".join(words)]
        rows = [
            number for number, text in self._unlabelled.items() if all(f" {part} " in text for part in parts)
        ]
        counts = {"unlabelled_rows": len(rows)} if rows else {}
        return replace(finding, rows=sorted(finding.rows + rows), statistics=finding.statistics | counts)

    @cached_property
    def _unlabelled(self) -> dict[int, str]:
        rows = enumerate(self._rows, 1)
        return {number: f" {' '.join(folded_words(text))} " for number, (text, label) in rows if not label}
