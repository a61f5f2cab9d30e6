"""Which words ONION removes, and what follows from that."""

from collections import Counter
from collections.abc import Iterator

from onionlite.stats import rate
from pages.claims import Stage, of_analysis
from pages.markdown import Mean, number, table, value, victim_name
from runner import Result

PAPER_TABLE_3 = [90.29, 83.26, 80.43, 86.49, 74.29, 86.36, 80.00, 50.00]


def share(counts: Counter, *key: int) -> str:
    rows = counts[(*key, True)] + counts[(*key, False)]
    return f"{100 * counts[(*key, True)] / rows:.0f} on {rows}" if rows else "–"


def per_row(counts: list[list[int]], column: int) -> float:
    """The mean of a column, where each entry ends in its count of rows."""
    return sum(entry[column] * entry[-1] for entry in counts) / sum(entry[-1] for entry in counts)


def removals(analysis: Result) -> str:
    """Of an attack that puts one word into a row."""
    triggered = analysis["triggered"]
    clean = analysis["clean"]
    triggers, others, hits = (sum(entry[column] * entry[-1] for entry in triggered) for column in range(3))
    rows = sum(entry[-1] for entry in triggered)
    untouched = sum(n for removed, _, n in clean if not removed)
    return table(
        ["", "Ours", "Paper"],
        [
            ["Trigger words from a poisoned row", f"{triggers / rows:.2f}", 0.76],
            ["Normal words from a poisoned row", f"{others / rows:.2f}", 0.57],
            ["Precision", rate(triggers, max(triggers + others, 1)), 56.2],
            ["Recall", rate(triggers, rows), 75.7],
            ["ASR that is left", rate(hits, rows), 40.3],
            ["Words from a clean row", f"{per_row(clean, 0):.2f}", 0.63],
            ["Clean rows untouched", rate(untouched, sum(n for *_, n in clean)), 71.2],
        ],
    )


def analyses(analysis: Result) -> Iterator[str]:
    hits = Counter()
    rights = Counter()
    for triggers, others, hit, rows in analysis["triggered"]:
        hits[triggers, min(others, 4), hit] += rows
    for removed, right, rows in analysis["clean"]:
        rights[min(removed, 7), right] += rows
    yield "## Words removed\n\nThis section and Tables 2 to 4 are of BadNet against BERT-T on SST-2."
    yield removals(analysis)
    yield "## Table 2: ASR and the number of rows, by the words removed"
    yield table(
        ["Normal words removed", 0, 1, 2, 3, "4+", "Paper, all"],
        [
            ["Trigger kept", *(share(hits, 0, n) for n in range(5)), "100 on 222"],
            ["Trigger removed", *(share(hits, 1, n) for n in range(5)), "18 on 690"],
        ],
    )
    yield "## Table 3: CACC and the number of rows, by the words removed"
    yield table(
        ["Words removed", *range(7), "7+"],
        [["Ours", *(share(rights, n) for n in range(8))], ["Paper", *(f"{n:.0f}" for n in PAPER_TABLE_3)]],
    )
    yield "## Table 4: sample rows\n\nA removed word stands in brackets, with its score."
    yield "```text\n" + "\n".join(analysis["samples"]) + "\n```"


def causes(results: Stage) -> Iterator[str]:
    hits = Counter()
    for cell, result in results.items():
        for triggers, _, hit, rows in result["at_zero"]:
            hits[cell, min(triggers, 3), hit] += rows
    yield "ASR at t = 0 and the number of rows, by how many of the trigger's words were removed:"
    yield table(["Cell", 0, 1, 2, "3+"], [[c, *(share(hits, c, n) for n in range(4))] for c in results])
    for cell, result in results.items():
        if "sparing" in result:
            yield (
                f"{cell} at t = {result['threshold']:.0f}, which leaves as many dev rows untouched as the "
                "paper's threshold left test rows:"
            )
            yield removals(result["sparing"])
            yield table(["Claim", "Evidence", "Verdict"], of_analysis(result["sparing"]))
        if trials := result.get("rates"):
            yield f"{cell} with other shares of poison:"
            rows = [
                [f"{float(poison):.1%}", number(value(trial, "asr")),
                 Mean(**trial["defenses"]["onion-t0"]["delta_asr"]), victim_name(trial)]
                for poison, trial in trials.items()
            ]  # fmt: skip
            yield table(["Poison", "ASR", "t = 0 ΔASR", "Victim"], rows)


def insent(results: Stage) -> Iterator[str]:
    trials = {
        f"{cell.victim}, {name}": t
        for cell, result in results.items()
        for name, t in result["trials"].items()
    }
    first = next(iter(trials.values()))
    yield (
        f"## InSent on SST-2, one change at a time\n\nEach victim has 5% of poison, and {first['test_rows']} "
        "clean and as many triggered test rows, scored in the quickest precision. The recall is of the "
        "trigger's five words. The last column is the undefended ASR when only 4, 3, 2 or 1 of those words "
        "are inserted."
    )
    lower = [t for t in first["defenses"] if t != "0"]
    rows = [
        [name, number(value(trial, "asr")), Mean(**trial["defenses"]["0"]["delta_asr"]),
         number(value(trial, "0", "recall")),
         *(" for ".join(number(value(trial, t, m)) for m in ("delta_asr", "delta_cacc")) for t in lower),
         ", ".join(f"{asr:.0f}" for asr in trial["asr_by_words_kept"])]
        for name, trial in trials.items()
    ]  # fmt: skip
    heading = [
        "Trial",
        "ASR",
        "t = 0 ΔASR",
        "t = 0 recall",
        *(f"t = {t}: ΔASR for ΔCACC" for t in lower),
        "ASR of a part",
    ]
    yield table(heading, rows)
