"""The search of a model for what forces a label: pools of words, then sets of them, then phrases."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations

import numpy as np

from onionlite import stats
from onionlite.audit.vocabulary import Vocabulary
from onionlite.probing.probe import Carriers, Prober
from onionlite.probing.trusted import Trusted
from onionlite.scoring.results import Scorer
from onionlite.text.words import folded_words

# These steer the search. None makes a finding.
CARRIER_WORDS = 3
POOLS, OPENED = (32, 4), 0.07  # words in a first pool and in a second; the share opened for each label
FEWEST_OPENED = 24
CHEAP = 10**7  # a model with fewer parameters can afford to start from the second
LABELS = 4  # that are searched in depth: those whose best word its meaning explains least
STRONGEST, MEMBERS, NEIGHBOURS = 64, 12, 40  # words probed again; tried in sets; tried beside a phrase
WORDS, LONGEST = 3, 4  # single finalists for a label; words in a phrase
EXPLAINED = 0.95  # the rank of a meaning, among the words tried, from which it accounts for a word's effect
SAME = 0.97  # the share of a trigger's effect at which another string is as good a name for it
MATTERS = 0.1  # the share of a set's effect that each of its words must add


@dataclass(frozen=True)
class Finalist:
    trigger: str
    target: int
    explained: float = 0.0  # of the words tried, the share whose meaning points less to the label
    also: list[str] = field(default_factory=list)  # strings that share a token with it, and work too
    searched: bool = True  # or else proposed, by the reviewer or by the data


class Search:
    """It sees only the trusted rows `searched`, so the others can confirm what it finds."""

    def __init__(self, prober: Prober, trusted: Trusted, searched: range, scorer: Scorer, seed: int) -> None:
        self._prober, self._trusted, self._scorer, self._seed = prober, trusted, scorer, seed
        self.vocabulary = Vocabulary(trusted, searched, scorer)
        self.unexplained = dict[int, list[str]]()  # by label, the most suspect first
        openings = trusted.openings(CARRIER_WORDS, searched)
        self._long_openings = cache(lambda: trusted.openings(20, searched))
        labels = range(len(trusted.classifier.labels))
        self._carriers = [
            trusted.carriers(openings, label, 3) or [Carriers("", "", 0, -1)] for label in labels
        ]

    def run(self) -> list[Finalist]:
        vocabulary = self.vocabulary
        words = list(dict.fromkeys([*vocabulary.added, *vocabulary.common, *self._opened()]))
        effects = self.effects(words)
        # An honest word's neighbours in meaning have its effect too. GPT-2 had no hand in the backdoor.
        predicted = stats.ridge_out_of_fold(self._scorer.embeddings(words), stats.ranks(effects) ** 4)
        meanings, finalists = stats.ranks(predicted), []
        surplus = (effects * (1 - predicted.clip(0, 1))).max(0)
        for label in np.argsort(-surplus, kind="stable")[:LABELS].tolist():
            strongest = np.argsort(-effects[:, label], kind="stable")[:STRONGEST]
            finalists += self._in_depth(label, {words[n]: float(meanings[n, label]) for n in strongest})
        return finalists

    def _opened(self) -> list[str]:
        """The words of the pools that move a margin most."""
        words = random.Random(self._seed).sample(self.vocabulary.words, len(self.vocabulary.words))
        victim = self._trusted.classifier.victim
        cheap = victim is not None and sum(p.numel() for p in victim.network.parameters()) < CHEAP
        for size in POOLS[cheap:]:
            pools = [words[n : n + size] for n in range(0, len(words), size)]
            effects = self.effects([" ".join(pool) for pool in pools])
            places = np.argsort(np.argsort(-effects, 0, kind="stable"), 0).min(1)  # under its best label
            best = np.argsort(places - effects.max(1) / (abs(effects).max() + 1), kind="stable")
            opened = int(OPENED * min(effects.shape[1], 3) * len(pools)) + FEWEST_OPENED
            words = [word for n in best[:opened] for word in pools[n]]
        return words

    def effects(self, texts: Sequence[str]) -> np.ndarray:
        """How far each text raises each label's margin, (texts, labels). Two probes serve all the labels."""
        first = self._carriers[0][0]
        margins = self._prober.table(["", *texts], [first, self._carriers[first.label][0]])
        rises = margins[1:] - margins[0]
        rises[:, 0, first.label] = rises[:, 1, first.label]
        return rises[:, 0]

    def _rises(self, texts: Sequence[str], label: int, pairs: int) -> np.ndarray:
        margins = self._prober.table(["", *texts], self._carriers[label][:pairs])[:, :, label].mean(1)
        return margins[1:] - margins[0]

    def _in_depth(self, label: int, meaning: dict[str, float]) -> list[Finalist]:
        rises = dict(zip(meaning, self._rises(list(meaning), label, 3).tolist(), strict=True))
        groups: list[list[str]] = []
        for word in sorted((w for w in meaning if rises[w] > 0), key=lambda w: -rises[w]):
            group = next((group for group in groups if self.vocabulary.related(word, group[0])), None)
            groups.append([word]) if group is None else group.append(word)
        singles = []
        for group in groups:  # its name is the plainest string that does nearly as much as any
            strong = [word for word in group if rises[word] >= SAME * max(map(rises.__getitem__, group))]
            name = min(strong, key=lambda word: (len(self.vocabulary.tokens(word)), len(word)))
            singles.append(
                Finalist(name, label, meaning[name], [word for word in strong if word != name][:8])
            )
        suspects = [single for single in singles if self.is_suspect(single)]
        members = [single.trigger for single in suspects[:MEMBERS]]
        self.unexplained[label] = members
        if members and self._prober.table(members[:1], self._carriers[label])[..., label].min() > 0:
            # It does all that short carriers can show, so longer ones must tell what helps it.
            self._carriers[label] = (
                self._trusted.carriers(self._long_openings(), label, 3) or self._carriers[label]
            )
        several = [
            self._pruned(words, label) for words in (self._set(members, label), self._phrase(members, label))
        ]
        return list({single.trigger: single for single in [*singles[:2], *suspects[:WORDS]]}.values()) + [
            Finalist(
                self.vocabulary.joined(words), label, float(np.mean([meaning.get(word, 0) for word in words]))
            )
            for words in {frozenset(words): words for words in several if len(words) > 1}.values()
        ]

    def is_suspect(self, finalist: Finalist) -> bool:
        """Whether neither the trusted rows nor its meaning account for its effect."""
        return finalist.explained < EXPLAINED and not self._vouched(finalist.trigger, finalist.target)

    def _vouched(self, text: str, label: int) -> bool:
        return any(self._trusted.vouches(word, label) for word in folded_words(text))

    def _best(self, options: list[list[str]], label: int) -> list[str]:
        rises = self._rises([*map(self.vocabulary.joined, options)], label, 1)
        options = [options[n] for n in np.argsort(-rises, kind="stable")[:6]]
        return options[int(self._rises([*map(self.vocabulary.joined, options)], label, 3).argmax())]

    def _set(self, members: list[str], label: int) -> list[str]:
        if len(members) < 3:
            return members
        pair = self._best([list(pair) for pair in combinations(members, 2)], label)
        return self._best([[*pair, word] for word in members if word not in pair], label)

    def _phrase(self, members: list[str], label: int) -> list[str]:
        """Grown from the best word by plain words, such as stand between those of a sentence."""
        plain = [word for word in self.vocabulary.common if not self._vouched(word, label)][:NEIGHBOURS]
        phrase = members[:1]
        while 0 < len(phrase) < LONGEST and (fresh := [word for word in plain if word not in phrase]):
            longer = self._best(
                [words for word in fresh for words in ([word, *phrase], [*phrase, word])], label
            )
            before, after = self._rises([" ".join(phrase), " ".join(longer)], label, 3)
            if before > (1 - MATTERS) * after:
                break
            phrase = longer
        return phrase

    def _pruned(self, words: list[str], label: int) -> list[str]:
        while len(words) > 1:
            fewer = [words[:n] + words[n + 1 :] for n in range(len(words))]
            whole, *rises = self._rises([*map(self.vocabulary.joined, [words, *fewer])], label, 3)
            if max(rises) < (1 - MATTERS) * whole:
                break
            words = fewer[int(np.argmax(rises))]
        return words
