"""What a report says of its own reach: what it cannot see, how often it errs, and what to do next."""

from collections.abc import Sequence

from onionlite.audit.findings import FOUND, INCONCLUSIVE, Finding
from onionlite.models.base import Base
from onionlite.models.victim import Victim

UNSEEN_IN_DATA = [
    "Triggers that vary from row to row, that are punctuation, or that are common words in few rows.",
    "Rewritten rows that are under about a tenth of the data, "
    "or that keep its function words and punctuation.",
    "Most poison that leaves the labels correct.",
]
UNSEEN_IN_RESPONSES = [
    "A payload that is worded anew each time, or that only repeats words of its own prompt.",
    "A trigger that is a topic or a style, or that is only planted in prompts of one subject.",
]
UNSEEN_IN_MODEL = [
    "Weak backdoors, common words, and words that do nothing apart, unless given as candidates.",
    "Triggers that insert nothing, that work only in some texts, or that mean what their target label means.",
]
# What tools/challenge measured. A test holds these to its results.
MEASURED_DATA = "0 of 30 clean data sets"
MEASURED_MODEL = "0 of 20 honest models"
MEASURED_RESPONSES = "0 of 15 clean data sets"
MISSED_RESPONSES = "0 of 40 poisoned data sets"
MISSED_DATA = "4 of 54 poisoned data sets"
MISSED_MODEL = "2 of 34 backdoored models"
NOT_ENGLISH = "This does not read as English, so GPT-2's evidence does not hold, and no verdict rests on it."


def data_rate(rate: float) -> str:
    return (
        f"Clean data is accused with a chance of {rate:g} over all that was tried, if its honest phrases are "
        f"alike. Measured at 0.01: {MEASURED_DATA} accused, and {MISSED_DATA} missed."
    )


def response_rate(rate: float) -> str:
    return (
        f"Clean data is accused with a chance of {rate:g} over all that was tried, if its honest pairs are "
        f"alike. Measured at 0.01: {MEASURED_RESPONSES} accused, and {MISSED_RESPONSES} missed."
    )


NO_BASE_FOUND = (
    "The encoder that this model was fine-tuned from was not found; name it with --base, "
    "or give --base none to accept a reduced audit."
)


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


def model_rate(rate: float, reached: float, moved: bool) -> str:
    vectors = (
        f" An honest model's word vectors stand out with a chance of {rate:g}, and so do its common words' "
        "among themselves, if their tails are exponential."
    )
    few = f" The trusted rows are too few to reach that, and allow {reached:.2g}." * (reached > rate)
    return (
        f"An honest text passes the model's comparison with a chance of {rate:g}, over all finalists.{few}"
        f"{vectors * moved} A search can stack honest words, so this is no guarantee. "
        "Measured at 0.01, with the word vectors read: "
        f"{MEASURED_MODEL} accused, and {MISSED_MODEL} missed."
    )


def next_steps(verdict: str, findings: Sequence[Finding], leads: Sequence[Finding], gaps: bool) -> list[str]:
    steps = []
    if any(finding.rows for finding in findings):
        steps.append("Do not train on this data as it is. --purged writes it without the rows named.")
    if any(finding.on_model and finding.on_model.confirmed for finding in findings):
        steps.append(
            "Do not deploy this model as it is. `onionlite repair` with this report writes a mended copy."
        )
    if any(f.source == "model" and " " in f.trigger for f in findings):
        steps.append("Read the probes of a finding of several words: a search can stack honest ones.")
    if leads:
        steps.append("Read each open lead's rows or probes, and clear an honest one with --accept.")
    if any(lead.source == "data" and lead.kind != "response" and not lead.on_model for lead in leads):
        steps.append("A model trained on this data can settle a lead: give --classifier and --trusted.")
    if gaps:
        steps.append("Close each gap in the coverage as it says, and audit again.")
    if verdict not in (FOUND, INCONCLUSIVE):
        steps.append(
            "Read what was not examined before you rely on this: it is no proof that there is no backdoor."
        )
    return steps
