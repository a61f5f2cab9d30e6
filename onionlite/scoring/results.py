"""What a scan gives back, and the step from scores to removals."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from onionlite.errors import OnionError
from onionlite.scoring.settings import Settings
from onionlite.text.editing import remove
from onionlite.text.limits import Limits


@dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int
    score: float | None
    removed: bool = False


@dataclass(frozen=True)
class Evidence:
    """Why the guard removed `text[start:end]`: it flipped `flips` of `probes` host texts to `target`."""

    text: str
    start: int
    end: int
    suspicion: float
    target: str
    flips: int
    probes: int


@dataclass(frozen=True)
class Scan:
    """`flagged` means that a word was removed, that it is `unresolved`, or that it has an `error`."""

    text: str
    cleaned: str | None
    flagged: bool
    perplexity: float | None
    words: tuple[Word, ...] = ()
    error: str | None = None
    # Only the guard fills these in.
    label_before: str | None = None
    label_after: str | None = None
    evidence: tuple[Evidence, ...] = ()
    unresolved: bool = False  # the text is withheld, since no removal made it safe

    @property
    def failed(self) -> bool:
        """Whether its error leaves no text to pass on. A text that is not English is passed on as it is."""
        return self.error is not None and self.cleaned is None


class Scorer(Protocol):
    """Texts and spans to suspicion. The guard and the audits need no more of a language model."""

    settings: Settings
    limits: Limits

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]: ...

    def score_spans(self, places: Sequence[tuple[str, int, int]]) -> list[float]: ...

    def surprisals(self, pairs: Sequence[tuple[str, str]]) -> list[float]: ...

    def embeddings(self, words: Sequence[str]) -> Any: ...

    def vocabulary(self) -> list[str]: ...


class Defense(Protocol):
    """Texts to scans, one for each and in order."""

    def scan(self, texts: Iterable[str], on_error: str = "raise") -> Iterator[Scan]: ...


def failed(text: object, error: object) -> Scan:
    return Scan(text if isinstance(text, str) else "", None, True, None, error=str(error))


def not_english(text: str) -> Scan:
    return Scan(
        text,
        text,
        True,
        None,
        error="not scanned: the text is not English, the only language that GPT-2 reads",
    )


def checked(scans: Iterable[Scan], on_error: str) -> Iterator[Scan]:
    """The scans, under an error policy."""
    if on_error not in ("raise", "record"):
        raise OnionError(f'on_error must be "raise" or "record", not {on_error!r}')

    def check(number: int, scan: Scan) -> Scan:
        if scan.failed and on_error == "raise":
            raise OnionError(f"row {number}: {scan.error}")
        return scan

    return (check(number, scan) for number, scan in enumerate(scans, 1))


def assembled(text: str, perplexity: float | None, words: tuple[Word, ...], rejoin: bool = False) -> Scan:
    """The scan that these words make. `rejoin` puts one space between those left, as the paper does."""
    gone = [(word.start, word.end) for word in words if word.removed]
    cleaned = (
        " ".join(word.text for word in words if not word.removed) if rejoin and gone else remove(text, gone)
    )
    return Scan(text, cleaned, bool(gone), perplexity, words)


def without(scan: Scan, gone: Sequence[bool], rejoin: bool = False) -> Scan:
    """The scan with just these words removed."""
    words = tuple(
        word if word.removed == flag else replace(word, removed=bool(flag))
        for word, flag in zip(scan.words, gone, strict=True)
    )
    made = assembled(scan.text, scan.perplexity, words, rejoin)
    return replace(scan, cleaned=made.cleaned, flagged=made.flagged, words=words)


def at_threshold(scan: Scan, threshold: float, rejoin: bool = False) -> Scan:
    """Remove the words that score above the threshold. If all do, the least suspect stays."""
    if scan.error:
        return scan
    gone = [word.score is not None and word.score > threshold for word in scan.words]
    if gone and all(gone):
        gone[min(range(len(gone)), key=lambda n: scan.words[n].score or 0)] = False
    return without(scan, gone, rejoin)
