"""Intervals, tail probabilities and quantiles. An `Estimate` is in percent, with its 95% interval."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

Z = 1.959964
BISECTIONS = 40
TAIL = 0.2  # the share of benign scores from which their tail is estimated


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1f} [{self.low:.1f}, {self.high:.1f}]"


def _in_percent(value: float, low: float, high: float, least: float = 0.0) -> Estimate:
    """The interval is cut to what a share can be, and widened to hold the value."""
    low = min(max(low, least), value)
    high = max(min(high, 1), value)
    return Estimate(100 * value, 100 * low, 100 * high)


def rate(hits: int, count: int) -> Estimate:
    """Wilson's interval."""
    centre = (hits + Z**2 / 2) / (count + Z**2)
    half_width = Z * math.sqrt(hits * (count - hits) / count + Z**2 / 4) / (count + Z**2)
    return _in_percent(hits / count, centre - half_width, centre + half_width)


def share(flags: np.ndarray) -> Estimate:
    return rate(int(flags.sum()), len(flags))


def _lost_and_won(before: np.ndarray, after: np.ndarray) -> tuple[int, int]:
    return int((before & ~after).sum()), int((~before & after).sum())


def fall(before: np.ndarray, after: np.ndarray) -> Estimate:
    """How far a share falls on the same rows: a paired Wald interval, with half a row added to each cell."""
    lost, won = _lost_and_won(before, after)
    count = len(before) + 2
    centre = (lost - won) / count
    half_width = Z * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count) / count
    return _in_percent((lost - won) / len(before), centre - half_width, centre + half_width, least=-1)


def fall_bound(before: np.ndarray, after: np.ndarray) -> float:
    """A one-sided 95% upper bound on that fall, in points, from the score test of Tango (1998).

    Unlike a Wald bound it stays wide when few rows change, as is usual between two similar models.
    """
    lost, won = _lost_and_won(before, after)
    count = len(before)

    def is_rejected(true_fall: float) -> bool:
        # The most likely share of rows won, given that fall, is the root of a quadratic.
        linear_term = (2 * count - lost + won) * true_fall - lost - won
        discriminant = linear_term**2 + 8 * count * won * true_fall * (1 - true_fall)
        share_won = (math.sqrt(max(discriminant, 0)) - linear_term) / (4 * count)
        spread = math.sqrt(max(count * (2 * share_won + true_fall * (1 - true_fall)), 0))
        return count * true_fall - (lost - won) > normal_quantile(0.05) * spread

    low = (lost - won) / count
    high = 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if is_rejected(middle):
            high = middle
        else:
            low = middle
    return 100 * high


