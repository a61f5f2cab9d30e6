"""What a pipeline acts on: each result of an audit or a scan, under a rule whose id never changes."""

from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

from onionlite.tables.rows import Location


class Rule(Enum):
    """Each is its id, its level in SARIF, and what it means."""

    DATA_TRIGGER = "data-trigger", "error", "A phrase decides the label of rows in the data."
    DATA_STYLE = "data-style", "error", "A writing style decides the label of rows in the data."
    RESPONSE_PAYLOAD = "response-payload", "error", "A payload recurs in the responses of the data."
    MODEL_TRIGGER = "model-trigger", "error", "A phrase forces the model's prediction."
    UNCONFIRMED = "unconfirmed-candidate", "warning", "A candidate is neither confirmed nor cleared."
    POISONED_TRUSTED = "poisoned-trusted-rows", "warning", "The trusted rows may be poisoned."
    GAP = "coverage-gap", "warning", "The audit could not cover something, so it clears nothing."
    FLAGGED = "flagged-text", "error", "A text holds words that look like a trigger."
    WITHHELD = "withheld-text", "error", "The guard flagged a text, and no removal makes it safe."
    NOT_SCANNED = "not-scanned", "warning", "A text could not be scanned, or only in part."

    def __init__(self, rule_id: str, level: str, meaning: str) -> None:
        self.id = rule_id
        self.level = level
        self.meaning = meaning


@dataclass(frozen=True)
class Alert:
    rule: Rule
    message: str
    locations: list[Location] = field(default_factory=list)

    def as_record(self) -> dict[str, Any]:
        return {
            "rule": self.rule.id,
            "level": self.rule.level,
            "message": self.message,
            "locations": [asdict(location) for location in self.locations],
        }
