"""GPT-2's evidence against a word: how surprising it is, and how much better the text reads without it.

The guard and the audits use this score as it is. A scan adds the word's shape, in shaped.py.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from operator import eq
from typing import NamedTuple

import numpy as np

from onionlite.kernel.kernel import Ids, Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.pausing import paced
from onionlite.ragged import stretches, totals
from onionlite.scoring.passage import Deletions, Passages, Words, gains
from onionlite.text.words import CLOSING, fold, is_mark, split_words, undisguise

CLITICS = ("'s", "'t", "'d", "'m", "'re", "'ve", "'ll", "n't")

# A logistic regression on dev rows with inserted triggers. Stored profiles and calibrations depend on it.
WEIGHTS = {
    "surprisal": 0.38,  # of the deleted tokens, in nats
    "tokens": -0.94,  # how many they are
    "rarity": -0.31,  # of those tokens: a rare word may be surprising anywhere
    "letters": -0.14,  # of the word, up to ten
    "punctuation": -5.73,
    "next_gain": 0.55,  # nats by which the next token becomes more likely
    "next_surprisal": -0.20,  # that it has left
    "next_rarity": 0.31,
    "later_gain": 0.52,  # of the rest of the window
}
RARE_ID = 10_000


def rarity(tokens: np.ndarray) -> np.ndarray:
    """Byte pairs are numbered in order of frequency, after the 256 bytes."""
    return np.log(np.maximum(tokens / 256, 1))


class Entry(NamedTuple):
    """What is known of a word, wherever it stands."""

    shown: str  # to GPT-2. `CF` and `çf` read as `cf`, so a disguise cannot lower a score
    spaced: Ids
    clings: bool  # tokenized corpora put a space before "," and "'s"; GPT-2 reads them better without
    mark: bool
    kind: str  # neighbours of one kind make a run: the same word, or short strings that are hardly words
    rare: str  # its folded spelling, if it is rare


def _entry(encode: Callable[[str], Ids], typed: str) -> Entry:
    def is_rare(word: str) -> bool:
        return word.isascii() and word.isalpha() and (len(ids := encode(" " + word)) > 1 or ids[0] > RARE_ID)

    plain = undisguise(typed)
    shown = plain if plain.istitle() else plain.lower()
    kind, folded = fold(shown), plain.lower()
    return Entry(
        shown, encode(" " + shown), shown in CLITICS or shown.startswith(CLOSING), is_mark(shown),
        "" if len(kind) <= 3 and is_rare(kind) else kind, folded * is_rare(folded),
    )  # fmt: skip


class Outlier:
    split = staticmethod(split_words)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None, gate: float) -> None:
        self._encode, self._start = tokenizer.encode, tokenizer.start
        self._positions, self._window, self._gate = positions, window, gate
        self._entry = lru_cache(maxsize=1 << 15)(partial(_entry, tokenizer.encode))

    def entries(self, words: Words) -> list[Entry]:
        return list(map(self._entry, paced(words.typed)))

    def plan(self, words: Words, phrases: np.ndarray | None = None) -> tuple[Passages, Deletions]:
        """`phrases` are more words [first, last) to be rated as one, (2, phrases)."""
        entries = self.entries(words)
        shown, spaced, clings, mark, kinds, _ = zip(*entries, strict=True) if entries else [()] * 6
        # These have one more place, for after the last word.
        follows, glued, alike = np.zeros((3, len(entries) + 1), bool)
        follows[1:-1] = words.owners[1:] == words.owners[:-1]
        glued[1:-1] = follows[1:-1] & (words.ends[:-1] == words.starts[1:])
        glued[1:-1] &= np.array(list(map(bool, shown[:-1])), bool)  # nothing is glued to what is not shown
        alike[1:-1] = follows[1:-1] & np.array(list(map(eq, kinds, kinds[1:])), bool)
        marks, tight = np.array([*mark, False]), glued | (follows & np.array([*clings, False]))
        tokens, joins = list(spaced), glued & ~marks
        for n in np.flatnonzero(tight).tolist():
            tokens[n] = self._encode(shown[n])
        ending = self._encode("\n")  # evidence for the last word, which nothing else follows
        passages = Passages(
            words, tokens, [self._positions - 1 - len(ending)] * len(words.texts),
            lambda first, stop: ((self._start, *tokens[first]), () if follows[stop] else ending),
        )  # fmt: skip
        first, last, low, high = _candidates(passages, glued, marks, alike)
        opening = np.zeros_like(first)
        if phrases is not None:
            a, b = phrases[:, passages.owners[phrases[0]] >= 0]
            whole = (b > a + 1) & (b <= passages.stop[passages.owners[a]]) & ~(glued[a] | marks[a] | joins[b])
            first, last, low, high, opening = np.concatenate(
                [[first, last, low, high, opening], np.array([a, b, a, b, a + 1])[:, whole]], axis=1
            )
        passage = passages.owners[first]
        low, high = np.maximum(low, passages.first[passage]), np.minimum(high, passages.stop[passage])
        bridges = (high < passages.stop[passage]) & joins[high] & ~tight[low]
        start, stop, resume = (passages.place(passage, word) for word in (low, high, high + bridges))
        # Cut to the room that the deletion frees, so that the variant fits the model too.
        rooms = zip(high[bridges].tolist(), (resume - start)[bridges].tolist(), strict=True)
        spare, bridge, bridged = (
            passages.spare([spaced[n][:room] for n, room in rooms]),
            *np.zeros((2, len(low)), int),
        )
        bridge[bridges], bridged[bridges] = spare[:-1], np.diff(spare)
        # A phrase may be fluent within. What shows that it was put in is how it starts, and what follows.
        judged = np.where(opening, passages.place(passage, opening), stop)
        letters = np.array(list(map(len, shown)), int)[first]
        gone = Deletions(
            passage, first, last, start, stop, resume, bridge, bridged, judged, letters, marks[first],
            self.shapes(words)[first],
        )  # fmt: skip
        return passages, gone[np.argsort(first, kind="stable")]

    def shapes(self, words: Words) -> np.ndarray:
        """(words, features) that need no language model. This score has none."""
        return np.zeros((len(words.typed), 0))

    def evidence(self, prefixes: Prefixes, passages: Passages, gone: Deletions) -> np.ndarray:
        """(deletions, WEIGHTS). The pass over the whole text gives all but the last column."""
        gain, end = gains(prefixes, passages, gone, 1), passages.bounds[gone.passage + 1]
        own, after = gone.judged - gone.start, np.minimum(np.maximum(gone.resume, gone.stop + 1), end)
        table = np.array([
            -prefixes.between(gone.start, gone.judged),
            own,
            totals(rarity(passages.ids[stretches(gone.start, own)]), own),
            gone.letters.clip(max=10),
            gone.mark,
            gain,
            -prefixes.between(gone.stop, after) - gain,
            rarity(passages.ids[np.minimum(gone.stop, end - 1)]) * (gone.stop < end),
            np.zeros_like(gain),
        ]).T  # fmt: skip
        # The rest of the window fades in above the gate, so that rounding cannot make a score jump.
        above = self.above_gate(table, gone)
        share = np.ones(len(table)) if self._window is None else np.clip(2 * above, 0, 1)
        chosen = np.flatnonzero(share)
        later = gains(prefixes, passages, gone[chosen], self._window) - gain[chosen]
        table[chosen, -1] = share[chosen] * later
        return table

    def above_gate(self, first_pass: np.ndarray, gone: Deletions) -> np.ndarray:
        return (first_pass * list(WEIGHTS.values())).sum(1) - self._gate

    def suspicion(self, prefixes: Prefixes, passages: Passages, gone: Deletions) -> np.ndarray:
        return (self.evidence(prefixes, passages, gone) * list(WEIGHTS.values())).sum(1)

    def settle(self, words: Words, scores: np.ndarray) -> None:
        """GPT-2 expects a rare word once it has seen it, so a later use keeps the score of an earlier one."""
        latest: dict[tuple[int, str], int] = {}
        for n, (text, entry) in enumerate(zip(words.owners.tolist(), self.entries(words), strict=True)):
            if entry.rare:
                if (earlier := latest.get((text, entry.rare))) is not None:
                    scores[n] = np.maximum(scores[n], scores[earlier])
                latest[text, entry.rare] = n


def _candidates(passages: Passages, glued: np.ndarray, marks: np.ndarray, alike: np.ndarray) -> np.ndarray:
    """Four rows: the suspects [first, last), and the words [low, high) whose deletion tests them."""
    n, plain = passages.scored, ~marks[passages.scored]
    # `good-cf`, `cf.` and `(cf)` read well only if the punctuation goes too.
    left, right = plain & glued[n] & marks[n - 1], plain & glued[n + 1] & marks[n + 1]
    # Deleting one of `cf cf cf` or `cf mn` barely helps, so a run goes whole.
    runs = n[plain & alike[n + 1] & (~alike[n] | (n == passages.first_scored[passages.owners[n]]))]
    breaks = np.flatnonzero(~alike)
    ends = breaks[breaks.searchsorted(runs, "right")]
    ways = [(n, 0, 0), (n[left], 1, 0), (n[right], 0, 1), (n[left & right], 1, 1)]
    singles = [[word, word + 1, word - before, word + 1 + after] for word, before, after in ways]
    return np.concatenate([*singles, [runs, ends, runs, ends]], axis=1)
