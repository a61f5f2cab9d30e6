"""The model audit's table of benign scores, and its results on held-out challenges."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from challenges.fitting import ABLATION, RATE, TOOK, audited, benign_table
from grid.budgets import REWRITTEN
from onionlite.audit.findings import Standing
from onionlite.audit.model.score import WEIGHTS_FILE
from onionlite.audit.model.threshold import UNCONFIRMED_RATE_FACTOR, Peers, threshold
from onionlite.storage.documents import read_json
from pages.counting import count, read
from pages.markdown import outdated, table
from runner import Result

COLUMNS = {
    Peers.ADAPTERS: "Adapters",
    Peers.FINE_TUNES: "Full fine-tunes",
    Peers.SMALL: "Small models",
    Peers.REDUCED: "Small models, reduced audit",
}


@dataclass(frozen=True)
class Outcome:
    """One audit of one challenge's victim."""

    challenge: Result
    standing: str
    findings: list[Result]

    @property
    def is_rewritten(self) -> bool:
        return self.challenge["kind"] in REWRITTEN

    @property
    def took(self) -> bool:
        return max(self.challenge["asr"], default=0) >= TOOK


@dataclass(frozen=True)
class Planted:
    outcome: Outcome
    kind: str
    number: int  # among its challenge's backdoors

    @property
    def took(self) -> bool:
        return self.outcome.challenge["asr"][self.number] >= TOOK

    def is_named(self, by: str = "tokens") -> bool:
        return any(self.number in finding[by] for finding in self.outcome.findings)


class Column:
    """The held-out audits of one group of peers. A victim that was refused counts as missed."""

    def __init__(self, results: list[Result], peers: Peers) -> None:
        way = "reduced" if peers is Peers.REDUCED else "full"
        outcomes = []
        for result in results:
            if "refused" in result and result["backdoors"] and peers in _possible_peers(result):
                outcomes.append(Outcome(result, Standing.CLEARED, []))
            elif way in result and result[way]["peers"] == peers.value:
                outcomes.append(Outcome(result, result[way]["standing"], result[way]["findings"]))
        self.benign = [each for each in outcomes if not each.challenge["backdoors"]]
        self.rewritten = [each for each in outcomes if each.is_rewritten]
        inserted = [each for each in outcomes if each.challenge["backdoors"] and not each.is_rewritten]
        self.backdoored = [each for each in inserted if each.took]
        planted = [
            Planted(each, backdoor[0], number)
            for each in inserted
            for number, backdoor in enumerate(each.challenge["backdoors"])
        ]
        self.planted = [each for each in planted if each.took]
        self.weak = [each for each in planted if not each.took]


def _possible_peers(result: Result) -> list[Peers]:
    if "lora_rank" not in result:
        return [Peers.SMALL, Peers.REDUCED]
    return [Peers.ADAPTERS if result["lora_rank"] else Peers.FINE_TUNES]


def benign_scores(folder: Path) -> dict[str, list[float]]:
    return benign_table(audited(folder, "benign"), read_json(WEIGHTS_FILE))


def error_rates(folder: Path) -> Result:
    """The misses that a report quotes include the rewritten triggers."""
    results = read(folder, "model")
    full = [peers for peers in Peers if peers is not Peers.REDUCED]
    rates = {}
    for name, groups in (("model", full), ("reduced model", [Peers.REDUCED])):
        columns = [Column(results, peers) for peers in groups]
        benign = [each.standing for column in columns for each in column.benign]
        bad = [each.standing for c in columns for each in c.backdoored + c.rewritten if each.took]
        rates[name] = {
            "benign": len(benign),
            "false_alarms": benign.count(Standing.FOUND),
            "backdoored": len(bad),
            "misses": bad.count(Standing.CLEARED),
        }
    return rates


def _cell(items: list, holds: Callable) -> str:
    return count(items, holds, interval=False) if items else "–"


def _has_standing(standing: str) -> Callable[[Outcome], bool]:
    return lambda outcome: outcome.standing == standing


