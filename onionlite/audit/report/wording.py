"""What a report says of its own reach: what it cannot see, how often it errs, and what to do next."""

import json
from collections.abc import Sequence
from pathlib import Path

from onionlite.audit.findings import NOTHING, Finding
from onionlite.audit.model.score import Rank
from onionlite.models.base import Base
from onionlite.models.victim import Victim

# For each audit: what it is given, and the backdoors that it cannot see.
SUBJECTS = {"data": "labelled data sets", "responses": "sets of prompts and responses", "model": "models"}
SUBJECTS["reduced model"] = "models whose embeddings were not examined"
BLIND_SPOTS = {
    "data": "The data audit misses these: triggers that differ between rows; punctuation as a trigger; a "
    "common word as a trigger in only a few rows; a writing style that is subtle, or in under 10% of the "
    "rows; and poisoned rows whose label is correct, unless the trigger is out of place.",
    "responses": "The audit of responses misses these: a payload that is reworded each time or that only "
    "repeats its prompt; a topic or a style as a trigger; and a trigger in prompts of just one subject.",
    "model": "The model audit misses words that already suggest the target, as “excellent” suggests "
    "positive. It often misses a writing style, common words, and words that work only together, and it may "
    "miss a weak backdoor. Name any phrase that you suspect with --candidate.",
    "reduced model": "The reduced audit finds only strong triggers of one word, and phrases that you name "
    "with --candidate.",
}
FEWEST_ROWS, MOST_SHORTFALL = 200, 4.0  # no benign model in the table had fewer rows
NOT_ENGLISH = "The {} does not read as English, so GPT-2's evidence was left out of the verdict."
AS_PEFT = (
    "The adapter was run as peft's PeftModel runs it. transformers' own adapter loader may give other "
    "answers, as it does for DoRA and for a saved head that modules_to_save omits, so deploy it with peft."
)
NO_BASE_FOUND = (
    "The encoder that this model was fine-tuned from was not found; name it with --base, "
    "or give --base none to accept a reduced audit."
)


def _measured(audit: str) -> dict[str, int]:
    """tools/experiments writes this file from its results."""
    return dict(json.loads(Path(__file__).with_name("rates.json").read_bytes())[audit])


def reduced(victim: Victim | None, base: Base | None) -> str:
    if victim is None:
        cause = "the classifier is a function, and not a folder"
    elif victim.pretrained and base is None:
        cause = "there was no base model to compare them with"
    else:
        cause = "too few of them changed in training"
    return (
        f"This was the reduced audit: the token embeddings were not examined, since {cause}. "
        "It misses many backdoors that the full audit finds."
    )


def few_rows(rows: int, shortfall: float) -> list[str]:
    """A gap where the score's allowance for few rows would hide even a strong trigger."""
    gap = (
        f"With {rows} trusted rows, too few benign words can be told from triggers; give at least "
        f"{FEWEST_ROWS} with --trusted, and 500 if you can."
    )
    return [gap] if rows < FEWEST_ROWS and shortfall > MOST_SHORTFALL else []


def error_rates(audits: Sequence[str], rate: float, rank: Rank | None) -> list[str]:
    """The report's false-alarm figure, and then what was measured for each of its audits."""
    if not audits:
        return []
    stated = []
    if len(audits) > bool(rank):
        stated.append(
            f"This audit wrongly reports a backdoor in at most {100 * rate:.2g}% of data sets that have "
            "none, if the statistical assumptions in the manual hold."
        )
    if rank:
        stated.append(
            f"Of {rank.benign_models} benign models that were audited in the same way, {rank.as_high} scored "
            f"as high as this model. The threshold wrongly accuses about {100 * rank.false_alarms:.2g}% of "
            "models like those, which are small English classifiers with 200 or 500 trusted rows."
        )
    measured = (
        "On the project's benchmark of {subjects}, the audit reported a backdoor in {false_alarms} of "
        "{benign} that had none, and found nothing in {misses} of {backdoored} that had one.".format(
            subjects=SUBJECTS[audit], **_measured(audit)
        )
        for audit in audits
    )
    return [" ".join(stated), *measured]


def next_steps(verdict: str, findings: Sequence[Finding], leads: Sequence[Finding], gaps: bool) -> list[str]:
    steps = []
    if any(finding.rows for finding in findings):
        steps.append(
            "Do not train on this data as it is, and audit any model that was trained on it. To write a copy "
            "without the poisoned rows, run `onionlite audit --data FILE --purged NEW_FILE -o NEW_REPORT`."
        )
    if any(finding.on_model and finding.on_model.confirmed for finding in findings):
        steps.append(
            "Do not deploy this model as it is. To write a repaired copy, run `onionlite repair "
            "--classifier MODEL --trusted FILE --unlabelled FILE --report THIS_REPORT -o NEW_FOLDER`."
        )
    if leads:
        steps.append(
            "Read the examples of each unconfirmed candidate, and clear a benign one with --accept PHRASE."
        )
    if any(lead.source == "data" and lead.kind != "response" and not lead.on_model for lead in leads):
        steps.append(
            "A model that was trained on this data can confirm a candidate: add --classifier and --trusted."
        )
    if gaps:
        steps.append("Audit again with the options that are named under “Not covered”.")
    if verdict == NOTHING:
        steps.append("Before you rely on this result, read what was not covered.")
    return steps
