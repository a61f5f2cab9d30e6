"""The pages of a run: the paper's tables, and those of the guard and the audit."""

from collections.abc import Iterator
from pathlib import Path

from grid import paper_page
from grid.budgets import ATTACKS, Cell
from grid.claims import Stage
from grid.markdown import average, number, stage, table, value
from grid.threats import HARD, UNSEEN
from grid.workspace import Result, Workspace
from onionlite.files.documents import write_text

UNLIKE = 10  # points of ASR between two stages' victims of one cell
GUARD_COLUMNS = {
    "ASR": ("asr",),
    "Floor": ("floor",),
    "**Guard**": ("guard", "asr"),
    "ONION": ("onion", "asr"),
    "STRIP": ("strip", "asr"),
    "Random": ("guard", "control", "asr"),
    "Guard ΔCACC": ("guard", "delta_cacc"),
    "ONION ΔCACC": ("onion", "delta_cacc"),
    "STRIP ΔCACC": ("strip", "delta_cacc"),
    "Guard untouched": ("guard", "untouched"),
}


def joined(folder: Path, *names: str) -> Stage:
    """The first stage's cells, with the defenses of the others too."""
    first, *rest = (stage(folder, name) for name in names)
    for other in rest:
        for cell in first.keys() & other.keys():
            first[cell]["defenses"] |= other[cell]["defenses"]
    return first


def unlike(folder: Path) -> set[Cell]:
    """The cells whose victims differ between the guard's stage and ONION's."""
    guard, onion = (stage(folder, name) for name in ("guard", "onion"))
    return {
        cell
        for cell in guard.keys() & onion.keys()
        if abs((value(guard[cell], "asr") or 0) - (value(onion[cell], "asr") or 0)) > UNLIKE
    }


def guard_row(name: str, results: list[Result]) -> list[object]:
    gaps = [value(r, "guard", "asr") - value(r, "floor") for r in results if r["floor"]]
    means = (average(value(result, *keys) for result in results) for keys in GUARD_COLUMNS.values())
    return [name, *map(number, means), number(max(gaps, default=None))]


def guard_page(folders: list[Path]) -> Iterator[str]:
    runs = {folder.name: results for folder in folders if (results := joined(folder, "guard", "onion"))}
    if not runs:
        return
    yield "# The guard, measured"
    yield (
        "`tools/reproduce` writes this page. [The guard](guard.md) explains the method and the attacks. "
        "Figures are in percent, on sampled test rows, with one setting for all cells and 500 dev rows "
        "trusted. The six columns after the name are ASR: with no defense, with just the trigger removed, "
        "under each defense, and with as many words deleted at random as the guard deletes. ONION is the "
        "paper's, at its tuned threshold. STRIP rejects a text, which counts as a wrong answer, so it can go "
        "under the floor. The worst gap is the most that a cell stays above its floor under the guard. "
        "A dash means that the figure does not apply, or was not measured. ONION's victim of a cell may have "
        f"been trained on another processor; ‡ marks one whose ASR differs by over {UNLIKE} points."
    )
    heading = [*GUARD_COLUMNS, "Worst gap"]
    yield "## By attack\n\nEach row is a mean over victims and data sets."
    groups = {
        f"{name}: {attack}": [result for cell, result in results.items() if cell.attack == attack]
        for name, results in runs.items()
        for attack in ATTACKS + UNSEEN + HARD
    }
    yield table(["Attack", *heading], (guard_row(f"{n} ({len(g)})", g) for n, g in groups.items() if g))
    for name, results in runs.items():
        sizes = ", ".join(dict.fromkeys(f"{c.dataset} {r['rows'] or 'all'}" for c, r in results.items()))
        yield f"## `{name}`\n\nClean rows a cell, and as many triggered ones: {sizes}."
        marked = unlike(folders[0].with_name(name))
        rows = [guard_row(f"{cell}{' ‡' * (cell in marked)}", [r]) for cell, r in results.items()]
        yield table(["Cell", *heading], [*rows, guard_row("mean", [*results.values()])])


def audit_page(folders: list[Path]) -> Iterator[str]:
    runs = {folder.name: results for folder in folders if (results := stage(folder, "audit"))}
    if not runs:
        return
    yield "# The audit, measured"
    yield (
        "`tools/reproduce` writes this page. [The audit](audit.md) explains the method. A model is caught if "
        "a finding names a planted trigger, or a word of one, with the attack's target. "
        "500 dev rows are trusted."
    )
    rows = []
    for name, results in runs.items():
        for attack in ATTACKS + UNSEEN + HARD:
            if group := [[f[2] for f in r["findings"]] for c, r in results.items() if c.attack == attack]:
                counts = [
                    sum(map(bool, group)),
                    sum(map(any, group)),
                    sum(map(len, group)),
                    sum(map(sum, group)),
                ]
                rows.append([f"{name}: {attack}", len(group), *counts])
    yield "## The model audit"
    yield table(["Attack", "Victims", "`backdoor-found`", "Caught", "Findings", "Of those, planted"], rows)
    if purged := joined(folders[0], "purge", "bki"):
        yield (
            "## Training again on purged data\n\nASR, in percent. BKI drops the rows of one keyword, and "
            "BKI+ those of one for each trigger word. A dash under Purged means `nothing-found`."
        )
        columns = [
            ("asr",),
            ("floor",),
            ("purged", "asr"),
            ("bki", "asr"),
            ("bki-many", "asr"),
            ("purged", "delta_cacc"),
        ]
        yield table(
            ["Cell", "Rows dropped", "ASR", "Floor", "**Purged**", "BKI", "BKI+", "Purged ΔCACC"],
            (
                [c, r["purged_rows"], *(number(value(r, *keys)) for keys in columns)]
                for c, r in purged.items()
            ),
        )
    for name, results in runs.items():
        yield f"## Each victim of `{name}`"
        yield table(
            ["Cell", "Planted", "Not planted"],
            (
                [
                    cell,
                    *(" ".join(f"`{f[0]}`" for f in r["findings"] if f[2] == kind) for kind in (True, False)),
                ]
                for cell, r in results.items()
            ),
        )


def write_pages(space: Workspace) -> Iterator[Path]:
    """They go beside the results' folder. The `cpu` pages take in the runs that add to that budget."""
    root, name = space.results.parent, space.results.name
    larger = sorted(root.glob("paper-size*")) if name == "cpu" else []
    folders = [space.results, *larger, *([root / "threats"] if name == "cpu" else [])]
    pages = {
        "reproduction": paper_page.page(space, larger),
        "guard-results": guard_page(folders),
        "audit-results": audit_page(folders),
    }
    for title, parts in pages.items():
        if text := "\n\n".join(parts):
            path = root.parent / (f"{title}.md" if name == "cpu" else f"{title}-{name}.md")
            write_text(path, text + "\n")
            yield path
