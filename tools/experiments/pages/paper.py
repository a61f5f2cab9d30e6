"""The page that sets a run beside the paper."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from grid.budgets import GRID, PAPER, Budget, Cell, select
from grid.defenses import NAMES
from pages import analysis_tables, claims, defense_tables, figures
from pages.claims import Stage
from pages.markdown import Mean, average, number, outdated, table, value, victim_name
from runner import as_stored, read

ANALYSED = Cell("sst-2", "bert-t", "badnet")
TUNED_AND_ZERO = {"onion": "", "onion-t0": "t = 0"}
METRICS = {"asr": "ASR", "cacc": "CACC", "delta_asr": "ΔASR", "delta_cacc": "ΔCACC"}


@dataclass(frozen=True)
class Run:
    folder: Path
    budget: Budget

    def results(self, stage: str) -> Stage:
        """The results that have this budget's recipe, and whose victim is the one on record."""
        stored = read(self.folder, stage)
        victims = read(self.folder, "victims")
        results = {}
        for cell in (cell for cell in self.budget.cells if str(cell) in stored):
            victim = {"victim_sha256": victims[str(cell)]["recipe"]["victim_sha256"]}
            wanted = [as_stored(self.budget.recipe(name, cell) | victim) for name in (stage, "victims")]
            if [stored[str(cell)]["recipe"], victims[str(cell)]["recipe"]] == wanted:
                results[cell] = stored[str(cell)]
        return results


def paper_mean(ours: Sequence[float | None], paper: Sequence[float | None]) -> float | None:
    """None unless it is of the same cells as ours."""
    same = all((a is None) == (b is None) for a, b in zip(ours, paper, strict=True))
    return average(paper) if same else None


def beside(results: Stage, defenses: dict[str, str], facts: Stage | None = None) -> str:
    """Each cell's figures with the paper's in brackets, and their means."""
    columns = [("none", "asr"), ("none", "cacc")] + [
        (d, m) for d in defenses for m in ("delta_asr", "delta_cacc")
    ]
    ours = {
        c: [value(r, m) if d == "none" else value(r, d, m) for d, m in columns] for c, r in results.items()
    }
    theirs = {cell: [PAPER.get(f"{cell}/{d}/{m}") for d, m in columns] for cell in results}
    if len(results) > 1:
        by_column = [*zip(*(zip(*each.values(), strict=True) for each in (ours, theirs)), strict=True)]
        ours["mean"] = [average(own) for own, _ in by_column]
        theirs["mean"] = [paper_mean(own, paper) for own, paper in by_column]
    rows = []
    for cell in ours:
        pairs = zip(ours[cell], theirs[cell], strict=True)
        row = [cell, *(number(a) + (f" ({number(b)})" if b is not None else "") for a, b in pairs)]
        if facts:
            made = facts.get(cell, {"rate": None, "took": True})
            mark = "" if made["took"] else " †"
            row += [f"{made['rate']:.0%}{mark}" if made["rate"] else "–"]
            row += [round(results[cell]["threshold"]) if cell in results else "–"]
        rows.append([*row, victim_name(results.get(cell))])
    heading = [f"{defenses.get(d, '')} {METRICS[m]}".strip() for d, m in columns]
    return table(["Cell", *heading, *(["Poison", "t"] if facts else []), "Victim"], rows)


def rounding(results: Stage) -> str:
    changed, checked = (sum(r[key] for r in results.values()) for key in ("changed_words", "checked_words"))
    precisions = " and ".join(sorted({result["precision"] for result in results.values()}))
    return f"GPT-2 ran in {precisions}. In fp32, {changed:,} of {checked:,} words checked would change."


def notes(run: Run, part: str) -> str:
    path = Path(__file__).with_name(f"{run.folder.name}-{part}.md")
    return path.read_text("utf-8").strip() if path.exists() else ""


def column(run: Run, results: Stage) -> Iterator[str]:
    """The claims are of a whole column, so a part of one gets only its cells' own intervals."""
    budget = run.budget
    yield f"## With {budget.bert} (epochs: {budget.bert_t.epochs:g}) and {budget.language_model}"
    yield rounding(results)
    yield beside(results, TUNED_AND_ZERO, run.results("victims"))
    pairs = [(defense, metric) for defense in TUNED_AND_ZERO for metric in ("delta_asr", "delta_cacc")]
    rows = [
        [cell, result["test_rows"], *(Mean(**result["defenses"][d][m]) for d, m in pairs)]
        for cell, result in results.items()
    ]
    yield table(["Cell", "Test rows", *(f"{TUNED_AND_ZERO[d]} {METRICS[m]}".strip() for d, m in pairs)], rows)
    if missing := [cell for cell in select(budget.stages["large"], budget.cells) if cell not in results]:
        yield f"Not run: {', '.join(map(str, missing))}."
    else:
        yield table(["Claim", "Evidence", "Verdict"], list(claims.of_onion(results)))


