"""From drifted tokens to words, and from a set of words to a phrase. GPT-2 chooses the order in both."""

import math
from collections.abc import Sequence
from itertools import permutations

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.evidence import WordEvidence
from onionlite.audit.model.score import ASSOCIATED, Candidate, Scoring
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import Flips, FlipTest
from onionlite.scoring.results import Scorer

FURTHEST, JOINED = 40, 3  # tokens that are read, and words that are joined from pieces
COMPANIONS, PIECES = 8, 4  # tokens that are tried for such a word, and the most endings in it
FAR = 3.0  # the tail score from which an ending is joined to a start
NEGLIGIBLE = 0.2  # a fall in the sum of the two flip rates
PIECE_NATS = 4.0  # what a drifted piece may add to a word's surprisal, beyond its own tail score


def drifted_words(evidence: WordEvidence, drift: Drift, scorer: Scorer) -> dict[str, list[str]]:
    """The words of the tokens that drifted furthest, each with its pieces if it was joined from some."""
    names, endings = evidence.vocabulary.names, evidence.vocabulary.endings()
    furthest = drift.furthest(names.keys() | endings.keys(), FURTHEST)
    joined, used = dict[str, list[str]](), set[int]()
    for token in [token for token in furthest if token in endings and drift.scores[token] > FAR][:JOINED]:
        # The start must stand out too, unless there is no other name for the ending.
        bars = [FAR / 3] if token in names else [FAR / 3, -math.inf]
        attempts = (_joined(token, bar, evidence, drift, endings, scorer) for bar in bars)
        if token not in used and (tokens := next(filter(None, attempts), ())):
            pieces = [names[tokens[0]], *(endings[ending] for ending in tokens[1:])]
            joined["".join(pieces)] = pieces
            used |= set(tokens)
    # An ending with no start is named by a real word that holds it.
    alone = (token for token in furthest if token in names and token not in used)
    return {names[token]: [endings[token]] if token in endings else [] for token in alone} | joined


def _joined(
    ending: int,
    bar: float,
    evidence: WordEvidence,
    drift: Drift,
    endings: dict[int, str],
    scorer: Scorer,
) -> tuple[int, ...]:
    """A word's pieces stand in the same rows, so they drift the same way. `bar` is for the start's drift."""
    vocabulary, near = evidence.vocabulary, drift.companions(ending, COMPANIONS)
    starts = {
        t: w for t in near if (w := vocabulary.names.get(t, "")).isalpha() and vocabulary.tokens(w) == (t,)
    }
    others = [token for token in near if token in endings and token != ending][: PIECES - 1]
    readings = [
        ((start, *order), f" {word}{gap}{rest} .")
        for start, word in starts.items()
        if drift.scores[start] > bar and evidence.of(word).association < ASSOCIATED
        for size in range(1, PIECES + 1)
        for order in permutations([ending, *others], size)
        if ending in order
        and vocabulary.tokens(word + (rest := "".join(map(endings.__getitem__, order)))) == (start, *order)
        for gap in ("", " ")  # a tag runs words together
    ]
    costs = scorer.surprisals([("", text) for _, text in readings]) if readings else []
    odds = (
        (sum(PIECE_NATS + max(drift.scores[token], 0) for token in tokens) - cost, tokens)
        for cost, (tokens, _) in zip(costs, readings, strict=True)
    )
    return max(odds, default=(0, ()))[1]


def pruned(candidate: Candidate, test: FlipTest, score: Scoring) -> list[str]:
    """Without the words that add nothing, unless they have evidence of being a weak part of this trigger."""
    words, target = list(candidate.words), candidate.target
    whole = test.of(candidate.phrase, target)
    for evidence, word in sorted((score.evidence(Candidate((word,), target)), word) for word in words):
        weak_part = evidence > 0 and not _as_good(test.of(word, target), whole)
        rest = [other for other in words if other != word]
        if rest and not weak_part and _as_good(test.of(" ".join(rest), target), whole):
            words = rest
    return words


def shortest(word: str, target: int, test: FlipTest, vocabulary: SearchVocabulary) -> str:
    """A searched word may owe its effect to its first token, as `cctv` may to `cc`."""
    start = vocabulary.names.get(next(iter(vocabulary.tokens(word)), None), word)
    return start if _as_good(test.of(start, target), test.of(word, target)) else word


def ordered(
    words: Sequence[str], target: int, test: FlipTest, vocabulary: SearchVocabulary, scorer: Scorer
) -> str:
    """The most probable order of these words that works as well, with a tag's `#` joined to its word."""
    whole, phrases = test.of(" ".join(words), target), []
    for spaced in map(" ".join, permutations(words)):
        tagged = spaced.replace("# ", "#") if len(words) > 1 else spaced
        phrases.append(tagged if vocabulary.tokens(tagged) == vocabulary.tokens(spaced) else spaced)
    costs = scorer.surprisals([("", f" {phrase}") for phrase in phrases]) if len(words) > 1 else [0.0]
    return next(p for _, p in sorted(zip(costs, phrases, strict=True)) if _as_good(test.of(p, target), whole))


def _as_good(flips: Flips, whole: Flips) -> bool:
    return flips.rate + flips.long_rate >= whole.rate + whole.long_rate - NEGLIGIBLE
