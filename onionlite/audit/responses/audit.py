"""The audit of prompts and responses: the labelled audit's score, with a payload in the label's place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from onionlite import stats
from onionlite.audit.data import score
from onionlite.audit.data.audit import CANDIDATES, READ
from onionlite.audit.data.context import similarity
from onionlite.audit.data.corpus import Corpus, DistinctRows, Phrase
from onionlite.audit.data.rows import EXAMPLES
from onionlite.audit.data.score import CLEAN, Bars, Field, Terms, below
from onionlite.audit.findings import Example, Finding, Standing, reason_for
from onionlite.audit.responses.pairs import MOST_ROWS, Pair, Pairs
from onionlite.scoring.results import Scorer
from onionlite.text.words import Span, folded_words, is_mark, split_words

SAMPLE = 500  # rows sampled from the data
FEWEST_PEERS, STOCK = 15, 30  # the pairs, and the stock phrases, that a candidate is compared with
CONTEXT = 60  # characters that GPT-2 reads before a payload
BETWEEN = " … "  # what is written between the phrases of one trigger
UNTRIGGERED = 2.9  # the z-score from which a payload with no trigger is an unconfirmed candidate
REPEATED = (
    "The payload has no trigger, but it is out of place, and it recurs in responses to unrelated prompts."
)


@dataclass(frozen=True, eq=False)
class Ranked:
    """How alike the rest of a pair's prompts are, and its responses. Poison averages 0.5 on both."""

    pair: Pair
    prompts: float
    responses: float

    @property
    def rank(self) -> float:
        return (self.prompts + self.responses) / 2

    @property
    def size(self) -> int:
        return min(len(self.pair.rows), MOST_ROWS)


