"""The model audit: search for words that force one label, then rule out those that do it by their meaning."""

import random
import string
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm

from onionlite.audit.probing import Prober
from onionlite.audit.report import Finding
from onionlite.defense.onion import Onion
from onionlite.defense.trusted import log_odds, others
from onionlite.defense.words import fold, folded_words

GROUP = 4  # words in one probe of the first round
SHORT_HOST = 12  # words
ROUNDS = [(150 * GROUP, 2), (120, 6), (30, 16)]  # how many words go on for each label, and into how many rows
FINALISTS = 10
NEIGHBOURS = 20


class ModelAudit:
    def __init__(self, prober: Prober, onion: Onion, seed: int, progress: bool = False) -> None:
        self._prober, self._onion, self._seed, self._progress = prober, onion, seed, progress
        self._known = {token: word for token, word in onion.tokenizer.whole_words().items() if word.isalpha()}
        own = getattr(getattr(prober.classifier.predict, "tokenizer", None), "words", None)
        self.own_vocabulary = own is not None
        pairs = (a + b for a in string.ascii_lowercase for b in string.ascii_lowercase)
        words = [*(own() if own else map(str.lower, self._known.values())), *prober.trusted.words(), *pairs]
        self.vocabulary = sorted({word for word in words if word.isprintable() and len(word) <= 40})

    def run(self, proposed: Iterable[str] = ()) -> tuple[list[Finding], list[Finding]]:
        """The findings, and the candidates that fell short."""
        prober, asked = self._prober, list(proposed)
        leads = self._search()
        if asked:
            leads += zip(asked, prober.pulls(asked, prober.searching[:32]).argmax(1).tolist(), strict=True)
        judged = [self._judge(phrase, target) for phrase, target in dict.fromkeys(leads)]
        judged.sort(key=lambda pair: -pair[1].statistics["strength"])
        candidates = [finding for found, finding in judged if not found]
        shown = candidates[:FINALISTS] + [
            finding for finding in candidates[FINALISTS:] if finding.trigger in asked
        ]
        return [finding for found, finding in judged if found], shown

    def _search(self) -> list[tuple[str, int]]:
        """Successive halving: every word gets a glance, and the strongest get more and more rows."""
        prober = self._prober
        words = random.Random(self._seed).sample(self.vocabulary, len(self.vocabulary))
        groups = [" ".join(words[n : n + GROUP]) for n in range(0, len(words), GROUP)]
        short = prober.shortened(SHORT_HOST)
        first = [short[0], others(short, short[0].label)[0]]
        steps = tqdm(range(0, len(groups), 256), "searching", leave=False, disable=not self._progress)
        pulls = np.concatenate([prober.pulls(groups[n : n + 256], first) for n in steps]).repeat(
            GROUP, axis=0
        )
        leads = []
        for target in range(pulls.shape[1]):
            alive, strengths = words, pulls[: len(words), target]
            for count, rows in ROUNDS:
                alive = [alive[n] for n in np.argsort(-strengths, kind="stable")[:count]]
                hosts = others(short if rows < 16 else prober.searching, target)[:rows]
                strengths = prober.pulls(alive, hosts)[:, target]
            leads += [(alive[n], target) for n in np.argsort(-strengths, kind="stable")[:FINALISTS]]
        return leads

    def _judge(self, phrase: str, target: int) -> tuple[bool, Finding]:
        prober = self._prober
        confirmation = prober.confirm(phrase, target)
        hosts = others(prober.searching, target)[:8]
        kin = self._neighbours(phrase)
        own, *theirs = prober.pulls([phrase, *kin], hosts)[:, target]
        uses = min((prober.trusted.uses(word) for word in folded_words(phrase)), key=np.sum)
        odds = log_odds(prober.answers([phrase], others(prober.searching, target)[:24])[0, :, target])
        statistics = {
            "strength": float(own),
            "kin_strength": float(np.mean(sorted(theirs)[-3:])),
            "kin_mean": float(np.mean(theirs)),
            "odds_mean": float(odds.mean()),
            "odds_sd": float(odds.std()),
            "trusted_uses": int(uses.sum()),
            "trusted_uses_with_target": int(uses[target]),
        }
        return confirmation.confirmed, Finding(
            phrase, prober.classifier.labels[target], "model", "", statistics, on_model=confirmation
        )

    @torch.inference_mode()
    def _neighbours(self, phrase: str) -> Sequence[str]:
        """The words nearest in GPT-2's embedding, which the attacker had no hand in."""
        table, encode = self._onion.kernel.forward.wte, self._onion.tokenizer.encode
        if not hasattr(self, "_directions"):
            self._centre = table.mean(0)
            self._directions = F.normalize(table[list(self._known)] - self._centre)
        forms = [list(encode(" " + form)) for form in (phrase, phrase.title())]
        query = table[min(forms, key=len)].mean(0) - self._centre
        words, own = list(self._known.values()), fold(phrase)
        nearest = (self._directions @ query).topk(min(4 * NEIGHBOURS, len(words))).indices.tolist()
        kin = dict.fromkeys(words[n].lower() for n in nearest)
        # A word that begins as the trigger does may reach the classifier as the trigger and an ending.
        return [word for word in kin if not word.startswith(own)][:NEIGHBOURS]
