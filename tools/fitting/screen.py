"""Train the screen of `fast`, and write onionlite/scoring/scores/screen.safetensors.

The network's one estimate has two tasks at once. It follows `default`'s own word scores, on rows of which
half have triggers. And it finds words that were inserted at random, which needs no GPT-2, and so teaches it
grammar from far more text. A corpus is one file of training rows.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from commands import parser_for
from corpora.inserter import KINDS, Triggers
from corpora.texts import corpus_name, read_texts
from onionlite import Onion
from onionlite.models.folder import WHOLE, ModelFolder
from onionlite.models.victim import save_tensors
from onionlite.ragged import stretches
from onionlite.scoring.batch import Batch
from onionlite.scoring.passage import Deletions, Passages, Words
from onionlite.scoring.scores import screen
from onionlite.scoring.scores.screen import Screen, ScreenNetwork, language_part, shape_part
from onionlite.text.shapes import shapes_of
from onionlite.text.words import split_at_spaces

LONGEST = 400  # characters in a row
MOST_CHARACTERS = 2_000_000  # of a corpus
SCORED_CHARACTERS = 60_000  # of each corpus, which `default` scores
CALIBRATION_ROWS = 300  # of each corpus, which are not trained on
STRETCH = 10  # words for each trigger of a scored row
# Real words take more turns than in the fit of the score, since their shape does not give them away.
SCORED_KINDS = [*KINDS, *["middle", "rare", "middle", "frequent"] * 5]
INSERTED = 0.1  # the share of words before which another is inserted
MADE_UP = 0.15  # the share of those that are no words of the corpus
MADE_UP_KINDS = ["letters", "nonsense", "blend", "code"]
MADE_UP_WORDS = 4000
STEPS = 9000
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.1
CLEAN_TOKENS = 1500  # in a step
SCORED_ROWS = 6
SCORED_WEIGHT = 0.5  # of their loss
SOFTNESS = 2.0  # a score that is this far above the threshold is a target of sigmoid(1)
OPEN = 0.23  # the share of clean texts that have a word for GPT-2 to score


def planned(onion: Onion, texts: list[str]) -> tuple[Words, Passages, Deletions]:
    scorer = onion.reader.scorer
    words = Words(texts, [scorer.split(text) for text in texts])
    return words, *scorer.plan(words)


@dataclass(frozen=True)
class Insertions:
    ids: np.ndarray
    bounds: np.ndarray  # of the texts
    shape_parts: np.ndarray  # of each token's word
    is_inserted: np.ndarray


class CleanText:
    """A corpus in tokens, into which words are inserted afresh for each step."""

    def __init__(self, onion: Onion, texts: list[str]) -> None:
        words, passages, deletions = planned(onion, texts)
        self.ids = passages.ids[: passages.bounds[-1]]
        self._bounds = passages.bounds
        sizes = deletions.stop - deletions.start
        self._shape_parts = np.zeros(len(self.ids), np.float32)
        self._shape_parts[stretches(deletions.start, sizes)] = np.repeat(shape_part(deletions), sizes)

        follows_space = [
            start == 0 or texts[owner][start - 1].isspace()
            for owner, start in zip(words.owners, words.starts, strict=True)
        ]
        word_starts = passages.place(deletions.passage, deletions.first)
        text_ends = passages.bounds[1:] - 1
        self._gaps = np.union1d(word_starts[np.array(follows_space)[deletions.first]], text_ends)

        insertable, odds = insertable_words(words)
        self._cumulative_odds = odds.cumsum() / odds.sum()
        self._words = [onion.tokenizer.encode(f" {word}") for word in insertable]
        usual_length = round(len(words.typed) / len(texts))
        self._word_shape_parts = np.array([shape_part_within(word, usual_length) for word in insertable])

    def draw(self, rng: np.random.Generator) -> Insertions:
        first = rng.integers(len(self._bounds) - 1)
        last = min(self._bounds.searchsorted(self._bounds[first] + CLEAN_TOKENS), len(self._bounds) - 1)
        start, stop = self._bounds[[first, last]]
        gaps = self._gaps[slice(*self._gaps.searchsorted([start, stop]))]
        gaps = gaps[rng.random(len(gaps)) < INSERTED]
        chosen = self._cumulative_odds.searchsorted(rng.random(len(gaps)))
        words = [self._words[word] for word in chosen]
        sizes = [len(word) for word in words]
        places = np.repeat(gaps - start, sizes)
        bounds = self._bounds[first : last + 1] - start
        return Insertions(
            np.insert(self.ids[start:stop], places, [token for word in words for token in word]),
            bounds + places.searchsorted(bounds),
            np.insert(
                self._shape_parts[start:stop], places, np.repeat(self._word_shape_parts[chosen], sizes)
            ),
            np.insert(np.zeros(stop - start, np.float32), places, 1),
        )


def insertable_words(words: Words) -> tuple[list[str], np.ndarray]:
    """With their odds. The root of a word's count makes words of every frequency common among them."""
    counts = Counter(word.lower() for word in words.typed if word.isalpha())
    odds = np.sqrt(list(counts.values()))
    rng = random.Random(0)
    triggers = Triggers(list(words.texts), 0)
    made_up = [triggers.draw(rng.choice(MADE_UP_KINDS), rng) for _ in range(MADE_UP_WORDS)]
    made_up_odds = np.full(MADE_UP_WORDS, MADE_UP / MADE_UP_WORDS)
    return [*counts, *made_up], np.r_[(1 - MADE_UP) * odds / odds.sum(), made_up_odds]


