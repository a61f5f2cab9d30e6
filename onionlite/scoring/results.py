"""What a scan gives back, and the step from scores to removals."""

import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any, Protocol

from onionlite.errors import OnionError
from onionlite.scoring.settings import Settings
from onionlite.text.editing import remove
from onionlite.text.language import Languages
from onionlite.text.limits import Limits
from onionlite.text.pairs import TextOrPair, is_pair, packed, sides, unpacked

events = logging.getLogger("onionlite.events")

GUARD_FIELDS = ("label_before", "label_after", "evidence", "unresolved", "probabilities", "signal")
NOT_ENGLISH = "not scanned: the text is not English, the only language that GPT-2 reads"
PERHAPS_NOT_ENGLISH = "not scanned: a word stands out, but the text may be one that is not English"
PARTLY_ENGLISH = "scanned only in part: the characters from {start} to {end} are not English"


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
    """`flagged` means that a word was removed, that it is `unresolved`, or that it has an `error`.

    Of a pair, `text` and `cleaned` are pairs, and offsets count as if one character stood between its texts.
    """

    text: TextOrPair
    cleaned: TextOrPair | None
    flagged: bool
    perplexity: float | None
    words: tuple[Word, ...] = ()
    error: str | None = None
    # Only the guard fills these in.
    label_before: str | None = None
    label_after: str | None = None
    evidence: tuple[Evidence, ...] = ()
    unresolved: bool = False  # the text is withheld, since no removal made it safe
    probabilities: dict[str, float] | None = field(default=None, hash=False)  # by label, for `cleaned`
    signal: str | None = None  # that flagged the text

    @property
    def failed(self) -> bool:
        """Whether its error leaves no text to pass on. A text that is not English is passed on as it is."""
        return self.error is not None and self.cleaned is None


class Scorer(Protocol):
    """Texts and spans to suspicion. The guard, the audits and the repair need nothing more of GPT-2."""

    model: str  # its name or its folder, for a report
    device: str
    settings: Settings
    limits: Limits

    def exact(self) -> "Scorer":
        """The same, without any approximation that differs between machines."""

    def with_score(self, score: str, precision: str | None = None) -> "Scorer":
        """The same, as a stored calibration names it."""

    def score_words(self, texts: Iterable[str]) -> Iterator[Scan]:
        """Each text with its words' scores, which are above zero for a word that is out of place."""

    def score_spans(self, places: Sequence[tuple[str, int, int]]) -> list[float]:
        """That score for each (text, start, end)."""

    def surprisals(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        """For each (context, ending), how surprising the ending is after the context, in nats."""

    def embeddings(self, words: Sequence[str]) -> Any:
        """An array (words, width), in which words of similar meaning are close."""

    def vocabulary(self) -> list[str]:
        """The words that the model audit tries on a classifier that shows no vocabulary of its own."""


class Defense(Protocol):
    """Texts to scans, one for each and in order."""

    def scan(self, texts: Iterable[TextOrPair], on_error: str = "raise") -> Iterator[Scan]: ...


def failed(text: object, error: object) -> Scan:
    return Scan(text if isinstance(text, str) or is_pair(text) else "", None, True, None, error=str(error))


def not_english(text: str, reason: str = NOT_ENGLISH) -> Scan:
    return Scan(text, text, True, None, error=reason)


def within_english(scan: Scan, languages: Languages) -> Scan:
    """GPT-2 finds any foreign word out of place, so an edit stands only on evidence of English."""
    if (scan.flagged or languages.foreign) and not languages.is_english:
        return not_english(scan.text, NOT_ENGLISH if languages.foreign else PERHAPS_NOT_ENGLISH)
    if languages.foreign:
        start, end = languages.foreign[0]
        return replace(scan, flagged=True, error=PARTLY_ENGLISH.format(start=start, end=end))
    return scan


def as_record(number: int, scan: Scan) -> dict[str, Any]:
    """As JSON, with the guard's fields only if it filled them in."""
    record = {"row": number, **vars(scan), "words": [vars(word) for word in scan.words]}
    record["evidence"] = [vars(evidence) for evidence in scan.evidence]
    if scan.label_before is None:
        for name in GUARD_FIELDS:
            del record[name]
    return record


def _event_name(scan: Scan) -> str:
    if scan.error:
        return "error"
    return "withheld" if scan.unresolved else "flagged"


def _event(scan: Scan) -> dict[str, Any]:
    """An error may quote the text too. Only this logger's own level asks for those, and not the root's."""
    event = {
        "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        "event": _event_name(scan),
        "removed": [{"start": w.start, "end": w.end, "score": w.score} for w in scan.words if w.removed],
        "label_before": scan.label_before,
        "label_after": scan.label_after,
        "signal": scan.signal,
    }
    return event | ({"text": scan.text, "error": scan.error} if events.level == logging.DEBUG else {})


def checked(scans: Iterable[Scan], on_error: str) -> Iterator[Scan]:
    """The scans, under an error policy. Each flagged one is logged."""
    if on_error not in ("raise", "record"):
        raise OnionError(f'on_error must be "raise" or "record", not {on_error!r}')

    def check(number: int, scan: Scan) -> Scan:
        if scan.failed and on_error == "raise":
            raise OnionError(f"row {number}: {scan.error}")
        if scan.flagged and events.isEnabledFor(logging.INFO):
            events.info(json.dumps(_event(scan)))
        return scan

    return (check(number, scan) for number, scan in enumerate(scans, 1))


def side_by_side(
    read: Callable[[Iterable[str]], Iterable[Scan]], texts: Iterable[TextOrPair]
) -> Iterator[Scan]:
    """The two texts of a pair are read apart, and give one scan with the higher perplexity."""
    if isinstance(texts, str | bytes):
        raise OnionError("scan takes an iterable of texts; put a single text in a list")
    paired = deque[bool]()

    def singly() -> Iterator[str]:
        for text in texts:
            paired.append(is_pair(text))
            yield from text if paired[-1] else [text]

    scans = iter(read(singly()))
    for first in scans:
        yield _joined(first, next(scans)) if paired.popleft() else first


def _joined(first: Scan, second: Scan) -> Scan:
    pair = (first.text, second.text)
    for side in (first, second):
        if side.failed:
            return failed(pair, side.error)
    shift = len(first.text) + 1
    shifted = [replace(word, start=word.start + shift, end=word.end + shift) for word in second.words]
    return Scan(
        text=pair,
        cleaned=(first.cleaned, second.cleaned),
        flagged=first.flagged or second.flagged,
        perplexity=max(filter(None, [first.perplexity, second.perplexity]), default=None),
        words=(*first.words, *shifted),
        error=first.error or second.error,
    )


def assembled(
    text: TextOrPair, perplexity: float | None, words: tuple[Word, ...], rejoin: bool = False
) -> Scan:
    """The scan that these words make. `rejoin` puts one space between those left, as the paper does."""
    gone = [(word.start, word.end) for word in words if word.removed]
    if is_pair(text):
        cleaned = unpacked(remove(packed(text), gone))
    elif rejoin and gone:
        cleaned = " ".join(word.text for word in words if not word.removed)
    else:
        cleaned = remove(text, gone)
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
    cut = len(sides(scan.text)[0])
    for second in (False, True):  # of a pair
        own = [n for n, word in enumerate(scan.words) if (word.start > cut) == second]
        if own and all(gone[n] for n in own):
            gone[min(own, key=lambda n: scan.words[n].score or 0)] = False
    return without(scan, gone, rejoin)
