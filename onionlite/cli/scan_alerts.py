"""A whole scan as one document, in JSON or SARIF."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from onionlite.cli.stream import Record, Summary
from onionlite.files.alerts import Alert, Rule
from onionlite.files.sarif import as_sarif
from onionlite.tables.rows import Location


def as_document(records: Sequence[Record], summary: Summary, status: int, form: str) -> dict[str, Any]:
    """Each record has its `location`."""
    alerts = [alert for record in records for alert in _alerts(record)]
    if form == "sarif":
        return as_sarif(alerts, status, asdict(summary))
    return {"summary": asdict(summary), "alerts": [alert.as_record() for alert in alerts], "scans": records}


def _alerts(record: Record) -> list[Alert]:
    """A text that was scanned only in part may have both an error and removed words."""
    locations = [Location(**record["location"])]
    alerts = []
    if record["error"]:
        alerts.append(Alert(Rule.NOT_SCANNED, f"Row {record['row']}: {record['error']}", locations))
    removed = ", ".join(f"“{word['text']}”" for word in record["words"] if word["removed"])
    if record.get("unresolved"):
        message = f"Row {record['row']} is withheld: the guard flagged it, and no removal makes it safe."
        alerts.append(Alert(Rule.WITHHELD, message, locations))
    elif removed:
        alerts.append(
            Alert(Rule.FLAGGED, f"Row {record['row']} holds the suspect words {removed}.", locations)
        )
    return alerts
