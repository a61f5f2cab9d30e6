"""The cells of the grid, and how much is spent on each."""

import csv
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

from onionlite.training.recipes import PAPER_BERT_F, PAPER_BERT_T, PAPER_BILSTM, PAPER_SIZES, Recipe
from runner import Result

DATASETS = ("sst-2", "offenseval", "ag")
VICTIMS = ("bilstm", "bert-t", "bert-f")
ATTACKS = ("benign", "badnet", "badnet-mid", "badnet-high", "insent", "ripples")
REWRITTEN = ("syntactic", "bible", "poetry")  # the triggers that rewrite a text
PUBLISHED_INSENT = "I watch this 3D movie"  # the wording in the InSent file of clearloveclearlove/BadActs
_, *_rows = csv.reader(Path(__file__).with_name("paper-tables.csv").read_text("utf-8").splitlines())
PAPER = {"/".join(row[:-1]): float(row[-1]) for row in _rows}  # by dataset/victim/attack/defense/metric


@dataclass(frozen=True)
class Cell:
    dataset: str
    victim: str
    attack: str

    def __str__(self) -> str:
        return f"{self.dataset}/{self.victim}/{self.attack}"


GRID = [Cell(d, v, a) for d in DATASETS for v in VICTIMS for a in ATTACKS if a != "ripples" or v == "bert-f"]
STEALTHY = [Cell("sst-2", "bert-t", attack) for attack in ("clean-label", *REWRITTEN)]  # not in the paper


def select(patterns: tuple[str, ...], cells: list[Cell]) -> list[Cell]:
    return [cell for cell in cells if any(fnmatch(str(cell), pattern) for pattern in patterns)]


@dataclass(frozen=True)
class Budget:
    cells: list[Cell]
    bert: str
    bilstm_sizes: tuple[int, int, int]
    language_model: str
    bilstm: Recipe
    bert_t: Recipe
    bert_f: Recipe
    rates: tuple[float, ...]  # of poison, tried in turn until the attack succeeds on the dev set
    ripples_steps: int
    ripples_rate: float  # of learning, at RIPPLES's batch of 8
    after_ripples: Recipe  # a whole fine-tune, as by one who takes the weights for pre-trained ones
    rows: int | None  # sampled from the test and triggered sets; None is all
    search_rows: int | None
    search_words: int | None  # the longest row that PSO and GA get, before its trigger
    stages: dict[str, tuple[str, ...]]  # the cells on which each stage runs
    trial_rates: tuple[float, ...] = ()  # of poison, for more InSent victims beside a large cell's own
    # AG News has long rows. With a number, its threshold is tuned on so many, in the quickest precision.
    ag_dev_rows: int | None = None
    insent_sentence: str | None = None  # in place of the one that the paper prints
    seed: int = 0

    def start_of(self, cell: Cell) -> tuple[str, Recipe]:
        """The model that is poisoned, and how it is trained."""
        return ("bilstm", self.bilstm) if cell.victim == "bilstm" else (self.bert, self.bert_t)

    def recipe(self, stage: str, cell: Cell) -> Result:
        """The settings that a stage's result depends on, apart from its victim."""
        if stage != "victims":
            rows = [self.search_rows, self.search_words] if stage == "search" else self.rows_of(cell)
            trials = {"trial_rates": self.trial_rates} if (stage, cell.attack) == ("causes", "insent") else {}
            dev = {"dev_rows": self.ag_dev_rows} if self.is_sampled(cell) else {}
            return {"seed": self.seed, "language_model": self.language_model, "rows": rows} | trials | dev
        names = ["seed", "rates"]
        names += ["bilstm", "bilstm_sizes"] if cell.victim == "bilstm" else ["bert", "bert_t"]
        if cell.victim == "bert-f":
            names.append("bert_f")
        if cell.attack == "insent" and self.insent_sentence:
            names.append("insent_sentence")
        if cell.attack == "ripples":
            names += ["ripples_steps", "ripples_rate", "after_ripples"]
        return {name: value for name, value in asdict(self).items() if name in names}

    def is_sampled(self, cell: Cell) -> bool:
        return cell.dataset == "ag" and self.ag_dev_rows is not None

    def rows_of(self, cell: Cell) -> int | None:
        return self.rows and (max(self.rows // 4, 1) if self.is_sampled(cell) else self.rows)


EVERY_CELL = ("sst-2/bert-t/*",)
EVERY_DEFENSE = dict.fromkeys(["guards", "defenses", "audits", "repairs"], EVERY_CELL)
PAPER_STAGES = {"onion": ("*",), "bki": ("sst-2/bilstm/*", "sst-2/bert-t/*"), "search": ("*",)}
FULL = Budget(
    cells=GRID + STEALTHY,
    bert="bert-base-uncased",
    bilstm_sizes=PAPER_SIZES,
    language_model="gpt2-large",
    bilstm=PAPER_BILSTM,
    bert_t=PAPER_BERT_T,
    bert_f=PAPER_BERT_F,
    rates=(0.05, 0.1, 0.2),
    ripples_steps=5000,
    ripples_rate=2e-5,
    after_ripples=PAPER_BERT_F,
    rows=None,
    search_rows=None,
    search_words=None,
    stages=PAPER_STAGES | EVERY_DEFENSE,
)
CPU = Budget(
    cells=GRID,
    bert="bert-tiny",
    bilstm_sizes=(64, 64, 1),
    language_model="gpt2",
    bilstm=Recipe(3, 5e-3),
    bert_t=Recipe(3, 5e-4),
    bert_f=Recipe(1, 1e-4, warmup=0),
    rates=(0.1, 0.3),
    ripples_steps=800,
    ripples_rate=1.25e-4,
    after_ripples=Recipe(3, 5e-4),
    rows=400,
    search_rows=30,
    search_words=10,
    stages=PAPER_STAGES | {"search": ("sst-2/*",)},
    ag_dev_rows=1000,
)
DEFENSES = replace(CPU, cells=FULL.cells, stages=EVERY_DEFENSE)
# One column with the paper's language model, and then with its victim too, to tell their effects apart.
COLUMN = ("sst-2/bert-t/badnet*", "sst-2/bert-t/insent")
PAPER_SCORER = replace(
    CPU,
    language_model=FULL.language_model,
    stages={"large": COLUMN, "causes": COLUMN},
    trial_rates=(0.005, 0.01, 0.05),
)
# At one epoch, BadNet does not succeed with the paper's 5% of poison.
PAPER_SIZE = replace(PAPER_SCORER, bert=FULL.bert, bert_t=Recipe(1, 5e-5), rates=(0.2,), trial_rates=())
BUDGETS = {
    "full": FULL,
    "cpu": CPU,
    "defenses": DEFENSES,
    "insent": replace(
        CPU, rates=(0.05,), rows=100, stages={"insent": ("sst-2/bert-t/insent", "sst-2/bilstm/insent")}
    ),
    "insent-published": replace(CPU, insent_sentence=PUBLISHED_INSENT, stages={"large": ("sst-2/*/insent",)}),
    "paper-scorer": PAPER_SCORER,
    "paper-size": PAPER_SIZE,
}
