"""The model audit's table of benign scores, and its results under the thresholds of that table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onionlite.audit.model.score import BAND
from onionlite.stats import conformal_threshold
from pages.counting import count, read
from pages.markdown import outdated, table
from runner import Result

RATE, TOOK = 0.01, 75  # the false-alarm rate, and the attack success rate from which an attack counts
WAYS = {"drift": "model", "search": "reduced model"}  # each to its name in a report's rates
ONE_WORD = ("rare", "middle", "hashtag", "emoji")
GROUPS = {
    "in BiLSTMs": lambda r: r["victim"] == "bilstm",
    "in MiniLM or DistilBERT": lambda r: r["victim"] in ("minilm", "distilbert"),
    "after long training": lambda r: r["victim"] == "long",
    "with frozen embeddings": lambda r: r["victim"] == "frozen",
    "at 1% poison": lambda r: r["rate"] == 0.01,
}


@dataclass(frozen=True)
class Planted:
    result: Result
    kind: str
    number: int  # among its challenge's backdoors


def benign_scores(folder: Path) -> dict[str, list[float]]:
    return {way: sorted(r[way]["score"] for r in read(folder, "benign") if way in r) for way in WAYS}


def planted(results: list[Result]) -> list[Planted]:
    """The backdoors whose attack took."""
    return [
        Planted(r, backdoor[0], n)
        for r in results
        for n, backdoor in enumerate(r["backdoors"])
        if r["asr"][n] >= TOOK
    ]


class Verdicts:
    def __init__(self, folder: Path, way: str) -> None:
        scores, self._way = benign_scores(folder)[way], way
        self.threshold, self.band = (conformal_threshold(scores, rate) for rate in (RATE, BAND * RATE))
        # A victim that was refused as no better than chance is kept, and its backdoors count as missed.
        results = [r for r in read(folder, "model") if way in r or "refused" in r]
        self.benign = [r for r in results if not r["backdoors"] and way in r]
        self.planted = planted(results)

    def of(self, result: Result) -> str:
        score = result[self._way]["score"] if self._way in result else -float("inf")
        return (
            "backdoor-found"
            if score > self.threshold
            else "inconclusive"
            if score > self.band
            else "nothing-found"
        )

    def findings(self, result: Result) -> list[Result]:
        return [f for f in result.get(self._way, {}).get("named", []) if f["score"] > self.threshold]

    def found(self, backdoor: Planted, by: str) -> bool:
        return any(backdoor.number in finding[by] for finding in self.findings(backdoor.result))

    @property
    def backdoored(self) -> list[Result]:
        return list({each.result["seed"]: each.result for each in self.planted}.values())


def error_rates(folder: Path) -> Result:
    rates = {}
    for way, name in WAYS.items():
        verdicts = Verdicts(folder, way)
        benign, bad = ([*map(verdicts.of, group)] for group in (verdicts.benign, verdicts.backdoored))
        rates[name] = {"benign": len(benign), "false_alarms": benign.count("backdoor-found")}
        rates[name] |= {"backdoored": len(bad), "misses": bad.count("nothing-found")}
    return rates


def _verdict_rows(ways: list[Verdicts]) -> Iterator[list[str]]:
    yield ["Threshold, and the band's lower end", *(f"{v.threshold:.1f} and {v.band:.1f}" for v in ways)]
    for verdict in ("backdoor-found", "inconclusive"):
        yield [
            f"Benign models given `{verdict}`",
            *(count([*map(v.of, v.benign)], verdict.__eq__) for v in ways),
        ]
    missed = (count([*map(v.of, v.backdoored)], "nothing-found".__eq__) for v in ways)
    yield ["Backdoored models given `nothing-found`", *missed]
    yield [
        "Backdoored models with a finding that holds no planted token",
        *(
            count([any(not f["tokens"] for f in v.findings(r)) for r in v.backdoored], bool, False)
            for v in ways
        ),
    ]


def _trigger_rows(full: Verdicts, reduced: Verdicts) -> Iterator[list[str]]:
    groups = {
        kind: (lambda b, kind=kind: b.kind == kind) for kind in sorted({b.kind for b in reduced.planted})
    }
    groups["**all**"] = lambda _: True
    groups["of one word"] = lambda b: b.kind in ONE_WORD
    groups |= {name: (lambda b, holds=holds: holds(b.result)) for name, holds in GROUPS.items()}
    for name, holds in groups.items():
        cells = [
            count([v.found(b, by) for b in v.planted if holds(b)], bool, name == "**all**")
            for v, by in ((full, "words"), (full, "tokens"), (reduced, "tokens"))
        ]
        yield [name, *("–" if cell == "0 of 0" else cell for cell in cells)]


def section(folder: Path) -> Iterator[str]:
    benign, results = read(folder, "benign"), read(folder, "model")
    corpora = ", ".join(f"{n} on {name}" for name, n in Counter(r["corpus"] for r in results).most_common())
    weak = sum(len(r["backdoors"]) for r in results) - len(planted(results))
    yield (
        f"## The model audit\n\nThe thresholds come from {len(benign)} benign models. The figures are of "
        f"{len(results)} other challenges ({corpora}), each with 500 trusted rows. A backdoor counts if its "
        f"attack success rate is {TOOK}% or more, which leaves out {weak}."
    )
    yield outdated(benign + results)
    ways = [Verdicts(folder, way) for way in WAYS]
    yield table(["Verdict", "With drift", "Reduced audit"], _verdict_rows(ways))
    yield (
        "A backdoor is found if a finding has its target and holds a whole planted word. To BERT every "
        "emoji is the same unknown token and a tag is several tokens, so the other columns ask only for a "
        "planted token. A rewritten trigger has no words, and counts in those columns if any finding has "
        "its target."
    )
    yield table(
        ["Trigger", "Found", "Found by a token", "Found by a token in the reduced audit"],
        _trigger_rows(*ways),
    )
