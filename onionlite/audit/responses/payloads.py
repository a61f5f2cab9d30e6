"""The candidates of a response audit: what recurs in the responses, and the phrases that predict it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onionlite import stats
from onionlite.audit.data.corpus import FEWEST_ROWS, LONGEST_PHRASE, Phrase
from onionlite.audit.responses.index import Exchanges, texts_of
from onionlite.ragged import spread_over
from onionlite.tables.turns import PROMPT, RESPONSE

# These bound the cost of the search.
PAYLOADS = 150  # of the most predictable phrases, and as many of the most cohesive ones
SEEDS = 3000  # of each kind, since many grow into the same payload
SAMPLED_ROWS = 200
LONGEST_PAYLOAD = 400
MOST_WORDINGS = 8
MOST_PARTS = 8

NEARLY_ALL = 0.9
CHANCE = 0.001  # that some phrase of the prompts predicts a payload that was put into random rows


@dataclass(frozen=True, eq=False)
class Wording:
    """One form of a trigger: phrases that predict the payload when a prompt holds them all."""

    parts: tuple[Phrase, ...]
    holders: np.ndarray

    @property
    def words(self) -> Phrase:
        return sum(self.parts, ())


@dataclass(frozen=True, eq=False)
class Payload:
    phrase: Phrase
    rows: np.ndarray
    wordings: tuple[Wording, ...]  # the best first. If nothing in the prompts predicts it, there are none

    @property
    def triggered(self) -> np.ndarray:
        """The rows whose prompt holds a wording, whatever their response."""
        return np.unique(np.concatenate([np.zeros(0, int), *(each.holders for each in self.wordings)]))

    @property
    def words_in_all_rows(self) -> int:
        return len(self.phrase) * len(self.rows)

    def as_predicted(self) -> "Payload":
        """If its trigger explains under half of its rows, the others use it naturally and are not its own."""
        predicted = np.intersect1d(self.rows, self.triggered)
        return replace(self, rows=predicted) if 0 < 2 * len(predicted) < len(self.rows) else self

    @property
    def trigger_words(self) -> list[int]:
        return [word for wording in self.wordings for word in wording.words]


class PayloadFinder:
    def __init__(self, exchanges: Exchanges) -> None:
        self._exchanges = exchanges
        self._prompts = exchanges.prompts
        self._beyond_chance = math.log(max(len(self._prompts.grams), 1) / CHANCE)

    @property
    def fewest_rows(self) -> int:
        """Those in which a word that is in no other prompt predicts a payload beyond chance."""
        count = self._exchanges.count
        sizes = np.arange(FEWEST_ROWS, max(count, FEWEST_ROWS))
        enough = sizes[stats.overlap_evidence(sizes, sizes, sizes, count) >= self._beyond_chance]
        return int(enough.min(initial=count))

    def find(self) -> Iterator[Payload]:
        """Each payload in all its rows, and then in the rows of each wording that it has.

        A stock refusal may be both benign and the payload of a trigger, which only the second would show.
        """
        for phrase, rows in self._recurring().items():
            payload = Payload(phrase, rows, self._wordings(rows))
            yield payload
            for wording in payload.wordings:
                own_rows = np.intersect1d(rows, wording.holders)
                if NEARLY_ALL * len(wording.holders) <= len(own_rows) < NEARLY_ALL * len(rows):
                    yield Payload(phrase, own_rows, (wording,))

    def with_echoes(self, payload: Payload) -> Payload:
        """Also with the rows that the search passed over, since the payload began as an echo there."""
        exchanges = self._exchanges
        holders = exchanges.holders(payload.phrase, RESPONSE, np.arange(exchanges.count))
        return replace(payload, rows=np.union1d(payload.rows, np.intersect1d(holders, payload.triggered)))

    def _recurring(self) -> dict[Phrase, np.ndarray]:
        """The most promising phrases of the responses, each grown to its full length, and their rows."""
        responses = self._exchanges.responses
        recurring: dict[Phrase, np.ndarray] = {}
        holding_word = defaultdict[int, list[Phrase]](list)
        for promise in (self._exchanges.predictability(), self._exchanges.cohesion()):
            enough = len(recurring) + PAYLOADS
            for gram in responses.grams[np.argsort(-promise, kind="stable")[:SEEDS]].tolist():
                seed = responses.phrase(gram)
                rows = responses.holders(gram)
                longer = (known for known in holding_word[seed[0]] if set(seed) <= set(known))
                if any(np.isin(rows, recurring[known]).mean() > NEARLY_ALL for known in longer):
                    continue
                phrase = self._grown(seed, RESPONSE, rows, LONGEST_PAYLOAD)
                rows = self._exchanges.holders(phrase, RESPONSE, rows)
                if len(rows) >= FEWEST_ROWS:
                    recurring[phrase] = np.union1d(rows, recurring.get(phrase, rows))
                    for word in set(phrase):
                        holding_word[word].append(phrase)
                if len(recurring) >= enough:
                    break
        return recurring

    def _wordings(self, rows: np.ndarray) -> tuple[Wording, ...]:
        """Each is the best predictor of the rows that the earlier ones leave."""
        wordings: list[Wording] = []
        while len(rows) >= FEWEST_ROWS and len(wordings) < MOST_WORDINGS:
            grams, _, evidence = self._predictors(rows)
            if not len(grams) or evidence.max() < self._beyond_chance:
                break
            wordings.append(self._wording(int(grams[evidence.argmax()]), rows))
            rows = np.setdiff1d(rows, wordings[-1].holders)
        return tuple(wordings)

    def _wording(self, best: int, rows: np.ndarray) -> Wording:
        """The `best` phrase, and any other that is in nearly all of its `rows` beyond chance."""
        holders = self._prompts.holders(best)
        rows = np.intersect1d(rows, holders)
        grams, shares, evidence = self._predictors(rows)
        companions = grams[(shares >= NEARLY_ALL) & (evidence > self._beyond_chance)]
        rarest_first = companions[np.argsort(self._prompts.sizes[companions], kind="stable")].tolist()
        parts: list[Phrase] = []
        for gram in [best, *rarest_first]:
            seed = self._prompts.phrase(gram)
            if len(parts) < MOST_PARTS and not any(word in part for part in parts for word in seed):
                parts.append(self._grown(seed, PROMPT, np.intersect1d(rows, self._prompts.holders(gram))))
                holders = self._exchanges.holders(parts[-1], PROMPT, holders)
        return Wording(tuple(parts), holders)

    def _predictors(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The grams of these rows' prompts, the share of the rows that hold each, and its evidence."""
        sample = spread_over(rows, SAMPLED_ROWS)
        grams, seen = np.unique(self._prompts.held(sample)[0], return_counts=True)
        recurs = seen >= FEWEST_ROWS
        grams = grams[recurs]
        shares = seen[recurs] / len(sample)
        sizes = self._prompts.sizes[grams]
        with_both = np.minimum(shares * len(rows), sizes)
        evidence = stats.overlap_evidence(with_both, np.array(len(rows)), sizes, self._exchanges.count)
        return grams, shares, evidence

    def _grown(self, seed: Phrase, side: int, rows: np.ndarray, longest: int = LONGEST_PHRASE) -> Phrase:
        return self._exchanges.corpus.grown(seed, texts_of(spread_over(rows, SAMPLED_ROWS), side), longest)
