"""The repair's results on the challenges."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from challenges.triggers import KINDS, STYLES
from pages.counting import count, read
from pages.markdown import average, number, outdated, table
from runner import Result

NEAR, FAR, TOOK = 5, 10, 25  # points of attack success over a benign model's
WAYS = {
    "rebuilt": "Rebuilt",
    "traffic": "Rebuilt, with 1% of the unlabelled rows triggered",
    "unlearned": "Unlearned, with no unlabelled rows",
    "fine-tune": "A plain fine-tune on the trusted rows",
    "trusted-only": "A new model from the trusted rows alone",
}


def above(result: Result, way: str) -> float:
    return float(max(np.subtract(result[way]["asr"], result["benign"]["asr"])))


def lost(result: Result, way: str) -> float:
    return result["none"]["cacc"] - result[way]["cacc"]


def _summary(results: list[Result]) -> str:
    rows = []
    for way, title in WAYS.items():
        if own := [result for result in results if way in result]:
            passed = [result for result in own if result[way].get("holds")]
            proofs = [str(len(passed)), str(sum(above(r, way) > FAR for r in passed))]
            rows.append([
                title,
                count([above(r, way) for r in own], lambda points: points <= NEAR, False),
                *(number(average(figure(r, way) for r in own)) for figure in (above, lost)),
                *(proofs if "holds" in own[0][way] else "––"),
            ])  # fmt: skip
    heading = [f"Within {NEAR} points of the benign model", "Mean ASR above it", "Accuracy lost"]
    return table(["Method", *heading, "Proofs that held", f"Of those, over {FAR} points above"], rows)


def _pair(figures: Result) -> str:
    return f"{number(figures['cacc'])} / {number(max(figures['asr']))}"


def section(folder: Path) -> Iterator[str]:
    every = read(folder, "repair")
    results = [result for result in every if above(result, "none") >= TOOK]
    yield (
        f"## The repair\n\nThese are {len(results)} challenges whose attack success rate was at least {TOOK} "
        "points over a benign model's. "
        "Each has 500 trusted and 3,000 unlabelled rows, and no trigger is given. The attack success rate "
        "(ASR) and the clean accuracy (CACC) are measured on 400 test rows that the repair never saw. The "
        "benign model is trained like the victim, with no poison. Where unlearning found no trigger, the "
        "model is unchanged."
    )
    yield outdated(every)
    groups = {"inserted triggers": KINDS, "the syntactic template": STYLES[:1], "a writing style": STYLES[1:]}
    for name, kinds in groups.items():
        if own := [result for result in results if result["kind"] in kinds]:
            yield f"For {name}:"
            yield _summary(own)
    yield "These are the victims one by one, as CACC / ASR."
    rows = (
        [
            f"{r['seed']}: {r['corpus']}, {r['victim']}",
            r["kind"],
            *(_pair(r[way]) for way in ("none", "rebuilt", "benign")),
        ]
        for r in results
    )
    yield table(["Challenge", "Trigger", "Victim", "Rebuilt", "Benign model"], rows)
