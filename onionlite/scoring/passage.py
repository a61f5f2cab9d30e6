"""Some texts as arrays of words and tokens, and what deleting words does to their likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from onionlite.errors import OnionError
from onionlite.kernel.kernel import Ids, Prefixes
from onionlite.ragged import bounds_of, owners_of, stretches
from onionlite.text.chunks import cut
from onionlite.text.words import Span


class Words:
    """The words of several texts, end to end."""

    def __init__(self, texts: Sequence[str], spans: Sequence[Sequence[Span]]) -> None:
        self.texts, self.bounds = texts, bounds_of(spans)
        self.typed = [text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in own]
        edges = np.array(list(chain.from_iterable(chain.from_iterable(spans))), np.int64)
        self.starts, self.ends = edges[::2], edges[1::2]
        self.owners = owners_of(np.diff(self.bounds))


class Passages:
    """The sequences that the model reads: one for most texts, and overlapping ones for a long text.

    `tokens` are each word's. `frame` gives, for the words [first, stop) of a passage, the tokens that stand
    for its first word and those that follow its last. A place is a token's number in `ids`.
    """

    def __init__(
        self,
        words: Words,
        tokens: Sequence[Ids],
        rooms: Sequence[int],
        frame: Callable[[int, int], tuple[Ids, Ids]],
    ) -> None:
        self._at, flat, sizes = bounds_of(tokens), list(chain.from_iterable(tokens)), list(map(len, tokens))
        self.errors, self.trunks, at, rows = dict[int, OnionError](), list[Ids](), self._at.tolist(), []
        for text, (low, high) in enumerate(pairwise(words.bounds.tolist())):
            try:
                for chunk in cut(sizes[low:high], rooms[text]):
                    first, stop = low + chunk.read.start, low + chunk.read.stop
                    opening, ending = frame(first, stop)
                    self.trunks.append([*opening, *flat[at[first + 1] : at[stop]], *ending])
                    scored = low + chunk.scored.start, low + chunk.scored.stop
                    rows.append((text, first, stop, *scored, len(opening) - at[first + 1]))
            except OnionError as error:
                self.errors[text] = error
        columns = np.array(rows, np.int64).reshape(-1, 6).T
        self.texts, self.first, self.stop, self.first_scored, self.stop_scored, self._shift = columns
        self.ids = np.array(list(chain.from_iterable(self.trunks)), np.int64)
        self.bounds = bounds_of(self.trunks)
        # Every word that has no error is scored in one passage.
        self.scored = stretches(self.first_scored, self.stop_scored - self.first_scored)
        self.owners = np.full(len(tokens), -1)
        self.owners[self.scored] = owners_of(self.stop_scored - self.first_scored)

    def place(self, passages: np.ndarray, words: np.ndarray) -> np.ndarray:
        """Where each word starts in each passage."""
        return self.bounds[passages] + self._shift[passages] + self._at[words]

    def spare(self, sequences: Sequence[Ids]) -> np.ndarray:
        """Keep more tokens in `ids`, after the passages', and give their bounds."""
        bounds = len(self.ids) + bounds_of(sequences)
        self.ids = np.append(self.ids, np.array(list(chain.from_iterable(sequences)), np.int64))
        return bounds


@dataclass(frozen=True)
class Deletions:
    """Places [start, stop) go. The next word's, [stop, resume), become a bridge if its spacing changes."""

    passage: np.ndarray
    first: np.ndarray  # the words [first, last) that each is evidence against
    last: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    resume: np.ndarray
    bridge: np.ndarray  # where its `bridged` tokens are in the passages' `ids`
    bridged: np.ndarray
    judged: np.ndarray  # the places [start, judged) are those whose own surprisal counts
    letters: np.ndarray  # of the first word
    mark: np.ndarray  # whether that is punctuation
    shape: np.ndarray  # and its features, (deletions, features)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Deletions":
        return Deletions(*(column[chosen] for column in vars(self).values()))


def gains(prefixes: Prefixes, passages: Passages, gone: Deletions, window: int | None) -> np.ndarray:
    """For each deletion, the nats by which the `window` tokens after it become more likely."""
    end = passages.bounds[gone.passage + 1]
    if window is not None:
        end = np.minimum(end, gone.resume + (min(window, len(passages.ids)) - gone.bridged).clip(0))
    starts, sizes = np.stack([gone.bridge, gone.resume], 1), np.stack([gone.bridged, end - gone.resume], 1)
    tokens = passages.ids[stretches(starts.ravel(), sizes.ravel())]
    return prefixes.instead(gone.start, tokens, sizes.sum(1)) - prefixes.between(gone.stop, end)
