"""Texts through the kernel: packed into passes on the way in, and scored in input order on the way out."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from onionlite.errors import OnionError
from onionlite.files.limits import Limits
from onionlite.kernel.kernel import Kernel, Prefixes
from onionlite.scoring.outlier import Outlier
from onionlite.scoring.paper import PerplexityFall, perplexity
from onionlite.scoring.passage import Passage, token_scores
from onionlite.scoring.results import Scan, Word, failed

MOST_TEXTS = 256  # read ahead for one pass, however short they are


@dataclass
class _Reading:
    text: str
    spans: list[tuple[int, int]]
    passages: list[Passage]
    scores: dict[int, float] = field(default_factory=dict)
    log_likelihood: float = 0.0
    tokens: int = 0


@dataclass(frozen=True)
class Reader:
    kernel: Kernel
    scorer: Outlier | PerplexityFall
    limits: Limits

    def read(self, texts: Iterable[str]) -> Iterator[Scan]:
        """Each text with its scores and nothing removed yet, or with its error."""
        if isinstance(texts, str | bytes):
            raise OnionError("scan takes an iterable of texts; put a single text in a list")
        waiting: list[_Reading] = []
        tokens = 0
        for text in texts:
            refusal = None
            try:
                waiting.append(self._open(text))
                tokens += sum(len(passage.ids) for passage in waiting[-1].passages)
            except OnionError as error:
                refusal = failed(text, error)
            if refusal or tokens >= self.kernel.budget or len(waiting) == MOST_TEXTS:
                yield from self._finish(waiting)
                waiting, tokens = [], 0
            if refusal:
                yield refusal
        yield from self._finish(waiting)

    def _open(self, text: str) -> _Reading:
        self.limits.check(text)
        spans = self.scorer.split(text)
        if any(end - start > self.limits.word for start, end in spans):
            raise self.limits.refusal("word")
        return _Reading(text, spans, list(self.scorer.passages(text, spans)))

    def _finish(self, readings: list[_Reading]) -> Iterator[Scan]:
        group: list[tuple[_Reading, Passage]] = []
        tokens = 0
        for reading in readings:
            for passage in reading.passages:
                group.append((reading, passage))
                if (tokens := tokens + len(passage.ids)) >= self.kernel.budget:
                    self._score(group)
                    group, tokens = [], 0
        self._score(group)
        for reading in readings:
            text, spans = reading.text, reading.spans
            if not all(map(math.isfinite, [reading.log_likelihood, *reading.scores.values()])):
                yield failed(text, "the model gave a score that is not finite; its weights are unsound")
                continue
            spelled = [text[start:end] for start, end in spans]
            scores = self.scorer.settle(spelled, [reading.scores.get(n) for n in range(len(spans))])
            words = tuple(Word(spelled[n], *spans[n], score) for n, score in enumerate(scores))
            yield Scan(text, text, False, perplexity(reading.log_likelihood, reading.tokens), words)

    def _score(self, group: list[tuple[_Reading, Passage]]) -> None:
        passages = [passage for _, passage in group]
        prefixes = Prefixes(self.kernel, [passage.ids for passage in passages])
        cases, owners = [], []
        for (reading, passage), scores in zip(group, token_scores(prefixes, passages), strict=True):
            reading.log_likelihood += float(scores[passage.counted].sum())
            reading.tokens += len(scores[passage.counted])
            cases += [(passage, scores, deletion) for deletion in passage.deletions]
            owners += [(reading, deletion) for deletion in passage.deletions]
        for (reading, deletion), score in zip(owners, self.scorer.suspicion(prefixes, cases), strict=True):
            if score is not None:
                reading.scores.update({n: max(score, reading.scores.get(n, score)) for n in deletion.words})
