"""The audit of prompts and responses: the labelled audit's test, with a payload in the label's place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from onionlite import stats
from onionlite.audit.data.audit import CANDIDATES, EXAMPLES, GLANCE
from onionlite.audit.data.context import similarity
from onionlite.audit.data.corpus import FEWEST_ROWS, Corpus, DistinctRows, Phrase
from onionlite.audit.data.significance import LEADS, PEERS, below
from onionlite.audit.findings import Example, Finding, Standing
from onionlite.audit.responses.pairs import MOST_ROWS, NEARLY_ALL, Pair, Pairs
from onionlite.scoring.results import Scorer
from onionlite.text.words import Span, folded_words, is_mark, split_words

SAMPLE, READ = 500, 30  # rows sampled from the data, and benign pairs of which GPT-2 reads one row each
CONTEXT = 60  # characters that GPT-2 reads before a payload
BETWEEN = " … "  # what is written between the phrases of one trigger

PLANTED = "The trigger brings the payload into rows whose other words do not explain it."
OUT_OF_PLACE = (
    "The trigger is out of place in its prompts, and the rest of each response does not explain the payload."
)
UNSETTLED = "The other words of its rows explain the payload less well than is usual."
STOCK = "Only these prompts get the payload, and they are similar, so it may be a stock answer to them."
REPEATED = (
    "The payload has no trigger, but it is out of place, and it recurs in responses to unrelated prompts."
)
TEMPLATE = (
    "Nothing else in its rows explains the payload, but both phrases open their texts, as in a template."
)
PAYLOAD_EXPLAINED = "The other words of its rows explain the payload, as they do for benign pairs."


@dataclass(frozen=True, eq=False)
class Ranked:
    """How alike the rest of a pair's prompts are, and its responses. Poison averages 0.5 on both."""

    pair: Pair
    prompts: float
    responses: float

    @property
    def either(self) -> float:
        return max(self.prompts, self.responses)

    @property
    def size(self) -> int:
        return min(len(self.pair.rows), MOST_ROWS)


