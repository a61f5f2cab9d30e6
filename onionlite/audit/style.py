"""Poison that inserts nothing: the rows whose skeleton, of function words and punctuation, decides
their label.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from onionlite import stats
from onionlite.audit.counts import END, Corpus
from onionlite.audit.rest import Rest
from onionlite.text.english import FUNCTION_WORDS
from onionlite.text.words import is_mark

KEPT = 250  # function words and marks, at the most; all other words are one blank
FOLDS, MOST_ROWS, MOST_WORDS, FEATURES = 3, 20_000, 60, 1 << 17
SUSPECT = 0.4  # the share of the rows, the surest by their skeleton, that may be named
STILL = 0.75  # the share of its expected contrary labels under which a stretch of rows is taken in
SHARES = (
    0.02,
    0.04,
    0.08,
    0.12,
    0.16,
    0.24,
)  # of the rows, the surest by their skeleton, that are tried as a group


@dataclass(frozen=True)
class Style:
    target: int
    holders: np.ndarray  # the rows whose skeleton is surest of the label
    contrary: float  # how many of them their content gives another label
    left: int  # and how many have another
    overrides: float  # a lower bound on the share of the first that the skeleton has turned
    ranked: np.ndarray  # the label's rows that are taken to have the pattern, the surest first


class Skeletons:
    """Each row's n-grams of function words, and a logistic regression on them that has not seen that row."""

    def __init__(self, corpus: Corpus, rest: Rest) -> None:
        self._corpus, self._rest = corpus, rest
        frequent = np.argsort(-corpus.holding, kind="stable")[: 20 * KEPT].tolist()
        names = corpus.names
        kept = [n for n in frequent if n != END and (names[n] in FUNCTION_WORDS or is_mark(names[n]))]
        self._kept = np.array(kept[:KEPT], int)
        codes = np.ones(len(corpus.ids), np.int64)
        codes[END], codes[self._kept] = 0, np.arange(2, len(self._kept) + 2)
        self._codes, self._base = np.r_[0, codes[corpus.words], 0].astype(np.int16), KEPT + 2
        rows = np.random.default_rng(0).permutation(len(corpus.labels))
        self._chances = np.zeros((len(rows), len(corpus.prior)), np.float32)
        for fold in range(FOLDS):
            weights = self._fit(np.delete(rows, np.s_[fold::FOLDS])[:MOST_ROWS])
            for part in np.array_split(rows[fold::FOLDS], 1 + len(rows) // MOST_ROWS):
                self._chances[part] = self._logits(weights, *self._bags(part)).softmax(1).numpy()

    def styles(self, rate: float) -> list[Style]:
        """For each label, the group with the highest bound. The bounds hold together but for a chance
        of `rate`.
        """
        labels, found = self._corpus.labels, []
        for target, chances in enumerate(self._chances.T):
            order, tried = np.argsort(-chances, kind="stable")[: int(SUSPECT * len(labels))], []
            other = labels[order] != target
            if other[: int(SHARES[0] * len(labels)) + 1].mean() > 0.5:
                continue
            # Rewriting leaves content words of its own, so the model of content learns from none of these
            # rows.
            expected = 1 - self._rest.chances(order, self._kept, together=True)[:, target]
            for size in (int(share * len(labels)) for share in SHARES):
                contrary, left = float(expected[:size].sum()), int(other[:size].sum())
                most = stats.poisson_limit(left, rate / (len(SHARES) * len(self._corpus.prior)))
                tried.append((1 - most / max(contrary, 1e-9), order[:size], contrary, left))
            bound, holders, contrary, left = max(tried, key=lambda group: group[0])
            # Poison goes on below the surest rows, down to where the lack of contrary labels is greatest.
            end = max(len(holders), 1 + int((STILL * expected - other).cumsum().argmax()))
            found.append(
                Style(target, holders, contrary, left, bound, order[:end][labels[order[:end]] == target])
            )
        return found

    def _grams(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The skeleton's runs of one to three words, as numbers, and each one's place among the rows."""
        starts, stops = self._corpus.starts[rows], self._corpus.starts[rows + 1]
        sizes = np.minimum(stops - starts, MOST_WORDS)
        owners = np.repeat(np.arange(len(rows)), sizes)
        places = np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes))[owners]  # from the END before
        one, two, three = (self._codes[places + n].astype(np.int64) + 1 for n in range(3))
        base = self._base + 1
        three = np.where(two > 1, three, 1)  # not into the next row
        return np.stack([one, one * base + two, (one * base + two) * base + three], 1), owners

    def _bags(self, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        grams, owners = self._grams(rows)
        pairs = np.unique(owners[:, None] * FEATURES + grams % (FEATURES - 1))
        return torch.from_numpy(pairs % FEATURES), torch.from_numpy(
            np.searchsorted(pairs // FEATURES, np.arange(len(rows)))
        )

    def _logits(self, weights: torch.Tensor, features: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return (
            F.embedding_bag(features, weights, offsets, mode="sum")
            + torch.tensor(self._corpus.prior).log().float()
        )

    @torch.enable_grad()
    def _fit(self, rows: np.ndarray) -> torch.Tensor:
        features, offsets = self._bags(rows)
        seen, features = features.unique(return_inverse=True)
        weights = torch.zeros(len(seen), len(self._corpus.prior), requires_grad=True)
        labels = torch.from_numpy(self._corpus.labels[rows])
        optimizer = torch.optim.LBFGS([weights], max_iter=25, history_size=5, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimizer.zero_grad()
            value = F.cross_entropy(self._logits(weights, features, offsets), labels, reduction="sum")
            (value := value + 2 * weights.square().sum()).backward()
            return value

        optimizer.step(loss)
        return torch.zeros(FEATURES, weights.shape[1]).index_copy(0, seen, weights.detach())

    def pattern(self, holders: np.ndarray) -> str:
        """The runs that are most common in these rows for how common they are in all."""
        everyone = np.arange(len(self._corpus.labels))
        shares = []
        for rows in (holders[:MOST_ROWS], everyone[:: 1 + len(everyone) // MOST_ROWS]):
            grams, owners = self._grams(rows)
            kinds, counts = np.unique(
                np.unique(grams[:, 1:] * len(rows) + owners[:, None]) // len(rows), return_counts=True
            )
            shares.append(dict(zip(kinds.tolist(), (counts / len(rows)).tolist(), strict=True)))
        own, usual = shares
        names = ["", "|", "_", *(self._corpus.names[word] for word in self._kept)]
        best = sorted(own, key=lambda gram: -own[gram] * np.log(own[gram] / usual.get(gram, own[gram])))[:4]
        base = self._base + 1
        runs = (" ".join(names[gram // base**n % base] for n in (2, 1, 0)).strip() for gram in best)
        return "rows with runs such as " + ", ".join(f"“{run}”" for run in runs)
