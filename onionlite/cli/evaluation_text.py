"""An evaluation, as `onionlite evaluate` prints it."""

from statistics import mean, stdev

from onionlite.cli.terminal import print_table
from onionlite.lab.figures import Effect, Evaluation
from onionlite.stats import Estimate
from onionlite.text.display import visible


def show(result: Evaluation) -> None:
    _effects(result)
    if result.defenses:
        print()
        rows = [[name, *_cost(effect, result), _settings(effect)] for name, effect in result.defenses.items()]
        print_table(
            [["defense", "seconds to prepare", "ms a text", "times the classifier", "settings"], *rows]
        )
    if any(effect.cost and effect.cost.cached for effect in result.defenses.values()):
        print("* Some of GPT-2's scores came from the cache. Give --no-cache for the full cost.")
    if pairs := [each for each in result.differences if each.first == result.differences[0].first]:
        print()
        rows = [[f"{each.first} less {each.second}", str(each.asr or "-"), str(each.cacc)] for each in pairs]
        print_table([["paired difference", "ASR", "CACC"], *rows])
    if result.repeats:
        _over_seeds([result, *result.repeats])
    record = result.record
    hashes = ", ".join(f"{name} {digest[:8]}" for name, digest in record["sha256"].items() if digest)
    print(f"\nonionlite {record['onionlite']}, seed {record['seed']}. SHA-256: {hashes}.")
    for note in result.notes:
        print(visible(note))


def _effects(result: Evaluation) -> None:
    rows: list[list[object]] = [
        ["none", result.asr, result.cacc, *[None] * 7],
        ["floor", result.floor, *[None] * 8],
    ]
    for name, effect in result.defenses.items():
        for title, e in [(name, effect), ("  at random", effect.control)]:
            if e:
                shares = (e.untouched, e.withheld, e.precision, e.recall, e.auroc)
                brief = [part and f"{part.value:.1f}" for part in shares]
                rows.append([title, e.asr, e.cacc, e.delta_asr, e.delta_cacc, *brief])
    heading = [
        "defense",
        "ASR",
        "CACC",
        "ΔASR",
        "ΔCACC",
        "untouched",
        "withheld",
        "precision",
        "recall",
        "AUROC",
    ]
    print_table([heading, *([str(cell or "-") for cell in row] for row in rows)])
    attack = (
        f" and {result.triggered_rows:,} triggered rows, target {result.target}" if result.asr else " rows"
    )
    print("\n" + visible(f"Percent, with 95% intervals; {result.test_rows:,} clean{attack}."))
    print(
        "ASR is the attack success rate, and its floor the ASR with just the trigger removed. "
        "CACC is clean accuracy."
    )


def _cost(effect: Effect, result: Evaluation) -> list[str]:
    assert effect.cost and result.seconds_per_text
    prepare = effect.cost.seconds_to_prepare
    added = effect.cost.seconds_per_text
    mark = "*" if effect.cost.cached else ""
    return [
        "-" if prepare is None else f"{prepare:.1f}{mark}",
        f"{1000 * added:.1f}{mark}",
        f"{1 + added / result.seconds_per_text:.1f}{mark}",
    ]


def _settings(effect: Effect) -> str:
    shown = {
        name: value
        for name, value in effect.settings.items()
        if value and "sha256" not in name or name == "threshold"
    }
    return (
        ", ".join(
            f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
            for name, value in shown.items()
        )
        or "-"
    )


def _over_seeds(runs: list[Evaluation]) -> None:
    def spread(estimates: list[Estimate | None]) -> str:
        values = [estimate.value for estimate in estimates if estimate]
        return f"{mean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else "-"

    rows = [
        [
            name,
            *(
                spread([getattr(run.defenses[name], figure) for run in runs])
                for figure in ("asr", "cacc", "auroc")
            ),
        ]
        for name in runs[0].defenses
    ]
    seeds = ", ".join(str(run.record["seed"]) for run in runs)
    print(
        f"\nThe figures above are of the first seed. Over the seeds {seeds}, the means and standard "
        "deviations are:"
    )
    print_table([["defense", "ASR", "CACC", "AUROC"], *rows])
