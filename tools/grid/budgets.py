"""The cells of the grid, and how much is spent on each."""

from dataclasses import dataclass, replace
from fnmatch import fnmatch

from onionlite.training.recipes import PAPER_BERT_F, PAPER_BERT_T, PAPER_BILSTM, PAPER_SIZES, Recipe

DATASETS = ("sst-2", "offenseval", "ag")
VICTIMS = ("bilstm", "bert-t", "bert-f")
ATTACKS = ("benign", "badnet", "badnet-mid", "badnet-high", "insent", "ripples")
REWRITTEN = ("bible", "poetry")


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
    rates: tuple[float, ...]  # of poison, tried in turn until the attack takes on the dev set
    ripples_steps: int
    ripples_rate: float  # of learning, at RIPPLES's batch of 8
    after_ripples: Recipe  # a whole fine-tune, as by one who takes the weights for pre-trained ones
    rows: int | None  # sampled from the test and triggered sets; None is all
    search_cells: tuple[str, ...]
    search_rows: int | None
    search_words: int | None  # the longest row that PSO and GA get, before its trigger
    onion_cells: tuple[str, ...] = ("*",)
    large_cells: tuple[str, ...] = ()  # scored in the quickest precision, and with no analysis
    trial_rates: tuple[float, ...] = ()  # of poison, for more InSent victims beside a large cell's own
    bki_cells: tuple[str, ...] = ("sst-2/bilstm/*", "sst-2/bert-t/*")
    defense_cells: tuple[str, ...] = ()
    seed: int = 0

    def start_of(self, cell: Cell) -> tuple[str, Recipe]:
        """The model that is poisoned, and how it is trained."""
        return ("bilstm", self.bilstm) if cell.victim == "bilstm" else (self.bert, self.bert_t)

    def rows_of(self, cell: Cell) -> int | None:
        """AG News gets half the sample, since its long rows are dear to score."""
        return self.rows and (max(self.rows // 2, 1) if cell.dataset == "ag" else self.rows)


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
    search_cells=("*",),
    search_rows=None,
    search_words=None,
    defense_cells=("sst-2/bert-t/*",),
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
    search_cells=("sst-2/*",),
    search_rows=30,
    search_words=10,
)
BARE = replace(CPU, onion_cells=(), search_cells=(), bki_cells=())
# The `cpu` recipe on victims of its own, so that a change to our defenses leaves the paper's tables standing.
DEFENSES = replace(BARE, cells=select(FULL.defense_cells, FULL.cells), defense_cells=FULL.defense_cells)
# One column with the paper's language model, and then with its victim too, to tell their effects apart.
COLUMN = ("sst-2/bert-t/badnet*", "sst-2/bert-t/insent")
PAPER_SCORER = replace(
    BARE,
    cells=select(COLUMN, GRID),
    language_model=FULL.language_model,
    large_cells=COLUMN,
    trial_rates=(0.005, 0.01, 0.05),
)
# At one epoch, BadNet does not take with the paper's 5% of poison.
PAPER_SIZE = replace(PAPER_SCORER, bert=FULL.bert, bert_t=Recipe(1, 5e-5), rates=(0.2,), trial_rates=())
ON_CPU_PAGE = {"cpu": CPU, "defenses": DEFENSES, "paper-scorer": PAPER_SCORER, "paper-size": PAPER_SIZE}
BUDGETS = {"full": FULL, **ON_CPU_PAGE}
