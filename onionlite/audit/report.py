"""A report on disk."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite.audit.findings import VERSION, Confirmation, Contents, Example, Finding, Probe
from onionlite.audit.page import render
from onionlite.errors import OnionError
from onionlite.files.documents import read_versioned, write_text, write_versioned
from onionlite.files.manifest import sha256


@dataclass(frozen=True)
class Report(Contents):
    def save(self, folder: str | os.PathLike[str]) -> str:
        """Write report.json and report.html. Returns the SHA-256 of the first, which a reviewer signs."""
        (Path(folder) / "report.html").unlink(missing_ok=True)  # never an old page beside a new verdict
        write_versioned(Path(folder) / "report.json", "report", self.version, asdict(self))
        digest = sha256(Path(folder) / "report.json")
        write_text(Path(folder) / "report.html", render(self, digest))
        return digest

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        fields = read_versioned(Path(path), "report", VERSION, keep_version=True)
        try:
            fields.update({key: [*map(_finding, fields[key])] for key in ("findings", "candidates")})
            return cls(**fields)
        except (KeyError, TypeError) as error:
            raise OnionError(f"{path} is a damaged report ({error})") from error


def _finding(fields: dict[str, Any]) -> Finding:
    fields["examples"] = [Example(**example) for example in fields["examples"]]
    if stored := fields["on_model"]:
        stored["probes"] = [Probe(**probe) for probe in stored["probes"]]
        fields["on_model"] = Confirmation(**stored)
    return Finding(**fields)
