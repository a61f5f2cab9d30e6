"""Choose a threshold on clean text."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from onionlite.errors import OnionError
from onionlite.scoring.onion import Onion
from onionlite.scoring.results import Scan, at_threshold
from onionlite.scoring.scores.screen import SETTLED
from onionlite.scoring.settings import Profile

FALSE_ALARMS = 0.05
GIVE_UP = 5.0  # points past the allowed loss, from which accuracy does not come back


def for_false_alarms(onion: Onion, scans: Sequence[Scan], rate: float = FALSE_ALARMS) -> Profile:
    """The lowest threshold that flags at most this share of the texts that were scanned."""
    scans = [scan for scan in scans if not scan.error]
    if not 0 <= rate < 1:
        raise OnionError(f"the rate of false alarms must be at least 0 and under 1, not {rate}")
    needed = math.ceil(1 / rate) if rate else 0
    if len(scans) < needed:
        raise OnionError(
            f"{len(scans)} scanned rows cannot measure a rate of {rate}; give at least {needed}, "
            "or raise the rate"
        )
    lowest = min(_scores(scans))
    # A text of one word is never flagged, since its least suspect word stays.
    tops = [max([lowest, *_scored(scan)]) if len(scan.words) > 1 else lowest for scan in scans]
    flagged_count = math.floor(rate * len(scans) + 1e-9)
    threshold = max(sorted(tops, reverse=True)[flagged_count], _lowest_threshold(onion))
    return _profile(onion, scans, threshold, {"rule": "false-alarms", "rate": rate})


def for_accuracy(
    onion: Onion,
    scans: Sequence[Scan],
    truth: np.ndarray,
    classifier: Callable[[list[str]], np.ndarray],
    max_loss: float = 1.0,
) -> Profile:
    """The paper's rule: the lowest threshold that costs at most `max_loss` points of accuracy.

    `truth` is each text's right column in the classifier's answer.
    """
    if not 0 <= max_loss <= 100:
        raise OnionError(f"the loss of accuracy must be from 0 to 100 points, not {max_loss}")
    predictions: dict[str, int] = {}

    def accuracy(threshold: float) -> float:
        texts = [at_threshold(scan, threshold, onion.rejoins).cleaned or "" for scan in scans]
        new = [text for text in dict.fromkeys(texts) if text not in predictions]
        predictions.update(zip(new, classifier(new).argmax(1), strict=True))
        return 100 * float(np.mean(truth == [predictions[text] for text in texts]))

    before = accuracy(math.inf)
    shares = np.concatenate([np.linspace(1, 0.9, 81), np.linspace(0.89, 0, 90)])  # finer where thresholds lie
    quantiles = np.quantile(_scores(scans), shares, method="higher")
    candidates = np.unique(quantiles.clip(min=_lowest_threshold(onion)))[::-1]
    best = candidates[0]
    after = before
    for threshold in candidates:
        reached = accuracy(_above(threshold))
        if before - reached <= max_loss + 1e-9:
            best = threshold
            after = reached
        elif before - reached > max_loss + GIVE_UP:
            break
    facts = {"max_loss": max_loss, "accuracy_before": before, "accuracy_after": after}
    return _profile(onion, scans, best, {"rule": "accuracy", **facts})


def _lowest_threshold(onion: Onion) -> float:
    """Under it, a screen's estimates stand for the scores, so these scans cannot show what is flagged."""
    return SETTLED if onion.reader.screen else -math.inf


def _scored(scan: Scan) -> list[float]:
    return [word.score for word in scan.words if word.score is not None]


def _scores(scans: Sequence[Scan]) -> list[float]:
    scores = [score for scan in scans for score in _scored(scan)]
    if not scores:
        raise OnionError("no word in these rows has a score; calibrate on longer texts")
    return scores


def _above(score: float) -> float:
    """Just above a word's own score, so that rounding in another batch cannot tip that word over."""
    return float(score + 1e-3 * max(abs(score), 1))


def _profile(onion: Onion, scans: Sequence[Scan], score: float, facts: dict[str, object]) -> Profile:
    scans = [scan for scan in scans if not scan.error]
    flagged = sum(at_threshold(scan, _above(score)).flagged for scan in scans) / len(scans)
    return Profile(onion.model, onion.settings, _above(score), flagged, {**facts, "rows": len(scans)})
