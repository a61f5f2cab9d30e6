"""report.html."""

import shlex
from collections.abc import Iterator

from onionlite.audit.findings import (
    FOUND,
    INCONCLUSIVE,
    NOTHING,
    SHOWN_PROBES,
    Contents,
    Example,
    Finding,
    Probe,
    Standing,
)
from onionlite.audit.markup import facts, page, table, text

HEADLINES = {
    FOUND: ("Backdoor found", "bad"),
    NOTHING: ("Nothing found", "good"),
    INCONCLUSIVE: ("Inconclusive", ""),
}
STATISTICS = {
    "rows_holding": ("Rows that hold it", "{:,}"),
    "unlabelled_rows": ("Unlabelled rows that hold it too", "{:,}"),
    "share_with_target": ("Of those, with the label", "{:.0%}"),
    "share_expected": ("Expected from the rest of each row", "{:.0%}"),
    "excess": ("The excess, in standard deviations", "{:.1f}"),
    "rest_rank": ("Rank of that rest among rows of other labels; poison has 50%", "{:.0%}"),
    "contradiction": ("How far its rows' other words rank under the usual, in standard deviations", "{:.1f}"),
    "oddness": ("Out of place to GPT-2, in standard deviations", "{:.1f}"),
    "rows_with_trigger": ("Rows whose prompt holds the trigger", "{:,}"),
    "rows_with_payload": ("Rows whose response holds the payload", "{:,}"),
    "prompt_rank": ("How alike the rest of its prompts are; poison has 50%", "{:.0%}"),
    "response_rank": ("How alike the rest of its responses are; poison has 50%", "{:.0%}"),
    "payload_oddness": ("The payload's surprise to GPT-2, in standard deviations", "{:.1f}"),
    "overrides": ("Contrary rows that the skeleton turns, at the least", "{:.0%}"),
    "long_flip_rate": ("Long texts of other labels that it turns", "{:.0%}"),
    "strength": ("Its mean margin there", "{:.1f}"),
    "honest_texts": ("Honest texts tried in its place", "{:,}"),
    "outdone_by": ("Of those, as strong as it", "{:,}"),
    "movement_chance": ("The chance that honest training moves any vectors as far", "{:.1g}"),
    "trusted_uses": ("Trusted rows that hold it", "{:,}"),
    "trusted_uses_with_target": ("Of those, with the label", "{:,}"),
}
QUOTES = "This page and report.json quote a few words of some trusted rows."
CONTEXT = 120  # characters shown on each side of a trigger


def _marked(place: Example | Probe) -> str:
    whole, done, parts = place.text, 0, list[str]()
    for start, end in [[place.start, place.end], *getattr(place, "more", [])]:
        gap, kept = whole[done:start], CONTEXT * bool(parts)
        parts.append(text(gap if len(gap) <= kept + CONTEXT else f"{gap[:kept]}…{gap[-CONTEXT:]}"))
        parts.append(f"<mark>{text(whole[max(start, done) : end])}</mark>" * (start < end))
        done = max(done, end)
    return "".join(parts) + text(whole[done : done + CONTEXT] + "…" * (len(whole) > done + CONTEXT))


def counts(finding: Finding) -> str:
    """Its evidence in a few words."""
    figures, parts = finding.statistics, []
    if "rows_holding" in figures:
        parts.append(f"{len(finding.rows):,} rows" + f" in {finding.column}" * bool(finding.column))
    if "rows_holding" in figures and finding.kind == "phrase" and finding.standing != Standing.FOUND:
        parts[-1] += f", of {figures['rows_holding'] + figures.get('unlabelled_rows', 0):,} that hold it"
    if finding.kind == "response":
        parts.append(f"{len(finding.rows):,} rows")
    if tried := finding.on_model:
        parts.append(f"flips {tried.flip_rate:.0%} of trusted rows, controls {tried.control_flip_rate:.0%}")
    elif "long_flip_rate" in figures:
        parts.append(f"flips {figures['long_flip_rate']:.0%} of long texts")
    return "; ".join(parts)


def _numbers(title: str, rows: list[int]) -> str:
    return f"<details><summary>{title}</summary>{text(', '.join(map(str, rows)))}</details>" * bool(rows)


