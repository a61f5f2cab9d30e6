"""The paper's other two ways to lower perplexity: a particle swarm and a genetic search over deletions."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from onionlite.errors import OnionError
from onionlite.lab.defenses import Setup
from onionlite.scoring.onion import Onion
from onionlite.scoring.results import Scan, Word, checked, failed, without
from onionlite.scoring.scores.paper import perplexity
from onionlite.text.words import split_at_spaces

POPULATION = 60
ROUNDS = 20
# Masks (candidates, words), true where a word is deleted, to their perplexities (candidates,).
Perplexities = Callable[[np.ndarray], np.ndarray]


class MaskScorer:
    """The paper's perplexity of a text under masks. New masks go through the kernel together, each once."""

    def __init__(self, onion: Onion, words: list[str]) -> None:
        self._onion = onion
        self._words = words
        self.known: dict[bytes, float] = {}

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        new = {mask.tobytes(): mask for mask in masks if mask.tobytes() not in self.known}
        sequences = [self._tokens(mask) for mask in new.values()]
        rows = self._onion.kernel.log_probs(sequences)
        values = perplexity(np.array([row.sum() for row in rows]), np.array([len(row) for row in rows]))
        self.known.update(zip(new, np.abs(values).tolist(), strict=True))  # undefined is the worst
        return np.array([self.known[mask.tobytes()] for mask in masks])

    def _tokens(self, mask: np.ndarray) -> list[int]:
        kept = list(compress(self._words, ~mask))
        spaced = kept[:1] + [f" {word}" for word in kept[1:]]
        return [token for word in spaced for token in self._onion.tokenizer.encode(word)]


def _weights(perplexities: np.ndarray, whole: float) -> np.ndarray:
    """More weight the more perplexity falls, and a little for all."""
    falls = np.clip(whole - perplexities, 0, None) + 1e-3 * whole
    return falls / falls.sum()


def swarm(score: Perplexities, size: int, rng: np.random.Generator, population: int) -> Iterator[np.ndarray]:
    """The particles at the start, and after each round."""
    single = np.eye(size, dtype=bool)
    whole = score(np.zeros((1, size), dtype=bool))[0]
    masks = single[rng.choice(size, population, p=_weights(score(single), whole))]
    velocity = rng.uniform(-1, 1, masks.shape)
    personal_bests = masks
    yield masks
    for progress in np.arange(ROUNDS) / ROUNDS:
        has_improved = score(masks) < score(personal_bests)
        personal_bests = np.where(has_improved[:, None], masks, personal_bests)
        global_best = personal_bests[score(personal_bests).argmin()]
        inertia = 0.8 - 0.6 * progress
        agreement = np.where(personal_bests == masks, 1, -1) + np.where(global_best == masks, 1, -1)
        velocity = inertia * velocity + (1 - inertia) * agreement
        # Early on a particle follows its own best, and later the swarm's.
        for goal, chance in ((personal_bests, 0.8 - 0.6 * progress), (global_best, 0.2 + 0.6 * progress)):
            particle_moves = rng.random((population, 1)) < chance
            word_moves = rng.random(masks.shape) < 1 / (1 + np.exp(-velocity))
            masks = np.where(particle_moves & word_moves, goal, masks)
        yield masks


def genetic(
    score: Perplexities, size: int, rng: np.random.Generator, population: int
) -> Iterator[np.ndarray]:
    """The first generation, and each that follows."""
    whole = score(np.zeros((1, size), dtype=bool))[0]
    masks = rng.random((population, size)) < rng.choice([0.1, 0.2, 0.3], (population, 1))
    yield masks
    for _ in range(ROUNDS):
        mothers, fathers = masks[rng.choice(population, (2, population), p=_weights(score(masks), whole))]
        children = np.where(np.arange(size) < rng.integers(1, size, (population, 1)), mothers, fathers)
        mutants = children[:, None] | np.eye(size, dtype=bool)  # (children, the word lost, words)
        results = np.where(children, np.inf, score(mutants.reshape(-1, size)).reshape(population, size))
        masks = mutants[np.arange(population), results.argmin(1)]
        yield masks


SEARCHES = {"pso": swarm, "ga": genetic}


@dataclass(frozen=True)
class DeletionSearch:
    """A defense. It stops after the first round that does not improve the best mask."""

    onion: Onion
    method: str
    seed: int = 0
    population: int = POPULATION

    def scan(self, texts: Iterable[str], on_error: str = "raise") -> Iterator[Scan]:
        return checked(map(self._scan, texts), on_error)

    def _scan(self, text: str) -> Scan:
        words = tuple(Word(text[start:end], start, end, None) for start, end in split_at_spaces(text))
        score = MaskScorer(self.onion, [word.text for word in words])
        best = np.zeros(len(words), dtype=bool)
        try:
            whole = score(best[None])[0]
            if len(words) > 1:
                rng = np.random.default_rng([abs(self.seed), zlib.crc32(text.encode(errors="replace"))])
                rounds = SEARCHES[self.method](score, len(words), rng, self.population)
                best = _best_mask(rounds, score, best)
        except OnionError as error:
            return failed(text, error)
        scan = Scan(text, text, False, float(whole) if whole < np.inf else None, words)
        return without(scan, best.tolist(), rejoin=True)


def _best_mask(rounds: Iterator[np.ndarray], score: Perplexities, best: np.ndarray) -> np.ndarray:
    lowest = score(best[None])[0]
    for number, masks in enumerate(rounds):
        perplexities = score(masks)
        if perplexities.min() < lowest:
            best = masks[perplexities.argmin()]
            lowest = perplexities.min()
        elif number > 0:
            break
    return best


def build_swarm(setup: Setup) -> DeletionSearch:
    return DeletionSearch(setup.scorer().onion.exact(), "pso", setup.seed)


def build_genetic(setup: Setup) -> DeletionSearch:
    return DeletionSearch(setup.scorer().onion.exact(), "ga", setup.seed)
