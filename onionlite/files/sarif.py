"""Alerts as a log in SARIF 2.1.0, the format that code-scanning services and editors read."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from onionlite import __version__
from onionlite.files.alerts import Alert, Rule
from onionlite.hub.manifest import HUB
from onionlite.tables.rows import Location
from onionlite.text.display import visible

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
MOST_LOCATIONS = 1000  # of one result. GitHub refuses a log with more


def as_sarif(alerts: Sequence[Alert], status: int, properties: dict[str, Any]) -> dict[str, Any]:
    """`status` is the command's exit status."""
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.meaning},
            "defaultConfiguration": {"level": rule.level},
        }
        for rule in Rule
    ]
    run = {
        "tool": {"driver": {"name": "onionlite", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "exitCode": status}],
        "results": [_result(alert) for alert in alerts],
        "properties": properties,
    }
    return {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(alert: Alert) -> dict[str, Any]:
    in_files = dict.fromkeys((each.file, each.line) for each in alert.locations if each.file)
    return {
        "ruleId": alert.rule.id,
        "level": alert.rule.level,
        "message": {"text": _as_plain_text(alert.message)},
        "locations": [_location(Location(file, line)) for file, line in list(in_files)[:MOST_LOCATIONS]],
        "properties": {"rows": [each.row for each in alert.locations if each.row]},
    }


def _location(location: Location) -> dict[str, Any]:
    physical: dict[str, Any] = {"artifactLocation": {"uri": _uri(str(location.file))}}
    if location.line:
        physical["region"] = {"startLine": location.line}
    return {"physicalLocation": physical}


def _uri(file: str) -> str:
    """A path under the working folder is relative, so that a service finds it in the repository."""
    if file.startswith(HUB):
        return quote(file, safe=":/@")
    path = Path(os.path.abspath(file))
    if path.is_relative_to(Path.cwd()):
        return quote(os.fsencode(path.relative_to(Path.cwd()).as_posix()))
    return path.as_uri()


def _as_plain_text(message: str) -> str:
    """In SARIF's messages, square brackets make a link and braces a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", visible(message))
    return escaped.replace("{", "{{").replace("}", "}}")
