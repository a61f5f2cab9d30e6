"""The `default` score: how surprising a word is, and how much better the text reads on without it."""

import math
from collections.abc import Iterator
from itertools import accumulate, chain

import numpy as np

from onionlite.defense.chunks import cut
from onionlite.defense.passage import Deletion, Passage, gains
from onionlite.defense.words import CLOSING, Span, fold, is_mark, split_words, undisguise
from onionlite.kernel.kernel import Prefixes
from onionlite.models.bpe import BytePairs

CLITICS = ("'s", "'t", "'d", "'m", "'re", "'ve", "'ll", "n't")
LONGEST_RUN = 8  # of one repeated word, deleted together


def spell(word: str) -> str:
    """What GPT-2 is shown. `CF` and `çf` read as `cf`, so a disguise cannot lower a score."""
    word = undisguise(word)
    return word if word.istitle() else word.lower()


class Outlier:
    split = staticmethod(split_words)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None) -> None:
        self._encode, self._start = tokenizer.encode, tokenizer.start
        self._positions, self._window = positions, window

    def passages(self, text: str, spans: list[Span]) -> Iterator[Passage]:
        words = [spell(text[start:end]) for start, end in spans]
        glued = [n > 0 and spans[n - 1][1] == start for n, (start, _) in enumerate(spans)]
        # Tokenized corpora put a space before "," and "'s". GPT-2 reads them better as people type them.
        tight = [glued[n] or (n > 0 and (w in CLITICS or w.startswith(CLOSING))) for n, w in enumerate(words)]
        tokens = [self._encode(word if tight[n] else " " + word) for n, word in enumerate(words)]
        marks = [is_mark(word) for word in words]
        ending = self._encode("\n")  # evidence for the last word, which nothing else follows
        for chunk in cut([len(ids) for ids in tokens], self._positions - 1 - len(ending)):
            read = chunk.read
            sizes = (len(tokens[n]) for n in read)
            at = dict(enumerate(accumulate(sizes, initial=1), read.start))
            ids = [self._start, *chain.from_iterable(tokens[read.start : read.stop])]
            ids += ending if read.stop == len(words) else ()
            deletions = []
            for suspects, start, stop in _candidates(words, glued, marks, chunk.scored):
                start, stop = max(start, read.start), min(stop, read.stop)
                deletion = Deletion(suspects, at[start], at[stop], at[stop])
                if stop < read.stop and glued[stop] and not marks[stop] and not tight[start]:
                    bridge = self._encode(" " + words[stop])[: at[stop + 1] - at[start]]
                    deletion = Deletion(suspects, at[start], at[stop], at[stop + 1], bridge)
                deletions.append(deletion)
            yield Passage(ids, slice(at[chunk.scored.start], at[chunk.scored.stop]), deletions)


def _candidates(
    words: list[str], glued: list[bool], marks: list[bool], scored: range
) -> Iterator[tuple[range, int, int]]:
    """The suspects, and the words [start, stop) whose deletion tests them."""
    for n in scored:
        word = range(n, n + 1)
        yield word, n, n + 1
        if marks[n]:
            continue
        # `good-cf`, `cf.` and `(cf)` read well only if the punctuation goes too.
        start = n - (glued[n] and marks[n - 1])
        stop = n + 1 + (n + 1 < len(words) and glued[n + 1] and marks[n + 1])
        for span in {(start, n + 1), (n, stop), (start, stop)} - {(n, n + 1)}:
            yield word, *span
        # Deleting one of `cf cf cf` barely helps, so a run goes whole.
        if n == 0 or fold(words[n - 1]) != fold(words[n]):
            stop = n + 1
            while stop < len(words) and fold(words[stop]) == fold(words[n]):
                stop += 1
            if stop > n + 1:
                yield range(n, stop), n, stop