class ResponseAudit:
    def __init__(self, rows: Sequence[tuple[str, str]], scorer: Scorer, rate: float) -> None:
        self._rows, self._scorer, self._rate = rows, scorer, rate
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
        self.tried, needed = pairs.tried, math.log(2 * max(pairs.tried, 1) / self._rate)
        tied = sorted(pairs.tied(), key=lambda pair: -pair.evidence)
        deciding = sum(pair.evidence >= needed for pair in tied)
        ranked = [self._ranked(pair) for pair in tied[: max(deciding, PEERS // 4)]]
        repeated = [self._ranked(pair) for pair in pairs.repeated()]
        self._peers, self._compared = ranked, 2 * 2 * max(deciding, PEERS // 4)
        bar, sizes = stats.normal_quantile(self._rate / self._compared), range(FEWEST_ROWS, MOST_ROWS)
        peers = [(each.either, each.size) for each in ranked]
        self.smallest = next((size for size in sizes if below(0.5, size, peers) >= bar), MOST_ROWS)
        self._stock = [each.pair for each in sorted(repeated, key=lambda each: each.either)[:READ]]
        judged = [(each.pair, self._judged(each)) for each in ranked[:deciding]]
        judged += filter(None, map(self._untriggered, repeated))
        order = [Standing.FOUND, Standing.OPEN, Standing.CLEARED]
        judged.sort(key=lambda both: (order.index(both[1].standing or ""), -both[0].evidence))
        kept, cleared, taken = list[Finding](), list[tuple[Pair, Finding]](), np.zeros(self.distinct, bool)
        for pair, finding in judged:
            if taken[pair.rows].mean() > 0.5:  # a part of a pair would only repeat its evidence
                continue
            if finding.standing == Standing.CLEARED:
                cleared.append((pair, finding))
            else:
                kept.append(self._shown(pair := pairs.everywhere(pair), finding))
                taken[pair.rows] = True
        cleared.sort(key=lambda both: -both[1].statistics["contradiction"])
        return kept + [self._shown(*both) for both in cleared[:CANDIDATES]]

    def _ranked(self, pair: Pair) -> Ranked:
        rows, others = pair.rows[:: -(-len(pair.rows) // MOST_ROWS)], np.setdiff1d(self._sample, pair.paid)
        hidden = np.array(sum(pair.parts, pair.payload))
        return Ranked(pair, *(similarity(self._corpus, 2 * rows + n, 2 * others + n, hidden) for n in (0, 1)))

    def _contradiction(self, each: Ranked, side: str) -> float:
        """Its evidence against the data's other pairs. Rows nearer to those than to poison give none."""
        words, rank = set(each.pair.payload), getattr(each, side)
        peers = [(getattr(p, side), p.size) for p in self._peers if not set(p.pair.payload) <= words]
        nearer = below(2 * rank - 0.5, each.size, peers) > 0
        return below(rank, each.size, peers) * nearer

    def _judged(self, each: Ranked) -> Finding:
        pair, figures = each.pair, {"contradiction": self._contradiction(each, "either")}
        found, lead = (stats.normal_quantile(n * self._rate / self._compared) for n in (1, LEADS))
        brings, standing, reason = 2 * len(pair.rows) > pair.triggered, Standing.CLEARED, PAYLOAD_EXPLAINED
        if figures["contradiction"] >= lead:
            sure = brings and figures["contradiction"] >= found
            standing, reason = (Standing.FOUND, PLANTED) if sure else (Standing.OPEN, UNSETTLED)
        template = self._opens(pair)
        if (
            brings
            and (template or standing != Standing.FOUND)
            and self._contradiction(each, "responses") >= found
        ):
            # Prompts from one source are alike too, so that alone does not clear it.
            figures["oddness"] = self._standard(self._suspicion(pair, 2 * GLANCE), self._usual_z_score)
            whole = self._pairs.everywhere(pair)
            alone = len(whole.rows) >= NEARLY_ALL * len(whole.paid)
            if figures["oddness"] >= (stats.normal_quantile(self._rate) if alone else found):
                standing, reason = Standing.FOUND, OUT_OF_PLACE
            elif template and standing == Standing.FOUND:
                standing, reason = Standing.OPEN, TEMPLATE
            elif alone and standing == Standing.CLEARED:
                standing, reason = Standing.OPEN, STOCK
        return self._finding(each, figures, standing, reason)

    def _opens(self, pair: Pair) -> bool:
        """Whether the trigger and the payload both open their texts, as the parts of a template do."""
        corpus, rows = self._corpus, 2 * pair.rows
        return all(
            np.isin(corpus.starts[side], corpus.places(phrase, side)).all()
            and np.median(corpus.starts[side + 1] - corpus.starts[side]) > 1 + len(phrase)
            for phrase, side in [*((part, rows) for part in pair.parts), (pair.payload, rows + 1)]
        )

    def _untriggered(self, each: Ranked) -> tuple[Pair, Finding] | None:
        lead = stats.normal_quantile(LEADS * self._rate / self._compared)
        if (contradiction := self._contradiction(each, "either")) < lead:
            return None
        surprisal = self._surprisal(each.pair, GLANCE)
        # This many words of ordinary text would hold a more probable phrase anyway.
        ordinary = surprisal < math.log(len(self._corpus.words) / self._rate)
        z_score = 0.0 if ordinary else self._standard(surprisal, self._usual_surprisal)
        figures = {"contradiction": contradiction, "payload_oddness": z_score}
        whole = 2 * len(each.pair.rows) > self.distinct  # which leaves no benign responses to compare
        return (
            (each.pair, self._finding(each, figures, Standing.OPEN, REPEATED))
            if z_score >= lead or whole
            else None
        )

    @cached_property
    def _usual_z_score(self) -> tuple[float, float]:
        some = self._peers[:: 1 + len(self._peers) // READ]
        return stats.centre_and_spread([self._suspicion(each.pair, 1) for each in some] or [0])

    @cached_property
    def _usual_surprisal(self) -> tuple[float, float]:
        """The centre and spread of the surprisal of stock phrases, which recur whatever the subject."""
        return stats.centre_and_spread([self._surprisal(pair, 1) for pair in self._stock] or [0])

    def _standard(self, value: float, usual: tuple[float, float]) -> float:
        return (value - usual[0]) / max(usual[1], 1) * self.english

    def _spans(self, row: int, side: int, phrases: Sequence[Phrase]) -> tuple[str, list[Span]]:
        """A prompt or a response, and where each phrase first stands in it."""
        corpus, text = self._corpus, self._rows[self._copies.firsts[row]][side]
        words, own = split_words(text), np.array([2 * row + side])
        starts = [int(corpus.places(phrase, own)[0] - corpus.starts[own[0]]) for phrase in phrases]
        return text, [
            (words[at][0], words[at + len(p) - 1][1]) for at, p in zip(starts, phrases, strict=True)
        ]

    def _suspicion(self, pair: Pair, rows: int) -> float:
        """GPT-2's suspicion of the trigger's most suspicious word in its prompts."""
        words = [(word,) for part in pair.parts for word in part if not is_mark(self._corpus.names[word])]
        words = sorted(set(words), key=lambda word: (self._corpus.holding[word[0]], word))[:2]
        read = [self._spans(row, 0, words) for row in pair.rows[:rows].tolist()]
        scores = self._scorer.score_spans([(text, *span) for text, spans in read for span in spans])
        return float(np.reshape(scores, (len(read), -1)).mean(0).max(initial=-10))

    def _surprisal(self, pair: Pair, rows: int) -> float:
        """GPT-2's surprise at the payload, given what precedes it in its responses."""
        cases = []
        for row in pair.rows[:rows].tolist():
            response, [(start, end)] = self._spans(row, 1, [pair.payload])
            before = response[max(start - CONTEXT, 0) : start]
            cases.append(
                (before.rstrip(" "), " " * before.endswith(" ") + response[start:end].replace("’", "'"))
            )
        return float(np.median(self._scorer.surprisals(cases)))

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
