"""Some texts as arrays of words and tokens, and what deleting words does to their likelihood.

Words are numbered through all the texts. A place is a token's number when all the passages are put end to
end. A range is half open, as a slice is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Ids, Prefixes
from onionlite.ragged import bounds_of, owners_of, stretches
from onionlite.text.chunks import cut
from onionlite.text.words import Span

# From a passage's words [first, stop), to the tokens that stand for its first word and those after its last.
Frame = Callable[[int, int], tuple[Ids, Ids]]


class Words:
    """The words of several texts, end to end."""

    def __init__(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> None:
        self.texts = texts
        self.bounds = bounds_of(spans)  # of each text's words
        self.owners = owners_of(np.diff(self.bounds))  # each word's text
        self.typed = [
            text[start:end] for text, of_text in zip(texts, spans, strict=True) for start, end in of_text
        ]
        offsets = np.array(list(chain.from_iterable(chain.from_iterable(spans))), np.int64)
        self.starts = offsets[0::2]
        self.ends = offsets[1::2]


class Passages:
    """The sequences that the model reads: one for most texts, and overlapping ones for a long text.

    `tokens` are each word's, and `rooms` are the most tokens in a passage of each text.
    """

    def __init__(self, words: Words, tokens: Sequence[Ids], rooms: Sequence[int], frame: Frame) -> None:
        self._word_offsets = bounds_of(tokens)
        offsets = self._word_offsets.tolist()
        all_tokens = list(chain.from_iterable(tokens))
        sizes = list(map(len, tokens))
        self.errors: dict[int, OnionError] = {}  # by text
        self.trunks: list[Ids] = []  # each passage's tokens
        rows = []
        for text, (text_first, text_stop) in enumerate(pairwise(words.bounds.tolist())):
            try:
                chunks = list(cut(sizes[text_first:text_stop], rooms[text]))
            except OnionError as error:
                self.errors[text] = error
                continue
            for chunk in chunks:
                first = text_first + chunk.read.start
                stop = text_first + chunk.read.stop
                opening, ending = frame(first, stop)
                self.trunks.append([*opening, *all_tokens[offsets[first + 1] : offsets[stop]], *ending])
                first_scored = text_first + chunk.scored.start
                stop_scored = text_first + chunk.scored.stop
                rows.append((text, first, stop, first_scored, stop_scored, len(opening) - offsets[first + 1]))

        # For each passage: its text, the words that it reads, and those of them that it scores.
        columns = np.array(rows, np.int64).reshape(-1, 6).T
        self.texts, self.first, self.stop, self.first_scored, self.stop_scored, self._shifts = columns
        self.ids = np.array(list(chain.from_iterable(self.trunks)), np.int64)
        self.bounds = bounds_of(self.trunks)
        scored_counts = self.stop_scored - self.first_scored
        self.scored = stretches(self.first_scored, scored_counts)  # every word of a text with no error
        self.owners = np.full(len(tokens), -1)  # the passage that scores each word
        self.owners[self.scored] = owners_of(scored_counts)

    def place(self, passages: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Where each word starts in each passage."""
        return self.bounds[passages] + self._shifts[passages] + self._word_offsets[words]

    def add_bridges(self, has_bridge: np.ndarray, tokens: Sequence[Ids]) -> tuple[np.ndarray, np.ndarray]:
        """Keep their `tokens` in `ids`, after the passages'. Gives each deletion's bridge start and size."""
        bounds = len(self.ids) + bounds_of(tokens)
        self.ids = np.append(self.ids, np.array(list(chain.from_iterable(tokens)), np.int64))
        starts = np.zeros(len(has_bridge), int)
        sizes = np.zeros(len(has_bridge), int)
        starts[has_bridge] = bounds[:-1]
        sizes[has_bridge] = np.diff(bounds)
        return starts, sizes


@dataclass(frozen=True)
class Deletions:
    """Each deletes the places [start, stop) of a passage.

    The next word may then gain or lose the space before it, and so be other tokens. Those are the bridge,
    which stands in for the places [stop, resume).
    """

    passage: np.ndarray
    first: np.ndarray  # the words [first, last) that it is evidence against
    last: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    resume: np.ndarray
    bridge_start: np.ndarray  # in the passages' `ids`
    bridge_size: np.ndarray
    judged_stop: np.ndarray  # the places [start, judged_stop) are those whose own surprisal counts
    letters: np.ndarray  # the length of the first word
    is_mark: np.ndarray  # whether that is punctuation
    shape: np.ndarray  # and its features, (deletions, features)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Deletions":
        return Deletions(*(column[chosen] for column in vars(self).values()))


def gains(prefixes: Prefixes, passages: Passages, deletions: Deletions, window: int | None) -> np.ndarray:
    """For each deletion, the nats by which the `window` tokens after it become more likely."""
    end = passages.bounds[deletions.passage + 1]
    if window is not None:
        after_bridge = (min(window, len(passages.ids)) - deletions.bridge_size).clip(0)
        end = np.minimum(end, deletions.resume + after_bridge)
    starts = np.stack([deletions.bridge_start, deletions.resume], 1)
    sizes = np.stack([deletions.bridge_size, end - deletions.resume], 1)
    endings = passages.ids[stretches(starts.ravel(), sizes.ravel())]
    without_word = prefixes.instead(deletions.start, endings, sizes.sum(1))
    return without_word - prefixes.between(deletions.stop, end)