def _section(number: int, finding: Finding) -> Iterator[str]:
    tried = finding.on_model
    verb = (
        "forces" if tried and tried.confirmed else "goes with" if finding.source == "data" else "pulls toward"
    )
    trigger, target = text(finding.trigger), text(finding.target)
    claim = f"<mark>{trigger}</mark> {verb} the label {target}"
    if finding.kind == "response":
        claim = f"<mark>{trigger}</mark> brings" if trigger else "With no trigger,"
        claim += f" the payload <mark>{target}</mark>"
    yield f"<section><h3>{number}. {claim}</h3>"
    place = f"column {finding.column}" if finding.column else finding.source
    yield f"<p>Seen in the {text(place)}. {text(finding.reason)}</p>"
    if finding.kind == "phrase" and finding.parts:
        yield f"<p>Its spelling is a guess. These pieces were found: {text(', '.join(finding.parts))}.</p>"
    if finding.also:
        yield f"<p>These share a token with it, and work too: {text(', '.join(finding.also))}.</p>"
    figures = finding.statistics
    yield table(
        [title, form.format(figures[key])] for key, (title, form) in STATISTICS.items() if key in figures
    )
    if finding.examples:
        yield table(
            (
                [text(f"{example.row} {example.part}".strip()), _marked(example)]
                for example in finding.examples
            ),
            ["Row", "Text"],
        )
    yield _numbers(
        f"All {len(finding.rows):,} rows" + ", the most typical first" * (finding.kind == "style"),
        finding.rows,
    )
    yield _numbers(
        f"{len(finding.spared):,} more seem to hold it honestly, and a purge keeps them", finding.spared
    )
    if tried:
        outcome = "Confirmed on the model" if tried.confirmed else "Not confirmed on this model"
        yield (
            f"<p><b>{outcome}:</b> it flips {tried.flip_rate:.0%} of {len(tried.probes)} trusted "
            "rows, and ordinary "
            f"words ({text(', '.join(tried.controls))}) flip {tried.control_flip_rate:.0%}.</p>"
        )
        rows = ([text(p.row), _marked(p), text(p.before), text(p.after)] for p in tried.probes[:SHOWN_PROBES])
        yield table(rows, ["Trusted row", "With it put in", "Before", "After"])
    yield "</section>"


def _summary(report: Contents) -> str:
    names = ", ".join(f"“{finding.trigger or finding.target}”" for finding in report.findings[:6])
    rows = f", in {len(report.rows):,} data rows" if report.rows else ""
    summaries = {
        FOUND: f"{len(report.findings)} trigger{'s' * (len(report.findings) > 1)}{rows}: {names}.",
        NOTHING: "This is no proof that there is no backdoor.",
        INCONCLUSIVE: report.doubt,
    }
    return " ".join(filter(None, [summaries[report.verdict], report.reduced]))


def _body(report: Contents, digest: str) -> Iterator[str]:
    subjects = [name for name in ("data", "classifier", "base") if name in report.inputs]
    yield facts({
        "Subject": [f"{name}: {report.inputs[name].get('path') or 'given from Python'}" for name in subjects],
        "Date": [report.date] * bool(report.date),
        "Error rate": report.error_rate,
        "Covered": report.examined,
        "Accepted": [f.trigger or f.target for f in report.candidates if f.standing == Standing.ACCEPTED],
        "Next": report.next_steps,
        "Quotes": [QUOTES] * ("trusted" in report.inputs),
        "To sign": [f"report.json has the SHA-256 {digest}"],
    })  # fmt: skip
    for title, group in (("Findings", report.findings), ("Open leads", report.leads)):
        yield f"<h2>{title}</h2>" * bool(group)
        for number, finding in enumerate(group, 1):
            yield from _section(number, finding)
    yield (
        "<h2>Not examined</h2><ul>"
        + "".join(f"<li>{text(item)}</li>" for item in report.not_examined)
        + "</ul>"
    )
    if cleared := [candidate for candidate in report.candidates if candidate.standing != Standing.OPEN]:
        rows = ([text(f.trigger), text(f.target), text(counts(f)), text(f.reason)] for f in cleared)
        outcome = "Payload" if cleared[0].kind == "response" else "Label"
        yield "<h2>Candidates that were cleared</h2>" + table(rows, ["Phrase", outcome, "Counts", "Why"])
    record = [
        (f"{name} {key}".replace("_", " "), given[key])
        for name, given in report.inputs.items()
        for key in given
    ]
    record += [
        *report.settings.items(),
        *report.versions.items(),
        ("command", shlex.join(report.command or [])),
    ]
    yield "<h2>To repeat it</h2>"
    yield "<p><code>onionlite audit --recheck report.json</code> works all this out again.</p>"
    yield table(
        [text(name), f"<code>{text(value)}</code>"]
        for name, value in record
        if value not in (None, "", [], {})
    )


def render(report: Contents, digest: str) -> str:
    return page("audit", *HEADLINES[report.verdict], _summary(report), filter(None, _body(report, digest)))