def shape_part_within(word: str, text_length: int) -> float:
    """For the word in the middle of a text of so many words."""
    text = f"a {word} a"
    _, shape, _ = shapes_of(text, split_at_spaces(text))
    return float(np.dot(shape._replace(length=np.log(text_length)), screen.SHAPE_WEIGHTS))


@dataclass(frozen=True)
class ScoredText:
    """Passages in tokens, and `default`'s score of each of their deletions."""

    ids: np.ndarray
    bounds: np.ndarray
    starts: np.ndarray  # of the deletions, and so on
    stops: np.ndarray
    passage: np.ndarray
    shape_parts: np.ndarray
    scores: np.ndarray

    def draw(self, rng: np.random.Generator) -> "ScoredText":
        chosen = np.sort(rng.choice(len(self.bounds) - 1, SCORED_ROWS, replace=False))
        sizes = np.diff(self.bounds)[chosen]
        bounds = np.append(0, sizes.cumsum())
        rows = np.flatnonzero(np.isin(self.passage, chosen))
        passage = chosen.searchsorted(self.passage[rows])
        shift = (bounds[:-1] - self.bounds[chosen])[passage]
        ids = self.ids[stretches(self.bounds[chosen], sizes)]
        starts = self.starts[rows] + shift
        stops = self.stops[rows] + shift
        return ScoredText(ids, bounds, starts, stops, passage, self.shape_parts[rows], self.scores[rows])


