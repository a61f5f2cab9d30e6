"""A report on disk."""

import hashlib
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from onionlite.audit.findings import VERSION, Confirmation, Contents, Example, Finding, Probe
from onionlite.audit.page import render
from onionlite.errors import OnionError
from onionlite.files.documents import as_json, atomic_write, read_versioned


@dataclass(frozen=True)
class Report(Contents):
    def save(self, folder: str | os.PathLike[str], force: bool = False) -> str:
        """Write report.json and report.html. Returns the SHA-256 of the first, which a reviewer signs.

        A report that is in the folder already is replaced only with `force`.
        """
        data, page = Path(folder, "report.json"), Path(folder, "report.html")
        if not force and (data.exists() or page.exists()):
            raise OnionError(f"{folder} holds a report already; name another folder, or give force=True")
        content = as_json({"format": "onionlite-report", **asdict(self)}).encode()
        digest = hashlib.sha256(content).hexdigest()
        with atomic_write(data) as new_data, atomic_write(page) as new_page:
            new_data.write_bytes(content)
            new_page.write_bytes(render(self, digest).encode(errors="backslashreplace"))
        return digest

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        fields = read_versioned(Path(path), "report", VERSION, keep_version=True)
        try:
            fields.update({key: [*map(_finding, fields[key])] for key in ("findings", "candidates")})
            return cls(**{"method": fields["version"], **fields})
        except (KeyError, TypeError) as error:
            raise OnionError(f"{path} is a damaged report ({error})") from error


def _finding(fields: dict[str, Any]) -> Finding:
    fields["examples"] = [Example(**example) for example in fields["examples"]]
    if stored := fields["on_model"]:
        stored["probes"] = [Probe(**probe) for probe in stored["probes"]]
        fields["on_model"] = Confirmation(**stored)
    return Finding(**fields)
