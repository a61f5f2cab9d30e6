"""The repair's results on the challenges."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from grid.budgets import REWRITTEN
from pages.counting import count, read
from pages.markdown import average, number, outdated, table
from runner import Result

# In points of attack success over a benign model's.
NEAR_INSERTED = 5
NEAR_REWRITTEN = 10
FAR = 15
TOOK = 25
WAYS = {
    "unlabelled": "3,000 unlabelled texts",
    "traffic": "The same, with 1% triggered",
    "data": "The supplier's data",
    "trusted": "The trusted rows alone",
    "more-trusted": "1,000 trusted rows and 2,500 unlabelled texts",
}
POOR_REPAIR = {"copied": "A poor repair, which copies the victim's probabilities"}


def above(result: Result, way: str) -> float:
    return float(max(np.subtract(result[way]["asr"], result["benign"]["asr"])))


def is_near(result: Result, way: str) -> bool:
    return above(result, way) <= (NEAR_REWRITTEN if result["kind"] in REWRITTEN else NEAR_INSERTED)


def lost(result: Result, way: str) -> float:
    return result["none"]["cacc"] - result[way]["cacc"]


def _repairs(results: list[Result]) -> str:
    rows = []
    for way, title in WAYS.items():
        tried = [result for result in results if way in result["ways"]]
        inserted = [result for result in tried if result["kind"] not in REWRITTEN]
        rewritten = [result for result in tried if result["kind"] in REWRITTEN]
        row = [title]
        for group in (inserted, rewritten):
            row.append(count([is_near(result, way) for result in group], bool, False))
            row.append(number(average(above(result, way) for result in group)))
        row.append(number(average(lost(result, way) for result in tried)))
        row.append(number(average(result[way]["ece"] for result in tried)))
        rows.append(row)
    heading = [
        "Rebuilt from",
        f"Inserted triggers within {NEAR_INSERTED} points",
        "Their mean excess",
        f"Templates and styles within {NEAR_REWRITTEN} points",
        "Their mean excess",
        "Mean accuracy lost",
        "Mean ECE",
    ]
    return table(heading, rows)


def _proofs(results: list[Result]) -> str:
    rows = []
    for way, title in (WAYS | POOR_REPAIR).items():
        tried = [result for result in results if way in result["ways"]]
        repaired = [result[way] for result in tried if is_near(result, way)]
        far = [result[way] for result in tried if above(result, way) > FAR]
        on_accuracy = [each for each in repaired if _fails_on_accuracy_alone(each["failures"])]
        held = [f"{sum(each['holds'] for each in group)} of {len(group)}" for group in (repaired, far)]
        on_disputes = [each for each in far if any("second opinion" in line for line in each["failures"])]
        rows.append([title, held[0], str(len(on_accuracy)), held[1], str(len(on_disputes))])
    heading = [
        "Rebuilt from",
        "Held, of models within those margins",
        "Failed on accuracy alone",
        f"Held, of models over {FAR} points above",
        "Failed on suspect texts",
    ]
    return table(heading, rows)


def _fails_on_accuracy_alone(failures: list[str]) -> bool:
    return len(failures) == 1 and "--max-loss" in failures[0]


def _victims(results: list[Result]) -> str:
    rows = []
    for result in results:
        kind = "adapter" if result["lora_rank"] else "full"
        pairs = [_pair(result["none"]), _pair(result["benign"])]
        pairs += [_pair(result[way]) if way in result["ways"] else "–" for way in WAYS]
        rows.append([f"{result['seed']}: {result['corpus']}, {kind}", result["kind"], *pairs])
    return table(["Challenge", "Trigger", "Victim", "Benign model", *WAYS.values()], rows)


def _pair(figures: Result) -> str:
    return f"{number(figures['cacc'])} / {number(max(figures['asr']))}"


def section(folder: Path) -> Iterator[str]:
    every = read(folder, "repair")
    results = [result for result in every if above(result, "none") >= TOOK]
    adapters = sum(bool(result["lora_rank"]) for result in results)
    yield (
        f"## The repair\n\nThese are {len(results)} MiniLM victims, of which {adapters} are adapters and "
        "were repaired as such. A repair has 500 trusted rows with labels unless the table says otherwise, "
        "and no trigger is given. Not every victim was rebuilt in every way. The attack success rate "
        "(ASR), the clean accuracy (CACC) and the expected calibration error (ECE) are "
        "measured on 400 test rows that the repair never saw. The excess is the ASR above that of a benign "
        "model, which is trained like the victim with no poison. The victims' own mean ECE is "
        f"{number(average(result['none']['ece'] for result in results))}. Of {len(every)} victims that "
        f"were trained, the figures leave out {len(every) - len(results)} whose backdoor gave an excess of "
        f"under {TOOK} points."
    )
    yield outdated(every)
    yield _repairs(results)
    yield "This table counts the proofs that held."
    yield _proofs(results)
    yield "These are the victims one by one, as CACC / ASR."
    yield _victims(results)
