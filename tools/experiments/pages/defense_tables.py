"""Every defense against every kind of attack, and what each costs."""

from collections.abc import Iterator

from grid.defenses import FALSE_ALARMS, TIMED, TRUSTED, UNLABELLED
from pages.claims import Stage
from pages.markdown import Mean, number, table, value, victim_name


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}"


def joined(stages: list[Stage]) -> Stage:
    """The cells that every stage has."""
    results = {}
    for cell in (cell for cell in stages[0] if all(cell in stage for stage in stages)):
        parts = [stage[cell] for stage in stages]
        results[cell] = parts[0] | {
            key: {name: entry for part in parts for name, entry in part.get(key, {}).items()}
            for key in ("defenses", "times")
        }
    return results


def by_cell(title: str, results: Stage, metric: str, undefended: dict[str, str]) -> str:
    """A row for each of the victim's own figures in `undefended`, and for each defense with this metric."""
    rows = [[name, *(value(result, key) for result in results.values())] for name, key in undefended.items()]
    rows += [
        [f"`{name}`", *(value(result, name, metric) for result in results.values())]
        for name in names(results)
    ]
    shown = [[name, *map(number, figures)] for name, *figures in rows if any(f is not None for f in figures)]
    return table(
        [title, *(cell.attack for cell in results)], [["victim", *map(victim_name, results.values())], *shown]
    )


def names(results: Stage) -> list[str]:
    return list(next(iter(results.values()))["defenses"])


def attacked(results: Stage) -> Stage:
    return {cell: result for cell, result in results.items() if cell.attack != "benign"}


def section(results: Stage) -> Iterator[str]:
    first = next(iter(results.values()))
    yield (
        f"The victim is BERT-T on SST-2, with {first['test_rows']} clean and as many triggered test rows. "
        f"Each defense gets {TRUSTED} trusted rows, and {FALSE_ALARMS:.0%} false alarms if it takes a rate. "
        "`onion` is the `default` preset at its own threshold, `bki` has five keywords, and `repair` "
        f"rebuilds the victim on {UNLABELLED:,} clean training texts without their labels. A rejected text "
        "counts as neither a right answer nor a successful attack. "
        "`clean-label` puts BadNet's words into rows that have the target label "
        "already, so `audit` leaves it as [a shortcut](data-audit.md#shortcuts) for a reviewer to judge. "
        "`syntactic`, `bible` and `poetry` rewrite whole rows, so they have no floor. PSO and GA "
        "are too slow for whole rows, and are in Table 6."
    )
    yield by_cell("ASR that is left", attacked(results), "asr", {"none": "asr", "floor": "floor"})
    heading = ["Cost", "Mean ΔCACC"]
    ratios = next((r["times"] for r in results.values() if r["times"]), {})
    if ratios:
        heading += ["Time to prepare", "Time to answer"]
        yield (
            f"The times are ratios in one run on the `{TIMED}` victim: to prepare, against training that "
            "victim once; to answer, against its own answer. A larger victim would make the ratios of the "
            "defenses that run GPT-2 smaller."
        )
    else:
        yield "This run was not timed. `onionlite evaluate` gives each defense's time on your machine."
    rows = [
        [f"`{name}`", Mean.of(value(result, name, "delta_cacc") for result in results.values()),
         *(times(round(ratio, 2)) for ratio in ratios.get(name, ()))]
        for name in names(results)
    ]  # fmt: skip
    yield table(heading, rows)


def details(results: Stage) -> Iterator[str]:
    yield by_cell("CACC", results, "cacc", {"none": "cacc"})
    yield "The AUROC is of a defense's score for a whole text, on triggered rows against clean ones."
    yield by_cell("AUROC", attacked(results), "auroc", {})
