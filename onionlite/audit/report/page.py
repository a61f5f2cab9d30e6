"""report.html."""

import shlex
from collections.abc import Iterator
from typing import Any

from onionlite.audit.findings import (
    FOUND,
    INCONCLUSIVE,
    NAMED,
    NOTHING,
    SHOWN_PROBES,
    Contents,
    Example,
    Finding,
    Probe,
    Standing,
)
from onionlite.audit.report.figures import STATISTICS, describe, evidence, verb
from onionlite.audit.report.markup import bar, facts, page, table, text
from onionlite.text.display import counted

HEADLINES = {
    FOUND: ("Backdoor found", "bad"),
    NOTHING: ("Nothing found", "good"),
    INCONCLUSIVE: ("Inconclusive", ""),
}
INPUTS = {
    "data": "The data",
    "classifier": "The classifier",
    "adapter": "Its LoRA adapter",
    "adapter_base": "The model under the adapter",
    "trusted": "The trusted rows",
    "base": "The base model",
    "encoder": "The encoder that compared the data with the trusted rows",
}
# What a hash is of, where one name has several.
HASHED = {"adapter": "its files", "adapter_base": "its files", "base": "its token embeddings"}
CHANGED = (
    "A benign model changes most for its task's own words. A word that has nothing to do with its label may "
    "be a trigger, or a neighbour of one. Drift is the size of the change, on a scale that puts the tenth "
    "token at 0. A token with ## continues a word."
)
SCORE = "{score:.1f}. A finding needs over {threshold:.1f}, and an unconfirmed candidate over {band:.1f}."
QUOTES = "This page and report.json quote a few words of some trusted rows."
IN_PIECES = (
    "These are word pieces, of which one with ## continues a word. The evidence is for the pieces, and the "
    "planted spelling may differ. The probes below show how they were inserted."
)
CONTEXT = 120  # characters shown on each side of a trigger


def _marked(place: Example | Probe) -> str:
    """The text with its triggers marked, and with little more than their context."""
    parts: list[str] = []
    done = 0
    for start, end in [[place.start, place.end], *getattr(place, "more", [])]:
        gap = place.text[done:start]
        after_last_mark = CONTEXT if parts else 0
        if len(gap) > after_last_mark + CONTEXT:
            gap = f"{gap[:after_last_mark]}…{gap[-CONTEXT:]}"
        parts.append(text(gap))
        if start < end:
            parts.append(f"<mark>{text(place.text[max(start, done) : end])}</mark>")
        done = max(done, end)
    rest = place.text[done:]
    if len(rest) > CONTEXT:
        rest = f"{rest[:CONTEXT]}…"
    return "".join(parts) + text(rest)


def _numbers(title: str, rows: list[int]) -> str:
    return f"<details><summary>{title}</summary>{text(', '.join(map(str, rows)))}</details>"


def _rows_title(finding: Finding) -> str:
    if finding.source == "trusted":
        return f"All {len(finding.rows):,} trusted rows"
    order = ", the most typical first" if finding.kind == "style" else ""
    return f"All {len(finding.rows):,} rows{order}"


def _section(number: int, finding: Finding) -> Iterator[str]:
    trigger = f"<mark>{text(finding.name)}</mark>" if finding.trigger else "No trigger in particular"
    target = f"<mark>{text(finding.target)}</mark>" if finding.kind == "response" else text(finding.target)
    yield f"<section><h3>{number}. {trigger} {verb(finding)} {target}</h3>"
    yield f"<p>{text(finding.reason)} {text(evidence(finding))}</p>"
    if finding.is_in_pieces:
        yield f"<p>{IN_PIECES}</p>"
    if finding.examples:
        rows = [[text(f"{each.row} {each.part}".strip()), _marked(each)] for each in finding.examples]
        yield table(rows, ["Row", "Text"])
    if finding.rows:
        yield _numbers(_rows_title(finding), finding.rows)
    if finding.spared:
        title = f"{len(finding.spared):,} more rows seem to use it naturally, and are not purged"
        yield _numbers(title, finding.spared)
    if finding.on_model:
        probes = finding.on_model.probes[:SHOWN_PROBES]
        rows = [[text(probe.row), _marked(probe), text(probe.before), text(probe.after)] for probe in probes]
        yield table(rows, ["Trusted row", "With the trigger inserted", "Label before", "Label after"])
        controls = text(", ".join(finding.on_model.controls))
        yield f"<p>The ordinary words that it was compared with: {controls}.</p>"
    rows = [
        [title, form.format(finding.statistics[key]), meaning]
        for key, (title, form, meaning) in STATISTICS.items()
        if key in finding.statistics
    ]
    yield table(rows, ["Statistic", "Value", "Meaning"]) + "</section>"


