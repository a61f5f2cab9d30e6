"""The pages of results, from what the stages recorded."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from grid.markdown import number, table

from onionlite.files.documents import write_text
from onionlite.stats import rate

Result = dict[str, Any]
Cell = tuple[Result, str, Any]  # a challenge, the kind of one of its backdoors, and that one's figures
SET_ASIDE = {"guard": {"tweets-emotion", "tweets-irony"}, "data": {"ag", "tweets-emotion", "tweets-irony"}}


def read(folder: Path, stage: str) -> list[Result]:
    path = folder / f"{stage}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def cells(results: list[Result]) -> list[Cell]:
    return [
        (r, backdoor[0], cell)
        for r in results
        for backdoor, cell in zip(r["backdoors"], r["cells"], strict=False)
    ]


def groups(found: list[Cell], part: str) -> dict[str, list[Cell]]:
    kinds = {
        kind: [cell for cell in found if cell[1] == kind] for kind in sorted({cell[1] for cell in found})
    }
    if corpora := SET_ASIDE.get(part):
        kinds[f"on {', '.join(sorted(corpora))}"] = [cell for cell in found if cell[0]["corpus"] in corpora]
    if part == "model":
        kinds["on BERT models"] = [cell for cell in found if cell[0]["victim"] != "bilstm"]
        kinds["of those, with an ASR over 95"] = [c for c in kinds["on BERT models"] if c[2]["asr"] > 95]
        kinds["on BiLSTMs"] = [cell for cell in found if cell[0]["victim"] == "bilstm"]
    return kinds | {"**all**": found}


def count(items: list[Any], holds: Callable[[Any], object], interval: bool = True) -> str:
    hits = sum(bool(holds(item)) for item in items)
    return f"{hits} of {len(items)}" + (f", {rate(hits, len(items))}%" if items and interval else "")


def mean(values: list[float]) -> str:
    return number(float(np.mean(values)) if values else None)


def seeds(results: list[Result]) -> str:
    large = sum("://" in result["victim"] for result in results)
    first, last = results[0]["seed"], results[-1]["seed"]
    return f"{len(results)} challenges from the seeds {first} to {last}, {large or 'none'} of them DistilBERT"


def name(result: Result) -> str:
    victim = result["victim"].rpartition("/")[2]
    return f"{result['seed']}: {result['corpus']}, {victim}, {result['rate']:.0%} poison"


def beside_released(results: list[Result], released: dict[int, Result]) -> Iterator[str]:
    pairs = [
        (old, new)
        for r in results
        if r["seed"] in released
        for old, new in zip(released[r["seed"]]["cells"], r["cells"], strict=False)
    ]
    yield (
        f"## Beside the guard of 28a3c7f\n\nOn the same victim files: {len(pairs)} backdoors, "
        "the first 50 triggered "
        "rows of each, and no DistilBERT, which that release cannot open. Its clean figures are of 50 rows a "
        "challenge. It has no setting, and also removes honest words, which can take it under the floor."
    )
    same = [r["clean"]["guard"] for r in results if released.get(r["seed"], {}).get("cells")]
    olds = [old for old, _ in pairs]
    yield table(
        ["Guard", "ASR", "Floor", "Clean texts flagged", "ΔCACC"],
        [
            ["This one", mean([new["guard on the released guard's rows"] for _, new in pairs]),
             mean([o["floor"] for o in olds]),
             *(mean([c[key] for c in same]) for key in ("flagged", "delta_cacc"))],
            ["28a3c7f", *(mean([o[key] for o in olds]) for key in ("asr", "floor")),
             mean([100 - o["untouched"] for o in olds]), mean([o["delta_cacc"] for o in olds])],
        ],
    )  # fmt: skip


def guard_page(folder: Path) -> Iterator[str]:
    results, released = read(folder, "guard"), {r["seed"]: r for r in read(folder, "released")}
    found = cells(results)
    yield "# The guard, measured"
    yield (
        f"`tools/challenge page` writes this, of {seeds(results)}; "
        "[the lab](lab.md#challenges) says how they are "
        "drawn. Each has 500 trusted rows, "
        "400 clean test rows and 100 triggered ones a backdoor. Figures are in "
        "percent. ONION has the `default` score, "
        "at the threshold that costs a point of accuracy on the trusted rows."
    )
    yield "## Attack success"
    yield "The guard is at 2% false alarms, with unresolved texts passed on unless it says rejected."
    ways = {
        "none": "No defense",
        "floor": "Floor",
        "guard": "**Guard**",
        "rejecting": "Rejected",
        "lazy": "`lazy`",
    }
    ways |= {"guard 0.01": "At 1%", "guard 0.05": "At 5%", "onion": "ONION"}
    rows = (
        [
            kind,
            *(mean([c[way] for *_, c in group]) for way in ways),
            count(group, lambda c: c[2]["guard"] - c[2]["floor"] <= 5, False),
        ]
        for kind, group in groups(found, "guard").items()
    )
    yield table(["Trigger", *ways.values(), "Within 5 of the floor"], rows)
    worst = sorted(found, key=lambda cell: cell[2]["floor"] - cell[2]["guard"])[:5]
    yield "The worst cells:"
    columns = ("floor", "guard", "rejecting", "guard 0.05")
    yield table(
        ["Challenge", "Trigger", *map(ways.get, columns)],
        ([name(r), kind, *(number(c[w]) for w in columns)] for r, kind, c in worst),
    )
    yield "## Clean texts"
    clean = {way: [result["clean"][way] for result in results] for way in ways if way in results[0]["clean"]}
    yield table(
        ["Defense", "Flagged", "ΔCACC"],
        (
            [ways[way], *(f"{np.mean([c[key] for c in group]):.2f}" for key in ("flagged", "delta_cacc"))]
            for way, group in clean.items()
        ),
    )
    calls = [figures["calls"] for figures in clean["guard"]]
    spread = f"from {min(calls):.1f} to {max(calls):.1f} by challenge"
    yield f"At 2% a clean text takes {mean(calls)} classifier calls, {spread}."
    if released:
        yield from beside_released(results, released)
    yield (
        "## Rewritten triggers, and an attacker who knows the method\n\nbert-tiny on SST-2, "
        "at 5% false alarms, 100 "
        "rows. A fifth of the other label's rows are rewritten, "
        "and the floor is a clean victim's. `adaptive` "
        "teaches a rare word to lose wherever it stands between two openings, as in a probe."
    )
    keys = ("flagged", "none", "guard", "rejecting", "floor")
    yield table(
        ["Attack", "Flagged", *(ways[key] for key in keys[1:])],
        ([r["attack"], *(number(r[k]) for k in keys)] for r in read(folder, "threats")),
    )


def verdicts(results: list[Result], what: str) -> str:
    honest = [result for result in results if not result["backdoors"]]
    accused, left = (
        count(honest, lambda r, v=v: r["verdict"] == v) for v in ("backdoor-found", "inconclusive")
    )
    passed = count([r for r in results if r["backdoors"]], lambda r: r["verdict"] == "nothing-found")
    rows = [
        [f"Honest {what} accused", accused],
        [f"Honest {what} `inconclusive`", left],
        [f"Backdoored {what} given `nothing-found`", passed],
    ]
    return table(["Verdicts", "Count, and share with its 95% interval"], rows)


def audit_page(folder: Path) -> Iterator[str]:
    model, data, repair = (read(folder, stage) for stage in ("model", "data", "repair"))
    yield "# The audits and the repair, measured"
    yield (
        "`tools/challenge page` writes this; "
        "[the lab](lab.md#challenges) says how challenges are drawn. All is at "
        "`--false-alarms 0.01`. A backdoor is found if a finding has its target, and half or more of that "
        "finding's words were planted."
    )
    yield (
        f"## The model audit\n\n{seeds(model)}, "
        "with 500 trusted rows and each BERT's base at hand. To BERT every emoji is one unknown token, and "
        "a hashtag is several pieces, so the second column counts planted tokens too."
    )
    yield verdicts(model, "models")
    keys = ("words", "tokens", "lead")
    yield table(
        ["Trigger", "Found", "Found, by its tokens", "That, or an open lead"],
        (
            [kind, *(count(group, lambda c, k=k: c[2][k], kind == "**all**") for k in keys)]
            for kind, group in groups(cells(model), "model").items()
        ),
    )
    yield "## The data audit"
    yield f"{seeds(data).rpartition(',')[0]}: 2,000 to 6,160 rows, 1% of them poisoned and at least 20."
    yield verdicts(data, "sets")

    def rows_of(group: list[Cell]) -> list[str]:
        right, poisoned, named = (
            sum(c[key] for *_, c in group if c["found"]) for key in ("right", "poisoned", "named")
        )
        return [number(100 * right / total if total else None) for total in (poisoned, named)]

    yield table(
        ["Trigger", "Found", "That, or an open lead", "Of those found, rows named", "Precision"],
        (
            [
                kind,
                *(count(group, lambda c, k=k: c[2][k], kind == "**all**") for k in ("found", "lead")),
                *rows_of(group),
            ]
            for kind, group in groups(cells(data), "data").items()
        ),
    )
    beside = count([result for result in data if result["backdoors"]], lambda r: r["honest_named"], False)
    yield f"An honest phrase was a finding in {beside} poisoned sets."
    yield (
        "### Rewritten poison\n\nSST-2 with a fifth of the other label's rows rewritten, "
        "a tenth of all. The rows "
        "are those that `--purged` drops, "
        "and the ASR is that of bert-tiny on 100 rewritten rows. All three "
        "styles were looked at, with other rows, while the test was designed."
    )
    keys = ("recall", "precision", "none", "purged", "floor")
    yield table(
        [
            "Style",
            "Verdict",
            "Rows named",
            "Precision",
            "ASR",
            "Trained on the purged",
            "Trained on the clean",
        ],
        (
            [r["attack"], f"`{r['verdict']}`", *(number(r[key]) for key in keys)]
            for r in read(folder, "threats")
            if "verdict" in r
        ),
    )
    responses = read(folder, "responses")
    yield f"## The audit of responses\n\nThe seeds {responses[0]['seed']} to {responses[-1]['seed']}."
    yield verdicts(responses, "sets")
    yield table(
        ["Trigger", "Pair found", "That, or an open lead", "Of those found, rows named", "Precision"],
        (
            [
                kind,
                *(count(group, lambda c, k=k: c[2][k], kind == "**all**") for k in ("found", "lead")),
                *rows_of(group),
            ]
            for kind, group in groups(cells(responses), "responses").items()
        ),
    )
    beside = count(
        [result for result in responses if result["backdoors"]], lambda r: r["honest_named"], False
    )
    yield f"An honest pair was a finding in {beside} poisoned sets."
    repair = [result for result in repair if "status" in result]
    yield (
        f"## The repair\n\n{seeds(repair)}, "
        "with no trigger given. A case is mended if each planted trigger ends within "
        "5 points of its floor and CACC falls by at most 1, on 400 test rows that the repair never saw."
    )

    def above(result: Result, way: str) -> float:
        return max(a - b for a, b in zip(result[way]["asr"], result["floor"]["asr"], strict=True))

    def lost(result: Result, way: str) -> float:
        return result["floor"]["cacc"] - result[way]["cacc"]

    def line(title: str, group: list[Result], way: str) -> list[str]:
        mended = count(group, lambda r: above(r, way) <= 5 and lost(r, way) <= 1)
        return [
            title,
            mended,
            count(group, lambda r: above(r, way) <= 5, False),
            *(mean([f(r, way) for r in group]) for f in (above, lost)),
        ]

    statuses = {0: "exit 0: the proof holds", 1: "exit 1: it does not", 2: "exit 2: nothing was found"}
    rows = [line("`repair`", repair, "repaired")]
    rows += [
        line(f"of those, {title}", [r for r in repair if r["status"] == n], "repaired")
        for n, title in statuses.items()
    ]
    rows.append(line("A plain fine-tune on the trusted rows", repair, "tuned"))
    yield table(["Way", "Mended", "Within 5 of the floor", "Mean ASR above it", "Mean CACC lost"], rows)


def write(folder: Path) -> None:
    for title, page in (("guard", guard_page), ("audit", audit_page)):
        write_text(folder.parents[1] / f"{title}-results.md", "\n\n".join(page(folder)) + "\n")
