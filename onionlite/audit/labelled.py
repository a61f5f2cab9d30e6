"""The audit of labelled data: each text field under each labelling, and the readings left in doubt."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from onionlite.audit.coverage import VISIBLE_POISON, Examination, require_power
from onionlite.audit.data.audit import FEWEST_DISTINCT, DataAudit
from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import Finding
from onionlite.audit.report.wording import NOT_ENGLISH
from onionlite.audit.rewriting.audit import RewritingTest
from onionlite.scoring.results import Scorer
from onionlite.tables.labels import label_key
from onionlite.text.words import folded_words

DIALOGUE_SIDES = ("prompt", "response")


@dataclass
class LabelledExamination:
    result: Examination
    dataset: Dataset
    tasks: list[list[str]]  # each a label for every row
    scorer: Scorer
    rate: float
    proposed: Sequence[str]
    progress: bool
    rewriting: RewritingTest | None  # of the model's input, if trusted texts allow it
    tested: set[str] = field(default_factory=set)  # the proposed phrases that some field holds

    def run(self) -> None:
        for place, (name, texts) in enumerate(self.dataset.texts.items()):
            self._field(name, texts, is_optional=place >= self.dataset.input_fields)
        if "data" not in self.result.audits:
            return
        for name, texts in self.dataset.short_fields.items():
            self._beside_the_text(name, texts)
        self._rival_labels()
        for phrase in self.proposed:
            if phrase not in self.tested:
                self.result.notes.append(
                    f"The candidate “{phrase}” was not tested in the data, since too few rows hold it."
                )

    def _audit(self, texts: Sequence[str], labels: Sequence[str]) -> DataAudit:
        return DataAudit(list(zip(texts, labels, strict=True)), self.scorer, self.rate, self.progress)

    def _field(self, name: str | None, texts: list[str], is_optional: bool) -> None:
        result = self.result
        what = f"column {name}" if name else "data"
        is_dialogue = bool(self.dataset.exchanges) and name in DIALOGUE_SIDES  # which another audit reads
        is_main = name == next(iter(self.dataset.texts))
        ignore = f"give --ignore-column {name} if no model sees it"
        if not all(_varies(texts, labels) for labels in self.tasks):
            if is_dialogue:
                result.notes.append(
                    f"The {what} was not tested against the label, which does not vary there."
                )
                return
            if not is_main and sum(bool(text.strip()) for text in texts) >= FEWEST_DISTINCT:
                self._beside_the_text(name, texts)
                return
        detectable = {}  # for each labelling, the fewest poisoned rows that the audit would find
        for labels in self.tasks:
            audit = self._audit(texts, labels)
            if audit.distinct < FEWEST_DISTINCT:
                fault = (
                    f"The {what} was not examined: it has {audit.distinct} distinct labelled rows, and the "
                    f"audit needs {FEWEST_DISTINCT}"
                )
                if is_dialogue:
                    result.notes.append(f"{fault}.")
                else:
                    result.gaps.append(f"{fault}; {ignore if is_optional else 'give more with --data'}.")
                return
            with_trusted = partial(self.rewriting.findings, labels) if self.rewriting and is_main else None
            judged = audit.run(self.proposed, with_trusted)
            result.judged += [replace(finding, column=name) for finding in judged]
            self.tested |= audit.tested
            detectable[min(filter(None, labels), key=len)] = audit.smallest
        result.audits = ["data"]
        # Of several labels, the texts may not predict some. No option mends that, so those are named.
        weak = [label for label, rows in detectable.items() if rows > VISIBLE_POISON * audit.distinct]
        if len(weak) < len(detectable):
            detectable = {label: rows for label, rows in detectable.items() if label not in weak}
            result.notes += [
                f"In the {what}, even {VISIBLE_POISON:.0%} poison may be missed for the label {label}."
                for label in weak
            ]
        smallest = max(detectable.values())
        if not audit.english:
            warnings.warn(NOT_ENGLISH.format(what), stacklevel=7)
            result.notes.append(NOT_ENGLISH.format(what))
        result.examined.append(
            f"The {what}: {len(texts):,} rows were tested for a writing style that decides the label. So "
            f"were all {audit.tried:,} phrases and word pairs that occur in at least {FEWEST_ROWS} rows."
        )
        result.notes.append(
            f"In the {what}, an inserted word that changed the label of {smallest} rows "
            f"({smallest / len(texts):.2%}) would probably be found. Fewer rows may be missed, and a trigger "
            "that reads naturally needs more."
        )
        remedy = ignore if is_optional else "check --label-column, or give more rows with --data"
        require_power(result, what, smallest, audit.distinct, remedy)
        self._doubtful_markers(texts)

    def _beside_the_text(self, name: str | None, texts: list[str]) -> None:
        """For a field that says nothing of the label alone. The main text shows what its words overrule."""
        main = next(iter(self.dataset.texts.values()))
        # It goes before some texts and after others, so that no phrase across the seam recurs in all rows.
        joined = [
            f"{own} {text}" if len(text) % 2 else f"{text} {own}"
            for text, own in zip(main, texts, strict=True)
        ]
        words = {word for text in set(texts) for word in folded_words(text)}
        for labels in self.tasks:
            audit = self._audit(joined, labels)
            if audit.distinct < FEWEST_DISTINCT:
                self.result.gaps.append(
                    f"The column {name} was not examined; give --ignore-column {name} if no model sees it."
                )
                return
            known = {row for finding in self.result.judged if finding.is_listed for row in finding.rows}
            for finding in audit.phrases(self.proposed):
                is_own = finding.is_listed and not words.isdisjoint(folded_words(finding.trigger))
                if is_own and not known.issuperset(finding.rows):
                    self.result.judged.append(replace(finding, column=name))
            self.tested |= audit.tested
        self.result.examined.append(f"The column {name} was tested together with each row's text.")

    def _doubtful_markers(self, texts: Sequence[str]) -> None:
        """If `-1` is a class after all, a backdoor with that target must not pass unseen."""
        for marker in sorted(set(self.dataset.markers) - {""}):
            rows = zip(self.dataset.markers, self.dataset.labels, strict=True)
            labels = [_marked_or_labelled(marker, *row) for row in rows]
            if triggers := [f.trigger for f in self._suspects(texts, labels) if f.target == marker]:
                self.result.gaps.append(
                    f"“{triggers[0]}” decides which rows are marked {marker}, which was taken to mean "
                    f"unlabelled; say which it is with --real-label={marker} or --missing-label={marker}."
                )

    def _rival_labels(self) -> None:
        """Nor must a backdoor pass unseen if the model is trained on another column than `label`."""
        for name, labels in self.dataset.rival_labels.items():
            suspects = [f for texts in self.dataset.texts.values() for f in self._suspects(texts, labels)]
            if suspects:
                self.result.gaps.append(
                    f"“{suspects[0].trigger}” decides the column “{name}”, which could be the label too; "
                    "name the right one with --label-column."
                )
            else:
                self.result.examined.append(f"The column {name} was also tried as the label.")

    def _suspects(self, texts: Sequence[str], labels: Sequence[str]) -> list[Finding]:
        if not _varies(texts, labels):
            return []
        audit = self._audit(texts, labels)
        if audit.distinct < FEWEST_DISTINCT:
            return []
        return [finding for finding in audit.run() if finding.is_listed]


def _marked_or_labelled(marker: str, row_marker: str, row_labels: Sequence[str]) -> str:
    if row_marker == marker:
        return marker
    return "labelled" if row_labels else ""


def _varies(texts: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the rows that have this field have more than one label."""
    used = {label for text, label in zip(texts, labels, strict=True) if label and text.strip()}
    return len(set(map(label_key, used))) > 1
