"""A training set as the audit sees it, and the gaps in what could be read of it."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.errors import OnionError
from onionlite.tables import columns
from onionlite.tables.dialogues import RESPONSES, Dialogues
from onionlite.tables.fields import text_fields
from onionlite.tables.labelling import Labels
from onionlite.tables.labels import MARKERS, MISSING, label_key, rows_sha256
from onionlite.tables.rows import BINARY
from onionlite.text.pairs import sides

MOST_LABELS = 1000  # the counts take memory in proportion to labels times words


@dataclass(frozen=True)
class Dataset:
    """Each list has an entry for every row of the file, so that row numbers are the file's."""

    # The texts that are tested against the labels, by field.
    texts: dict[str | None, list[str]] = field(default_factory=dict)
    labels: list[Labels] = field(default_factory=list)  # none for an unlabelled row
    # A value such as `-1` or `NA`, if it was taken to mean "unlabelled".
    markers: list[str] = field(default_factory=list)
    exchanges: list[tuple[str, str]] = field(default_factory=list)  # (prompt, response)
    preferences: list[tuple[str, str]] = field(default_factory=list)  # (chosen, rejected)
    gaps: list[str] = field(default_factory=list)  # each rules out `nothing-found`, and names its option
    notes: list[str] = field(default_factory=list)  # what else was left out
    chosen: int = 1  # the first of the `texts`, which are the model's input for certain

    @property
    def is_multilabel(self) -> bool:
        return any(len(own) > 1 for own in self.labels)

    def hashes(self) -> dict[str, object]:
        """The hash of the rows as they were read, whatever the file's format."""
        if not self.texts:
            return {
                "rows": len(self.exchanges),
                "rows_sha256": rows_sha256(self.exchanges + self.preferences),
                "kind": "responses",
            }
        labels = ["\n".join(own) for own in self.labels]
        fields = {
            name: rows_sha256(list(zip(texts, labels, strict=True))) for name, texts in self.texts.items()
        }
        return {"rows": len(labels), "rows_sha256": fields.pop(next(iter(fields))), "other_columns": fields}

    def tasks(self) -> list[list[str]]:
        """The labellings to audit: the one label of each row, or else each label against its absence."""
        names = {label_key(label): label for own in reversed(self.labels) for label in own}
        if len(names) > max(sum(map(bool, self.labels)) / 2, 10):
            raise OnionError(
                "the labels are all different, or nearly, so they are no classes; check --label-column"
            )
        if len(names) > MOST_LABELS:
            raise OnionError(
                f"the data has {len(names):,} labels, and an audit's limit is {MOST_LABELS:,}; "
                "check --label-column, or split the rows by label and audit each part"
            )
        if not self.is_multilabel:
            return [["".join(own) for own in self.labels]]
        tasks = []
        for key, name in sorted(names.items()):
            has = [key in map(label_key, own) for own in self.labels]
            if FEWEST_ROWS <= sum(has) < sum(map(bool, self.labels)):
                sides = zip(has, self.labels, strict=True)
                tasks.append([name if flag else f"not {name}" * bool(own) for flag, own in sides])
        return tasks or [[" + ".join(sorted(own)) for own in self.labels]]


