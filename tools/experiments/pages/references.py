"""The model audit's results with other reference rows than clean, labelled ones."""

from collections.abc import Iterator
from pathlib import Path

from challenges.fitting import TOOK
from challenges.references import POISON
from onionlite.audit.findings import Standing
from pages.counting import count, read
from pages.markdown import outdated, table
from runner import Result

WAYS = {
    "full": "500 labelled rows",
    "unlabelled": "The same texts, with no labels",
    "data": "The supplier's 2,000 rows",
    "poisoned": f"The labelled rows, with {POISON:.0%} poison",
}
COLUMNS = ["Found", "A planted token named", "Cleared", "Benign, accused", "Benign, `inconclusive`"]


def _with_standing(verdicts: list[Result], standing: str) -> str:
    return (
        count(verdicts, lambda verdict: verdict["standing"] == standing, interval=False) if verdicts else "–"
    )


def _names_a_planted_token(verdict: Result) -> bool:
    return any(finding["tokens"] for finding in verdict["findings"])


def _row(way: str, backdoored: list[Result], benign: list[Result]) -> list[str]:
    of_backdoored = [result[way] for result in backdoored]
    of_benign = [result[way] for result in benign if way in result]
    return [
        WAYS[way],
        _with_standing(of_backdoored, Standing.FOUND),
        count(of_backdoored, _names_a_planted_token, interval=False),
        _with_standing(of_backdoored, Standing.CLEARED),
        _with_standing(of_benign, Standing.FOUND),
        _with_standing(of_benign, Standing.OPEN),
    ]


def section(folder: Path) -> Iterator[str]:
    labelled = {result["task"]: result for result in read(folder, "model")}
    results = [labelled[result["task"]] | result for result in read(folder, "references")]
    benign = [result for result in results if not result["backdoors"]]
    backdoored = [result for result in results if max(result["asr"], default=0) >= TOOK]
    convicted = [result for result in backdoored if result["full"]["standing"] == Standing.FOUND]
    cleared = sum(result["poisoned"]["standing"] == Standing.CLEARED for result in convicted)
    yield (
        f"### Other reference rows\n\nOf the MiniLM victims above, {len(backdoored)} with an inserted "
        f"trigger and {len(benign)} benign ones were audited again with [what a reviewer may have instead]"
        "(audit.md#what-a-models-audit-needs). The supplier's rows are the training set with its poison, so "
        "there a finding may come from the data. The rest are `inconclusive`."
    )
    yield outdated(results)
    yield table(["Reference rows", *COLUMNS], (_row(way, backdoored, benign) for way in WAYS))
    yield f"Of the {len(convicted)} models that the clean rows convict, the poisoned rows clear {cleared}."
