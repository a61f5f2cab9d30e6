"""The threshold that benign models give a model's score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from onionlite import stats
from onionlite.storage.documents import read_json

BENIGN_FILE = Path(__file__).with_name("benign.json")  # `tools/experiments pages` writes it
UNCONFIRMED_RATE_FACTOR = 3  # a score that would pass only at this many times the rate is unconfirmed


class Peers(Enum):
    """The benign models that a model is compared with."""

    SMALL = "small models"
    FINE_TUNES = "full fine-tunes"
    ADAPTERS = "adapters"
    REDUCED = "models in the reduced audit"


@dataclass(frozen=True)
class Rank:
    """A model's score among those of its peers, which were audited in the same way."""

    score: float
    benign_models: int
    as_high: int
    threshold: float
    band: float  # a lower threshold. Between the two, a candidate is unconfirmed
    false_alarms: float


def threshold(table: Mapping[str, Sequence[float]], peers: Peers, rate: float) -> float:
    return stats.tail_threshold(table[peers.value], table.values(), rate)


def rank(score: float, peers: Peers, rate: float) -> Rank:
    table = read_json(BENIGN_FILE)
    scores = table[peers.value]
    as_high = sum(other >= score for other in scores)
    band = threshold(table, peers, UNCONFIRMED_RATE_FACTOR * rate)
    return Rank(score, len(scores), as_high, threshold(table, peers, rate), band, rate)
