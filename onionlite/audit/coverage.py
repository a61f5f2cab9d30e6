"""What an audit has gathered, and the one rule by which it may say that it found nothing.

It may say so only of what it could have seen. Whatever it skipped, had to guess, or had too few rows for is
a gap, and each gap names the option that closes it.
"""

from dataclasses import dataclass, field
from typing import Any

from onionlite.audit.findings import Finding

VISIBLE_POISON = 0.1  # the share of poisoned rows that an audit must be able to detect


@dataclass
class Examination:
    """What the audits have gathered so far. The verdict follows from this alone."""

    judged: list[Finding] = field(default_factory=list)
    examined: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # each rules out `nothing-found`
    notes: list[str] = field(default_factory=list)  # what else was not covered
    audits: list[str] = field(default_factory=list)  # the audits that ran, of "data", "responses" and "model"
    reduced: str | None = None  # why the model's weights were not examined
    changed_tokens: list[dict[str, Any]] | None = None


def require_power(result: Examination, what: str, smallest: int, rows: int, remedy: str) -> None:
    """`smallest` is the fewest poisoned rows that the audit would probably have found."""
    if smallest > VISIBLE_POISON * rows:
        result.gaps.append(
            f"The audit could not have detected {VISIBLE_POISON:.0%} poison in the {what}: it would take "
            f"{smallest:,} poisoned rows of {rows:,}; {remedy}."
        )
