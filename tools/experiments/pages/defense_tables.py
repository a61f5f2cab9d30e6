"""Every defense against every kind of attack, and what each costs."""

from collections.abc import Iterator, Sequence

from grid.defenses import FALSE_ALARMS, NAMES, TIMED, TRUSTED, UNLABELLED
from pages.claims import Stage
from pages.markdown import Mean, number, table, value, victim_name

STAGES = ("defenses", "audits")


def times(ratio: float) -> str:
    return f"{float(f'{ratio:.2g}'):,g}"


def joined(stages: list[Stage]) -> Stage:
    """The cells that every stage has. Each time becomes a ratio to that of no defense in its own run."""
    results = {}
    for cell in (cell for cell in stages[0] if all(cell in stage for stage in stages)):
        parts = [stage[cell] for stage in stages]
        results[cell] = parts[0] | {
            "defenses": {name: effect for part in parts for name, effect in part["defenses"].items()},
            "times": {
                name: [a / b for a, b in zip(seconds, part["seconds"]["none"], strict=True)]
                for part in parts
                for name, seconds in part["seconds"].items()
            },
        }
    return results


def effects(results: Stage, names: Sequence[str]) -> Iterator[str]:
    attacked = {cell: result for cell, result in results.items() if cell.attack != "benign"}
    for metric, title, cells in (("asr", "ASR that is left", attacked), ("cacc", "CACC", results)):
        rows = [["victim", *map(victim_name, cells.values())]]
        rows += [["none", *(number(value(result, metric)) for result in cells.values())]]
        rows += [["floor", *(number(value(result, "floor")) for result in cells.values())]] * (
            metric == "asr"
        )
        rows += [[f"`{name}`", *(number(value(r, name, metric)) for r in cells.values())] for name in names]
        yield table([title, *(cell.attack for cell in cells)], rows)


def repairs(results: Stage) -> Iterator[str]:
    yield (
        f"The victims and rows are made as above. `repair` rebuilds the victim on {UNLABELLED:,} clean "
        "training texts without their labels. `fine-tune` trains it on for two epochs on the trusted rows, "
        "and `trusted-only` trains a new model on those rows alone."
    )
    yield from effects(results, NAMES["repairs"])


def section(results: Stage) -> Iterator[str]:
    names = [name for stage in STAGES for name in NAMES[stage]]
    first = next(iter(results.values()))
    yield (
        f"The victim is BERT-T on SST-2, with {first['test_rows']} clean and as many triggered test rows. "
        f"Each defense gets {TRUSTED} trusted rows, and {FALSE_ALARMS:.0%} false alarms if it takes a rate. "
        "`onion` is "
        "the `default` preset at its own threshold, and `bki` has five keywords. A rejected text counts as "
        "answered wrongly. `clean-label` puts BadNet's words into rows that have the target label already. "
        "`bible` and `poetry` rewrite rows in a style, so they have no floor. "
        "PSO and GA are too slow for whole rows, and are in Table 6."
    )
    yield from effects(results, names)
    if ratios := next((result["times"] for result in results.values() if result["times"]), None):
        yield (
            f"The times are ratios in one run on the `{TIMED}` victim: to prepare, against training that "
            "victim once; to answer, against its own answer. A larger victim would make the ratios of the "
            "defenses that run GPT-2 smaller."
        )
        rows = [
            [f"`{name}`", Mean.of(value(result, name, "delta_cacc") for result in results.values()),
             *(times(round(ratio, 2)) for ratio in ratios[name])]
            for name in names
        ]  # fmt: skip
        yield table(["Cost", "Mean ΔCACC", "Time to prepare", "Time to answer"], rows)