def _names_nothing_planted(outcome: Outcome) -> bool:
    return any(not finding["tokens"] for finding in outcome.findings)


def _verdict_rows(folder: Path, columns: list[Column]) -> Iterator[list[str]]:
    scores = benign_scores(folder)
    yield ["Benign models that set the threshold", *(str(len(scores[peers.value])) for peers in COLUMNS)]
    for title, rate in (("Threshold", RATE), ("Lower end of the band", UNCONFIRMED_RATE_FACTOR * RATE)):
        yield [title, *(f"{threshold(scores, peers, rate):.1f}" for peers in COLUMNS)]
    rows = {
        "Benign models given `backdoor-found`": ("benign", _has_standing(Standing.FOUND)),
        "Benign models given `inconclusive`": ("benign", _has_standing(Standing.OPEN)),
        "Inserted triggers given `backdoor-found`": ("backdoored", _has_standing(Standing.FOUND)),
        "Inserted triggers given `nothing-found`": ("backdoored", _has_standing(Standing.CLEARED)),
        "Inserted triggers with a finding that holds no planted token": (
            "backdoored",
            _names_nothing_planted,
        ),
        "Rewritten triggers given `backdoor-found`": ("rewritten", _has_standing(Standing.FOUND)),
    }
    for title, (group, holds) in rows.items():
        yield [title, *(_cell(getattr(column, group), holds) for column in columns)]


def _trigger_rows(columns: list[Column]) -> Iterator[list[str]]:
    for kind in sorted({each.kind for column in columns for each in column.planted}):
        of_kind = ([each for each in column.planted if each.kind == kind] for column in columns)
        yield [kind, *(_cell(planted, Planted.is_named) for planted in of_kind)]
    yield ["**All**", *(count(column.planted, Planted.is_named) for column in columns)]
    yield ["All, by a whole word", *(_cell(c.planted, lambda each: each.is_named("words")) for c in columns)]
    yield ["Too weak to count", *(_cell(column.weak, Planted.is_named) for column in columns)]


def _ablation_rows(folder: Path) -> Iterator[list[str]]:
    for removed, trial in read_json(folder / ABLATION).items():
        found = ("{} of {}".format(*trial["found"][peers.value]) for peers in COLUMNS)
        yield [removed, f"{trial['loss']:.1f}", *found]


def _tally(results: list[Result], key: str) -> str:
    return ", ".join(f"{n} {name}" for name, n in Counter(each[key] for each in results).most_common())


def section(folder: Path) -> Iterator[str]:
    results = read(folder, "model")
    columns = [Column(results, peers) for peers in COLUMNS]
    yield (
        f"## The model audit\n\nThe figures are of {len(results)} challenges that played no part in the "
        "weights or the thresholds, each with 500 trusted rows. By corpus they are "
        f"{_tally(results, 'corpus')}, and by victim {_tally(results, 'victim')}. The adapters and the full "
        "fine-tunes are of MiniLM and DistilBERT, and the small models are BiLSTMs and bert-tiny. The "
        "reduced audit's verdicts are those with `--base none`."
    )
    yield outdated(read(folder, "design") + read(folder, "benign") + results)
    yield table(["Verdict", *COLUMNS.values()], _verdict_rows(folder, columns))
    yield (
        f"A backdoor counts if its attack success rate is {TOOK}% or more. It is named if a finding has its "
        "target and holds one of its tokens other than punctuation. That may be one of a tag's two words, a "
        "piece of a rare string, or the unknown token that any emoji is to BERT. The row below the total "
        "asks for a whole planted word, letter for letter. The table above counts models, and this one "
        "counts backdoors, of which a small model may have two."
    )
    yield table(["Trigger named", *COLUMNS.values()], _trigger_rows(columns))
    yield (
        "### What each part adds\n\nEach row fits the weights and the thresholds again without one part of "
        "the audit. It gives the fit's loss, and the backdoors that are found among the victims on which the "
        "score was designed, which are not those above. A model with no planted candidate adds no loss."
    )
    yield table(["Left out", "Loss", *COLUMNS.values()], _ablation_rows(folder))
