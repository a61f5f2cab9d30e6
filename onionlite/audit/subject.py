"""An audit of what was read from files, and its recheck, which runs the same audit again."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from onionlite import __version__
from onionlite.audit.findings import FOUND, INCONCLUSIVE
from onionlite.audit.page import render
from onionlite.audit.replay import TOLERANCE, Check, replay
from onionlite.audit.report import Report
from onionlite.audit.run import Audit
from onionlite.audit.search import Finalist
from onionlite.errors import OnionError, log
from onionlite.files.dialogues import Dialogues
from onionlite.files.manifest import sha256
from onionlite.files.rewrite import rewriting
from onionlite.files.tables import Table
from onionlite.models.base import NO_BASE, find_base
from onionlite.probing.classifier import Classifier
from onionlite.scoring.onion import Onion

Rows = list[tuple[str, str]]
RECOMPUTED = ["verdict", "findings", "candidates", "examined", "not_examined", "error_rate", "next_steps"]


@dataclass
class Subject:
    """Every row of a table is here, so that the numbers are the file's. One with no label has an empty
    one.
    """

    data: Rows | None = None
    classifier: Classifier | None = None
    trusted: Rows | None = None
    column: str | None = None  # the name of the data's text
    others: dict[str, list[str]] = field(default_factory=dict)  # its other columns of prose
    unread: list[str] = field(default_factory=list)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    responses: bool = False  # whether the data's rows are (prompt, response)
    base: str | None = None  # the encoder that the classifier was fine-tuned from

    def read(self, name: str, table: Table, typed: str, version: int = 3) -> None:
        """`name` is "data" or "trusted". Reports before version 3 read one column, and took `NA` for a
        class.
        """
        table.every_column = name == "data" and table.options.text_column is None and version >= 3
        rows = list(table.strict())
        raw = table.label_column if version < 3 else None
        setattr(self, name, [(row.text, row.label if raw is None else str(row.values[raw])) for row in rows])
        self.files[name] = {"path": typed, "sha256": sha256(table.path) if table.path.is_file() else None}
        if table.options.label_file:
            self.files[name]["label_file"] = str(table.options.label_file)
        if isinstance(table, Dialogues) and table.chosen:
            self.responses, self.unread = True, table.unread
        elif name == "data" and len(table.names) > 1 + (table.label_column is not None):
            titles = [
                f"{title} ({n})" if table.names.count(title) > 1 else title
                for n, title in enumerate(table.names, 1)
            ]
            titles = [title.strip() or str(n) for n, title in enumerate(titles, 1)]
            read = [
                n for n in table.prose if table.every_column and n != table.text_column and n < len(titles)
            ]
            self.column = titles[table.text_column]
            self.others = {
                titles[n]: ["".join(filter(None, row.values[n : n + 1])) for row in rows] for n in read
            }
            self.unread = [
                t for n, t in enumerate(titles) if n not in (*read, table.text_column, table.label_column)
            ]

    def audit(
        self,
        onion: Onion,
        *,
        candidates: Sequence[str] = (),
        accept: Sequence[str] = (),
        false_alarms: float = 0.01,
        seed: int = 0,
        progress: bool = False,
        journal: Path | None = None,
        finalists: Sequence[Finalist] | None = None,
    ) -> Report:
        audit = Audit(onion, candidates, accept, false_alarms, seed, progress)
        trusted = audit.admit(self.classifier, self.trusted or [], self.base) if self.classifier else None
        if self.responses and trusted:
            raise OnionError(
                "the data is prompts and responses, which no classifier was trained on; audit each apart"
            )
        if self.responses:
            audit.responses(self.data or [], self.unread)
        elif self.data is not None:
            audit.data(self.data, self.column, self.others, self.unread)
        if trusted:
            audit.model(trusted, journal, finalists)
        for name, facts in self.files.items():
            audit.inputs[name] |= facts
        return audit.report()


def recheck(report: Report, onion: Onion, subject: Subject, progress: bool = False) -> list[Check]:
    """Each field that a reader relies on, worked out again. Only a backdoor that was found spares the
    search.
    """
    try:
        if report.version < 3:
            return replay(report, onion, subject.data, subject.classifier, subject.trusted)
        tolerance, classifier = TOLERANCE[onion.settings.precision] * 5, subject.classifier
        hashes = {"language_model": onion.settings.model_sha256} | (
            {"classifier": classifier.sha256} if classifier else {}
        )
        hashes |= {
            name: facts["sha256"] for name, facts in subject.files.items() if _was_a_file(report, name)
        }
        base = NO_BASE
        if classifier and "base" in report.inputs:
            base = subject.base or report.inputs["base"]["path"]
            found = find_base(classifier.victim, classifier.origin.folder, base)
            hashes["base"] = found.sha256 if found else None
        elif subject.base not in (None, NO_BASE):
            raise OnionError("the report was made with no base; leave --base out, or audit afresh with it")
        checks = [
            _compare(f"inputs.{name}.sha256", report.inputs[name]["sha256"], now, 0)
            for name, now in hashes.items()
        ]
        if not all(check.holds for check in checks):
            return checks
        settings = {name: report.settings[name] for name in ("candidates", "accept", "false_alarms", "seed")}
        finalists = [Finalist(**fields) for fields in report.finalists] if report.verdict == FOUND else None
        again = replace(subject, files={}, base=base).audit(
            onion, **settings, progress=progress, finalists=finalists
        )
        old, new = asdict(report), asdict(again)
        for name, facts in again.inputs.items():
            facts = {key: facts[key] for key in facts if key != "path"}
            checks.append(
                _compare(f"inputs.{name}", {key: report.inputs[name][key] for key in facts}, facts, 0)
            )
        checks += [_compare(name, old[name], new[name], tolerance) for name in RECOMPUTED]
        return [
            *checks,
            _compare("settings", {key: report.settings[key] for key in again.settings}, again.settings, 0),
        ]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise OnionError(f"the report is damaged: {type(error).__name__}: {error}") from error


def check_page(report: Report, path: Path, digest: str) -> list[Check]:
    """The page beside a report, if there is one, must be that report's."""
    page = path.with_name("report.html")
    if (
        report.version < 3
        or path.name != "report.json"
        or not page.is_file()
        or report.versions["onionlite"] != __version__
    ):
        return []
    same = page.read_bytes() == render(report, digest).encode(errors="backslashreplace")
    return [Check("report.html" + " is not the page of this report.json" * (not same), same)]


