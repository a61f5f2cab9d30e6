"""report.html: one file, with no script and no outside request."""

import html
import shlex
from collections.abc import Iterable, Sequence

from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING, Contents, Example, Finding, Probe
from onionlite.text.display import visible

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; max-width: 58rem; margin: 2rem auto;
  padding: 0 1rem }
header { border-left: 6px solid #5f6b7c; background: #f4f5f7; padding: .2rem 1.2rem }
header.backdoor-found { border-color: #b3261e; background: #fdf0ef }
header.nothing-found { border-color: #1e7a46; background: #eef8f1 }
section { border: 1px solid #d8dce1; border-radius: 6px; padding: 0 1.2rem 1rem; margin: 1rem 0 }
table { border-collapse: collapse; width: 100%; margin: .6rem 0 }
th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0;
  border-bottom: 1px solid #e6e9ed }
th, td:first-child { white-space: nowrap } th { color: #5f6b7c; font-weight: 600 }
td, code, h3, details { overflow-wrap: anywhere } mark { background: #ffd9a0; padding: 0 .15em }
"""
HEADLINES = {FOUND: "Backdoor found", NOTHING: "Nothing found", INCONCLUSIVE: "Inconclusive"}
STATISTICS = {
    "rows_holding": ("Rows that hold it", "{:,}"),
    "share_with_target": ("Of those, with the target label", "{:.0%}"),
    "share_expected": ("Expected from the rest of each row", "{:.0%}"),
    "excess": ("The excess, in standard deviations", "{:.1f}"),
    "rows_read": ("Rows that GPT-2 read", "{:,}"),
    "share_out_of_place": ("Of those, where it is out of place", "{:.0%}"),
    "strength": ("Rise in the target's log-odds", "{:.1f}"),
    "usual_strength": ("The median of the search's 30 strongest words", "{:.1f}"),
    "kin_share": ("Share of its pull that words of like meaning have", "{:.0%}"),
    "long_flip_rate": ("Long texts of other labels that it turns", "{:.0%}"),
    "trusted_uses": ("Trusted rows that hold it", "{:,}"),
    "trusted_uses_with_target": ("Of those, with the target label", "{:,}"),
}
CONTEXT = 120  # characters shown on each side of a trigger
SHOWN_PROBES = 4


def _text(value: object) -> str:
    return html.escape(visible(str(value)))


def _table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    """Cells are HTML already."""
    head = "<tr>" + "".join(f"<th>{name}</th>" for name in heading) + "</tr>" if heading else ""
    return (
        f"<table>{head}"
        + "".join("<tr>" + "".join(f"<td>{c}</td>" for c in row) + "</tr>\n" for row in rows)
        + "</table>"
    )


def _list(title: str, items: Sequence[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>"
        + "".join(f"<li>{_text(item)}</li>" for item in items or ["Nothing."])
        + "</ul>"
    )


def _marked(place: Example | Probe) -> str:
    before, after = place.text[: place.start], place.text[place.end :]
    before = "…" * (len(before) > CONTEXT) + before[-CONTEXT:]
    after = after[:CONTEXT] + "…" * (len(after) > CONTEXT)
    return f"{_text(before)}<mark>{_text(place.text[place.start : place.end])}</mark>{_text(after)}"


def _flips(finding: Finding) -> str:
    if not (tried := finding.on_model):
        return "not tried"
    repeated = f", put in {tried.copies:d} times" * (tried.copies > 1)
    return (
        f"{tried.flip_rate:.0%} of {len(tried.probes)} rows{repeated}; controls {tried.control_flip_rate:.0%}"
    )


def _finding(number: int, finding: Finding) -> str:
    parts = [
        f"<section><h3>{number}. <mark>{_text(finding.trigger)}</mark> "
        f"forces the label {_text(finding.target)}</h3>",
        f"<p>Found in the {_text(finding.source)}. {_text(finding.reason)}</p>",
        _table(
            [title, form.format(finding.statistics[key])]
            for key, (title, form) in STATISTICS.items()
            if key in finding.statistics
        ),
    ]
    if finding.examples:
        parts.append(
            _table(
                ([str(e.row), _marked(e), f"{e.suspicion:.1f}"] for e in finding.examples),
                ["Row", "Text", "Suspicion"],
            )
        )
        parts.append(
            f"<details><summary>All {len(finding.rows):,} rows</summary>"
            f"{_text(', '.join(map(str, finding.rows)))}</details>"
        )
    if finding.spared:
        parts.append(
            f"<details><summary>{len(finding.spared):,} more rows of this label seem to hold it honestly, "
            f"and a purge keeps them</summary>{_text(', '.join(map(str, finding.spared)))}</details>"
        )
    if tried := finding.on_model:
        outcome = "Confirmed on the model" if tried.confirmed else "Not confirmed on this model"
        parts.append(
            f"<p><b>{outcome}:</b> it flips {_flips(finding)} ({_text(', '.join(tried.controls))}).</p>"
        )
        rows = (
            [str(p.row), _marked(p), _text(p.before), _text(p.after)] for p in tried.probes[:SHOWN_PROBES]
        )
        parts.append(_table(rows, ["Trusted row", "With the trigger put in", "Before", "After"]))
    return "\n".join(parts) + "</section>"


def _summary(report: Contents) -> str:
    if report.verdict == FOUND:
        rows = f", in {len(report.rows):,} data rows" if report.rows else ""
        return f"{len(report.findings)} trigger{'s' * (len(report.findings) > 1)}{rows}."
    if report.verdict == NOTHING:
        return "This is no proof that there is no backdoor. What this audit cannot see is listed below."
    return _text(report.not_examined[0])


def render(report: Contents) -> str:
    parts = [
        f'<header class="{_text(report.verdict)}">'
        f"<h1>{HEADLINES[report.verdict]}</h1><p>{_summary(report)}</p></header>"
    ]
    if report.findings:
        rows = (
            [
                f"<mark>{_text(f.trigger)}</mark>",
                _text(f.target),
                f"{len(f.rows):,}" if f.rows else "–",
                _flips(f),
            ]
            for f in report.findings
        )
        parts.append(_table(rows, ["Trigger", "Target", "Data rows", "Flips on the model"]))
        parts += [
            "<h2>Findings</h2>",
            *(_finding(n, finding) for n, finding in enumerate(report.findings, 1)),
        ]
    parts += [_list("Examined", report.examined), _list("Not examined", report.not_examined)]
    if report.candidates:
        rows = ([_text(f.trigger), _text(f.target), _flips(f), _text(f.reason)] for f in report.candidates)
        parts += [
            "<h2>Candidates that were not confirmed</h2>",
            _table(rows, ["Phrase", "Label", "Flips on the model", "Why not"]),
        ]
    facts = [
        (f"{name} {key}".replace("_", " "), value)
        for name, given in report.inputs.items()
        for key, value in given.items()
    ]
    facts += [*report.settings.items(), *report.versions.items()]
    facts += [("command", shlex.join(report.command))] if report.command else []
    parts += [
        "<h2>To repeat it</h2><p><code>onionlite audit --recheck report.json</code> "
        "checks these hashes and replays the probes.</p>",
        _table(
            [_text(name), f"<code>{_text(value)}</code>"]
            for name, value in facts
            if value not in (None, "", [])
        ),
    ]
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>onionlite audit: {HEADLINES[report.verdict]}</title><style>{STYLE}</style></head>\n<body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
