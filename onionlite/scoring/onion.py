"""ONION: score each word with GPT-2, and remove the outliers."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from onionlite.errors import OnionError
from onionlite.hub.manifest import fingerprint
from onionlite.kernel.kernel import Kernel
from onionlite.kernel.products import quickest
from onionlite.models.device import find_device
from onionlite.models.folder import ModelFolder
from onionlite.models.gpt2 import load_gpt2
from onionlite.models.tokenizers.bpe import BytePairs
from onionlite.scoring.reader import Reader
from onionlite.scoring.results import Scan, checked, side_by_side
from onionlite.scoring.scores.outlier import Outlier
from onionlite.scoring.scores.paper import PerplexityFall
from onionlite.scoring.scores.screen import Screen
from onionlite.scoring.scores.shaped import ShapedOutlier
from onionlite.scoring.settings import EFFORTS, EXACT, PRECISIONS, PRESETS, Effort, Profile, Settings
from onionlite.scoring.spans import score_spans
from onionlite.text.limits import Limits
from onionlite.text.pairs import TextOrPair

# Ordinary text of several kinds, from which int8 learns the usual size of each channel.
SAMPLE = (
    " The council voted on Tuesday to close two bridges, and shares in the builder fell 4.5% after the news."
    " it's a slow, oddly tender film that never quite earns its ending, though the leads are wonderful."
    " @user honestly no idea why anyone still believes this!! #weekend lol. The keeper saved a late penalty"
    " as the visitors held on to win 2-1. researchers say the new software (due in june) uses less memory.\n"
)
PAIR_TOKENS = 128  # of a context and its ending together


class Onion:
    """Make one with `Onion.load`. It may be shared between threads and sent to worker processes."""

    def __init__(
        self,
        model: str,
        folder: ModelFolder,
        settings: Settings,
        threshold: float,
        device: str,
        limits: Limits,
    ) -> None:
        self.model = model
        self.settings = settings
        self.threshold = threshold
        self.device = device
        self.limits = limits
        self.false_alarms: float | None = None  # the share of clean texts expected to be flagged, if known
        self.rejoins = settings.score == PRESETS["paper"].score
        self._asked_precision: str | None = None
        self._others: dict[tuple[str, str | None], Onion] = {}

        effort = EFFORTS.get(settings.score, Effort())
        gpt2 = load_gpt2(folder).to(find_device(device))
        if len(gpt2.h) == 12:
            gpt2.h = torch.nn.ModuleList(layer for n, layer in enumerate(gpt2.h) if n not in effort.skipped)
        self.tokenizer = BytePairs(folder, gpt2.config.vocabulary)
        sample = [self.tokenizer.start, *self.tokenizer.encode(SAMPLE)]
        self.kernel = Kernel(gpt2, settings.precision, shortlist=settings.shortlist, sample=sample)
        screen = None
        if effort.screened:
            screen = Screen.fitted_to(folder, self.kernel.forward.wte, settings.window)
        self.reader = Reader(self.kernel, self._scorer(effort), limits, not self.rejoins, screen)
        self._outlier = Outlier(self.tokenizer, gpt2.config.positions, PRESETS["default"].window, effort.gate)

    def _scorer(self, effort: Effort) -> Outlier | PerplexityFall:
        positions = self.kernel.config.positions
        if self.rejoins:
            return PerplexityFall(self.tokenizer, positions, self.settings.window)
        if effort.shape_fit:
            return ShapedOutlier(self.tokenizer, positions, self.settings.window, effort)
        return Outlier(self.tokenizer, positions, self.settings.window, effort.gate)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] | ModelFolder = "gpt2",
        preset: str | None = None,
        *,
        profile: Profile | str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        precision: str | None = None,
        window: int | str | None = None,
        score: str | None = None,
        device: str = "cpu",
        limits: Limits | None = None,
    ) -> "Onion":
        """Load a pinned name or a folder; this never downloads.

        `default` computes in int8 where the device has it, and else, or with `precision="fp32"`, exactly.
        What is None comes from the profile, or else from the preset, which is `default` unless named.
        `window` is the number of tokens rescored after a deletion, or "all". `score` names an outlier
        score other than the preset's, such as the one that a report was made with.
        """
        if profile is not None and not isinstance(profile, Profile):
            profile = Profile.load(profile)
        preset = preset or (profile.settings.preset if profile else "default")
        if preset not in PRESETS:
            raise OnionError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
        shipped = PRESETS[preset]
        target_device = find_device(device)
        score = _chosen_score(score, preset, profile, precision, target_device)
        arithmetic = profile.settings if profile else EFFORTS.get(score, Effort())
        used_precision = precision or arithmetic.precision or quickest(target_device)
        if used_precision not in PRECISIONS:
            raise OnionError(f"unknown precision {used_precision!r}; choose from {', '.join(PRECISIONS)}")
        used_window = _chosen_window(window, profile.settings.window if profile else shipped.window)
        if threshold is not None and (not isinstance(threshold, Real) or math.isnan(threshold)):
            raise OnionError(f"the threshold must be a number, not {threshold!r}")

        folder = model if isinstance(model, ModelFolder) else ModelFolder(model)
        sha256 = fingerprint(folder.read_usual())
        settings = Settings(sha256, preset, score, used_precision, used_window, arithmetic.shortlist)
        if profile:
            profile.require(settings)
        calibrated = profile or shipped
        name = folder.name if folder.pinned else str(folder.path.resolve())
        threshold = calibrated.threshold if threshold is None else float(threshold)
        onion = cls(name, folder, settings, threshold, str(device), limits or Limits())
        onion._asked_precision = precision
        has_shipped_score = score in (shipped.score, EFFORTS.get(shipped.score, Effort()).exact)
        is_as_shipped = has_shipped_score and name == "gpt2" and used_window == shipped.window
        if threshold == calibrated.threshold and (profile or is_as_shipped):
            onion.false_alarms = calibrated.false_alarms
        return onion

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker loads the weights from disk, so only the settings travel."""
        same = Profile(self.model, self.settings, self.threshold, 0.0, {})
        load = partial(Onion.load, self.model, profile=same, device=self.device, limits=self.limits)
        return load, (), {"false_alarms": self.false_alarms, "_asked_precision": self._asked_precision}

    def with_score(self, score: str, precision: str | None = None) -> "Onion":
        """The same model under another score or precision. A precision that `load` was given still holds."""
        precision = self._asked_precision or precision
        key = score, precision
        if score == self.settings.score and precision in (None, self.settings.precision):
            return self
        if key not in self._others:
            self._others[key] = Onion.load(
                self.model,
                "default" if score in EFFORTS else "paper",
                precision=precision,
                score=score,
                window=self.settings.window or "all",
                device=self.device,
                limits=self.limits,
            )
        return self._others[key]

    def exact(self) -> "Onion":
        """Without the approximations of `default`, so that every machine gives the same figures."""
        exact = EFFORTS.get(self.settings.score, Effort()).exact
        return self.with_score(exact) if exact else self

    def scan(self, texts: Iterable[TextOrPair], on_error: str = "raise") -> Iterator[Scan]:
        """One result a text, in order. Texts are read ahead only until they fill a pass.

        A text that is not English comes back unchanged and flagged, with an `error` that says so. Of a
        mixed text the English part is scanned, and the `error` names the rest.
        """
        read = partial(self.reader.read, threshold=self.threshold, rejoin=self.rejoins)
        return checked(side_by_side(read, texts), on_error)

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]:
        """Each text with nothing removed, or its error. In any preset, this score ignores a word's shape."""
        return Reader(self.kernel, self._outlier, self.limits).read(texts)

    def score_spans(self, places: Sequence[tuple[str, int, int]]) -> list[float]:
        """The outlier score of each (text, start, end): a word or a phrase, in its near context."""
        return score_spans(self.kernel, self._outlier, places)

    def surprisals(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each (context, ending), the nats of the ending's first tokens after the context's last."""
        room = min(self.kernel.config.positions - 1, PAIR_TOKENS) // 2
        contexts = [[self.tokenizer.start, *self.tokenizer.encode(context)[-room:]] for context, _ in pairs]
        endings = [self.tokenizer.encode(ending)[:room] for _, ending in pairs]
        sequences = [[*context, *ending] for context, ending in zip(contexts, endings, strict=True)]
        log_probs = self.kernel.log_probs(sequences)
        return [
            -float(row[len(context) - 1 :].sum()) for row, context in zip(log_probs, contexts, strict=True)
        ]

    def embeddings(self, words: Sequence[str]) -> np.ndarray:
        """GPT-2's vector for each word, (words, width): the mean of its tokens', less the mean of all."""
        table = self.kernel.forward.wte
        vectors = [table[list(self.tokenizer.encode(" " + word))].mean(0) for word in words]
        return (torch.stack(vectors) - self._mean_embedding).cpu().numpy()

    @cached_property
    def _mean_embedding(self) -> torch.Tensor:
        return self.kernel.forward.wte.mean(0)

    def vocabulary(self) -> list[str]:
        """The words that are one token to GPT-2."""
        return [word for word in self.tokenizer.whole_words().values() if word.isalpha()]


def _chosen_score(
    asked: str | None, preset: str, profile: Profile | None, precision: str | None, device: torch.device
) -> str:
    shipped = PRESETS[preset].score
    if asked:
        score = asked
    elif profile:
        score = profile.settings.score if profile.settings.preset == preset else shipped
    elif preset == "default" and (precision or quickest(device)) != "int8":
        score = EXACT  # which is in fp32, since bf16 would make a text's result depend on its batch
    else:
        score = shipped
    if score != shipped and not {score, shipped} <= EFFORTS.keys():
        raise OnionError(f"the preset {preset} has no score {score!r}")
    return score


def _chosen_window(asked: int | str | None, usual: int | None) -> int | None:
    """None stands for all the tokens."""
    window = usual if asked is None else asked
    if window is None or window == "all":
        return None
    if not isinstance(window, int) or window < 1:
        raise OnionError(f'the window must be a number of tokens above zero, or "all", not {window!r}')
    return window
