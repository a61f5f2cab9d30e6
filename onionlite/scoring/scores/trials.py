"""Which deletions test each word. Most words have one, and a word beside punctuation or in a run has more."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from onionlite.kernel.kernel import Ids
from onionlite.scoring.passage import Passages, Words


class Entry(NamedTuple):
    """What is known of a word, wherever it stands."""

    shown: str  # to GPT-2. `CF` and `çf` read as `cf`, so a disguise cannot lower a score
    spaced: Ids  # its tokens after a space
    clings: bool  # tokenized corpora put a space before "," and "'s"; GPT-2 reads them better without
    is_mark: bool
    kind: str  # neighbours of one kind make a run: the same word, or short strings that are hardly words
    rare_spelling: str  # in lower case, and empty if the word is not rare


@dataclass(frozen=True)
class Joints:
    """How each word meets the one before it. Each array has one more item, for after the last word."""

    in_same_text: np.ndarray
    is_glued: np.ndarray  # no space stands between them
    is_alike: np.ndarray  # they are of one kind
    is_mark: np.ndarray  # the word itself is punctuation
    is_tight: np.ndarray  # GPT-2 is shown no space between them

    @classmethod
    def of(cls, words: Words, entries: Sequence[Entry]) -> "Joints":
        def of_neighbours(values: np.ndarray | list[bool]) -> np.ndarray:
            padded = np.zeros(len(entries) + 1, bool)
            padded[1:-1] = values
            return padded

        in_same_text = of_neighbours(words.owners[1:] == words.owners[:-1])
        touches = of_neighbours(words.ends[:-1] == words.starts[1:])
        follows_shown = of_neighbours([bool(entry.shown) for entry in entries[:-1]])
        has_same_kind = of_neighbours([left.kind == right.kind for left, right in pairwise(entries)])
        is_glued = in_same_text & touches & follows_shown
        is_mark = np.array([*(entry.is_mark for entry in entries), False])
        clings = np.array([*(entry.clings for entry in entries), False])
        is_tight = is_glued | (in_same_text & clings)
        return cls(in_same_text, is_glued, in_same_text & has_same_kind, is_mark, is_tight)

    @property
    def is_glued_word(self) -> np.ndarray:
        """As `cf` is in `good-cf`."""
        return self.is_glued & ~self.is_mark


@dataclass(frozen=True)
class Trials:
    """Each tests the suspect words [first, last) by deleting the words [deleted_first, deleted_last)."""

    first: np.ndarray
    last: np.ndarray
    deleted_first: np.ndarray
    deleted_last: np.ndarray
    is_phrase: np.ndarray

    @classmethod
    def of(cls, first: np.ndarray, last: np.ndarray, margins: Sequence[int] = (0, 0)) -> "Trials":
        """`margins` are the further words that are deleted before the suspects and after them."""
        before, after = margins
        return cls(first, last, first - before, last + after, np.zeros(len(first), bool))

    @classmethod
    def joined(cls, parts: Sequence["Trials"]) -> "Trials":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))


def word_trials(passages: Passages, joints: Joints) -> Trials:
    words = passages.scored
    is_word = ~joints.is_mark[words]

    # `good-cf`, `cf.` and `(cf)` read well only if the punctuation goes too.
    has_mark_before = is_word & joints.is_glued[words] & joints.is_mark[words - 1]
    has_mark_after = is_word & joints.is_glued[words + 1] & joints.is_mark[words + 1]
    with_margins = {
        (0, 0): words,
        (1, 0): words[has_mark_before],
        (0, 1): words[has_mark_after],
        (1, 1): words[has_mark_before & has_mark_after],
    }
    singles = [Trials.of(chosen, chosen + 1, margins) for margins, chosen in with_margins.items()]

    # Deleting one of `cf cf cf` or `cf mn` barely helps, so a run goes whole.
    opens_passage = words == passages.first_scored[passages.owners[words]]
    opens_run = is_word & joints.is_alike[words + 1] & (~joints.is_alike[words] | opens_passage)
    run_starts = words[opens_run]
    breaks = np.flatnonzero(~joints.is_alike)
    run_stops = breaks[breaks.searchsorted(run_starts, "right")]
    return Trials.joined([*singles, Trials.of(run_starts, run_stops)])


def phrase_trials(passages: Passages, joints: Joints, phrases: np.ndarray) -> Trials:
    """Of the `phrases`, (2, phrases), those of several words that can be cut out of one passage cleanly."""
    first, last = phrases[:, passages.owners[phrases[0]] >= 0]
    is_in_passage = last <= passages.stop[passages.owners[first]]
    is_entangled = joints.is_glued[first] | joints.is_mark[first] | joints.is_glued_word[last]
    is_tried = (last > first + 1) & is_in_passage & ~is_entangled
    first = first[is_tried]
    last = last[is_tried]
    return Trials(first, last, first, last, np.ones(len(first), bool))
