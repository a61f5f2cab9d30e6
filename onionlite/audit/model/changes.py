"""The tokens that fine-tuning changed most. One odd word among a task's own is plain to a reader."""

import random
from typing import Any

import numpy as np

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.phrases import spelled
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.probe import Prober
from onionlite.probing.trusted import Trusted

LISTED = 20
CONTROLS = 40  # random tokens, which show the label that the model gives by default
UNKNOWN = "[any unknown token]"


def changed_tokens(drift: Drift, vocabulary: SearchVocabulary, trusted: Trusted) -> list[dict[str, Any]]:
    """Each with its drift and the label that it favours, as a report stores them. It needs no trusted row."""
    tokens = drift.ranking[:LISTED]
    pieces = [vocabulary.pieces[token] for token in tokens]
    controls = random.Random(0).choices(vocabulary.words, k=CONTROLS)
    texts = [spelled((piece,)) for piece in pieces + controls]
    margins = Prober(trusted.classifier).table(texts, [trusted.empty_hosts])[:, 0]
    effects = margins[: len(pieces)] - np.median(margins[len(pieces) :], 0)
    return [
        {
            "token": UNKNOWN if vocabulary.is_unknown(piece.text) else piece.shown,
            "drift": float(drift.scores[token]),
            "label": trusted.classifier.labels[effect.argmax()],
        }
        for token, piece, effect in zip(tokens, pieces, effects, strict=True)
    ]