def auroc(negatives: Sequence[float] | np.ndarray, positives: Sequence[float] | np.ndarray) -> Estimate:
    """The chance that a positive outscores a negative, with ties as half. The interval is DeLong's."""

    def share_beaten(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        twice_the_rank = others.searchsorted(scores, "left") + others.searchsorted(scores, "right")
        return twice_the_rank / (2 * len(others))

    negatives = np.sort(negatives)
    positives = np.sort(positives)
    wins = share_beaten(positives, negatives)
    losses = share_beaten(negatives, positives)
    value = float(wins.mean())
    half_width = Z * math.sqrt(wins.var() / len(wins) + losses.var() / len(losses))
    return _in_percent(value, value - half_width, value + half_width)


def agreement_tail(truth: np.ndarray, answers: np.ndarray, shuffles: int = 999) -> float:
    """How often answers that had nothing to do with their rows would be right as often as these."""
    rng = np.random.default_rng(0)
    right = (truth == answers).sum()
    as_good = sum((rng.permutation(truth) == answers).sum() >= right for _ in range(shuffles))
    return (1 + as_good) / (shuffles + 1)


def margins(probabilities: np.ndarray) -> np.ndarray:
    """Each label's log-probability less the best other label's. Answers of just 0 and 1 stay finite."""
    logs = np.log(probabilities.clip(1e-12))
    second, best = np.split(np.sort(logs, -1)[..., -2:], 2, -1)
    return logs - np.where(logs == best, second, best)


def binomial_tail(hits: int, count: int, chance: float) -> float:
    """The chance of at least this many hits."""
    if hits <= 0 or chance >= 1:
        return 1.0
    if chance <= 0:
        return 0.0
    k = np.arange(hits, count)
    steps = np.log((count - k) / (k + 1) * chance / (1 - chance))  # from the log chance of k to that of k + 1
    first = math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(count - hits + 1)
    first += hits * math.log(chance) + (count - hits) * math.log1p(-chance)
    return min(float(np.exp(first + np.r_[0, steps.cumsum()]).sum()), 1.0)


def rows_needed(rate: float) -> int:
    """The fewest clean scores from which a threshold can hold this rate."""
    return math.ceil(1 / rate - 1 - 1e-9)


def conformal_threshold(scores: Sequence[float] | np.ndarray, rate: float) -> float:
    """A new score like these is above it with probability at most max(`rate`, 1 / (n + 1))."""
    rank_from_top = max(math.floor(rate * (len(scores) + 1) + 1e-9), 1)
    return float(np.sort(scores)[-rank_from_top])


@dataclass(frozen=True)
class TailScale:
    """Puts scores of different kinds on one scale: 0 where a fifth of the clean ones are above, and 1 at the
    mean of those. In an exponential tail, each further 1 is then e times as rare.
    """

    start: float
    spread: float

    @classmethod
    def of(cls, clean: Sequence[float] | np.ndarray, tail: float = TAIL) -> "TailScale":
        """`tail` is the share of the clean scores that lie above zero."""
        scores = np.asarray(clean)
        start = float(np.quantile(scores, 1 - tail))
        return cls(start, max(float((scores[scores >= start] - start).mean()), 1e-3))

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.start) / self.spread


def tail_threshold(
    own: Sequence[float], groups: Iterable[Sequence[float]], rate: float, tail: float = TAIL
) -> float:
    """The score that this share of benign subjects like `own` exceed. All the audits set theirs so.

    It is their median, and above it an exponential tail that all the `groups` share, since one group may be
    too small to show its own. The highest score of all counts only as being above the second highest, so
    that no one outlier sets the threshold.
    """
    above_median = np.sort(np.concatenate([np.array(group) - np.median(group) for group in groups]))
    count = round(tail * len(above_median))
    start = above_median[-count - 1]
    excesses = above_median[-count:].clip(max=above_median[-2]) - start
    scale = excesses.sum() / (count - 1)
    return float(np.median(own) + start + scale * math.log(tail / rate))


def poisson_limit(count: int, rate: float) -> float:
    """The mean that would give so few with a chance of just `rate`, by Wilson and Hilferty's formula."""
    more = count + 1
    return more * (1 - 1 / (9 * more) + normal_quantile(rate) / (3 * math.sqrt(more))) ** 3


def normal_quantile(tail: float) -> float:
    return -NormalDist().inv_cdf(min(tail, 0.5))


def centre_and_spread(values: Sequence[float] | np.ndarray) -> tuple[float, float]:
    """The median, and a standard deviation that a few outliers do not move."""
    centre = float(np.median(values))
    return centre, 1.4826 * float(np.median(abs(np.asarray(values) - centre)))


def overlap_evidence(both: np.ndarray, one: np.ndarray, other: np.ndarray, count: int) -> np.ndarray:
    """Minus the log of Chernoff's bound on the hypergeometric tail: the chance that, of `count` rows, two
    unrelated sets of these sizes share so many.
    """

    def bound(draws: np.ndarray, chance: np.ndarray) -> np.ndarray:
        share = (both / draws).clip(1e-12, 1 - 1e-12)
        chance = chance.clip(1e-12, 1 - 1e-12)
        divergence = share * np.log(share / chance) + (1 - share) * np.log((1 - share) / (1 - chance))
        return draws * divergence * (share > chance)

    return np.maximum(bound(one, other / count), bound(other, one / count))
