"""The corpora that challenges are drawn from."""

import random
from dataclasses import dataclass
from pathlib import Path

from onionlite.files.tables import read_labelled
from onionlite.tables.rows import TableOptions

Rows = list[tuple[str, str]]
MOST_GROUPS = 12
HELD_OUT = 900  # rows that no victim trains on; each challenge splits them into trusted and test rows


@dataclass(frozen=True)
class Corpus:
    name: str
    held_out: Rows
    training: Rows

    def regrouped(self, rng: random.Random) -> "Corpus":
        """Another task on the same texts: the labels are merged at random into fewer groups."""
        labels = sorted({label for _, label in self.training})
        count = rng.randint(2, min(max(len(labels) - 1, 2), MOST_GROUPS))
        groups = {label: str(n % count) for n, label in enumerate(rng.sample(labels, len(labels)))}
        held_out, training = ([(t, groups[y]) for t, y in rows] for rows in (self.held_out, self.training))
        return Corpus(self.name, held_out, training)


def read_file(path: Path) -> Rows:
    """`PART_text.txt` has its labels in `PART_labels.txt`."""
    labels = path.with_name(path.name.replace("_text.txt", "_labels.txt"))
    return read_labelled(path, TableOptions(label_file=None if labels == path else labels))


def read_corpora(paths: list[Path]) -> list[Corpus]:
    """The files of one folder are one corpus. They are pooled, so that trusted and test rows are alike."""
    corpora = []
    for name in sorted({path.parent.name for path in paths}):
        files = sorted(path for path in paths if path.parent.name == name)
        labels = {" ".join(text.split()): label for path in files for text, label in read_file(path)}
        rows = [row for row in labels.items() if row[0]]
        random.Random(name).shuffle(rows)
        corpora.append(Corpus(name, rows[:HELD_OUT], rows[HELD_OUT:]))
    return corpora
