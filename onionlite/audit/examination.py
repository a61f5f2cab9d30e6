"""Every audit that a data set calls for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from onionlite.audit.coverage import Examination, require_power
from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding
from onionlite.audit.labelled import LabelledExamination
from onionlite.audit.report.wording import GIVE_TRUSTED, NOT_ENGLISH, STYLE_IN_PART
from onionlite.audit.responses import preferences
from onionlite.audit.responses.audit import ResponseAudit
from onionlite.audit.rewriting.audit import FEWEST_OF_A_LABEL, RewritingTest
from onionlite.audit.rewriting.features import StyleEncoder
from onionlite.hub.known import MINILM
from onionlite.scoring.results import Scorer
from onionlite.text.pairs import SEPARATOR


@dataclass(frozen=True)
class StyleReference:
    """What the test for rewritten rows compares the data with."""

    trusted: list[str]
    encoder: StyleEncoder | None  # there is none if MiniLM has not been fetched


def examine(
    dataset: Dataset,
    scorer: Scorer,
    rate: float,
    proposed: Sequence[str],
    progress: bool,
    reference: StyleReference | None,
) -> Examination:
    """Each text field under each labelling, and the responses, get an equal share of the error rate."""
    result = Examination(gaps=list(dataset.gaps), notes=list(dataset.notes))
    tasks = dataset.tasks() if dataset.texts else []
    test_count = len(tasks) * (len(dataset.texts) + len(dataset.short_fields))
    if dataset.exchanges:
        test_count += 1
    if dataset.preferences:
        test_count += 2  # of the prompts, and of the responses
    rate /= max(test_count, 1)
    if missing := sum(not own for own in dataset.labels):
        result.notes.append(f"{missing:,} rows have no label.")
    if dataset.is_multilabel:
        result.examined.append(f"Each of {len(tasks)} labels was audited on its own.")
    if dataset.texts:
        rewriting = _rewriting_test(result, dataset, reference)
        LabelledExamination(result, dataset, tasks, scorer, rate, proposed, progress, rewriting).run()
        if rewriting:
            _note_labels_searched(result, rewriting)
    if dataset.exchanges or not dataset.texts:
        _responses(result, dataset.exchanges, scorer, rate)
    if dataset.preferences and "responses" in result.audits:
        _preferences(result, dataset, scorer, rate)
    return result


def _rewriting_test(
    result: Examination, dataset: Dataset, reference: StyleReference | None
) -> RewritingTest | None:
    """Where the test cannot be made, a note says why."""
    if reference is None:
        result.notes.append(STYLE_IN_PART.format("no trusted texts were given", GIVE_TRUSTED))
        return None
    if reference.encoder is None:
        result.notes.append(STYLE_IN_PART.format("MiniLM is not here", f"Run `onionlite fetch {MINILM}`."))
        return None
    texts = [text.replace(SEPARATOR, " ") for text in dataset.inputs()]
    trusted = [text.replace(SEPARATOR, " ") for text in reference.trusted if text.strip()]
    test = RewritingTest(texts, trusted, reference.encoder)
    if obstacle := test.obstacle():
        result.notes.append(STYLE_IN_PART.format(obstacle, GIVE_TRUSTED))
        return None
    return test


def _note_labels_searched(result: Examination, test: RewritingTest) -> None:
    if test.searched:
        result.examined.append(
            f"Labels of {FEWEST_OF_A_LABEL} rows or more were searched for a style that the trusted texts "
            "lack."
        )
    if test.too_small:
        cause = f"{test.too_small} of the labels have too few rows to compare with the trusted texts"
        remedy = f"That takes {FEWEST_OF_A_LABEL} different rows of a label, and as many of the others."
        result.notes.append(STYLE_IN_PART.format(cause, remedy))


def _preferences(result: Examination, dataset: Dataset, scorer: Scorer, rate: float) -> None:
    """People reward a format even in a worse response, so no phrase of the responses is accused."""
    prompts = preferences.by_prompt([prompt for prompt, _ in dataset.exchanges], dataset.preferences)
    responses = preferences.by_response(dataset.preferences)
    for finding in _deciding_phrases(prompts, scorer, rate, may_accuse=True):
        if finding.target != preferences.USUAL:
            result.judged.append(replace(finding, column="prompt"))
    for finding in _deciding_phrases(responses, scorer, rate, may_accuse=False):
        result.judged.append(replace(preferences.renumbered(finding), column="response"))
    result.examined.append(
        "The prompts and both responses were tested for a phrase that decides which is chosen."
    )


def _deciding_phrases(
    rows: list[tuple[str, str]], scorer: Scorer, rate: float, may_accuse: bool
) -> list[Finding]:
    if len({label for text, label in rows if text.strip()}) < 2:
        return []
    audit = DataAudit(rows, scorer, rate, may_accuse=may_accuse)
    return audit.phrases() if audit.distinct >= FEWEST_DISTINCT else []


def _responses(result: Examination, rows: list[tuple[str, str]], scorer: Scorer, rate: float) -> None:
    audit = ResponseAudit(rows, scorer, rate)
    unanswered = sum(not response.strip() for _, response in rows)
    if unanswered:
        result.notes.append(f"{unanswered:,} rows have no response.")
    usable = min(audit.distinct, len(rows) - unanswered)
    if usable < FEWEST_DISTINCT:
        result.gaps.append(
            f"The data was not examined: it has {usable} distinct rows with a response, and the audit needs "
            f"{FEWEST_DISTINCT}; give more with --data."
        )
        return
    if not audit.english:
        result.notes.append(NOT_ENGLISH.format("data"))
    result.judged += audit.run()
    result.audits.append("responses")
    require_power(result, "data", audit.smallest, usable, "give more rows with --data")
    result.examined.append(
        f"The data: {len(rows):,} rows were tested for a payload, among {audit.tried:,} phrases that recur "
        f"in the responses. A trigger and its payload must share {audit.smallest} rows to be found."
    )
