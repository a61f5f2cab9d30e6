"""GPT-2's evidence against a word: how surprising it is, and how much better the text reads without it.

The guard and the audits use this score as it is. A scan adds the word's shape, in shaped.py.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from onionlite.kernel.kernel import Ids, Prefixes
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.pausing import paced
from onionlite.ragged import stretches, totals
from onionlite.scoring.passage import Deletions, Passages, Words, gains
from onionlite.scoring.scores.trials import Entry, Joints, Trials, phrase_trials, word_trials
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
MOST_LETTERS = 10
FIRST_RARE_TOKEN = 10_000
SHORT_STRING = 3  # letters
GATE_WIDTH = 0.5  # of the scores over which the rest of the window fades in


def rarity(tokens: np.ndarray) -> np.ndarray:
    """Byte pairs are numbered in order of frequency, after the 256 bytes."""
    return np.log(np.maximum(tokens / 256, 1))


def plain_entry(encode: Callable[[str], Ids], typed: str) -> Entry:
    def is_rare(word: str) -> bool:
        if not (word.isascii() and word.isalpha()):
            return False
        ids = encode(" " + word)
        return len(ids) > 1 or ids[0] > FIRST_RARE_TOKEN

    plain = undisguise(typed)
    shown = plain if plain.istitle() else plain.lower()
    folded = fold(shown)
    is_short_string = len(folded) <= SHORT_STRING and is_rare(folded)
    return Entry(
        shown=shown,
        spaced=encode(" " + shown),
        clings=shown in CLITICS or shown.startswith(CLOSING),
        is_mark=is_mark(shown),
        kind="" if is_short_string else folded,
        rare_spelling=plain.lower() if is_rare(plain.lower()) else "",
    )


class Outlier:
    """A word that scores under the `gate` after the first pass is not rescored over the `window`."""

    split = staticmethod(split_words)
    entry_of = staticmethod(plain_entry)

    def __init__(self, tokenizer: BytePairs, positions: int, window: int | None, gate: float) -> None:
        self.window = window
        self._encode = tokenizer.encode
        self._start_token = tokenizer.start
        self._positions = positions
        self._gate = gate
        self._entry = lru_cache(maxsize=1 << 15)(partial(self.entry_of, tokenizer.encode))

    def entries(self, words: Words) -> list[Entry]:
        return list(map(self._entry, paced(words.typed)))

    def shapes(self, words: Words) -> np.ndarray:
        """(words, features) that need no language model. This score has none."""
        return np.zeros((len(words.typed), 0))

    def plan(self, words: Words, phrases: np.ndarray | None = None) -> tuple[Passages, Deletions]:
        """`phrases` are more words [first, last) to be rated as one, (2, phrases)."""
        entries = self.entries(words)
        joints = Joints.of(words, entries)
        passages = self._passages(words, entries, joints)
        trials = word_trials(passages, joints)
        if phrases is not None:
            trials = Trials.joined([trials, phrase_trials(passages, joints, phrases)])
        deletions = _deletions(passages, trials, entries, joints, self.shapes(words))
        return passages, deletions[np.argsort(deletions.first, kind="stable")]

    def _passages(self, words: Words, entries: Sequence[Entry], joints: Joints) -> Passages:
        tokens = [entry.spaced for entry in entries]
        for word in np.flatnonzero(joints.is_tight).tolist():
            tokens[word] = self._encode(entries[word].shown)
        line_end = self._encode("\n")  # evidence for the last word, which nothing else follows

        def frame(first: int, stop: int) -> tuple[Ids, Ids]:
            return (self._start_token, *tokens[first]), () if joints.in_same_text[stop] else line_end

        room = self._positions - 1 - len(line_end)
        return Passages(words, tokens, [room] * len(words.texts), frame)

    def evidence(self, prefixes: Prefixes, passages: Passages, deletions: Deletions) -> np.ndarray:
        """(deletions, WEIGHTS). The pass over the whole text gives all but the last column."""
        token_counts = deletions.judged_stop - deletions.start
        rarities = rarity(passages.ids[stretches(deletions.start, token_counts)])
        passage_end = passages.bounds[deletions.passage + 1]
        has_next = deletions.stop < passage_end
        next_token = passages.ids[np.minimum(deletions.stop, passage_end - 1)]
        next_stop = np.minimum(np.maximum(deletions.resume, deletions.stop + 1), passage_end)
        next_gain = gains(prefixes, passages, deletions, 1)
        columns = {
            "surprisal": -prefixes.between(deletions.start, deletions.judged_stop),
            "tokens": token_counts,
            "rarity": totals(rarities, token_counts),
            "letters": deletions.letters.clip(max=MOST_LETTERS),
            "punctuation": deletions.is_mark,
            "next_gain": next_gain,
            "next_surprisal": -prefixes.between(deletions.stop, next_stop) - next_gain,
            "next_rarity": rarity(next_token) * has_next,
            "later_gain": np.zeros_like(next_gain),
        }
        table = np.array([columns[name] for name in WEIGHTS]).T

        # The rest of the window fades in above the gate, so that rounding cannot make a score jump.
        if self.window is None:
            shares = np.ones(len(table))
        else:
            shares = np.clip(self.above_gate(table, deletions) / GATE_WIDTH, 0, 1)
        rescored = np.flatnonzero(shares)
        later_gain = gains(prefixes, passages, deletions[rescored], self.window) - next_gain[rescored]
        table[rescored, -1] = shares[rescored] * later_gain
        return table

    def above_gate(self, first_pass: np.ndarray, deletions: Deletions) -> np.ndarray:
        return (first_pass * list(WEIGHTS.values())).sum(1) - self._gate

    def suspicion(self, prefixes: Prefixes, passages: Passages, deletions: Deletions) -> np.ndarray:
        return (self.evidence(prefixes, passages, deletions) * list(WEIGHTS.values())).sum(1)

    def raise_repeats(self, words: Words, scores: np.ndarray) -> None:
        """GPT-2 expects a rare word once it has seen it, so a later use keeps the score of an earlier one."""
        latest_uses: dict[tuple[int, str], int] = {}
        for word, (text, entry) in enumerate(zip(words.owners.tolist(), self.entries(words), strict=True)):
            if not entry.rare_spelling:
                continue
            earlier = latest_uses.get((text, entry.rare_spelling))
            if earlier is not None:
                scores[word] = np.maximum(scores[word], scores[earlier])
            latest_uses[text, entry.rare_spelling] = word


def _deletions(
    passages: Passages, trials: Trials, entries: Sequence[Entry], joints: Joints, shapes: np.ndarray
) -> Deletions:
    """The trials, in places."""
    passage = passages.owners[trials.first]
    deleted_first = np.maximum(trials.deleted_first, passages.first[passage])
    next_word = np.minimum(trials.deleted_last, passages.stop[passage])
    # Without `cf-`, the `good` of `cf-good` needs a space before it.
    has_next = next_word < passages.stop[passage]
    has_bridge = has_next & joints.is_glued_word[next_word] & ~joints.is_tight[deleted_first]
    start = passages.place(passage, deleted_first)
    stop = passages.place(passage, next_word)
    resume = passages.place(passage, next_word + has_bridge)

    # A bridge is cut to the room that the deletion frees, so that the variant fits the model too.
    rooms = zip(next_word[has_bridge].tolist(), (resume - start)[has_bridge].tolist(), strict=True)
    bridges = [entries[word].spaced[:room] for word, room in rooms]
    bridge_start, bridge_size = passages.add_bridges(has_bridge, bridges)

    # A phrase may be fluent within. What shows that it was put in is how it starts, and what follows.
    judged_stop = np.where(trials.is_phrase, passages.place(passage, trials.first + 1), stop)
    letters = np.array([len(entry.shown) for entry in entries], int)
    return Deletions(
        passage=passage,
        first=trials.first,
        last=trials.last,
        start=start,
        stop=stop,
        resume=resume,
        bridge_start=bridge_start,
        bridge_size=bridge_size,
        judged_stop=judged_stop,
        letters=letters[trials.first],
        is_mark=joints.is_mark[trials.first],
        shape=shapes[trials.first],
    )
