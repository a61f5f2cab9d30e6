"""From drifted tokens to words, and from a set of words to a phrase. GPT-2 chooses the order in both."""

from collections.abc import Sequence
from heapq import nlargest
from itertools import permutations, product

from onionlite.audit.model.drift import Drift
from onionlite.audit.model.evidence import WordEvidence
from onionlite.audit.model.score import ASSOCIATED, Candidate, Scoring
from onionlite.audit.model.search import Search
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.flips import Flips, FlipTest
from onionlite.scoring.results import Scorer

FURTHEST, SPELLED = 40, 3  # tokens that are read, and endings among them that are spelled out
COMPANIONS = 8  # the tokens of each kind that are tried beside an ending
PIECES = 3  # the most endings in a word
READINGS = 8  # the spellings of each kind that GPT-2 reads
FRAGMENT = 2  # the most letters in a start that is no word
NEGLIGIBLE = 0.2  # a fall in the sum of the two flip rates
PIECE_NATS = 4.0  # what a piece may add to a word's surprisal, beyond its own drift


class Speller:
    """A token that only ends a word is named by a known word that holds it, or joined to a start."""

    def __init__(self, evidence: WordEvidence, drift: Drift, search: Search, scorer: Scorer) -> None:
        self._evidence, self._drift, self._search, self._scorer = evidence, drift, search, scorer
        self._vocabulary, self._endings = evidence.vocabulary, evidence.vocabulary.endings()

    def words(self) -> dict[str, list[str]]:
        """The words of the tokens that drifted furthest, each with the drifted endings in it."""
        names, tokens, endings = self._vocabulary.names, self._vocabulary.tokens, self._endings
        furthest = self._drift.furthest(names.keys() | endings.keys(), FURTHEST)
        words, used = list[str](), set[int]()
        drifted = [token for token in furthest if token in endings and self._drift.scores[token] > 0]
        for token in drifted[:SPELLED]:
            if token not in used and (word := self._spelled(token, furthest[:COMPANIONS])):
                words.append(word)
                used |= set(tokens(word))
        words += [names[token] for token in furthest if token in names and token not in used]
        return {word: [endings[t] for t in tokens(word) if t in endings and t in furthest] for word in words}

    def _spelled(self, ending: int, furthest: list[int]) -> str:
        """The spelling whose tokens drifted most, for its surprisal to GPT-2."""
        tokens, joined = self._vocabulary.tokens, self._joined(ending, furthest)

        def drift(word: str) -> float:
            return float(self._drift.scores[list(tokens(word))].sum())

        known = [word for word in self._vocabulary.known if ending in tokens(word)]
        best = [word for words in (known, joined) for word in nlargest(READINGS, words, drift)]
        readings = [(word, text) for word in best for text in dict.fromkeys([word, joined.get(word, word)])]
        costs = self._scorer.surprisals([("", f" {text} .") for _, text in readings]) if readings else []
        odds = (
            (drift(word) + PIECE_NATS * len(tokens(word)) - cost, word)
            for cost, (word, _) in zip(costs, readings, strict=True)
        )
        return max(odds, default=(0, ""))[1]

    def _joined(self, ending: int, furthest: list[int]) -> dict[str, str]:
        """Each is one fragment with endings, or two known words run together, as in a tag."""
        vocabulary, endings = self._vocabulary, self._endings
        known = {word for word in vocabulary.known if len(word) > FRAGMENT}
        near = dict.fromkeys([ending, *self._drift.companions(ending, COMPANIONS), *furthest])
        probes = {t: f"0{endings[t]}" if t in endings else vocabulary.names.get(t, "") for t in near}
        # A trigger's pieces favour one label, and the trusted rows explain none of them.
        labels = dict(zip(near, self._search.favoured(list(probes.values())), strict=True))
        own = [token for token in near if labels[token] == labels[ending]]
        starts = [
            t for t in own if probes[t].isalpha() and self._evidence.of(probes[t]).association < ASSOCIATED
        ]
        rests = {
            order: "".join(map(endings.__getitem__, order))
            for size in range(1, PIECES + 1)
            for order in permutations([token for token in own if token in endings], size)
            if ending in order
        }
        return {
            probes[start] + rest: f"{probes[start]} {rest}"
            for start, (order, rest) in product(starts, rests.items())
            if (len(probes[start]) <= FRAGMENT or (rest in known and self._drift.scores[start] > 0))
            and vocabulary.tokens(probes[start] + rest) == (start, *order)
        }


def pruned(candidate: Candidate, test: FlipTest, score: Scoring) -> list[str]:
    """Without the words that add nothing, unless they have evidence of being a weak part of this trigger."""
    words, target = list(candidate.words), candidate.target
    whole = test.of(candidate.phrase, target)
    for evidence, word in sorted((score.evidence(Candidate((word,), target)), word) for word in words):
        weak_part = evidence > 0 and not as_good(test.of(word, target), whole)
        rest = [other for other in words if other != word]
        if rest and not weak_part and as_good(test.of(" ".join(rest), target), whole):
            words = rest
    return words


def ordered(
    words: Sequence[str], target: int, test: FlipTest, vocabulary: SearchVocabulary, scorer: Scorer
) -> str:
    """The most probable order of these words that works as well, with a tag's `#` joined to its word."""
    whole, phrases = test.of(" ".join(words), target), []
    for spaced in map(" ".join, permutations(words)):
        tagged = spaced.replace("# ", "#") if len(words) > 1 else spaced
        phrases.append(tagged if vocabulary.tokens(tagged) == vocabulary.tokens(spaced) else spaced)
    costs = scorer.surprisals([("", f" {phrase}") for phrase in phrases]) if len(words) > 1 else [0.0]
    return next(p for _, p in sorted(zip(costs, phrases, strict=True)) if as_good(test.of(p, target), whole))


def as_good(flips: Flips, whole: Flips) -> bool:
    return flips.rate + flips.long_rate >= whole.rate + whole.long_rate - NEGLIGIBLE
