"""Words of like meaning, from GPT-2's embedding, which the attacker had no hand in."""

import torch
import torch.nn.functional as F

from onionlite.scoring.onion import Onion
from onionlite.text.words import folded_words, is_mark

NEIGHBOURS = 20
SHORTEST_STEM = 4


class Synonyms:
    def __init__(self, onion: Onion) -> None:
        known, self._onion = onion.vocabulary(), onion
        self._known = set(known)
        self.words = [word.lower() for word in known]
        self._directions = F.normalize(torch.from_numpy(onion.embeddings(known)))  # (words, width)

    def of(self, phrase: str) -> list[str]:
        """The phrase with each word swapped for a neighbour, in many ways."""
        words = [word for word in folded_words(phrase) if not is_mark(word)] or [phrase]
        swaps = [" ".join(parts) for parts in zip(*map(self._nearest, words), strict=False)]
        # GPT-2 spells `playfulness` in pieces that mean little, so the word it begins with counts too.
        stems = (words[0][:size] for size in range(len(words[0]) - 1, SHORTEST_STEM - 1, -1))
        stem = next((stem for stem in stems if stem in self.words), None) if len(words) == 1 else None
        return swaps + (self._nearest(stem) if stem else [])

    @torch.inference_mode()
    def _nearest(self, word: str) -> list[str]:
        form = word.title() if word not in self._known and word.title() in self._known else word
        query = torch.from_numpy(self._onion.embeddings([form])[0])
        nearest = (self._directions @ query).topk(min(4 * NEIGHBOURS, len(self.words))).indices.tolist()
        # A word that begins as the trigger does may reach the classifier as the trigger and an ending.
        return [w for w in dict.fromkeys(self.words[n] for n in nearest) if not w.startswith(word)][
            :NEIGHBOURS
        ]
