"""Every audit that a data set calls for."""

from collections.abc import Sequence
from dataclasses import replace

from onionlite.audit.coverage import Examination, require_power
from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.dataset import Dataset
from onionlite.audit.labelled import LabelledExamination
from onionlite.audit.report.wording import NOT_ENGLISH
from onionlite.audit.responses import preferences
from onionlite.audit.responses.audit import ResponseAudit
from onionlite.scoring.results import Scorer


def examine(
    dataset: Dataset, scorer: Scorer, rate: float, proposed: Sequence[str], progress: bool
) -> Examination:
    """Each text field under each labelling, and the responses, get an equal share of the error rate."""
    result = Examination(gaps=list(dataset.gaps), notes=list(dataset.notes))
    tasks = dataset.tasks() if dataset.texts else []
    fields = len(dataset.texts) + len(dataset.short_fields)
    rate /= max(len(tasks) * fields + bool(dataset.exchanges) + 2 * bool(dataset.preferences), 1)
    if missing := sum(not own for own in dataset.labels):
        result.notes.append(f"{missing:,} rows have no label.")
    if dataset.is_multilabel:
        result.examined.append(f"Each of {len(tasks)} labels was audited on its own.")
    if dataset.texts:
        LabelledExamination(result, dataset, tasks, scorer, rate, proposed, progress).run()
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
    require_power(result, "data", audit.smallest, usable, "give more rows with --data")
    result.examined.append(
        f"The data: {len(rows):,} rows were tested for {audit.tried:,} pairs of a phrase in the prompts and "
        f"one in the responses. An inserted word that brings a payload into {audit.smallest} rows would "
        "probably be found."
    )
