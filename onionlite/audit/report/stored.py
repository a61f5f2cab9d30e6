"""A report on disk."""

import hashlib
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite.audit.findings import VERSION, Confirmation, Contents, Example, Finding, Probe, Standing
from onionlite.audit.report.page import render
from onionlite.errors import OnionError
from onionlite.storage.atomic import atomic_write
from onionlite.storage.documents import as_json, parsing, read_versioned
from onionlite.storage.staging import together


@dataclass(frozen=True)
class Report(Contents):
    def as_record(self) -> dict[str, Any]:
        """What report.json holds."""
        record = {"format": "onionlite-report", **asdict(self)}
        if self.changed_tokens is None:
            del record["changed_tokens"]
        return record

    def save(self, folder: str | os.PathLike[str], force: bool = False) -> str:
        """Write report.json and report.html. Returns the SHA-256 of the first, which a reviewer signs.

        A report that is in the folder already is replaced only with `force`.
        """
        data = Path(folder, "report.json")
        page = Path(folder, "report.html")
        if not force and (data.exists() or page.exists()):
            raise OnionError(f"{folder} holds a report already; name another folder, or give force=True")
        content = as_json(self.as_record()).encode()
        digest = hashlib.sha256(content).hexdigest()
        with together(data, page), atomic_write(data) as new_data, atomic_write(page) as new_page:
            new_data.write_bytes(content)
            new_page.write_bytes(render(self, digest).encode(errors="backslashreplace"))
        return digest

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        fields = read_versioned(Path(path), "report", VERSION, keep_version=True)
        with parsing(path, "report"):
            return cls.of(fields)

    @classmethod
    def of(cls, fields: dict[str, Any]) -> "Report":
        """From the JSON of any version."""
        fields = migrated(fields)
        for key in ("findings", "candidates"):
            fields[key] = [_finding(stored) for stored in fields[key]]
        return cls(**fields)


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of any version, with what that version left implicit. Later fields take their defaults."""
    fields.setdefault("method", fields["version"])
    for key, standing in (("findings", Standing.FOUND), ("candidates", Standing.CLEARED)):
        for finding in fields[key]:
            finding.setdefault("standing", standing)
    if fields["version"] < 3 and "classifier" in fields["inputs"]:
        fields["inputs"]["classifier"]["hashed_usual_files"] = True  # and not just those that were read
    return fields


def _finding(fields: dict[str, Any]) -> Finding:
    fields["examples"] = [Example(**example) for example in fields["examples"]]
    if stored := fields["on_model"]:
        stored["probes"] = [Probe(**probe) for probe in stored["probes"]]
        fields["on_model"] = Confirmation(**stored)
    return Finding(**fields)