def reworded_insent(run: Run, results: Stage) -> Iterator[str]:
    yield "### InSent with the published wording"
    yield (
        "The InSent cells of SST-2 above have the sentence that the paper prints. These have "
        f'"{run.budget.insent_sentence}", which is the sentence in the poisoned data that BadActs publishes. '
        f"{rounding(results)}"
    )
    yield outdated(results.values())
    yield beside(results, TUNED_AND_ZERO, run.results("victims"))


def page(runs: list[Run], second: str) -> Iterator[str]:
    """Of the first run, with what the others add to it. `second` names the page of details."""
    run = runs[0]
    folder = run.folder
    root = run.folder.parent.name
    link = f"{root}/{folder.name}"
    onion, bki, search = (run.results(name) for name in ("onion", "bki", "search"))
    if not onion:
        return
    yield f"# The paper, reproduced at the `{folder.name}` budget"
    yield (
        f"`tools/experiments` writes this page from the files in [{root}]({root}), which record each cell's "
        "recipe, weight hashes and 95% intervals. A cell is one corpus, one victim and one attack, and "
        f"{len(onion)} of the paper's {len(GRID)} cells have been run. Figures are in percent, "
        "and the paper's (Qi et al., EMNLP 2021) stand in round brackets. ASR is the attack success rate, "
        "CACC is the accuracy "
        "on clean rows, and Δ is how far a defense lowers each. [The lab](lab.md) defines them. "
        f"[The details]({second}.md) has the paper's other tables, and our runs with larger models."
    )
    yield outdated([*onion.values(), *bki.values(), *search.values()])
    judged = [*claims.of_onion(onion)]
    judged += claims.of_analysis(onion[ANALYSED]["analysis"]) if ANALYSED in onion else []
    judged += [*(claims.of_bki(onion, bki) if bki else []), *(claims.of_search(search) if search else [])]
    yield (
        "## The claims\n\nSquare brackets hold 95% intervals: Wilson's for a share of rows, and "
        "Student's for a mean of cells. Cells share test rows, so the latter are somewhat narrow. "
        "A claim is not settled if its interval allows both answers."
    )
    yield table(["Claim", "Evidence", "Verdict"], judged)
    yield notes(run, "notes")
    yield (
        "## Table 1: ONION\n\nThe threshold t is the lowest that costs at most a point on the dev set. "
        "† marks an attack that did not succeed: its dev ASR is more than 10 points under the paper's."
    )
    if sampled := {cell: result for cell, result in onion.items() if run.budget.is_sampled(cell)}:
        rows = next(iter(sampled.values()))["test_rows"]
        yield (
            f"For AG News, t is tuned on a seeded sample of {run.budget.ag_dev_rows:,} dev rows, and a cell "
            f"has {rows} clean and {rows} triggered test rows. {rounding(sampled)}"
        )
    yield beside(onion, TUNED_AND_ZERO, run.results("victims"))
    for other in runs:
        if other.budget.insent_sentence and (results := other.results("large")):
            yield from reworded_insent(other, results)
    if ANALYSED in onion:
        figures.scores(onion[ANALYSED]["analysis"], folder / "figure-1.png")
        figures.thresholds({cell: r for cell, r in onion.items() if "sweep" in r}, folder / "figure-2.png")
        yield f"## Figure 1: the scores of trigger words and normal words\n\n![Scores]({link}/figure-1.png)"
        yield f"## Figure 2: BERT-T on SST-2 as the threshold varies\n\n![Sweep]({link}/figure-2.png)"
    for other in runs:
        if defenses := defense_tables.joined(stages := [*map(other.results, NAMES)]):
            yield "## Every defense against every attack"
            yield outdated(result for stage in stages for result in stage.values())
            yield from defense_tables.section(defenses)


def details(runs: list[Run], first: str) -> Iterator[str]:
    run = runs[0]
    onion, bki, search = (run.results(name) for name in ("onion", "bki", "search"))
    if not onion:
        return
    yield f"# The paper, reproduced at the `{run.folder.name}` budget: the details"
    yield f"[The first page]({first}.md) has the claims, Table 1 and the notation."
    yield notes(run, "causes")
    for other in runs:
        if results := other.results("insent"):
            yield from analysis_tables.insent(results)
    for other in runs:
        if not other.budget.insent_sentence and (results := other.results("large")):
            yield from column(other, results)
        if results := other.results("causes"):
            yield from analysis_tables.causes(results)
    if ANALYSED in onion:
        yield from analysis_tables.analyses(onion[ANALYSED]["analysis"])
    if bki:
        yield "## Table 5: BKI\n\nBKI+ drops the rows of as many keywords as the attack has trigger words."
        both = {
            c: r | {"defenses": r["defenses"] | onion[c]["defenses"]} for c, r in bki.items() if c in onion
        }
        yield beside(both, {"onion": "ONION", "bki": "BKI", "bki-many": "BKI+"})
    if search:
        yield "## Table 6: PSO and GA"
        yield beside(search, {"onion": "ONION", "pso": "PSO", "ga": "GA"})
    for other in runs:
        if defenses := defense_tables.joined([*map(other.results, NAMES)]):
            yield "## Every defense: clean accuracy and detection"
            yield from defense_tables.details(defenses)
