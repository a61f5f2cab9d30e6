"""What an audit is given, and the copy of the data without the rows that it found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onionlite.audit.dataset import Dataset
from onionlite.audit.findings import INCONCLUSIVE
from onionlite.audit.reading import read_dataset
from onionlite.audit.report.stored import Report
from onionlite.errors import log
from onionlite.hub.manifest import fingerprint, sha256
from onionlite.probing.classifier import Classifier
from onionlite.storage.ledger import File
from onionlite.tables.dialogues import Dialogues
from onionlite.tables.labels import GivenRows
from onionlite.tables.rewrite import rewriting
from onionlite.tables.table import Table
from onionlite.text.words import occurrences


@dataclass
class Subject:
    data: Dataset | None = None
    classifier: Classifier | None = None
    trusted: GivenRows | None = None  # every row, so that row numbers are the file's
    base: File | None = None  # the encoder that the classifier was fine-tuned from
    look_for_base: bool = True  # among the fetched models, if none is named
    look_for_encoder: bool = True  # MiniLM, with which the data is compared with the trusted texts
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # the path and hash of each table

    def read_data(self, table: Dialogues, typed: str, ignored: Sequence[str] = ()) -> None:
        self.data = read_dataset(table, ignored)
        self._record("data", table, typed)

    def read_trusted(self, table: Table, typed: str) -> None:
        self.trusted = [(row.text, row.label) for row in table.strict()]
        self._record("trusted", table, typed)

    def without_data(self) -> "Subject":
        files = {name: facts for name, facts in self.files.items() if name != "data"}
        return replace(self, data=None, files=files)

    def _record(self, name: str, table: Table, typed: str) -> None:
        self.files[name] = {"path": typed, "sha256": _hash(table)}
        if table.options.label_file:
            self.files[name]["label_file"] = str(table.options.label_file)


def _hash(table: Table) -> str | None:
    if table.shards:
        return fingerprint({name: sha256(shard.path) for name, shard in table.shards.items()})
    return sha256(table.path) if table.path.is_file() else None


def purge(report: Report, table: Table, output: Path, unconfirmed: bool, name: Path) -> None:
    """Write the data without the findings' rows, and with `unconfirmed` without those candidates' too.

    `name` is where the user will find the `output`.
    """
    if report.verdict == INCONCLUSIVE and not report.leads:
        log.warning(f"{name} was not written, since the audit was not complete")
        return
    doubted = {row for lead in report.leads for row in lead.data_rows} - set(report.rows)
    dropped = set(report.rows) | (doubted if unconfirmed else set())
    triggers = [finding.trigger for finding in report.findings if finding.kind == "phrase"]
    still_holding = 0
    with rewriting(table, output) as writer:
        for row in table.strict():
            if row.number in dropped:
                writer.skip(row)
            else:
                writer.write(row)
                still_holding += bool(triggers and occurrences(row.text, triggers))
    log.info(f"wrote {name}, without {len(dropped):,} rows")
    if still_holding:
        log.warning(
            f"it keeps {still_holding:,} rows that hold a trigger but seem to use it naturally, or have "
            "another label than its target; if that label means unlabelled, give --missing-label"
        )
    if doubted and unconfirmed:
        log.warning(f"{len(doubted):,} of those are the rows of unconfirmed candidates, and may be clean")
    elif doubted:
        log.warning(
            f"it keeps {len(doubted):,} rows of unconfirmed candidates; --purge-unconfirmed drops them"
        )