def read_dataset(table: Dialogues, ignored: Collection[str] = ()) -> Dataset:
    """`ignored` names the text fields that the reviewer leaves out on purpose."""
    rows, titles = list(table.strict()), _titles(table.names)
    labels, main = [row.labels for row in rows], None if table.sides else table.text_column
    spare: dict[str, list[str]] = {}
    notes = [
        f"Rows {own[0].number:,} to {own[-1].number:,} are those of {shard}."
        for shard, own in ((shard, list(own)) for shard, own in groupby(rows, lambda row: row.shard))
        if shard
    ]
    for n, title in enumerate(titles):
        if n not in (main, table.pair_column, table.label_column, *table.sides):
            found = text_fields(title, [row.values[n] if n < len(row.values) else None for row in rows])
            spare |= found
            notes += [f"The column “{title}” was not read, since its values are not prose."] * (not found)
    for n in (n for n, title in enumerate(titles) if title in table.paths):  # read already, by its path
        path, own = (
            re.sub(r"\.\d+\b", "", titles[n]),
            text_fields(titles[n], [row.values[n] for row in rows if n < len(row.values)]),
        )
        if spare.get(path) == own.get(titles[n]):
            spare.pop(path, None)
    for path in sorted(_ignored(ignored, list(spare), titles)):
        notes.append(f"The column “{path}” was not read, at the reviewer's request.")
        del spare[path]
    for path in [path for path, texts in spare.items() if _follows(texts, labels)]:
        notes.append(f"The column “{path}” was not examined: it is the same in all rows of a label.")
        del spare[path]
    texts: dict[str | None, list[str]] = {}
    if table.labelled and table.sides:
        texts = {name: [pair[n] for pair in table.exchanges] for n, name in enumerate(["prompt", "response"])}
    elif table.labelled:
        alone = len(titles) <= 1 + (table.label_column is not None)
        read = enumerate(table.text_columns)
        texts = {None if alone else titles[n]: [sides(row.text)[side] for row in rows] for side, n in read}
    if table.labelled and table.every_column:
        readable = [path for path in spare if path not in texts and BINARY not in "".join(spare[path])]
        texts |= {path: spare.pop(path) for path in readable}
    gaps = [*_guess(table, titles), *(_unread(path, table) for path in spare)]
    if table.sides and not any(prompt.strip() for prompt, _ in table.exchanges):
        gaps.append("No prompts were found; name the two columns with --prompt-column and --response-column.")
    return Dataset(
        texts,
        labels * table.labelled,
        markers(table.label_cells, labels, table.options.missing_label),
        table.exchanges,
        table.preferences,
        gaps,
        notes,
        len(table.text_columns),
    )


def markers(cells: Sequence[str], labels: Sequence[Labels], settled: Collection[str] = ()) -> list[str]:
    doubtful = {*MARKERS, *MISSING} - set(map(label_key, settled))
    return [
        "" if own or label_key(cell) not in doubtful else label_key(cell)
        for cell, own in zip(cells, labels, strict=False)
    ]


def _titles(names: Sequence[str]) -> list[str]:
    titles = (f"{name} ({n})" if name and names.count(name) > 1 else name for n, name in enumerate(names, 1))
    return [title.strip() or str(n) for n, title in enumerate(titles, 1)]


def _ignored(asked: Collection[str], paths: list[str], titles: list[str]) -> set[str]:
    """A column's name or number stands for all the fields within it."""
    chosen = set()
    for name in asked:
        if not any(f"{path}.".startswith(f"{name}.") for path in paths):
            name = titles[columns.named_column(titles, name, "--ignore-column")]
        chosen |= {path for path in paths if f"{path}.".startswith(f"{name}.")}
    return chosen


def _follows(texts: Sequence[str], labels: Sequence[Labels]) -> bool:
    """Whether the label determines the text, as with a class's description. Such a text holds no trigger."""
    return len(set(zip(texts, labels, strict=True))) == len(set(labels))


def _guess(table: Dialogues, titles: list[str]) -> Iterator[str]:
    """A label column is known by the option, by its name, or as the second of two columns without names."""
    n, options = table.label_column, table.options
    if n is None or options.label_column or columns.is_named(table.names[n], columns.LABEL_NAMES | RESPONSES):
        return
    if len(titles) > 2 or not titles[n].isdecimal():
        yield (
            f"The label column is a guess: the audit used “{titles[n]}”. Name it with --label-column, "
            "even if the guess is right. For responses, give --prompt-column and --response-column."
        )


def _unread(path: str, table: Dialogues) -> str:
    remedy = "leave out --text-column to read it, or " * bool(table.options.text_column)
    remedy += f"give --ignore-column {path} if no model sees it"
    return f"The column “{path}” holds text that was not read; {remedy}."
