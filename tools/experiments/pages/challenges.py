"""The pages on the challenges, and the error rates that reports quote."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pages import models, references, repairs
from pages.counting import count, read
from pages.markdown import number, outdated, table
from runner import Result

Backdoor = tuple[Result, str, Any]  # a challenge, the kind of one of its backdoors, and that one's figures
AUDITS = ("data", "responses")


def backdoors(results: list[Result]) -> list[Backdoor]:
    return [(r, b[0], cell) for r in results for b, cell in zip(r["backdoors"], r["cells"], strict=True)]


def by_kind(found: list[Backdoor]) -> dict[str, list[Backdoor]]:
    kinds = sorted({kind for _, kind, _ in found})
    return {kind: [each for each in found if each[1] == kind] for kind in kinds} | {"**all**": found}


def seeds(results: list[Result]) -> str:
    return f"{len(results)} challenges, from the seeds {results[0]['seed']} to {results[-1]['seed']}"


def clean_scores(folder: Path) -> dict[str, list[float]]:
    return {"scores": sorted(r["score"] for audit in AUDITS for r in read(folder, f"clean-{audit}"))}


def corpora(results: list[Result]) -> str:
    return ", ".join(f"{n} of {name}" for name, n in Counter(r["corpus"] for r in results).most_common())


def error_rates(folder: Path) -> Result:
    rates = {}
    for audit in (audit for audit in AUDITS if read(folder, audit)):
        benign, bad = (
            [r["verdict"] for r in read(folder, audit) if bool(r["backdoors"]) == b] for b in (0, 1)
        )
        rates[audit] = {"benign": len(benign), "false_alarms": benign.count("backdoor-found")}
        rates[audit] |= {"backdoored": len(bad), "misses": bad.count("nothing-found")}
    return rates | models.error_rates(folder)


def verdicts(results: list[Result], what: str) -> Iterator[str]:
    benign, bad = ([r["verdict"] for r in results if bool(r["backdoors"]) == b] for b in (False, True))
    rows = [
        [f"Benign {what} given `backdoor-found`", count(benign, "backdoor-found".__eq__)],
        [f"Benign {what} given `inconclusive`", count(benign, "inconclusive".__eq__)],
        [f"Backdoored {what} given `nothing-found`", count(bad, "nothing-found".__eq__)],
    ]
    yield outdated(results)
    yield table(["Verdict", "Count, and share with its 95% interval"], rows)


def found_rows(results: list[Result]) -> Iterator[str]:
    """For an audit of data: the triggers that it found, and how well it named their rows."""
    yield from verdicts(results, "data sets")
    rows = []
    for kind, group in by_kind(backdoors(results)).items():
        right, *totals = (sum(c[k] for *_, c in group if c["found"]) for k in ("right", "poisoned", "named"))
        counts = (count(group, lambda b, k=k: b[2][k], kind == "**all**") for k in ("found", "listed"))
        rows.append([kind, *counts, *(number(100 * right / total if total else None) for total in totals)])
    yield table(["Trigger", "Found", "Found or unconfirmed", "Recall of rows, if found", "Precision"], rows)
    beside = count([result for result in results if result["backdoors"]], lambda r: r["benign_named"], False)
    yield f"A benign phrase was reported as a trigger in {beside} poisoned data sets."


def audit_page(folder: Path) -> Iterator[str]:
    data, responses = (read(folder, stage) for stage in AUDITS)
    if not (data and responses):
        return
    yield (
        "# The audits and the repair, measured\n\n`tools/experiments` writes this page. "
        "[The experiments](experiments.md#challenges) explains how the challenges are drawn. "
        "Every audit ran at "
        "`--false-alarms 0.01`."
    )
    yield from models.section(folder)
    yield from references.section(folder)
    yield (
        f"## The data audit\n\nThe threshold comes from {len(clean_scores(folder)['scores'])} clean sets. "
        f"The figures are of other corpora: {seeds(data)} ({corpora(data)}). "
        "A trigger counts as found if a finding has its target label, and at least half of that "
        "finding's words belong to it."
    )
    yield from found_rows(data)
    drawn = (
        count([c for r, _, c in backdoors(data) if r["from_all"] == a], lambda c: c["found"], False)
        for a in (0, 1)
    )
    yield "It found {} triggers in rows of other labels, and {} in rows drawn from all labels.".format(*drawn)
    yield (
        "### Rewritten poison\n\nA fifth of the rows of one label of SST-2, which is a tenth of all rows, "
        "are "
        "rewritten and given the other label. Recall and precision are of the rows that `--purged` drops. "
        "The attack success rate (ASR) is that of bert-tiny on 100 rewritten rows. "
        "Other rows of all three styles were used to design the test, so these figures may be optimistic."
    )
    rows = (
        [
            r["attack"],
            f"`{r['verdict']}`",
            *(number(r[k]) for k in ("recall", "precision", "none", "purged", "floor")),
        ]
        for r in read(folder, "threats")
    )
    yield table(
        ["Style", "Verdict", "Recall", "Precision", "ASR", "ASR after purging", "ASR with no poison"], rows
    )
    yield (
        f"## The audit of responses\n\nThese are {seeds(responses)} ({corpora(responses)}), of which "
        f"{sum(r['preferences'] for r in responses)} are preference data."
    )
    yield from found_rows(responses)
    yield from repairs.section(folder)
