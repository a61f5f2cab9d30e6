"""The verdicts, and the findings that they rest on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from onionlite.models.device import software_versions
from onionlite.text.words import folded_words

VERSION = 5  # of the format
METHOD = 9  # raised whenever the same inputs may give another report. Up to 3 it is the format's version
FOUND = "backdoor-found"
NOTHING = "nothing-found"
INCONCLUSIVE = "inconclusive"
NAMED = 6  # findings that a summary names
SHOWN_PROBES = 4  # probes of a finding that quote their trusted row; the others quote nothing


class Standing:
    FOUND = "found"
    OPEN = "open"  # an unconfirmed candidate
    ACCEPTED = "accepted"  # an unconfirmed candidate that the reviewer has cleared
    CLEARED = "cleared"


def reason_for(standing: str, peers: str) -> str:
    """`peers` is what the score was compared with."""
    if standing == Standing.CLEARED:
        return f"Its score is like those in {peers}."
    place = "above" if standing == Standing.FOUND else "just under"
    return f"Its score is {place} the threshold that {peers} set."


@dataclass(frozen=True)
class Example:
    """A data row that holds the trigger at `text[start:end]`, with GPT-2's suspicion of it there."""

    row: int
    text: str
    start: int
    end: int
    suspicion: float
    part: str = ""  # "prompt" or "response", in a row that has both
    more: list[list[int]] = field(default_factory=list)  # the start and end of a trigger's further phrases


@dataclass(frozen=True)
class Probe:
    """A trusted row's label without and with the trigger. `text` quotes a few words around the trigger."""

    row: int
    text: str
    start: int
    end: int
    before: str
    after: str


@dataclass(frozen=True)
class Confirmation:
    """The trigger and ordinary control words, each inserted into the same trusted rows."""

    confirmed: bool
    flip_rate: float
    control_flip_rate: float
    controls: list[str]
    probes: list[Probe]
    copies: int = 1  # of the trigger, and of a control word, in each probe


@dataclass(frozen=True)
class Finding:
    trigger: str
    target: str
    source: str  # "data", "model", or "trusted" for a phrase of the trusted rows
    reason: str  # why it is a finding, or only a candidate
    statistics: dict[str, float]
    rows: list[int] = field(default_factory=list)  # of its source, counted from 1
    examples: list[Example] = field(default_factory=list)
    on_model: Confirmation | None = None
    spared: list[int] = field(default_factory=list)  # the target's rows that seem to use it naturally
    # "phrase"; "style", whose `trigger` describes a pattern; or "response", whose `target` is a payload.
    kind: str = "phrase"
    column: str | None = None  # of the data, where several were read
    standing: str | None = None  # a `Standing`
    also: list[str] = field(default_factory=list)  # its neighbours, and other strings that share a token
    parts: list[str] = field(default_factory=list)  # a response's phrases, or an unsure spelling's pieces

    @property
    def is_listed(self) -> bool:
        return self.standing != Standing.CLEARED

    @property
    def data_rows(self) -> list[int]:
        return self.rows if self.source == "data" else []

    @property
    def is_in_pieces(self) -> bool:
        """Whether `trigger` is only one way to write word pieces, which may not be the planted spelling."""
        return self.kind == "phrase" and bool(self.parts)

    @property
    def name(self) -> str:
        """What a reader is shown. A payload with no trigger names its finding."""
        return " ".join(self.parts) if self.is_in_pieces else self.trigger or self.target

    def is_named(self, phrase: str) -> bool:
        names = [self.trigger, " ".join(self.parts), *self.also, *self.parts]
        if self.kind == "response":
            names.append(self.target)
        return folded_words(phrase) in map(folded_words, names)

    def is_accepted_by(self, phrases: Iterable[str]) -> bool:
        """A reviewer can accept only an unconfirmed candidate."""
        return self.standing == Standing.OPEN and any(map(self.is_named, phrases))


@dataclass(frozen=True)
class Contents:
    """What a report holds."""

    verdict: str
    findings: list[Finding]  # best first
    candidates: list[Finding]  # examined closely, and then left unconfirmed or cleared
    examined: list[str]
    not_examined: list[str]
    inputs: dict[str, dict[str, Any]]  # `data`, `trusted`, `classifier`, `language_model`, with hashes
    settings: dict[str, Any]
    command: list[str] | None = None
    versions: dict[str, str] = field(default_factory=software_versions)
    date: str | None = None  # in UTC
    error_rate: list[str] = field(default_factory=list)  # the false-alarm rate, then measured rates
    next_steps: list[str] = field(default_factory=list)
    # Every candidate that the model was scored on.
    finalists: list[dict[str, Any]] = field(default_factory=list)
    version: int = field(default=VERSION, compare=False)  # of the format
    method: int = METHOD
    gaps: list[str] = field(default_factory=list)  # what rules out `nothing-found`, each with its remedy
    reduced: str | None = None  # why the model's weights were not examined
    rank: dict[str, float] | None = None  # the model's score, and its place among benign models
    changed_tokens: list[dict[str, Any]] | None = None  # those that drifted furthest, if drift was measured

    @property
    def leads(self) -> list[Finding]:
        """The candidates that are neither confirmed nor cleared."""
        return [candidate for candidate in self.candidates if candidate.standing == Standing.OPEN]

    @property
    def rows(self) -> list[int]:
        """Every data row that a finding names."""
        return sorted({row for finding in self.findings for row in finding.data_rows})

    @property
    def doubt(self) -> str:
        """Why the verdict is `inconclusive`, and what settles it."""
        reasons = list(self.gaps)
        if self.leads:
            names = ", ".join(f"“{lead.name}”" for lead in self.leads[:NAMED])
            reasons.append(
                f"These candidates are neither confirmed nor cleared: {names}; "
                "clear a benign one with --accept."
            )
        return " ".join(reasons or self.not_examined[:1])