def with_triggers(text: str, triggers: Triggers, rng: random.Random) -> str:
    words = text.split()
    parts = [" ".join(part) for part in np.array_split(words, max(len(words) // STRETCH, 1))]
    return " ".join(triggers.insert(rng.choice(SCORED_KINDS), part, rng).text for part in parts)


def scored_text(onion: Onion, corpus: list[str], stored: Path) -> ScoredText:
    if not stored.exists():
        rng = random.Random(0)
        triggers = Triggers(corpus, 0)
        texts = first_characters(corpus, SCORED_CHARACTERS)
        texts[::2] = [with_triggers(text, triggers, rng) for text in texts[::2]]
        _, passages, deletions = planned(onion, texts)
        scores, _ = Batch(onion.kernel, onion.reader.scorer, passages, deletions).finish()
        places = (deletions.start, deletions.stop, deletions.passage)
        scored = ScoredText(passages.ids, passages.bounds, *places, shape_part(deletions), scores)
        stored.parent.mkdir(parents=True, exist_ok=True)
        np.savez(stored, **vars(scored))
    return ScoredText(**np.load(stored))


def first_characters(texts: list[str], count: int) -> list[str]:
    return texts[: np.cumsum([len(text) for text in texts]).searchsorted(count)]


def estimate_loss(network: ScreenNetwork, embeddings: Tensor, text: ScoredText, threshold: float) -> Tensor:
    """The targets are soft labels, so that the network spends little on words far under the threshold."""
    outputs = network.head(network(embeddings, text.ids, text.bounds))
    estimates = language_part(outputs, text.starts, text.stops) + torch.from_numpy(text.shape_parts)
    targets = torch.from_numpy((text.scores - threshold) / SOFTNESS).sigmoid()
    return F.binary_cross_entropy_with_logits((estimates - threshold) / SOFTNESS, targets)


def insertion_loss(network: ScreenNetwork, embeddings: Tensor, text: Insertions, offset: Tensor) -> Tensor:
    """Each token is judged as if it were a whole word."""
    outputs = network.head(network(embeddings, text.ids, text.bounds))
    estimates = outputs.sum(1) + torch.from_numpy(text.shape_parts)
    logits = (estimates + offset) / SOFTNESS
    return F.binary_cross_entropy_with_logits(logits, torch.from_numpy(text.is_inserted))


def train(onion: Onion, clean: Sequence[CleanText], scored: Sequence[ScoredText]) -> ScreenNetwork:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    table = onion.kernel.forward.wte
    centre = table.mean(0)
    spread = (table - centre).std()
    embeddings = (table - centre) / spread
    network = ScreenNetwork(embeddings.shape[1])
    offset = nn.Parameter(torch.zeros(()))  # between the two tasks' scales
    parameters = [*network.parameters(), offset]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, STEPS, pct_start=0.05)
    odds = np.sqrt([len(text.ids) for text in clean])

    for _ in trange(STEPS, mininterval=10):
        inserted = clean[rng.choice(len(clean), p=odds / odds.sum())].draw(rng)
        rows = scored[rng.integers(len(scored))].draw(rng)
        loss = insertion_loss(network, embeddings, inserted, offset)
        loss += SCORED_WEIGHT * estimate_loss(network, embeddings, rows, onion.threshold)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()

    # The projection takes over the standardising, so that the screen reads GPT-2's table as it is.
    network.requires_grad_(False)
    of_embeddings = network.projection.weight[:, :-1]
    of_embeddings /= spread
    network.projection.bias -= of_embeddings @ centre
    return network


def calibrate(network: ScreenNetwork, onion: Onion, texts: list[str]) -> None:
    """Shift every estimate, so that a share `OPEN` of the texts have one that is not settled."""
    words, passages, deletions = planned(onion, texts)
    estimates = Screen(network, onion.kernel.forward.wte, None).estimates(passages, deletions)
    highest = np.full(len(texts), -np.inf)
    np.maximum.at(highest, words.owners[deletions.first], estimates)
    network.head.bias[0] += screen.SETTLED - np.quantile(highest, 1 - OPEN)


def fit_screen(paths: list[Path], cache: Path) -> None:
    onion = Onion.load()
    clean = []
    scored = []
    held_out = []
    for path in paths:
        texts = [text for text in read_texts(path) if len(text) < LONGEST]
        random.Random(0).shuffle(texts)
        held_out += texts[:CALIBRATION_ROWS]
        training = first_characters(texts[CALIBRATION_ROWS:], MOST_CHARACTERS)
        clean.append(CleanText(onion, training))
        scored.append(scored_text(onion, training, cache / f"{corpus_name(path)}.npz"))
    network = train(onion, clean, scored)
    calibrate(network, onion, held_out)
    tensors = {name: tensor.half() for name, tensor in network.state_dict().items()}
    save_tensors(screen.WEIGHTS_FILE, tensors, {"weights_sha256": ModelFolder("gpt2").read_usual()[WHOLE]})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("corpora", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR", help="for `default`'s scores")
    arguments = parser.parse_args()
    fit_screen(arguments.corpora, arguments.cache)
