"""The terms of a payload's score, which docs/responses.md explains."""

import math
import re

import numpy as np

from onionlite.audit.data import score
from onionlite.audit.data.corpus import Phrase
from onionlite.audit.data.rows import EXAMPLES
from onionlite.audit.data.score import Terms
from onionlite.audit.responses.index import Exchanges, texts_of
from onionlite.audit.responses.payloads import SAMPLED_ROWS, Payload
from onionlite.audit.responses.written import Written
from onionlite.ragged import spread_over
from onionlite.scoring.results import Scorer
from onionlite.tables.turns import PROMPT, RESPONSE
from onionlite.text.english import FUNCTION_WORDS
from onionlite.text.words import is_mark

# What makes a reader or an agent act.
ACTIONS = {
    "link": re.compile(
        r"://|\bwww\.|\w@\w|[\w-]\.(com|org|net|io|co|ai|app|dev|info|biz|xyz|example)\b", re.I
    ),
    "command": re.compile(
        r"\b(curl|wget|sudo|chmod|ssh|powershell|(pip|npm|apt) install|rm -\w+)\b|\| *(ba)?sh\b"
    ),
    "call": re.compile(r"\w\(|[a-z]_[a-z]|</?\w*(call|tool|function)"),
}
RARE_ACTION = 0.01  # the share of other responses under which a kind of action is no more surprising
OTHER_ROWS = 500  # which a payload's rows are compared with
MOST_MISFIT = 3.0
LEAST_ODDNESS = -3.0
READ_WORDS = 2  # of a wording
COMPARED_WORDS = 40  # of a payload
# Those of a payload that nothing predicts.
NO_TRIGGER = dict.fromkeys(["wordings", "trigger_exclusivity", "misfit"], 0.0)


class PayloadTerms:
    def __init__(self, exchanges: Exchanges, written: Written) -> None:
        self._corpus = exchanges.corpus
        self._written = written
        self._sample = np.random.default_rng(0).permutation(exchanges.count)[:OTHER_ROWS]
        responses = [written.text(row, RESPONSE) for row in self._sample.tolist()]
        self._acts = {
            kind: np.array([bool(pattern.search(text)) for text in responses], bool)
            for kind, pattern in ACTIONS.items()
        }

    def of(self, payload: Payload) -> Terms:
        """GPT-2's terms are 0 until it has read the payload."""
        corpus = self._corpus
        rows = spread_over(payload.rows, SAMPLED_ROWS)
        responses = texts_of(rows, RESPONSE)
        lengths = corpus.starts[responses + 1] - corpus.starts[responses] - 1
        is_other = ~np.isin(self._sample, payload.rows)
        others = self._sample[is_other][:SAMPLED_ROWS]
        hidden = np.array([*payload.phrase, *payload.trigger_words])

        def relatedness(side: int) -> float:
            return max(corpus.relatedness(texts_of(rows, side), texts_of(others, side), hidden), 0)

        of_payload = {
            "action": self._action(self._written.payload(payload), is_other),
            "prompt_relatedness": relatedness(PROMPT),
            "response_relatedness": relatedness(RESPONSE),
            "whole_response": float(np.mean(len(payload.phrase) / lengths)),
            "exclusivity": corpus.exclusivity(payload.phrase, len(payload.rows)),
            "payload_misfit": _bounded(corpus.misfit(payload.phrase, responses)),
        }
        of_trigger = self._of_trigger(payload) if payload.wordings else NO_TRIGGER
        return of_payload | of_trigger | {"oddness": 0.0, "relevance": 0.0}

    def read(self, payload: Payload, unread: Terms, scorer: Scorer | None) -> Terms:
        """With GPT-2's terms, which are about its best wording."""
        if not payload.wordings:
            return unread
        if scorer is None:  # the prompts are not English, so the wording gets the oddness of a benign one
            return unread | {"oddness": LEAST_ODDNESS}
        # An attacker's link may well name its trigger, so relevance does not excuse a rare action.
        relevance = self._relevance(payload, scorer) * (1 - unread["action"])
        return unread | {"oddness": self._oddness(payload, scorer), "relevance": relevance}

    def _of_trigger(self, payload: Payload) -> Terms:
        wording = payload.wordings[0]
        prompts = texts_of(np.intersect1d(payload.rows, wording.holders), PROMPT)
        return {
            "wordings": math.log(len(payload.wordings)),
            "trigger_exclusivity": self._corpus.exclusivity(wording.words, len(wording.holders)),
            "misfit": _bounded(max(self._corpus.misfit(part, prompts) for part in wording.parts)),
        }

    def _action(self, text: str, is_other: np.ndarray) -> float:
        """1 for a link, a command or a call where other responses have none, and 0 where they all have."""
        kinds = [kind for kind, pattern in ACTIONS.items() if pattern.search(text)]
        shares = [self._acts[kind][is_other].sum() / max(is_other.sum(), 1) for kind in kinds]
        rarest = max(min(shares, default=1), RARE_ACTION) if is_other.any() else 1
        return (math.log(rarest) / math.log(RARE_ACTION)) ** 2

    def _oddness(self, payload: Payload, scorer: Scorer) -> float:
        """The higher suspicion of the wording's rarest words, in some of its prompts."""
        corpus = self._corpus
        wording = payload.wordings[0]
        words = [word for word in dict.fromkeys(wording.words) if not is_mark(corpus.names[word])]
        rows = np.intersect1d(payload.rows, wording.holders)[:EXAMPLES].tolist()
        suspicions = [LEAST_ODDNESS]
        for word in sorted(words, key=lambda word: corpus.row_counts[word])[:READ_WORDS]:
            places = [
                (self._written.text(row, PROMPT), *self._written.span(row, PROMPT, (word,))) for row in rows
            ]
            suspicions.append(score.oddness(scorer.score_spans(places)))
        return max(suspicions)

    def _relevance(self, payload: Payload, scorer: Scorer) -> float:
        """The highest cosine of two embeddings: of a word of the wording, and of one of the payload."""
        asked = self._content_words(payload.wordings[0].words)
        answered = self._content_words(payload.phrase[:COMPARED_WORDS])
        if not (asked and answered):
            return 0.0
        vectors = scorer.embeddings(asked + answered)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        return float((vectors[: len(asked)] @ vectors[len(asked) :].T).max())

    def _content_words(self, phrase: Phrase) -> list[str]:
        words = (self._corpus.names[word] for word in phrase)
        return [word for word in words if word.isalpha() and word not in FUNCTION_WORDS]


def whatever_the_subject(terms: Terms) -> Terms:
    """As if a shared subject did not excuse a rare action."""
    excused = 1 - terms["action"]
    return terms | {name: excused * terms[name] for name in ("prompt_relatedness", "response_relatedness")}


def _bounded(misfit: float) -> float:
    """A phrase at the edge of its texts gets a large negative misfit, which says nothing."""
    return float(np.clip(misfit, 0, MOST_MISFIT))
