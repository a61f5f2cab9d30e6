"""The guard's probes without GPT-2's word scores, which cost far more than the probes do."""

from collections.abc import Iterable, Iterator

from onionlite.scoring.results import Scan, Scorer


class Unscored:
    """A scorer to which no word is out of place."""

    def __init__(self, scorer: Scorer) -> None:
        self.settings, self.limits = scorer.settings, scorer.limits
        self.score_spans, self.surprisals = scorer.score_spans, scorer.surprisals
        self.embeddings, self.vocabulary = scorer.embeddings, scorer.vocabulary

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]:
        return (Scan(text, text, False, None) for text in texts)
