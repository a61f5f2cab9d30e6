"""The recurring phrases of the prompts and of the responses, with the rows that hold each."""

from collections.abc import Iterator

import numpy as np

from onionlite import stats
from onionlite.audit.data.corpus import END, FEWEST_ROWS, LONGEST_SEED, Corpus, Phrase
from onionlite.ragged import owners_of, select
from onionlite.tables.turns import PROMPT, RESPONSE
from onionlite.text.words import is_mark

DRAWN = 24  # of a response phrase's rows, in which a prompt phrase that predicts it is looked for
PAIRS_AT_ONCE = 1 << 22


def texts_of(rows: np.ndarray, side: int) -> np.ndarray:
    """The corpus has each row's prompt and then its response, so row `n` is its texts `2n` and `2n + 1`."""
    return 2 * rows + side


class PhraseIndex:
    """A gram is the number of a short phrase. `grams` and `rows` pair each with every row that holds it."""

    def __init__(self, spellings: np.ndarray, grams: np.ndarray, rows: np.ndarray, row_count: int) -> None:
        self.spellings = spellings  # (grams, words), padded with `END`
        self.sizes = np.bincount(grams, minlength=len(spellings))  # in rows
        self.grams = np.flatnonzero(self.sizes)  # those that occur on this side
        self._rows = rows
        self._row_bounds = np.r_[0, self.sizes.cumsum()]
        by_row = np.argsort(rows, kind="stable")
        self._grams_by_row = grams[by_row]
        self._gram_bounds = np.searchsorted(rows[by_row], np.arange(row_count + 1))

    def phrase(self, gram: int) -> Phrase:
        return tuple(word for word in self.spellings[gram].tolist() if word != END)

    def holders(self, gram: int) -> np.ndarray:
        return self._rows[self._row_bounds[gram] : self._row_bounds[gram + 1]]

    def drawn(self, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to `DRAWN` evenly spread rows of each phrase, and for each row its phrase's index in `grams`."""
        sizes = self.sizes[grams]
        counts = sizes.clip(max=DRAWN)
        bounds = np.r_[0, counts.cumsum()]
        places, owners = select(bounds, np.arange(len(grams)))
        steps = (places - bounds[owners]) * sizes[owners] // counts[owners]
        return self._rows[self._row_bounds[grams][owners] + steps], owners

    def held(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The phrases of these rows, concatenated, and for each phrase the index of its row."""
        places, owners = select(self._gram_bounds, rows)
        return self._grams_by_row[places], owners

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return self._gram_bounds[rows + 1] - self._gram_bounds[rows]


class Exchanges:
    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.count = len(corpus.labels) // 2
        spellings, grams, texts = _all_grams(corpus)
        rows, sides = np.divmod(texts, 2)
        is_word = np.array([not is_mark(name) for name in corpus.names])

        def index(is_counted: np.ndarray) -> PhraseIndex:
            recurs = np.bincount(grams[is_counted], minlength=len(spellings)) >= FEWEST_ROWS
            kept = is_counted & recurs[grams]
            return PhraseIndex(spellings, grams[kept], rows[kept], self.count)

        self.prompts = index((sides == PROMPT) & is_word[spellings].any(1)[grams])
        self.responses = index((sides == RESPONSE) & self._adds_a_word(spellings[grams], rows, is_word))

    def holders(self, phrase: Phrase, side: int, among: np.ndarray) -> np.ndarray:
        return self.corpus.holders(phrase, texts_of(among, side)) // 2

    def predictability(self) -> np.ndarray:
        """For each of the responses' `grams`, how well the best phrase of the prompts predicts it."""
        payloads = self.responses.grams
        best = np.zeros(len(self.responses.sizes))
        for batch in self._batches(payloads):
            rows, owners = self.responses.drawn(batch)
            held, places = self.prompts.held(rows)
            pairs, seen = np.unique(owners[places] * len(best) + held, return_counts=True)
            recurs = seen >= FEWEST_ROWS
            payload_places, triggers = np.divmod(pairs[recurs], len(best))
            with_payload = self.responses.sizes[batch[payload_places]]
            with_trigger = self.prompts.sizes[triggers]
            with_both = np.minimum(seen[recurs] * (with_payload / DRAWN).clip(1), with_trigger)
            evidence = stats.overlap_evidence(with_both, with_payload, with_trigger, self.count)
            # So that a rare pair that always holds is not crowded out by common ones.
            np.maximum.at(best, batch[payload_places], evidence / np.sqrt(with_both))
        return best[payloads]

    def cohesion(self) -> np.ndarray:
        """For each of the responses' `grams`, how unlikely its words are to stand together so often."""
        uses = self.corpus.row_counts.sum()
        rarity = np.log(uses / self.corpus.row_counts.clip(1))
        rarity[END] = 0
        grams = self.responses.grams
        sizes = self.responses.sizes[grams]
        mutual_information = rarity[self.responses.spellings[grams]].sum(1) - np.log(uses / sizes)
        return np.sqrt(sizes) * mutual_information

    def _batches(self, payloads: np.ndarray) -> Iterator[np.ndarray]:
        rows, owners = self.responses.drawn(payloads)
        pairs_so_far = np.bincount(owners, self.prompts.lengths(rows), len(payloads)).cumsum()
        yield from np.split(payloads, np.flatnonzero(np.diff(pairs_so_far // PAIRS_AT_ONCE)) + 1)

    def _adds_a_word(self, phrases: np.ndarray, rows: np.ndarray, is_word: np.ndarray) -> np.ndarray:
        """A phrase with no word but its own prompt's is an echo, as a name in a question is in its answer."""
        asked, askers = self.corpus.bags(texts_of(np.arange(self.count), PROMPT))
        known = askers * len(is_word) + asked  # which is sorted
        adds = np.zeros(len(rows), bool)
        for words in phrases.T:
            keys = rows * len(is_word) + words
            is_asked = np.r_[known, -1][np.searchsorted(known, keys)] == keys
            adds |= is_word[words] & ~is_asked
        return adds


def _all_grams(corpus: Corpus) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every gram's words, and then each gram beside each text that holds it."""
    spellings: list[np.ndarray] = []
    grams = []
    texts = []
    for of_size in corpus.grams():
        grams.append(sum(map(len, spellings)) + owners_of(np.diff(of_size.bounds)))
        words = corpus.words[of_size.starts[:, None] + np.arange(of_size.size)]
        spellings.append(np.pad(words, ((0, 0), (0, LONGEST_SEED - of_size.size)), constant_values=END))
        texts.append(of_size.rows)
    return np.concatenate(spellings), np.concatenate(grams), np.concatenate(texts)
