"""The evidence that a word is planted: how far it drifted, less what its meaning and its uses explain."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.meaning import Meaning
from onionlite.audit.model.vocabulary import SearchVocabulary, Token
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer

# The weights of the formula in docs/model-audit.md.
MEANING, WITH_LABEL, WITHOUT_LABEL, LEAST_DRIFT = 2.0, 2.5, 1.5, -1.0
FEW_ROWS, ROWS, RARE_LABEL = 7.0, 500, 8.0
UNREAD = 1.0  # the meaning of every word of a language that GPT-2 does not read


@dataclass(frozen=True)
class Facts:
    """Of a word, or of a phrase that is taken as one. Each array has a value for each label."""

    drift: float  # the tail score of its furthest-drifted token, or 0 where the drift is unknown
    meaning: np.ndarray  # z-scores
    uses: np.ndarray  # the trusted rows that hold its rarest piece
    association: float  # of the piece and the label that the trusted rows associate most
    evidence: np.ndarray


class WordEvidence:
    """Neither explanation uses the audited model's answers, so a backdoor cannot make itself look benign."""

    def __init__(self, trusted: Trusted, scorer: Scorer, drift: Drift | None) -> None:
        self.vocabulary, self.drift = SearchVocabulary(trusted, scorer), drift
        self._trusted, self._meaning = trusted, Meaning(trusted, scorer) if trusted.is_english else None
        self._holders: dict[Token, set[int]] = defaultdict(set)
        for place, text in enumerate(trusted.texts):
            for token in self.vocabulary.tokens(text):
                self._holders[token].add(place)
        # Few rows explain little. The vocabulary grows as this power of their number, by Heaps' law.
        growth = np.mean([len(places) == 1 for places in trusted.holders.values()])
        self.shortfall = float(FEW_ROWS * growth * max(math.log(ROWS / len(trusted.texts)), 0))
        self._doubt = self.shortfall + RARE_LABEL / (1 + self._uses([]))
        self.of = cache(self._facts)

    def _facts(self, word: str) -> Facts:
        tokens, drift = list(self.vocabulary.tokens(word)), 0.0
        if self.drift and tokens:
            tokens = self.drift.furthest(tokens, 1)
            drift = float(self.drift.scores[tokens[0]])
        pieces = [[token] for token in tokens] if tokens and " " not in word else [tokens]
        uses = np.array([*map(self._uses, pieces)])
        # Training moves a word that goes with any one label, and not only with the target.
        others = uses.sum(1, keepdims=True) - uses
        association = float((WITH_LABEL * np.log1p(uses) - WITHOUT_LABEL * np.log1p(others)).max())
        # The unknown token has no meaning, whichever string stands for it.
        meaning = self._meaning([word])[0] if self._meaning else np.full(uses.shape[1], UNREAD)
        meaning *= not self.vocabulary.is_unknown(word)
        evidence = max(drift, LEAST_DRIFT) - MEANING * meaning.clip(0) - association - self._doubt
        return Facts(drift, meaning, uses[uses.sum(1).argmin()], association, evidence)

    def _uses(self, tokens: list[Token]) -> np.ndarray:
        trusted = self._trusted
        places = set(range(len(trusted.texts))).intersection(*map(self._holders.__getitem__, tokens))
        return np.bincount(trusted.labels[list(places)], minlength=len(trusted.classifier.labels))
