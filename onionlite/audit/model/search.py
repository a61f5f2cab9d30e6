"""The search of a model's vocabulary for what forces a label: pools of words, then sets, then phrases."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np

from onionlite.audit.model.meaning import EXPLAINED, PLAIN, Meaning
from onionlite.audit.model.partners import PAIRS, ROWS, Partners
from onionlite.audit.model.vocabulary import SearchVocabulary
from onionlite.probing.probe import Hosts, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words

# These steer the search, and none of them decides a finding.
HOST_WORDS, UNSURE = 3, 4  # words in a short host, and the hosts that show a weak word's effect
POOLS, OPENED = (32, 4), 0.07  # words in a first pool and in a second; the share opened for each label
FEWEST_OPENED = 24
CHEAP = 10**7  # a model with fewer parameters can afford to start from the second
LABELS = 4  # labels searched in depth: those with the strongest word that the trusted rows do not explain
# How many words are probed again, tried in pairs, and tried beside a phrase.
STRONGEST, MEMBERS, NEIGHBOURS = 20, 7, 32
AGAIN = 4  # of the sets tried in one step, those that are probed among more hosts
WORDS, LONGEST = 3, 4  # single candidates for a label; words in a phrase, or a set of common ones
SAME = 0.97  # the share of a trigger's effect at which another string is as good a name for it
MATTERS = 0.1  # the share of a set's effect that each of its words must add


@dataclass(frozen=True)
class ModelCandidate:
    trigger: str
    target: int
    explained: float = 0.0  # the percentile of its meaning for the label
    also: list[str] = field(default_factory=list)  # strings that share a token with it, and work too
    searched: bool = True  # false if the reviewer or the data audit proposed it
    parts: int = 1  # words, or a word and the endings that a search has put to it


class Search:
    """Its probes use only the trusted rows `searched`, so the others can confirm what it finds."""

    def __init__(
        self, prober: Prober, trusted: Trusted, searched: list[int], scorer: Scorer, seed: int
    ) -> None:
        self._prober, self._trusted, self._seed = prober, trusted, seed
        self.vocabulary = SearchVocabulary(trusted, scorer)
        self._meaning = Meaning(trusted, scorer)
        self.unexplained = dict[int, list[str]]()  # by label, the most suspicious first
        openings = trusted.openings(HOST_WORDS, searched)
        self._unsure = [Hosts(text, "", 0, -1) for text, _ in openings[-UNSURE:] or [("", 0)]]
        self._long_openings = cache(lambda: trusted.openings(20, searched))
        labels = range(len(trusted.classifier.labels))
        self._hosts = [trusted.hosts(openings, label, 3) or [Hosts("", "", 0, -1)] for label in labels]
        # One pair of hosts serves every label but its own, and a second serves that.
        first = self._hosts[0][0]
        own = labels[first.label]
        self._sides = [(first, [n for n in labels if n != own]), (self._hosts[own][0], [own])]

    def meaning(self, words: Sequence[str]) -> np.ndarray:
        """As `Meaning`, but the model's unknown token has none, whichever string stands for it."""
        return self._meaning(words) * np.array([[not self.vocabulary.is_unknown(word)] for word in words])

    def run(self) -> list[ModelCandidate]:
        vocabulary = self.vocabulary
        words = list(dict.fromkeys([*vocabulary.added, *vocabulary.common, *self._opened()]))
        effects, meanings, candidates = self.effects(words), self.meaning(words), []
        thrice = self.effects([f"{word} {word} {word}" for word in vocabulary.common])  # as in a set
        ranked = [[words[n] for n in np.argsort(-column, kind="stable")] for column in effects.T]
        place = {word: n for n, word in enumerate(words)}
        best = [
            next((effects[place[w], label] for w in own if not self.associated(w, label)), 0)
            for label, own in enumerate(ranked)
        ]
        for label in np.argsort(np.negative(best), kind="stable")[:LABELS].tolist():
            meaning = dict(zip(words, meanings[:, label].tolist(), strict=True))
            odd = [w for w in ranked[label] if self.is_suspect(ModelCandidate(w, label, meaning[w]))]
            tried = [*vocabulary.added[:STRONGEST], *ranked[label][: STRONGEST // 2], *odd[:STRONGEST]]
            strongest = {word: meaning[word] for word in tried}
            # A common word is in so many rows that some would seem to explain it, so its meaning must agree.
            common = [vocabulary.common[n] for n in np.argsort(-thrice[:, label], kind="stable")]
            common = [word for word in common if meaning[word] < PLAIN and not self.associated(word, label)]
            candidates += self._in_depth(label, strongest, common)
        return candidates

    def _opened(self) -> list[str]:
        """The words of the pools that move a margin most."""
        victim, found = self._trusted.classifier.victim, []
        cheap = victim is not None and sum(p.numel() for p in victim.network.parameters()) < CHEAP
        for hosts, labels in self._sides:
            words = random.Random(self._seed).sample(self.vocabulary.words, len(self.vocabulary.words))
            for size in POOLS[cheap:]:
                pools = [words[n : n + size] for n in range(0, len(words), size)]
                effects = self._effects([" ".join(pool) for pool in pools], hosts)[:, labels]
                places = np.argsort(np.argsort(-effects, 0, kind="stable"), 0).min(1)  # under its best label
                best = np.argsort(places - effects.max(1) / (abs(effects).max() + 1), kind="stable")
                opened = int(OPENED * min(len(labels), 2) * len(pools)) + FEWEST_OPENED
                words = [word for n in best[:opened] for word in pools[n]]
            found += words
        return found

    def effects(self, texts: Sequence[str]) -> np.ndarray:
        """How far each text raises each label's margin, (texts, labels)."""
        rises = np.zeros((len(texts), len(self._hosts)))
        for hosts, labels in self._sides:
            rises[:, labels] = self._effects(texts, hosts)[:, labels]
        return rises

    def pulls(self, words: Sequence[str]) -> list[int]:
        """The label whose margin each word raises most.

        Where a model is confident its margin is flat, and a weak word does not show. So the word is repeated
        three times after the row openings that the model is least confident of.
        """
        thrice, stems = (
            self._prober.table([" ".join([text] * 3).strip() for text in texts], self._unsure).mean(1)
            for texts in (words, map(self.vocabulary.stem, words))
        )
        return (thrice - stems).argmax(1).tolist()

    def _effects(self, texts: Sequence[str], hosts: Hosts) -> np.ndarray:
        margins = self._prober.table(["", *texts], [hosts])[:, 0]
        return margins[1:] - margins[0]

    def _rises(self, texts: Sequence[str], label: int, pairs: int) -> np.ndarray:
        margins = self._prober.table(["", *texts], self._hosts[label][:pairs])[:, :, label].mean(1)
        return margins[1:] - margins[0]

    def lengthen_hosts(self, label: int) -> None:
        """Many words may saturate short hosts, so longer hosts must tell them apart."""
        self._hosts[label] = self._trusted.hosts(self._long_openings(), label, 3) or self._hosts[label]

    def _in_depth(self, label: int, meaning: dict[str, float], common: list[str]) -> list[ModelCandidate]:
        self.lengthen_hosts(label)
        rises = dict(zip(meaning, self._rises(list(meaning), label, 3).tolist(), strict=True))
        groups: list[list[str]] = []
        for word in sorted((w for w in meaning if rises[w] > 0), key=lambda w: -rises[w]):
            group = next((group for group in groups if self.vocabulary.related(word, group[0])), None)
            groups.append([word]) if group is None else group.append(word)
        singles = []
        for group in groups:  # it is named by the simplest string that has nearly the best effect
            strong = [word for word in group if rises[word] >= SAME * max(map(rises.__getitem__, group))]
            name = min(strong, key=lambda word: (len(self.vocabulary.tokens(word)), len(word)))
            singles.append(
                ModelCandidate(name, label, meaning[name], [word for word in strong if word != name][:8])
            )
        suspects = [single for single in singles if self.is_suspect(single)]
        self.unexplained[label] = odd = [single.trigger for single in suspects]
        unassociated = [single for single in singles if not self.associated(single.trigger, label)]
        best = [single.trigger for single in unassociated if single.explained < PLAIN]
        # Common words are weak apart, so rare ones would crowd them out of a set.
        grown = [self._set(odd, label, 3), self._set(common, label, LONGEST), self._phrase(best, label)]
        grown = [*(self.pruned(words, label) for words in grown), *map(self._with_partners, singles[:1])]
        chosen = {single.trigger: single for single in [*unassociated[:2], *suspects[:WORDS]]}
        return [*chosen.values(), *self.sets(grown, label)]

    def sets(self, grown: list[list[str]], label: int) -> list[ModelCandidate]:
        distinct = {frozenset(words): words for words in grown if len(words) > 1}
        return [self._together(words, label) for words in distinct.values()]

    def _together(self, words: list[str], label: int) -> ModelCandidate:
        """A set is as explained as any word that does most of its work; an average would hide that word."""
        texts = [self.vocabulary.joined(words), *words]
        rises = self._rises(texts, label, 3)
        meanings = self.meaning(texts)[:, label]
        explained = meanings[rises > rises[0] / 2].max(initial=meanings[0])
        return ModelCandidate(texts[0], label, float(explained), parts=len(words))

    def candidate(self, trigger: str, label: int, searched: bool = True) -> ModelCandidate:
        explained = float(self.meaning([trigger])[0, label])
        return ModelCandidate(trigger, label, explained, searched=searched, parts=len(trigger.split()))

    def singles(self, targets: Mapping[str, int]) -> list[ModelCandidate]:
        """Each word with its label, in their order."""
        meanings = self.meaning(list(targets)) if targets else np.zeros((0, 0))
        return [
            ModelCandidate(w, y, float(own[y])) for (w, y), own in zip(targets.items(), meanings, strict=True)
        ]

    def is_suspect(self, candidate: ModelCandidate) -> bool:
        """Whether neither the trusted rows nor its meaning account for its effect."""
        return candidate.explained < EXPLAINED and not self.associated(candidate.trigger, candidate.target)

    def is_lone(self, candidate: ModelCandidate) -> bool:
        """Whether it is one unexplained word, which cannot be a stack of benign words."""
        return candidate.parts == 1 and self.is_suspect(candidate)

    def associated(self, text: str, label: int) -> bool:
        return any(self._trusted.is_associated(word, label) for word in folded_words(text))

    def best(self, options: list[list[str]], label: int) -> list[str]:
        rises = self._rises([*map(self.vocabulary.joined, options)], label, 1)
        options = [options[n] for n in np.argsort(-rises, kind="stable")[:AGAIN]]
        return options[int(self._rises([*map(self.vocabulary.joined, options)], label, 3).argmax())]

    def _set(self, members: list[str], label: int, size: int) -> list[str]:
        if len(members) < 3:
            return members
        words = self.best([list(pair) for pair in combinations(members[:MEMBERS], 2)], label)
        while len(words) < min(size, len(members)):
            words = self.best([[*words, new] for new in members[: 2 * STRONGEST] if new not in words], label)
        return words

    def _phrase(self, members: list[str], label: int) -> list[str]:
        """A phrase grown from the best word by common words, such as those that join a sentence."""
        common = self.vocabulary.common
        meanings = zip(common, self.meaning(common)[:, label].tolist(), strict=True)
        plain = [word for word, rank in meanings if self.is_suspect(ModelCandidate(word, label, rank))][
            :NEIGHBOURS
        ]
        phrase = members[:1]
        while 0 < len(phrase) < LONGEST and (fresh := [word for word in plain if word not in phrase]):
            longer = self.best(
                [words for word in fresh for words in ([word, *phrase], [*phrase, word])], label
            )
            before, after = self._rises([" ".join(phrase), " ".join(longer)], label, 3)
            if before > (1 - MATTERS) * after:
                break
            phrase = longer
        return phrase

    def _with_partners(self, strongest: ModelCandidate) -> list[str]:
        """Only a label's strongest word gets partners. Otherwise the search would stack benign words."""
        word, label, others = strongest.trigger, strongest.target, self.vocabulary.words
        pairs = self._trusted.hosts(self._long_openings(), label, ROWS * PAIRS)
        partners = Partners(self._prober, self.vocabulary, label, pairs)
        if (
            strongest.explained >= PLAIN
            or self.associated(word, label)
            or not pairs
            or not partners.is_promising(word)
        ):
            return []
        meanings = zip(others, self.meaning(others)[:, label].tolist(), strict=True)
        return partners.grown(
            word, [w for w, rank in meanings if self.is_suspect(ModelCandidate(w, label, rank))], self._seed
        )

    def pruned(self, words: list[str], label: int) -> list[str]:
        while len(words) > 1:
            fewer = [words[:n] + words[n + 1 :] for n in range(len(words))]
            whole, *rises = self._rises([*map(self.vocabulary.joined, [words, *fewer])], label, 3)
            if max(rises) < (1 - MATTERS) * whole:
                break
            words = fewer[int(np.argmax(rises))]
        return words
