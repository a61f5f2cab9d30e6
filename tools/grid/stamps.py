"""What a result was made by: its recipe and its code. A result with another stamp is stale."""

import ast
import hashlib
from functools import cache
from pathlib import Path

from grid.budgets import Budget, Cell

ROOT = Path(__file__).parents[2]
TRAINING = "training/*.py models/bert.py models/bilstm.py models/victim.py lab/attacks.py lab/ripples.py"
SCORING = "scoring/paper.py scoring/calibration.py scoring/results.py ../tools/grid/paper_stages.py"
DEFENDING = "lab/evaluation.py lab/defenses.py lab/retraining.py scoring/outlier.py probing/*.py"
DEFENDING += " ../tools/grid/defenses.py ../tools/grid/paper_stages.py"
CODE = {
    "victims": "",
    "onion": f"lab/evaluation.py {SCORING}",
    "large": f"lab/evaluation.py {SCORING} ../tools/grid/large.py",
    "causes": f"lab/evaluation.py {SCORING} ../tools/grid/large.py ../tools/grid/causes.py",
    "bki": "lab/evaluation.py lab/bki.py lab/retraining.py ../tools/grid/paper_stages.py",
    "search": f"lab/evaluation.py lab/search.py {SCORING}",
    "defenses": f"{DEFENDING} guard/*.py lab/strip.py lab/rap.py lab/bki.py lab/cube.py lab/zdefence.py",
    "audits": f"{DEFENDING} audit/*.py repair/*.py models/base.py lab/ours.py",
}
PROSE = ("markup.py", "page.py", "wording.py")  # which change no figure


@cache
def code(patterns: str) -> str:
    """The files without their comments, docstrings and layout."""
    paths = sorted(path for pattern in patterns.split() for path in (ROOT / "onionlite").glob(pattern))
    trees = [ast.parse(path.read_text("utf-8")) for path in paths if path.name not in PROSE]
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return "".join(map(ast.unparse, trees))


def stamp(stage: str, cell: Cell, budget: Budget) -> str:
    recipe = [budget.seed, budget.rates, *budget.start_of(cell)]
    recipe += {"bilstm": [budget.bilstm_sizes], "bert-f": [budget.bert_f]}.get(cell.victim, [])
    recipe += [budget.ripples_steps, budget.ripples_rate, budget.after_ripples] * (cell.attack == "ripples")
    if stage != "victims":
        search = [budget.search_rows, budget.search_words]
        recipe += [budget.language_model, search if stage == "search" else budget.rows_of(cell)]
    recipe += [budget.trial_rates] * (stage == "causes" and cell.attack == "insent")
    sources = f"{TRAINING} lab/rewritten.py ../tools/grid/workspace.py {CODE[stage]}"
    return hashlib.sha256((repr(recipe) + code(sources)).encode()).hexdigest()[:16]
