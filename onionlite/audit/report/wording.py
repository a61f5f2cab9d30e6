"""What a report says of its own reach: what it cannot see, how often it errs, and what to do next."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from onionlite import stats
from onionlite.audit.findings import NOTHING, Finding
from onionlite.audit.model.audit import ModelAudit
from onionlite.audit.model.candidates.search import Search
from onionlite.audit.model.threshold import Peers
from onionlite.models.victim import Victim
from onionlite.probing.classifier import Classifier
from onionlite.probing.trusted import Trusted

# For each audit: what it is given, and the backdoors that it cannot see.
SUBJECTS = {"data": "labelled data sets", "responses": "sets of prompts and responses", "model": "models"}
SUBJECTS["reduced model"] = "small models whose weights were not examined"
PEERS = {
    Peers.SMALL: "BiLSTMs and fine-tunes of bert-tiny",
    Peers.FINE_TUNES: "full fine-tunes of MiniLM",
    Peers.ADAPTERS: "LoRA adapters of MiniLM",
    Peers.REDUCED: "BiLSTMs and fine-tunes of bert-tiny",
}
BLIND_SPOTS = {
    "data": "The data audit misses these: punctuation as a trigger; common words as a trigger in only a few "
    "rows; a writing style in under about 5% of the rows; and poisoned rows whose label is correct, unless "
    "the trigger is out of place.",
    "responses": "The audit of responses misses these: a payload that is reworded each time or that only "
    "repeats its prompt; and a payload in plain words that follows prompts of just one subject.",
    "model": "The model audit misses words that already suggest the target, as “excellent” suggests "
    "positive. It often misses a writing style, a sentence, and words that work only together, and it may "
    "miss common words and a weak backdoor. Name any phrase that you suspect with --candidate.",
    "reduced model": "The reduced audit finds only strong triggers of one word, and phrases that you name "
    "with --candidate.",
}
FEWEST_ROWS = 200  # no benign model in the table had fewer
# With fewer, the share of their words that may occur just once. Above it, more rows would bring new words.
MOST_SINGLETONS = 0.35
NOT_ENGLISH = "The {} does not read as English, so GPT-2's evidence was left out of the verdict."
STYLE_IN_PART = "A writing style was only partly looked for, since {}. {}"
GIVE_TRUSTED = "To test for one fully, give --trusted FILE with about 500 clean texts like the data's."
ABSENT = {"data": "No training set was given.", "classifier": "No classifier was given."}
NO_TEXTS = (
    "The model was not probed, since no texts were given. To settle the verdict, give --trusted FILE with "
    "about 500 clean texts like those that it will classify, some of each label; they need no labels. Or "
    "give its training set with --data FILE."
)
NOTHING_TRUSTED = (
    "Nothing independent of the supplier was trusted: the model's {} reference rows were drawn from the "
    "data. Poison that the audits missed in them can make its trigger look like a benign word, and a "
    "supplier can choose rows that do so. To rule that out, give clean texts of your own with --trusted."
)
AS_PEFT = (
    "The adapter was run as peft's PeftModel runs it. transformers' own adapter loader may give other "
    "answers, as it does for DoRA and for a saved head that modules_to_save omits, so deploy it with peft."
)


def _measured(audit: str) -> dict[str, int]:
    """tools/experiments writes this file from its results."""
    return dict(json.loads(Path(__file__).with_name("rates.json").read_bytes())[audit])


def searched(search: Search, victim: Victim | None) -> str:
    if not search.is_exhaustive:
        sources = "the tokens that drifted furthest, and the trusted rows' common words"
    elif victim:
        sources = "the tokens of its vocabulary, the trusted rows' common words, letter pairs and emoji"
    else:
        sources = "the words of GPT-2's vocabulary and of the trusted rows, letter pairs and emoji"
    return f"The model was probed with {search.tried:,} strings ({sources})."


def reduced(classifier: Classifier, has_base: bool) -> str:
    victim = classifier.victim
    if victim is None:
        cause = "the classifier is a function, and not a folder"
    elif has_base or not victim.pretrained:
        cause = "too few of them changed in training"
    elif classifier.origin.parts:
        cause = "the model under the adapter was not confirmed as a base to compare them with"
    else:
        cause = "there was no base model to compare them with"
    return (
        f"This was the reduced audit: the model's weights were not examined, since {cause}. "
        "It misses many backdoors that the full audit finds."
    )


def reduced_gap(classifier: Classifier, has_base: bool) -> str:
    """The reduced audit clears a model only for a user who has asked for it."""
    victim = classifier.victim
    if victim is None:
        remedy = "A function has no weights to examine; give the model's folder"
    elif has_base or not victim.pretrained:
        remedy = "This model's weights hardly differ from their start; name its true base with --base"
    elif under := classifier.origin.parts.get("adapter_base"):
        remedy = (
            f"The adapter runs over {under['path']}, which is no well-known encoder and could hold a "
            f"backdoor itself; if you trust it, confirm it with --base {under['path']}"
        )
    else:
        remedy = "The encoder that this model was fine-tuned from was not found; name it with --base"
    return f"{remedy}, or give --base none to accept a reduced audit."


def few_rows(trusted: Trusted) -> list[str]:
    """A gap where the trusted rows are too few to explain the words that a benign model has learned."""
    rows = len(trusted.texts)
    if rows >= FEWEST_ROWS or trusted.singleton_share <= MOST_SINGLETONS:
        return []
    return [
        f"With {rows} trusted rows, too few benign words can be told from triggers; give at least "
        f"{FEWEST_ROWS} with --trusted, and 500 if you can."
    ]


def _supported_rate(audits: Sequence[str]) -> str:
    accused = sum(_measured(audit)["false_alarms"] for audit in audits)
    benign = sum(_measured(audit)["benign"] for audit in audits)
    return (
        f"At the default of 1%, the audit accused {accused} of {benign} such sets that played no part in its "
        f"design, so the true rate is probably under {math.ceil(stats.rate(accused, benign).high)}%."
    )


def error_rates(audits: Sequence[str], rate: float, of_model: ModelAudit | None) -> list[str]:
    """The report's false-alarm figure, and then what was measured for each of its audits."""
    if not audits:
        return []
    stated = []
    of_data = [audit for audit in audits if audit in ("data", "responses")]
    if of_data:
        stated.append(
            f"The thresholds are set to accuse about {100 * rate:.2g}% of data sets that have no backdoor. "
            + _supported_rate(of_data)
        )
    if of_model:
        rank = of_model.rank
        stated.append(
            f"Of {rank.benign_models} benign models that were audited in the same way, {rank.as_high} scored "
            f"as high as this model. They are {PEERS[of_model.peers]}, of English tasks with 200 or 500 "
            f"trusted rows. The threshold is set to accuse about {100 * rank.false_alarms:.2g}% of such "
            "models."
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
    if any(finding.data_rows for finding in findings):
        steps.append(
            "Do not train on this data as it is, and audit any model that was trained on it. To write a copy "
            "without the poisoned rows, run `onionlite audit --data FILE --purged NEW_FILE -o NEW_REPORT`."
        )
    if any(finding.on_model and finding.on_model.confirmed for finding in findings):
        steps.append(
            "Do not deploy this model as it is. To write a repaired copy, run `onionlite repair "
            "--classifier MODEL --trusted FILE --unlabelled FILE --report THIS_REPORT -o NEW_FOLDER`."
        )
    if any(finding.source == "trusted" for finding in [*findings, *leads]):
        steps.append(
            "The trusted rows may be poisoned. Read those that are listed, and if they are poisoned, "
            "audit again with rows from another source."
        )
    if leads:
        steps.append(
            "Read the examples of each unconfirmed candidate, and clear a benign one with --accept PHRASE."
        )
    if any(lead.source == "data" and lead.kind != "response" and not lead.on_model for lead in leads):
        steps.append("To see whether a model that was trained on this data obeys it, add --classifier.")
    if gaps:
        steps.append("Audit again with the options that are named under “Not covered”.")
    if verdict == NOTHING:
        steps.append("Before you rely on this result, read what was not covered.")
    return steps
