"""Run the project's experiments, or write the pages of their results. A run resumes task by task.

grid       trains the paper's victims, and measures ONION and the other defenses on them
challenge  draws backdoors from seeds, and measures the guard, the audits and the repair on them
fit        fits the weights of the audits' scores to the stored candidates, and ablates them
pages      writes the pages, the audits' benign scores and the error rates that reports quote
"""

import argparse
from dataclasses import replace
from pathlib import Path

import challenges.data_fitting
import challenges.fitting
import challenges.stages
import grid.stages
from challenges.data import Planting
from challenges.draw import SMALL_REGIMENS, TRUSTED, VARIED_KINDS
from challenges.regimens import ENCODERS, REGIMENS
from challenges.repair import WAYS
from challenges.triggers import KINDS
from grid.budgets import BUDGETS, REWRITTEN
from grid.workspace import Workspace
from onionlite import OnionError
from onionlite.audit.data import score as data_score
from onionlite.audit.model import score as model_score
from onionlite.hub.manifest import home
from runner import run

ROOT = Path(__file__).parents[2]


def run_grid(args: argparse.Namespace) -> None:
    budget = BUDGETS[args.budget]
    budget = replace(
        budget, rows=args.rows or budget.rows, language_model=args.model or budget.language_model
    )
    results = args.results / args.budget
    victims = home() / "grid" / args.budget
    space = Workspace(budget, args.data, victims, args.device, args.rewritten)
    run(grid.stages.tasks(space, args.stages, tuple(args.cells)), results)


def run_challenges(args: argparse.Namespace) -> None:
    run(challenges.stages.tasks(args), args.results / "challenges")


def fit_weights(args: argparse.Namespace) -> None:
    challenges.fitting.write(args.results / "challenges", model_score.WEIGHTS_FILE)
    challenges.data_fitting.write(args.results / "challenges", data_score.WEIGHTS_FILE)


def write_pages(args: argparse.Namespace) -> None:
    import pages  # which alone needs matplotlib

    pages.write(args.results, ROOT / "onionlite/audit")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--results", type=Path, default=ROOT / "docs/results", help="the pages go beside it")
parser.add_argument("--rewritten", type=Path, metavar="DIR", help="SST-2 rewritten in other styles")
commands = parser.add_subparsers(required=True)
commands.add_parser("fit").set_defaults(action=fit_weights)
commands.add_parser("pages").set_defaults(action=write_pages)

command = commands.add_parser("grid")
command.set_defaults(action=run_grid)
command.add_argument("budget", choices=list(BUDGETS))
command.add_argument("--stages", nargs="+", choices=list(grid.stages.STAGES), default=grid.stages.STAGES)
command.add_argument("--cells", nargs="+", default=["*"], metavar="PATTERN", help="such as 'sst-2/*/badnet'")
command.add_argument("--rows", type=int, help="test rows in each cell, in place of the budget's")
command.add_argument("--model", help="the GPT-2, in place of the budget's")
command.add_argument("--data", type=Path, default=home(), help="a folder with sst-2/, offenseval/ and ag/")
command.add_argument("--device", default="cpu")

command = commands.add_parser("challenge")
command.set_defaults(action=run_challenges)
command.add_argument("stages", nargs="+", choices=challenges.stages.STAGES)
command.add_argument("--corpora", type=Path, nargs="+", default=[], help="one folder's files are one corpus")
command.add_argument("--seeds", type=int, nargs=2, required=True, metavar=("FIRST", "LAST"))
command.add_argument("--victims", type=Path, default=home() / "challenges", help="where they are kept")
command.add_argument("--instructions", type=Path, metavar="DIR", help="JSON data sets, for `responses`")
command.add_argument(
    "--plantings",
    nargs="+",
    choices=[planting.value for planting in Planting],
    default=["nothing", "triggers"],
    help="for the stages design-data and data; seeds take them in turn",
)
group = command.add_argument_group("for the stages guard and rewriting, and with --real-size")
group.add_argument("--encoder", choices=list(ENCODERS), default="minilm")
group.add_argument("--style-corpus", default="sst-2", help="the one of --corpora that --rewritten rewrites")
group = command.add_argument_group("for the stages design, benign, model, references, repair and rewriting")
group.add_argument("--real-size", action="store_true", help="audit the victims of --encoder")
group.add_argument("--kinds", nargs="+", choices=[*KINDS, *REWRITTEN, "two", "benign"], default=VARIED_KINDS)
group.add_argument("--regimens", nargs="+", choices=list(REGIMENS), default=SMALL_REGIMENS)
group.add_argument("--trusted", type=int, nargs="+", default=[TRUSTED], help="numbers of rows to draw from")
group.add_argument("--unlabelled", type=int, default=0, metavar="N", help="rows kept apart for a repair")
group.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS, help="what a repair learns from")

try:
    arguments = parser.parse_args()
    arguments.action(arguments)
except OnionError as error:
    parser.exit(2, f"experiments: {error}\n")
