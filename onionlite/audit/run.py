"""An audit from its inputs to its report."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import Any

from onionlite.audit.counts import FEWEST_ROWS
from onionlite.audit.data import DataAudit, distinct_rows
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Finding
from onionlite.audit.model import ModelAudit
from onionlite.audit.probing import Prober
from onionlite.audit.report import Report
from onionlite.errors import OnionError
from onionlite.files.labels import label_index, labelled_rows
from onionlite.probing.classifier import Classifier, Predict, load_classifier
from onionlite.probing.trusted import Trusted
from onionlite.scoring.onion import Onion
from onionlite.text.words import folded_words

Rows = Iterable[Sequence[object]]
FEWEST_DATA_ROWS = 100

UNSEEN_IN_DATA = [
    f"Triggers in fewer than {FEWEST_ROWS} rows; one in fewer than about ten is easily missed.",
    "Triggers that insert nothing (a template, a style, swapped words), that vary, or that are punctuation.",
    "Insertions written to fit their rows, and poison that leaves the labels correct.",
]
UNSEEN_IN_MODEL = [
    "Triggers of several words, and words outside the searched vocabulary, unless given as candidates.",
    "Triggers that insert nothing, that work only in some texts, or that mean what their target label means.",
]


def audit_data(
    rows: Rows,
    onion: Onion,
    *,
    classifier: Predict | None = None,
    trusted: Rows | None = None,
    candidates: Iterable[str] = (),
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Audit (text, label) rows. A classifier, with trusted rows, is audited too and tried on the findings."""
    if (classifier is None) != (trusted is None):
        raise OnionError("to audit a model, give both the classifier and trusted rows")
    audit = _Audit(onion, candidates, seed, progress)
    audit.data(labelled_rows(rows))
    if classifier is not None and trusted is not None:
        audit.model(load_classifier(classifier), trusted)
    return audit.report()


def audit_model(
    classifier: Predict,
    trusted: Rows,
    onion: Onion,
    *,
    labels: Sequence[object] | None = None,
    candidates: Iterable[str] = (),
    seed: int = 0,
    progress: bool = False,
) -> Report:
    """Audit a classifier with no poisoned sample. `candidates` are words and phrases to try as well."""
    audit = _Audit(onion, candidates, seed, progress)
    audit.model(load_classifier(classifier, labels), trusted)
    return audit.report()


def rows_sha256(rows: Sequence[tuple[str, str]]) -> str:
    """Of the texts and labels, however the file spells its table."""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()


class _Audit:
    def __init__(self, onion: Onion, proposed: Iterable[str], seed: int, progress: bool) -> None:
        self.onion, self.seed, self.progress = onion, seed, progress
        self.proposed = [proposed] if isinstance(proposed, str) else list(proposed)
        if not all(map(folded_words, self.proposed)):
            raise OnionError("a candidate is empty")
        self.findings: list[Finding] = []
        self.candidates: list[Finding] = []
        self.examined: list[str] = []
        self.unseen: list[str] = []
        self.shortages: list[str] = []
        self.inputs: dict[str, dict[str, Any]] = {
            "language_model": {"path": onion.model, "sha256": onion.settings.model_sha256}
        }

    def data(self, rows: list[tuple[str, str]]) -> None:
        self.inputs["data"] = {"rows": len(rows), "rows_sha256": rows_sha256(rows)}
        if len(copies := distinct_rows(rows)) < FEWEST_DATA_ROWS:
            self.shortages.append(
                f"The data was not examined: it has {len(copies)} distinct rows, "
                f"and the counts need {FEWEST_DATA_ROWS}."
            )
            return
        audit = DataAudit(rows, copies, self.onion, self.progress)
        self.findings, self.candidates = audit.run(self.proposed)
        self.examined.append(
            f"All {len(rows):,} data rows, and the {audit.counted:,} words and short phrases that "
            f"{FEWEST_ROWS} or more of them hold. "
            f"GPT-2 read the {audit.read} whose labels were least expected."
        )
        self.unseen += UNSEEN_IN_DATA

    def model(self, classifier: Classifier, rows: Rows) -> None:
        trusted, calls = Trusted(rows, classifier, self.seed), classifier.calls
        self.inputs["trusted"] = {"rows": len(trusted.rows), "rows_sha256": rows_sha256(trusted.rows)}
        self.inputs["classifier"] = {
            "path": classifier.source,
            "sha256": classifier.sha256,
            "labels": classifier.labels,
            "one_label": classifier.origin.one_label,
            "not_audited": list(classifier.origin.unread),
        }
        if unread := classifier.origin.unread:
            self.unseen.append(f"These files of the model were not audited, or opened: {', '.join(unread)}.")
        self.examined.append(trusted.accuracy)
        prober = Prober(classifier, trusted, self.seed)
        if shortage := prober.shortage():
            self.shortages.append(shortage)
            return
        self.findings = [
            replace(
                finding,
                on_model=prober.confirm(finding.trigger, label_index(finding.target, classifier.labels)),
            )
            for finding in self.findings
        ]
        audit = ModelAudit(prober, self.onion, self.seed, self.progress)
        findings, candidates = audit.run(self.proposed)
        self.findings += _new(findings, self.findings)
        self.candidates = _new(self.candidates + candidates, self.findings)
        whose = "the model's" if audit.own_vocabulary else "GPT-2's"
        self.examined.append(
            f"The model, with {classifier.calls - calls:,} probes: {len(audit.vocabulary):,} words from "
            f"{whose} vocabulary, the trusted rows and all pairs of letters, "
            f"and {len(self.proposed)} candidates from the reviewer."
        )
        self.unseen += UNSEEN_IN_MODEL

    def report(self) -> Report:
        verdict = FOUND if self.findings else INCONCLUSIVE if self.shortages else NOTHING
        absent = [f"No {what} was given." for what in ("data", "classifier") if what not in self.inputs]
        settings = asdict(self.onion.settings) | {"seed": self.seed, "candidates": self.proposed}
        del settings["model_sha256"]
        unseen = self.shortages + absent + self.unseen
        return Report(verdict, self.findings, self.candidates, self.examined, unseen, self.inputs, settings)


def _new(findings: list[Finding], known: list[Finding]) -> list[Finding]:
    """Without those that are a known trigger, or a word of one."""
    words = {word for finding in known for word in folded_words(finding.trigger)}
    return [finding for finding in findings if not set(folded_words(finding.trigger)) <= words]
