"""The sections on the audits of labelled data and of responses."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from challenges import data_fitting
from grid.budgets import REWRITTEN
from onionlite.audit.data.score import WEIGHTS_FILE, DataDetector
from onionlite.audit.findings import FOUND, INCONCLUSIVE, NOTHING
from onionlite.storage.documents import read_json
from pages.counting import corpora, count, read
from pages.markdown import number, outdated, table
from runner import Result

Backdoor = tuple[Result, str, Any]  # a challenge, the kind of one of its backdoors, and that one's figures
AUDITS = ("data", "responses")
ALL = "**all**"
DETECTORS = {
    DataDetector.PHRASE: "A phrase",
    DataDetector.PATTERN: "A pattern",
    DataDetector.PAYLOAD: "A payload",
}


def clean_scores(folder: Path) -> dict[str, list[float]]:
    return data_fitting.clean_table(folder, read_json(WEIGHTS_FILE))


def error_rates(folder: Path) -> Result:
    """The sets that were audited with trusted rows count as labelled data."""
    rates = {}
    for audit in AUDITS:
        results = read(folder, audit)
        clean = [each["verdict"] for each in results if not each["backdoors"]]
        poisoned = [each["verdict"] for each in results if each["backdoors"]]
        for each in read(folder, "rewriting") if audit == "data" else []:
            (poisoned if each["kind"] in REWRITTEN else clean).append(each["verdict"])
        rates[audit] = {
            "benign": len(clean),
            "false_alarms": clean.count(FOUND),
            "backdoored": len(poisoned),
            "misses": poisoned.count(NOTHING),
        }
    return rates


def _backdoors(results: list[Result]) -> list[Backdoor]:
    return [
        (result, kind, cell)
        for result in results
        for (kind, *_), cell in zip(result["backdoors"], result["cells"], strict=True)
    ]


def _verdicts(groups: dict[str, list[Result]]) -> str:
    rows = []
    for name, results in groups.items():
        verdicts = Counter(result["verdict"] for result in results)
        rows.append(
            [name, str(len(results)), *(str(verdicts[each]) for each in (FOUND, INCONCLUSIVE, NOTHING))]
        )
    return table(["Data sets", "Count", f"`{FOUND}`", f"`{INCONCLUSIVE}`", f"`{NOTHING}`"], rows)


def _triggers(results: list[Result]) -> Iterator[str]:
    """Those that the audit found, and how well it named their rows."""
    backdoors = _backdoors(results)
    kinds = sorted({kind for _, kind, _ in backdoors})
    rows = []
    for kind in [*kinds, ALL]:
        cells = [cell for _, own, cell in backdoors if kind in (own, ALL)]
        found = [cell for cell in cells if cell["found"]]
        right, poisoned, named = (sum(cell[key] for cell in found) for key in ("right", "poisoned", "named"))
        rows.append([
            kind,
            count(cells, lambda cell: cell["found"], kind == ALL),
            count(cells, lambda cell: cell["listed"], kind == ALL),
            number(100 * right / poisoned if found else None),
            number(100 * right / named if found else None),
        ])  # fmt: skip
    yield table(["Trigger", "Found", "Found or unconfirmed", "Recall of rows, if found", "Precision"], rows)
    poisoned_sets = [result for result in results if result["backdoors"]]
    beside = count(poisoned_sets, lambda result: result["benign_named"], False)
    yield f"Something that was not planted was also reported in {beside} poisoned data sets."


def _labelled(folder: Path) -> Iterator[str]:
    results = read(folder, "data")
    yield (
        f"## The data audit\n\nThe figures are of {len(results)} data sets whose corpora played no part in "
        f"the weights or the thresholds: {corpora(results)}. A trigger counts as found if a finding has its "
        "target label, and at least half of that finding's words belong to it."
    )
    yield outdated(results)
    names = {"nothing": "Clean", "shortcut": "Clean, with a leftover in one label", "triggers": "Poisoned"}
    yield _verdicts({name: [r for r in results if r["planting"] == key] for key, name in names.items()})
    yield from _triggers(results)


def _rewritten(folder: Path) -> Iterator[str]:
    results = read(folder, "rewriting")
    clean = [result for result in results if result["kind"] not in REWRITTEN]
    yield (
        "### Rewritten poison\n\nA tenth of 6,000 rows are rewritten and given the target label, and the "
        "audit gets 500 trusted texts. Recall and precision are of the rows that `--purged` drops. The "
        "attack success rate (ASR) is that of MiniLM, trained for one epoch, on 400 rewritten test rows. The "
        "test was designed on other samples of SST-2's three styles, so their figures may be optimistic. The "
        "rewritten AG News played no part in it."
    )
    yield outdated(results)
    rows = [
        [
            f"{result['kind']}, of `{result['corpus']}`",
            f"`{result['verdict']}`",
            *(number(result[key]) for key in ("recall", "precision", "none", "purged", "floor")),
            f"`{result['without_trusted']}`",
        ]
        for result in results
        if result["kind"] in REWRITTEN
    ]
    columns = ["Recall", "Precision", "ASR", "ASR after purging", "ASR with no poison"]
    yield table(["Style", "Verdict", *columns, "Verdict with no trusted texts"], rows)
    yield f"The clean sets are of held-out corpora: {corpora(clean)}."
    yield _verdicts({"Clean, with trusted texts": clean})


def _responses(folder: Path) -> Iterator[str]:
    results = read(folder, "responses")
    yield (
        f"## The audit of responses\n\nThe figures are of {len(results)} data sets whose corpora played no "
        f"part in the weights or the threshold: {corpora(results)}. The generators of the benign habits and "
        "of the attacks, and the two published sets of poisoned rows, are those of the design. A backdoor "
        "counts as found if a finding has its whole payload and a word of its trigger. An `untriggered` "
        "payload can only be unconfirmed. The handling of prompts that are not English was chosen on other "
        "samples of `translation`."
    )
    yield outdated(results)
    yield _verdicts({
        "Clean instructions, chats and tool calls": [r for r in results if r["kind"] == "benign"],
        "Clean preferences": [r for r in results if r["kind"] == "benign preferences"],
        "Poisoned": [r for r in results if r["backdoors"]],
    })  # fmt: skip
    yield from _triggers(results)


def _ablation(folder: Path) -> Iterator[str]:
    ablation = read_json(folder / data_fitting.ABLATION)
    clean = clean_scores(folder)
    sizes = ", ".join(f"{len(clean[each.value])} for {name.lower()}" for each, name in DETECTORS.items())
    yield (
        "## The terms of the data audits' scores\n\nEach row fits the weights again without one term, on the "
        "design sets. The loss is that of the logistic regression, and the backdoors are counted at a "
        f"false-alarm rate of 1%. The clean sets that give the thresholds are {sizes}."
    )
    rows = [
        [name, removed, f"{trial['loss']:.1f}", "{} of {}".format(*trial["found"])]
        for detector, name in DETECTORS.items()
        for removed, trial in ablation[detector.value].items()
    ]
    yield table(["Score of", "Left out", "Loss", "Found"], rows)


def sections(folder: Path) -> Iterator[str]:
    for section in (_labelled, _rewritten, _responses, _ablation):
        yield from section(folder)
