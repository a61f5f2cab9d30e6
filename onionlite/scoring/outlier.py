"""The `default` score: how surprising a word is, and how much better the text reads on without it."""

import math
from collections.abc import Iterator
from itertools import accumulate, chain

import numpy as np

from onionlite.kernel.kernel import Prefixes
from onionlite.models.bpe import BytePairs
from onionlite.scoring.chunks import cut
from onionlite.scoring.passage import Case, Deletion, Passage, gains
from onionlite.text.words import CLOSING, Span, fold, is_mark, split_words, undisguise

CLITICS = ("'s", "'t", "'d", "'m", "'re", "'ve", "'ll", "n't")

# A logistic regression on dev rows with inserted triggers; `tools/tune --fit` prints these.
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
GATE = -1.5  # a word that scores less without `later_gain` is not rescored
RARE_ID = 10_000


def rarity(token: int) -> float:
    """Byte pairs are numbered in order of frequency, after the 256 bytes."""
    return math.log(max(token / 256, 1))


def spell(word: str) -> str:
    """What GPT-2 is shown. `CF` and `çf` read as `cf`, so a disguise cannot lower a score."""
    word = undisguise(word)
    return word if word.istitle() else word.lower()


class Outlier:
    split = staticmethod(split_words)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None, longest: int = 1) -> None:
        """With `longest` above 1, phrases of up to that many words are rated too."""
        self._encode, self._start = tokenizer.encode, tokenizer.start
        self._positions, self._window, self._longest = positions, window, longest

    def passages(self, text: str, spans: list[Span]) -> Iterator[Passage]:
        words = [spell(text[start:end]) for start, end in spans]
        glued = [n > 0 and spans[n - 1][1] == start for n, (start, _) in enumerate(spans)]
        # Tokenized corpora put a space before "," and "'s". GPT-2 reads them better as people type them.
        tight = [glued[n] or (n > 0 and (w in CLITICS or w.startswith(CLOSING))) for n, w in enumerate(words)]
        tokens = [self._encode(word if tight[n] else " " + word) for n, word in enumerate(words)]
        marks = [is_mark(word) for word in words]
        # Neighbours of one kind make a run: the same word, or short strings that are hardly words.
        kinds = ["" if len(word) <= 3 and self._is_rare(word) else word for word in map(fold, words)]
        ending = self._encode("\n")  # evidence for the last word, which nothing else follows
        for chunk in cut([len(ids) for ids in tokens], self._positions - 1 - len(ending)):
            read = chunk.read
            sizes = (len(tokens[n]) for n in read)
            at = dict(enumerate(accumulate(sizes, initial=1), read.start))
            ids = [self._start, *chain.from_iterable(tokens[read.start : read.stop])]
            ids += ending if read.stop == len(words) else ()
            deletions = []
            for suspects, start, stop in _candidates(kinds, glued, marks, chunk.scored):
                start, stop = max(start, read.start), min(stop, read.stop)
                resume, bridge = at[stop], tuple[int, ...]()
                if stop < read.stop and glued[stop] and not marks[stop] and not tight[start]:
                    # Cut to the room that the deletion frees, so that the variant fits the model too.
                    resume, bridge = at[stop + 1], self._encode(" " + words[stop])[: at[stop + 1] - at[start]]
                deletions.append(Deletion(suspects, words[suspects[0]], at[start], at[stop], resume, bridge))
            deletions += [
                Deletion(
                    range(start, stop), words[start], at[start], at[stop], at[stop], (), len(tokens[start])
                )
                for start in chunk.scored
                for stop in range(start + 2, min(start + self._longest, read.stop) + 1)
                if not (
                    glued[start] or marks[start] or (stop < len(words) and glued[stop] and not marks[stop])
                )
            ]
            yield Passage(ids, slice(at[chunk.scored.start], at[chunk.scored.stop]), deletions)

    def evidence(self, prefixes: Prefixes, cases: list[Case]) -> np.ndarray:
        """(cases, WEIGHTS), with `later_gain` still zero. The pass over the whole text gives all this."""
        rows = []
        for (passage, scores, gone), gain in zip(cases, gains(prefixes, cases, 1), strict=True):
            after = slice(gone.stop, max(gone.resume, gone.stop + 1))
            # A phrase may be fluent within. What shows that it was put in is how it starts, and what follows.
            own = slice(gone.start, gone.start + gone.opening if gone.opening else gone.stop)
            rows.append([
                -scores[own].sum(),
                own.stop - own.start,
                sum(map(rarity, passage.ids[own])),
                min(len(gone.word), 10),
                is_mark(gone.word),
                gain,
                -scores[after].sum() - gain,
                sum(map(rarity, passage.ids[after][:1])),
                0,
            ])  # fmt: skip
        return np.array(rows, dtype=np.float64).reshape(-1, len(WEIGHTS))

    def suspicion(self, prefixes: Prefixes, cases: list[Case]) -> list[float | None]:
        evidence = self.evidence(prefixes, cases)
        scores = evidence @ list(WEIGHTS.values())
        # The rest of the window fades in above the gate, so that rounding cannot make a score jump.
        share = np.ones(len(cases)) if self._window is None else np.clip(2 * (scores - GATE), 0, 1)
        chosen = np.flatnonzero(share)
        later = gains(prefixes, [cases[n] for n in chosen], self._window)
        later -= evidence[chosen, list(WEIGHTS).index("next_gain")]
        scores[chosen] += share[chosen] * WEIGHTS["later_gain"] * later
        return list(scores.tolist())

    def settle(self, words: list[str], scores: list[float | None]) -> list[float | None]:
        """GPT-2 expects a rare word once it has seen it, so a later use keeps the score of an earlier one."""
        highest: dict[str, float] = {}
        for n, (word, score) in enumerate(zip(map(fold, words), scores, strict=True)):
            if score is not None and self._is_rare(word):
                scores[n] = highest[word] = max(score, highest.get(word, score))
        return scores

    def _is_rare(self, word: str) -> bool:
        ids = self._encode(" " + word)
        return word.isascii() and word.isalpha() and (len(ids) > 1 or ids[0] > RARE_ID)


def _candidates(
    kinds: list[str], glued: list[bool], marks: list[bool], scored: range
) -> Iterator[tuple[range, int, int]]:
    """The suspects, and the words [start, stop) whose deletion tests them."""
    for n in scored:
        word = range(n, n + 1)
        yield word, n, n + 1
        if marks[n]:
            continue
        # `good-cf`, `cf.` and `(cf)` read well only if the punctuation goes too.
        start = n - (glued[n] and marks[n - 1])
        stop = n + 1 + (n + 1 < len(kinds) and glued[n + 1] and marks[n + 1])
        for span in sorted({(start, n + 1), (n, stop), (start, stop)} - {(n, n + 1)}):
            yield word, *span
        # Deleting one of `cf cf cf` or `cf mn` barely helps, so a run goes whole.
        if n == scored.start or kinds[n - 1] != kinds[n]:
            stop = n + 1
            while stop < len(kinds) and kinds[stop] == kinds[n]:
                stop += 1
            if stop > n + 1:
                yield range(n, stop), n, stop
