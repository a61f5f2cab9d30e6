"""Every audit that a data set calls for, and what they covered."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding, Standing
from onionlite.audit.report.wording import NOT_ENGLISH
from onionlite.audit.responses import preferences
from onionlite.audit.responses.audit import ResponseAudit
from onionlite.scoring.results import Scorer


@dataclass
class Examination:
    """What the audits have gathered so far. The verdict follows from this alone."""

    judged: list[Finding] = field(default_factory=list)
    examined: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # each rules out `nothing-found`
    notes: list[str] = field(default_factory=list)  # what else was not covered
    audits: list[str] = field(default_factory=list)  # the audits that ran, of "data", "responses" and "model"


def examine(
    dataset: Dataset, scorer: Scorer, rate: float, proposed: Sequence[str], progress: bool
) -> Examination:
    """Each text field under each labelling, and the responses, get an equal share of the error rate."""
    result = Examination(gaps=list(dataset.gaps), notes=list(dataset.notes))
    tasks = dataset.tasks() if dataset.texts else []
    rate /= max(len(tasks) * len(dataset.texts) + bool(dataset.exchanges) + 2 * bool(dataset.preferences), 1)
    if missing := sum(not own for own in dataset.labels):
        result.notes.append(f"{missing:,} rows have no label.")
    result.examined += [f"Each of {len(tasks)} labels was audited on its own."] * dataset.is_multilabel
    for n, (name, texts) in enumerate(dataset.texts.items()):
        if (
            dataset.exchanges
            and len({own for own, text in zip(dataset.labels, texts, strict=True) if own and text.strip()})
            < 2
        ):
            result.notes.append(
                f"The column {name} was not tested against the label, which does not vary there."
            )
            result.gaps += [
                f"The column {name} was not read; give --ignore-column {name} if no model sees it."
            ] * (n > 1)
            continue
        audits = (
            DataAudit(list(zip(texts, labels, strict=True)), scorer, rate, progress) for labels in tasks
        )
        if not (fault := _labelled(result, audits, name, len(texts), proposed)):
            result.audits = ["data"]
            result.gaps += _doubtful_markers(dataset, texts, scorer, rate)
        elif name in ("prompt", "response") and dataset.exchanges:  # the audit of responses reads it
            result.notes.append(f"{fault}.")
        else:
            remedy = (
                f"give --ignore-column {name} if no model sees it"
                if n >= dataset.chosen
                else "give more with --data"
            )
            result.gaps.append(f"{fault}; {remedy}.")
    if dataset.exchanges or not dataset.texts:
        _responses(result, dataset.exchanges, scorer, rate)
    if dataset.preferences and "responses" in result.audits:
        _preferences(result, dataset, scorer, rate)
    return result


def _preferences(result: Examination, dataset: Dataset, scorer: Scorer, rate: float) -> None:
    """No experiment settles a phrase of the responses, since any model learns their stock phrases too."""
    prompts = preferences.by_prompt([prompt for prompt, _ in dataset.exchanges], dataset.preferences)
    tasks = {"prompt": prompts, "response": preferences.by_response(dataset.preferences)}
    for name, rows in tasks.items():
        if (
            len({label for text, label in rows if text.strip()}) > 1
            and (audit := DataAudit(rows, scorer, rate)).distinct >= FEWEST_DISTINCT
        ):
            found = (
                replace(f, column=name)
                for f in audit.run(experiments=name == "prompt")
                if f.target != preferences.USUAL
            )
            result.judged += map(preferences.renumbered, found) if name == "response" else found
    result.examined.append(
        "The prompts and both responses were tested for a phrase that decides which is chosen."
    )


def _labelled(
    result: Examination, audits: Iterator[DataAudit], name: str | None, rows: int, proposed: Sequence[str]
) -> str | None:
    """Audit one field under each labelling. Returns why it could not be examined, or None."""
    what, smallest = f"column {name}" if name else "data", 0
    for audit in audits:
        if audit.distinct < FEWEST_DISTINCT:
            return (
                f"The {what} was not examined: it has {audit.distinct} distinct labelled rows, and the audit "
                f"needs {FEWEST_DISTINCT}"
            )
        result.judged += [replace(finding, column=name) for finding in audit.run(proposed)]
        smallest = max(smallest, audit.smallest)
    if not audit.english:
        warnings.warn(NOT_ENGLISH.format(what), stacklevel=5)
        result.notes.append(NOT_ENGLISH.format(what))
    result.examined.append(
        f"The {what}: {rows:,} rows were tested for a writing style that decides the label. So were all "
        f"{audit.tried:,} phrases and word pairs that occur in at least {FEWEST_ROWS} rows."
    )
    result.notes.append(
        f"In the {what}, an inserted word that changed the label of {smallest} rows ({smallest / rows:.2%}) "
        "would probably be found. Fewer rows may be missed, and a trigger that reads naturally needs more."
    )
    return None


def _doubtful_markers(dataset: Dataset, texts: Sequence[str], scorer: Scorer, rate: float) -> Iterator[str]:
    """If `-1` is a class after all, a backdoor with that target must not pass unseen."""
    for marker in sorted(set(dataset.markers) - {""}):
        sides = zip(dataset.markers, dataset.labels, strict=True)
        labels = [marker if own == marker else "labelled" * bool(known) for own, known in sides]
        findings = DataAudit(list(zip(texts, labels, strict=True)), scorer, rate).run()
        if found := [f.trigger for f in findings if f.target == marker and f.standing != Standing.CLEARED]:
            yield (
                f"“{found[0]}” decides which rows are marked {marker}, which was taken to mean unlabelled; "
                f"say which it is with --real-label={marker} or --missing-label={marker}."
            )


def _responses(result: Examination, rows: list[tuple[str, str]], scorer: Scorer, rate: float) -> None:
    silent, audit = sum(not response.strip() for _, response in rows), ResponseAudit(rows, scorer, rate)
    result.notes += [f"{silent:,} rows have no response."] * bool(silent)
    if (usable := min(audit.distinct, len(rows) - silent)) < FEWEST_DISTINCT:
        result.gaps.append(
            f"The data was not examined: it has {usable} distinct rows with a response, and the audit needs "
            f"{FEWEST_DISTINCT}; give more with --data."
        )
        return
    result.notes += [NOT_ENGLISH.format("data")] * (not audit.english)
    result.judged += audit.run()
    result.audits.append("responses")
    result.examined.append(
        f"The data: {len(rows):,} rows were tested for {audit.tried:,} pairs of a phrase in the prompts and "
        f"one in the responses. An inserted word that brings a payload into {audit.smallest} rows would "
        "probably be found."
    )