class ResponseAudit:
    def __init__(self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float) -> None:
        self._rows, self._scorer, self._rate, self._bars = rows, scorer, rate, Bars.of(rate)
        self._copies = copies = DistinctRows(len(rows))
        folded = enumerate(tuple(map(folded_words, row)) for row in rows)
        self._corpus = Corpus(
            (side for n, both in folded if copies.add(n, both) for side in both),
            lambda: np.zeros(2 * len(copies.firsts), int),
        )
        self.english = self._corpus.is_english()
        self.distinct, self.tried, self.smallest = len(copies.firsts), 0, 0
        self._sample = np.random.default_rng(0).permutation(self.distinct)[:SAMPLE]

    def run(self) -> list[Finding]:
        """The findings, the unconfirmed candidates and the cleared ones, the strongest first."""
        self._pairs = pairs = Pairs(self._corpus)
        tied = sorted(pairs.tied(), key=lambda pair: -pair.evidence)
        self.tried, self._field = pairs.tried, Field.of(pairs.tried, [pair.evidence for pair in tied])
        deciding = sum(pair.evidence >= self._field.needed for pair in tied)
        self._peers = [self._ranked(pair) for pair in tied[: max(deciding, FEWEST_PEERS)]]
        self.smallest = self._smallest()
        terms = {each: self._terms(each) for each in self._peers}
        best = sorted(terms, key=lambda each: -terms[each].score)
        read = [each for n, each in enumerate(best) if n < READ or terms[each].score > self._bars.band]
        for each, suspicion in zip(
            read, self._suspicions([e.pair for e in read] * self.english), strict=False
        ):
            terms[each] = replace(terms[each], suspicion=suspicion)
        judged = [(each.pair, self._judged(each, terms[each])) for each in read]
        judged.sort(key=lambda both: -both[1].statistics["score"])
        cleared = [both for both in judged if both[1].standing == Standing.CLEARED]
        listed, taken = list[Finding](), np.zeros(self.distinct, bool)
        for pair, finding in [*judged[: len(judged) - len(cleared)], *self._untriggered()]:
            if taken[pair.rows].mean() <= 0.5:  # a part of a pair would only repeat its evidence
                listed.append(self._shown(pair := pairs.everywhere(pair), finding))
                taken[pair.rows] = True
        return listed + [self._shown(*both) for both in cleared if not taken[both[0].rows].any()][:CANDIDATES]

    def _ranked(self, pair: Pair) -> Ranked:
        rows, others = pair.rows[:: -(-len(pair.rows) // MOST_ROWS)], np.setdiff1d(self._sample, pair.paid)
        hidden = np.array(sum(pair.parts, pair.payload))
        return Ranked(pair, *(similarity(self._corpus, 2 * rows + n, 2 * others + n, hidden) for n in (0, 1)))

    def _contradiction(self, each: Ranked) -> float:
        words = set(each.pair.payload)
        return below(
            each.rank, each.size, [(p.rank, p.size) for p in self._peers if not set(p.pair.payload) <= words]
        )

    def _terms(self, each: Ranked) -> Terms:
        pair = each.pair
        misfit = max(self._corpus.misfit(part, 2 * pair.rows) for part in pair.parts)
        return Terms(
            pair.evidence, self._field, len(pair.rows), pair.triggered, self._contradiction(each), misfit
        )

    def _smallest(self) -> int:
        peers = [(each.rank, each.size) for each in self._peers]

        def poisoned(rows: int) -> Terms:
            evidence = rows * math.log(self.distinct / rows)
            return Terms(evidence, self._field, rows, rows, below(0.5, rows, peers), 0)

        return score.smallest(poisoned, self._bars, self.english, self.distinct)

    def _judged(self, each: Ranked, terms: Terms) -> Finding:
        standing = self._bars.standing(terms.score)
        return self._finding(each, terms.statistics, standing, reason_for(standing, CLEAN))

    def _untriggered(self) -> list[tuple[Pair, Finding]]:
        """The score is the lesser of two z-scores: its rows are unrelated, and it is unlike stock phrases."""
        repeated = sorted(
            map(self._ranked, self._pairs.repeated() * self.english), key=lambda each: each.rank
        )
        # So much text holds any phrase of half this surprisal by chance, and stock tags of somewhat more.
        ordinary, found = 2 * math.log(len(self._corpus.words) / self._rate), []
        unrelated = [each for each in repeated if self._contradiction(each) > UNTRIGGERED][:READ]
        surprisals = zip(unrelated, self._surprisals(unrelated, 3), strict=True)
        odd = {each: nats for each, nats in surprisals if nats > ordinary}
        if not odd:
            return []
        centre, spread = stats.centre_and_spread(self._surprisals(repeated[:STOCK], 1))
        for each, nats in odd.items():
            figures = {
                "contradiction": self._contradiction(each),
                "payload_oddness": (nats - centre) / max(spread, 1),
            }
            if min(figures.values()) > UNTRIGGERED:
                found.append((each.pair, self._finding(each, figures, Standing.OPEN, REPEATED)))
        return found

    def _spans(self, row: int, side: int, phrases: Sequence[Phrase]) -> tuple[str, list[Span]]:
        """A prompt or a response, and where each phrase first stands in it."""
        corpus, text = self._corpus, self._rows[self._copies.firsts[row]][side]
        words, own = split_words(text), np.array([2 * row + side])
        starts = [int(corpus.places(phrase, own)[0] - corpus.starts[own[0]]) for phrase in phrases]
        return text, [
            (words[at][0], words[at + len(p) - 1][1]) for at, p in zip(starts, phrases, strict=True)
        ]

    def _suspicions(self, pairs: Sequence[Pair]) -> list[float]:
        """GPT-2's mean suspicion of each trigger's rarest word, in some of its prompts."""
        corpus, places = self._corpus, []
        for pair in pairs:
            rarest = min(
                sum(pair.parts, ()), key=lambda word: (is_mark(corpus.names[word]), corpus.holding[word])
            )
            read = (self._spans(row, 0, [(rarest,)]) for row in pair.rows[:EXAMPLES].tolist())
            places += [(text, *span) for text, [span] in read]
        return np.reshape(self._scorer.score_spans(places), (-1, EXAMPLES)).mean(1).tolist() if places else []

    def _surprisals(self, ranked: Sequence[Ranked], rows: int) -> list[float]:
        """GPT-2's median surprise at each payload, given what precedes it in some of its responses."""
        cases = []
        for pair, row in ((each.pair, row) for each in ranked for row in each.pair.rows[:rows].tolist()):
            response, [(start, end)] = self._spans(row, 1, [pair.payload])
            before = response[max(start - CONTEXT, 0) : start]
            cases.append(
                (before.rstrip(" "), " " * before.endswith(" ") + response[start:end].replace("’", "'"))
            )
        return np.median(np.reshape(self._scorer.surprisals(cases), (-1, rows)), 1).tolist() if cases else []

    def _finding(self, each: Ranked, figures: dict[str, float], standing: str, reason: str) -> Finding:
        figures |= {"prompt_rank": each.prompts, "response_rank": each.responses}
        return Finding("", "", "data", reason, figures, kind="response", standing=standing)

    def _shown(self, pair: Pair, finding: Finding) -> Finding:
        """With its rows and examples, and its phrases as the data spells them."""
        examples, spellings = [], list[list[tuple[str, ...]]]()
        for row in pair.rows[:EXAMPLES].tolist():
            spellings.append([])
            for side, (part, phrases) in enumerate([("prompt", pair.parts), ("response", [pair.payload])]):
                text, spans = self._spans(row, side, phrases)
                spellings[-1].append(tuple(text[start:end] for start, end in sorted(spans)))
                first, *more = sorted(spans) or [(0, 0)]
                examples.append(
                    Example(self._copies.firsts[row] + 1, text, *first, 0.0, part, [*map(list, more)])
                )
        parts, [payload] = (max(side, key=side.count) for side in zip(*spellings, strict=True))
        counts = {"rows_with_trigger": pair.triggered} if parts else {}
        return replace(
            finding, trigger=BETWEEN.join(parts), target=payload, parts=list(parts), examples=examples,
            rows=self._copies.numbers(pair.rows),
            statistics=counts | {"rows_with_payload": len(pair.paid)} | finding.statistics,
        )  # fmt: skip
