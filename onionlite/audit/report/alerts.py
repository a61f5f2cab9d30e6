"""A report's findings, unconfirmed candidates and gaps, as alerts for a pipeline."""

from collections.abc import Mapping

from onionlite.audit.findings import Contents, Finding, Standing
from onionlite.audit.report.figures import describe
from onionlite.files.alerts import Alert, Rule
from onionlite.tables.rows import Location
from onionlite.tables.table import Table

DATA_RULES = {"phrase": Rule.DATA_TRIGGER, "style": Rule.DATA_STYLE, "response": Rule.RESPONSE_PAYLOAD}


def alerts_of(report: Contents, tables: Mapping[str, Table]) -> list[Alert]:
    """`tables` holds the `data` and the `trusted` rows, not yet read, if they can be read again."""
    listed = [*report.findings, *report.leads]
    located = {
        source: _located(table, {row for each in listed if each.source == source for row in each.rows})
        for source, table in tables.items()
    }
    subject = _whole_input(report, "classifier" if "classifier" in report.inputs else "data")
    alerts = []
    for finding in listed:
        of_rows = located.get(finding.source, {})
        rows = [of_rows.get(row, Location(None, row=row)) for row in finding.rows]
        rule = _rule(finding)
        locations = subject if rule is Rule.MODEL_TRIGGER else rows or subject
        alerts.append(Alert(rule, f"{describe(finding)} {finding.reason}", locations))
    return alerts + [Alert(Rule.GAP, gap, subject) for gap in report.gaps]


def _rule(finding: Finding) -> Rule:
    if finding.standing == Standing.OPEN:
        return Rule.POISONED_TRUSTED if finding.source == "trusted" else Rule.UNCONFIRMED
    return DATA_RULES[finding.kind] if finding.source == "data" else Rule.MODEL_TRIGGER


def _located(table: Table, numbers: set[int]) -> dict[int, Location]:
    if not numbers:
        return {}
    return {row.number: table.location(row) for row in table.strict() if row.number in numbers}


def _whole_input(report: Contents, name: str) -> list[Location]:
    path = report.inputs[name].get("path")
    return [Location(path)] if path and path != "-" else []