def purge(report: Report, table: Table, output: Path) -> None:
    """Write the data without the rows of the findings and of the open leads, unless it was never examined."""
    if report.verdict == INCONCLUSIVE and not report.leads:
        log.warning(f"{output} was not written, since the audit was not complete")
        return
    dropped, table.every_column = set(report.purged_rows), table.options.text_column is None
    doubted = dropped - set(report.rows)
    with rewriting(table, output) as writer:
        for row in table.strict():
            (writer.skip if row.number in dropped else writer.write)(row)
    leads = f", of which {len(doubted):,} are those of open leads and may be honest" * bool(doubted)
    log.info(f"wrote {output}, without {len(dropped):,} rows{leads}")


def _was_a_file(report: Report, name: str) -> bool:
    return report.inputs[name].get("path", "-") != "-"


def _compare(name: str, old: object, new: object, tolerance: float) -> Check:
    difference = next(_differences(name, old, new, tolerance), None)
    return Check(difference or name, difference is None)


def _differences(name: str, old: Any, new: Any, tolerance: float) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            yield from _differences(f"{name}.{key}", old.get(key), new.get(key), tolerance)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{name} has {len(old)} entries in the report, and {len(new)} now"
        for n, pair in enumerate(zip(old, new, strict=False)):
            yield from _differences(f"{name}[{n}]", *pair, tolerance)
    elif old != new:
        measured = type(old) is type(new) is float and not name.endswith("_rate") and "share_with" not in name
        if not (measured and abs(old - new) <= tolerance * min(1, max(abs(new), 0.1))):
            yield f"{name} is {old!r:.80} in the report, and {new!r:.80} now"
