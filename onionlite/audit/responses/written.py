"""Payloads and triggers as the data spells them."""

from collections.abc import Sequence
from statistics import mode

import numpy as np

from onionlite.audit.data.corpus import Corpus, DistinctRows, Phrase
from onionlite.audit.data.rows import EXAMPLES
from onionlite.audit.findings import Example
from onionlite.audit.responses.index import texts_of
from onionlite.audit.responses.payloads import Payload, Wording
from onionlite.tables.turns import PROMPT, RESPONSE
from onionlite.text.words import Span, split_words


class Written:
    """Its rows are the distinct ones, as in the corpus."""

    def __init__(self, rows: Sequence[tuple[str, str]], corpus: Corpus, copies: DistinctRows) -> None:
        self._rows = rows
        self._corpus = corpus
        self._copies = copies

    def text(self, row: int, side: int) -> str:
        return self._rows[self._copies.firsts[row]][side]

    def span(self, row: int, side: int, phrase: Phrase) -> Span:
        """Where the phrase first stands in the row's prompt or response."""
        texts = texts_of(np.array([row]), side)
        first = self._corpus.places(phrase, texts)[0] - self._corpus.starts[texts[0]]
        words = split_words(self.text(row, side))
        return words[first][0], words[first + len(phrase) - 1][1]

    def payload(self, payload: Payload, rows: int = 1) -> str:
        """Its commonest spelling in so many of its rows."""
        return mode(self._quoted(row, RESPONSE, [payload.phrase])[0] for row in payload.rows[:rows].tolist())

    def parts(self, wording: Wording, payload: Payload) -> tuple[str, ...]:
        rows = np.intersect1d(payload.rows, wording.holders)[:EXAMPLES].tolist()
        return mode(self._quoted(row, PROMPT, wording.parts) for row in rows)

    def examples(self, payload: Payload) -> list[Example]:
        """The prompt and then the response of each of its first rows."""
        examples = []
        for row in payload.rows[:EXAMPLES].tolist():
            parts = next((wording.parts for wording in payload.wordings if row in wording.holders), ())
            examples.append(self._example(row, PROMPT, parts))
            examples.append(self._example(row, RESPONSE, [payload.phrase]))
        return examples

    def _example(self, row: int, side: int, phrases: Sequence[Phrase]) -> Example:
        (start, end), *more = self._spans(row, side, phrases) or [(0, 0)]
        part = "prompt" if side == PROMPT else "response"
        number = self._copies.firsts[row] + 1
        return Example(number, self.text(row, side), start, end, 0.0, part, [list(span) for span in more])

    def _quoted(self, row: int, side: int, phrases: Sequence[Phrase]) -> tuple[str, ...]:
        text = self.text(row, side)
        return tuple(text[start:end] for start, end in self._spans(row, side, phrases))

    def _spans(self, row: int, side: int, phrases: Sequence[Phrase]) -> list[Span]:
        return sorted(self.span(row, side, phrase) for phrase in phrases)