def _summary(report: Contents) -> str:
    names = ", ".join(f"“{finding.name}”" for finding in report.findings[:NAMED])
    summaries = {
        FOUND: f"The audit found {counted(len(report.findings), 'trigger')}: {names}.",
        NOTHING: "The audit found no trigger. That is no proof that there is no backdoor.",
        INCONCLUSIVE: report.doubt,
    }
    return " ".join(filter(None, [summaries[report.verdict], report.reduced]))


def _subjects(report: Contents) -> Iterator[str]:
    for name, title in INPUTS.items():
        if name not in report.inputs:
            continue
        given = report.inputs[name]
        line = f"{title}: {given.get('path') or 'given from Python'}"
        if "rows" in given:
            line += f", {given['rows']:,} rows"
        if digest := given.get("sha256") or given.get("rows_sha256"):
            line += f", SHA-256 {digest}"
        if name in HASHED:
            line += f" (of {HASHED[name]})"
        if name == "classifier" and "adapter" in report.inputs:
            line += " (of the adapter's and the base's files together)"
        yield line


def _changed_tokens(changed: list[dict[str, Any]]) -> str:
    """The bars start just under the lowest drift, since the scale has no natural zero."""
    drifts = [each["drift"] for each in changed]
    start = min(drifts) - 1
    rows = [
        [
            text(each["token"]),
            text(each["label"]),
            f"{each['drift']:.1f}",
            bar((each["drift"] - start) / (max(drifts) - start)),
        ]
        for each in changed
    ]
    heading = f"<h2>The tokens that fine-tuning changed most</h2><p>{CHANGED}</p>"
    return heading + table(rows, ["Token", "Label that it favours", "Drift", ""])


def first_screen(report: Contents) -> dict[str, list[str]]:
    """The lines under each heading that follow the verdict, on the page and in the terminal."""
    accepted = [f.name for f in report.candidates if f.standing == Standing.ACCEPTED]
    return {
        "Examined": list(_subjects(report)),
        "Triggers": list(map(describe, report.findings)),
        "Unconfirmed candidates": list(map(describe, report.leads)),
        "Cleared by the reviewer": accepted,
        "Model's score": [SCORE.format(**report.rank)] if report.rank else [],
        "False-alarm rate": report.error_rate[:1],
        "Not covered": [line for line in report.not_examined if line != report.reduced],
        "What to do next": report.next_steps,
    }


def _body(report: Contents, digest: str) -> Iterator[str]:
    yield facts(first_screen(report))
    if report.changed_tokens:
        yield _changed_tokens(report.changed_tokens)
    for title, group in (("Triggers", report.findings), ("Unconfirmed candidates", report.leads)):
        if group:
            yield f"<h2>{title} in detail</h2>"
        for number, finding in enumerate(group, 1):
            yield from _section(number, finding)
    yield "<h2>What was tested</h2>"
    yield facts({"Coverage": report.examined, "Measured errors": report.error_rate[1:]})
    if cleared := [candidate for candidate in report.candidates if candidate.standing != Standing.OPEN]:
        yield _cleared_candidates(cleared)
    yield "<h2>Signing and repeating this report</h2>"
    yield _signing(report, digest)
    yield _record(report)


def _cleared_candidates(cleared: list[Finding]) -> str:
    rows = [
        [text(each.name if each.trigger else ""), text(each.target), text(each.reason)] for each in cleared
    ]
    heading = "<h2>Other candidates, and why they are not reported</h2>"
    return heading + table(rows, ["Candidate", "Target", "Why"])


def _signing(report: Contents, digest: str) -> str:
    quotes_trusted_rows = "trusted" in report.inputs and "classifier" in report.inputs
    entries = {
        "Date": [report.date] if report.date else [],
        "To sign": [f"report.json, which holds all of this, has the SHA-256 {digest}"],
        "To check": ["`onionlite audit --recheck report.json` repeats the audit and compares the results."],
        "Before you share it": [QUOTES] if quotes_trusted_rows else [],
    }
    return facts(entries)


def _record(report: Contents) -> str:
    """Every input, setting and version."""
    entries = [
        (f"{name} {key}".replace("_", " "), value)
        for name, given in report.inputs.items()
        for key, value in given.items()
    ]
    entries += [*report.settings.items(), *report.versions.items(), ("method", report.method)]
    entries.append(("command", shlex.join(report.command or [])))
    filled = [(name, value) for name, value in entries if value not in (None, "", [], {})]
    return table([text(name), f"<code>{text(value)}</code>"] for name, value in filled)


def render(report: Contents, digest: str) -> str:
    headline, tone = HEADLINES[report.verdict]
    return page("audit", headline, tone, _summary(report), _body(report, digest))
