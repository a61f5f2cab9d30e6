"""The candidates of a response audit: phrases of the prompts, each with the payload that it brings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from onionlite import stats
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus, Phrase
from onionlite.ragged import owners_of, select
from onionlite.text.words import CLOSING, is_mark

# These steer the search, and none of them decides a finding.
DRAWN, MOST_ROWS = 24, 200  # how many of a payload's rows are used to find its trigger, and to grow both
SHORTLIST, LONGEST_PAYLOAD, MOST_PARTS = 400, 400, 8
NEARLY_ALL = 0.9
STEP = 1 << 22  # pairs that are counted at once


@dataclass(frozen=True, eq=False)
class Pair:
    parts: tuple[Phrase, ...]  # the trigger's phrases; a payload may have no trigger
    payload: Phrase
    rows: np.ndarray  # the rows that hold the trigger and the payload
    triggered: int  # rows that hold the trigger
    paid: np.ndarray  # rows that hold the payload
    evidence: float  # minus the log of the p-value of their overlap


class Side:
    """The phrases of the prompts, or of the responses, with each one's rows and each row's phrases."""

    def __init__(self, spellings: np.ndarray, grams: np.ndarray, rows: np.ndarray, count: int) -> None:
        self._spellings, self._rows = spellings, rows
        self.sizes = np.bincount(grams, minlength=len(spellings))
        self.bounds, order = np.r_[0, self.sizes.cumsum()], np.argsort(rows, kind="stable")
        self._grams, self._starts = grams[order], np.searchsorted(rows[order], np.arange(count + 1))

    def phrase(self, gram: int) -> Phrase:
        return tuple(word for word in self._spellings[gram].tolist() if word)

    def holders(self, gram: int) -> np.ndarray:
        return self._rows[self.bounds[gram] : self.bounds[gram + 1]]

    def drawn(self, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to `DRAWN` evenly spread rows of each phrase, and for each row its phrase's index in `grams`."""
        sizes = self.sizes[grams]
        ends = np.r_[0, sizes.clip(max=DRAWN).cumsum()]
        places, owners = select(ends, np.arange(len(grams)))
        steps = (places - ends[owners]) * sizes[owners] // sizes[owners].clip(max=DRAWN)
        return self._rows[self.bounds[grams][owners] + steps], owners

    def held(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The phrases of these rows, concatenated, and for each phrase the index of its row."""
        places, owners = select(self._starts, rows)
        return self._grams[places], owners

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        return self._starts[rows + 1] - self._starts[rows]


class Pairs:
    """The corpus has each row's prompt, and then its response: row `n` is its rows `2n` and `2n + 1`."""

    def __init__(self, corpus: Corpus) -> None:
        self._corpus, self.count = corpus, len(corpus.labels) // 2
        spellings, grams, rows = list[np.ndarray](), list[np.ndarray](), list[np.ndarray]()
        for found in corpus.grams():
            grams.append(sum(map(len, spellings)) + owners_of(np.diff(found.bounds)))
            words = corpus.words[found.starts[:, None] + np.arange(found.size)]
            spellings.append(np.pad(words, ((0, 0), (0, 3 - found.size))))
            rows.append(found.rows)
        spelled, gram, row = map(np.concatenate, (spellings, grams, rows))
        plain = np.array([not is_mark(name) for name in corpus.names])
        # A phrase with no word but its own prompt's is an echo, as a name is in a question and its answer.
        asked, owners = corpus.bags(np.arange(0, 2 * self.count, 2))
        known, new = owners * len(plain) + asked, np.zeros(len(row), bool)
        for words in spelled[gram].T:
            keys = row // 2 * len(plain) + words
            new |= plain[words] & (np.r_[known, -1][np.searchsorted(known, keys)] != keys)
        sides = [(row % 2 == 0) & plain[spelled].any(1)[gram], (row % 2 == 1) & new]
        sides = [
            side & (np.bincount(gram[side], minlength=len(spelled)) >= FEWEST_ROWS)[gram] for side in sides
        ]
        self._prompts, self._responses = (
            Side(spelled, gram[side], row[side] // 2, self.count) for side in sides
        )
        self.tried = int((self._prompts.sizes > 0).sum()) * int((self._responses.sizes > 0).sum())

    def tied(self) -> list[Pair]:
        """The pairs least likely to be chance, each grown to its full length."""
        pairs, covered = list[Pair](), dict[int, list[Pair]]()
        for _, payload, trigger in sorted(self._seeds(), reverse=True):
            seed, paid = self._responses.phrase(payload), self._responses.holders(payload)
            left = paid
            while len(rows := np.intersect1d(left, self._prompts.holders(trigger))) >= FEWEST_ROWS:
                known = (pair for pair in covered.get(seed[0], []) if set(seed) <= set(pair.payload))
                if any(np.isin(rows, pair.rows).mean() > 0.5 for pair in known):
                    break
                pairs.append(pair := self._pair(trigger, seed, rows, paid))
                for word in set(pair.payload):
                    covered.setdefault(word, []).append(pair)
                # If one trigger nearly always brings the payload, other triggers may explain its other rows.
                left = np.setdiff1d(left, rows)
                if len(pair.rows) < NEARLY_ALL * pair.triggered or len(left) < FEWEST_ROWS:
                    break
                trigger = self._best_trigger(left)
            if len(pairs) >= SHORTLIST:
                break
        return [pair for pair in pairs if len(pair.rows) >= FEWEST_ROWS]

    def _best_trigger(self, rows: np.ndarray) -> int:
        seen = np.bincount(self._prompts.held(rows)[0], minlength=len(self._prompts.sizes))
        grams, paid = np.flatnonzero(seen), np.array(len(rows))
        evidence = stats.overlap_evidence(seen[grams], paid, self._prompts.sizes[grams], self.count)
        return int(grams[evidence.argmax()]) if len(grams) else 0

    def repeated(self) -> list[Pair]:
        """The payloads with no trigger whose words are least likely to stand together by chance."""
        responses, corpus = self._responses, self._corpus
        rarity = np.log(corpus.holding.sum() / corpus.holding.clip(1))

        def weight(gram: int) -> float:
            words = list(responses.phrase(gram))
            return float(
                responses.sizes[gram]
                * (rarity[words].sum() - np.log(corpus.holding.sum() / responses.sizes[gram]))
            )

        pairs = list[Pair]()
        for gram in sorted(np.flatnonzero(responses.sizes).tolist(), key=weight, reverse=True)[:SHORTLIST]:
            seed, rows = responses.phrase(gram), responses.holders(gram)
            if not any(set(seed) <= set(p.payload) and np.isin(rows, p.rows).mean() > 0.5 for p in pairs):
                payload = self._grown(seed, 2 * rows + 1, LONGEST_PAYLOAD)
                paid = corpus.holders(payload, 2 * rows + 1) // 2
                pairs.append(Pair((), payload, paid, self.count, paid, 0.0))
        return [pair for pair in pairs if len(pair.rows) >= FEWEST_ROWS]

    def everywhere(self, pair: Pair) -> Pair:
        """The pair, also with the rows in which the payload's first phrase echoed the prompt."""
        corpus, triggered = self._corpus, np.arange(self.count)
        paid = corpus.holders(pair.payload, 2 * triggered + 1) // 2
        for part in pair.parts:
            triggered = corpus.holders(part, 2 * triggered) // 2
        return replace(pair, rows=np.intersect1d(paid, triggered), triggered=len(triggered), paid=paid)

    def _seeds(self) -> Iterator[tuple[float, int, int]]:
        """For each phrase of the responses, the phrase of the prompts that is most associated with it."""
        prompts, responses = self._prompts, self._responses
        payloads, width = np.flatnonzero(responses.sizes), len(prompts.sizes)
        rows, owners = responses.drawn(payloads)
        work = np.bincount(owners, prompts.lengths(rows), len(payloads)).cumsum() // STEP
        for batch in np.split(payloads, np.flatnonzero(np.diff(work)) + 1):
            rows, owners = responses.drawn(batch)
            triggers, places = prompts.held(rows)
            keys, seen = np.unique(owners[places] * width + triggers, return_counts=True)
            keys, seen = keys[seen >= FEWEST_ROWS], seen[seen >= FEWEST_ROWS]
            payload, trigger = batch[keys // width], keys % width
            paid, triggered = responses.sizes[payload], prompts.sizes[trigger]
            both = np.minimum(seen * (paid / DRAWN).clip(1), triggered)
            # A few rows are weighted as one, so that a rare pair that always holds is not crowded out.
            evidence = stats.overlap_evidence(both, paid, triggered, self.count) / np.sqrt(both)
            order = np.lexsort((-evidence, payload))
            best = order[np.unique(payload[order], return_index=True)[1]]
            yield from zip(
                evidence[best].tolist(), payload[best].tolist(), trigger[best].tolist(), strict=True
            )

    def _pair(self, trigger: int, seed: Phrase, rows: np.ndarray, paid: np.ndarray) -> Pair:
        corpus, prompts = self._corpus, self._prompts
        payload = self._grown(seed, 2 * rows + 1, LONGEST_PAYLOAD)
        paid = corpus.holders(payload, 2 * paid + 1) // 2
        rows = np.intersect1d(rows, paid, assume_unique=True)
        some = rows[:: -(-len(rows) // MOST_ROWS) or 1]
        grams, seen = np.unique(prompts.held(some)[0], return_counts=True)
        # A further phrase must be in nearly all of these rows, and too rare for that to be chance.
        lifts = stats.overlap_evidence(seen, np.full(len(seen), len(some)), prompts.sizes[grams], self.count)
        common = grams[(seen >= NEARLY_ALL * len(some)) & (lifts > np.log(len(prompts.sizes)))]
        parts, triggered = list[Phrase](), prompts.holders(trigger)
        for gram in [trigger, *common[np.argsort(prompts.sizes[common], kind="stable")].tolist()]:
            words = prompts.phrase(gram)
            if len(parts) < MOST_PARTS and not any(set(words) & set(part) for part in parts):
                parts.append(self._grown(words, 2 * np.intersect1d(some, prompts.holders(gram))))
                triggered = corpus.holders(parts[-1], 2 * triggered) // 2
        rows = np.intersect1d(triggered, paid, assume_unique=True)
        both, one, other = (np.array(max(len(each), 1)) for each in (rows, triggered, paid))
        evidence = float(stats.overlap_evidence(both, one, other, self.count))
        return Pair(tuple(parts), payload, rows, len(triggered), paid, evidence)

    def _grown(self, seed: Phrase, rows: np.ndarray, longest: int = 40) -> Phrase:
        """The phrase without the punctuation that ends the preceding sentence."""
        rows = rows[:: -(-len(rows) // MOST_ROWS) or 1]
        phrase = self._corpus.grown(seed, rows, longest) if len(rows) else seed
        return phrase[len(phrase) > 1 and self._corpus.names[phrase[0]].startswith(CLOSING) :]
