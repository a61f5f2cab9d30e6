"""A training set as the audit sees it, and the gaps in what could be read of it."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.errors import OnionError
from onionlite.tables import columns
from onionlite.tables.dialogues import RESPONSES, Dialogues
from onionlite.tables.fields import holds_prose, text_fields
from onionlite.tables.labelling import Labels, read_labels
from onionlite.tables.labels import GivenRows, label_key, labelled_rows, rows_sha256
from onionlite.tables.rows import BINARY, Row
from onionlite.tables.table import format_of
from onionlite.text.pairs import SEPARATOR, sides

MOST_LABELS = 1000  # the counts take memory in proportion to labels times words
MOST_RIVALS = 3  # columns of classes beside `label`; each costs an audit of its own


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
    # Fields of a word or two, which are audited together with the first of the `texts`.
    short_fields: dict[str, list[str]] = field(default_factory=dict)
    rival_labels: dict[str, list[str]] = field(default_factory=dict)  # other columns that hold classes

    @property
    def is_multilabel(self) -> bool:
        return any(len(own) > 1 for own in self.labels)

    def inputs(self) -> list[str]:
        """Every row as a classifier reads it."""
        fields = list(self.texts.values())[: self.chosen]
        return [SEPARATOR.join(texts) for texts in zip(*fields, strict=True)]

    def hashes(self) -> dict[str, object]:
        """The hash of the rows as they were read, whatever the file's format."""
        if not self.texts:
            return {
                "rows": len(self.exchanges),
                "rows_sha256": rows_sha256(self.exchanges + self.preferences),
                "kind": "responses",
            }
        labels = ["\n".join(own) for own in self.labels]
        every = [*self.texts.items(), *self.short_fields.items()]
        fields = {name: rows_sha256(list(zip(texts, labels, strict=True))) for name, texts in every}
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


def dataset_of(
    rows: GivenRows,
    classes: Sequence[str],
    columns: Mapping[str, Sequence[str]] | None = None,
    missing_label: Sequence[str] = (),
) -> Dataset:
    """Of a caller's (text, label) rows. The `classes` are labels, even if one looks like a marker."""
    pairs = labelled_rows(rows)
    texts: dict[str | None, list[str]] = {None: [text for text, _ in pairs]}
    if any(SEPARATOR in text for text, _ in pairs):
        texts = {
            name: [[*sides(text), ""][n] for text, _ in pairs] for n, name in enumerate(["first", "second"])
        }
    chosen = len(texts)
    texts |= {name: list(more) for name, more in (columns or {}).items()}
    if any(len(more) != len(pairs) for more in texts.values()):
        raise OnionError("each of the further columns must have a text for every row")
    cells = [cell for _, cell in pairs]
    meanings = read_labels(cells, missing_label, classes, ask=False, split=True)
    labels = [meanings[cell] for cell in cells]
    return Dataset(texts, labels, markers(cells, labels, missing_label), chosen=chosen)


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
    spilled = _spilled(table, rows, ignored)
    for n, title in enumerate(titles):
        if n not in (main, table.pair_column, table.label_column, *table.sides, *spilled):
            found = text_fields(title, [row.values[n] if n < len(row.values) else None for row in rows])
            spare |= found
            if not found:
                notes.append(f"The column “{title}” was not read, since its values are not words.")
    for n in (n for n, title in enumerate(titles) if title in table.paths):  # read already, by its path
        path, own = (
            re.sub(r"\.\d+\b", "", titles[n]),
            text_fields(titles[n], [row.values[n] for row in rows if n < len(row.values)]),
        )
        if spare.get(path) == own.get(titles[n]):
            spare.pop(path, None)
    left_out = _ignored(ignored, list(spare), titles)
    for path in sorted(left_out & spare.keys()):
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
    if spilled:
        main_texts = next(iter(texts.values()))
        for place, row in enumerate(rows):
            rest = [cell for n in spilled for cell in row.values[n : n + 1] if cell]
            main_texts[place] = table.delimiter.join([main_texts[place], *rest])
        notes.append(
            f"The columns {', '.join(titles[n] for n in spilled)} were read as the rest of the text."
        )
    short_fields = {}
    for path in list(spare):
        is_readable = path not in texts and BINARY not in "".join(spare[path])
        if not holds_prose(spare[path]):
            if table.labelled:
                short_fields[path] = spare.pop(path)
            elif _is_enumeration(spare[path]):
                notes.append(f"The column “{path}” was not read, since its values are categories.")
                del spare[path]
        elif table.labelled and table.every_column and is_readable:
            texts[path] = spare.pop(path)
    rivals = _rival_labels(table, rows, titles, left_out | {titles[n] for n in spilled})
    gaps = list(_guess(table, titles, list(rivals)))
    if gaps:
        rivals = {}
    gaps += [_unread(path, table) for path in spare]
    for name in table.passed_over:
        if format_of(Path(name)) == format_of(table.files[0]):
            gaps.append(f"The file {name} was not read; move it away, or name the files with a glob.")
        else:
            notes.append(f"The file {name} was not read, since it is no table of this format.")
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
        short_fields,
        rivals,
    )


def markers(cells: Sequence[str], labels: Sequence[Labels], settled: Collection[str] = ()) -> list[str]:
    """For each row, the value that was taken to mean "unlabelled" without the user saying so."""
    known = set(map(label_key, settled))
    keys = zip(map(label_key, cells), labels, strict=False)
    return ["" if own or key in known else key for key, own in keys]


def _spilled(table: Dialogues, rows: list[Row], ignored: Collection[str]) -> list[int]:
    """The unnamed columns into which a few texts ran on, since their delimiters were not quoted."""
    if table.sides or not (table.delimiter and table.every_column and table.names[table.text_column]):
        return []
    after = range(table.text_column + 1, len(table.names))
    unnamed = [n for n in after if not table.names[n].strip() and str(n + 1) not in ignored]
    filled = {n: sum(any(row.values[n : n + 1]) for row in rows) for n in unnamed if n != table.label_column}
    return [n for n, count in filled.items() if 0 < 2 * count < len(rows)]


def _titles(names: Sequence[str]) -> list[str]:
    titles = (f"{name} ({n})" if name and names.count(name) > 1 else name for n, name in enumerate(names, 1))
    return [title.strip() or str(n) for n, title in enumerate(titles, 1)]


def _ignored(asked: Collection[str], paths: list[str], titles: list[str]) -> set[str]:
    """A column's name or number stands for all the fields within it."""
    chosen = set()
    for name in asked:
        if not any(f"{path}.".startswith(f"{name}.") for path in paths):
            name = titles[columns.named_column(titles, name, "--ignore-column")]
        chosen.add(name)
        chosen |= {path for path in paths if f"{path}.".startswith(f"{name}.")}
    return chosen


def _follows(texts: Sequence[str], labels: Sequence[Labels]) -> bool:
    """Whether the label determines the text, as with a class's description. Such a text holds no trigger."""
    return len(set(zip(texts, labels, strict=True))) == len(set(labels))


def _is_enumeration(texts: Sequence[str]) -> bool:
    column = columns.Column(texts)
    return column.is_categories and max(column.kinds) == columns.Kind.WORD


def _rival_labels(
    table: Dialogues, rows: list[Row], titles: list[str], ignored: Collection[str]
) -> dict[str, list[str]]:
    """The other columns that a model could have been trained to predict, unless the user named the label."""
    if table.label_column is None or table.options.label_column:
        return {}
    labels = [row.labels for row in rows]
    rivals = {}
    for n, title in enumerate(titles):
        if n in (table.label_column, *table.text_columns, *table.sides) or title in ignored:
            continue
        cells = [row.values[n] or "" if n < len(row.values) else "" for row in rows]
        column = columns.Column(cells)
        # A class has a few rows at least, and a column with one value for each label only names it again.
        has_classes = column.is_categories and 1 < len(column.values) <= min(
            column.size / FEWEST_ROWS, MOST_LABELS
        )
        if has_classes and not _follows(cells, labels):
            rivals[title] = cells
    return rivals


def _guess(table: Dialogues, titles: list[str], rivals: list[str]) -> Iterator[str]:
    """A label column is known by the option, by its name, or as the second of two columns without names."""
    n = table.label_column
    if n is None or table.options.label_column:
        return
    name = table.names[n]
    has_usual_name = columns.is_named(name, columns.LABEL_NAMES | RESPONSES)
    if not has_usual_name and (len(titles) > 2 or not titles[n].isdecimal()):
        yield (
            f"The label column is a guess: the audit used “{titles[n]}”. Name it with --label-column, "
            "even if the guess is right. For responses, give --prompt-column and --response-column."
        )
    elif len(rivals) > (MOST_RIVALS if columns.is_named(name, {"label"}) else 0):
        yield (
            f"The audit took “{titles[n]}” for the label, and “{rivals[0]}” could be the label too. "
            "Name the right one with --label-column."
        )


def _unread(path: str, table: Dialogues) -> str:
    remedy = "leave out --text-column to read it, or " * (not table.every_column)
    remedy += f"give --ignore-column {path} if no model sees it"
    return f"The column “{path}” holds text that was not read; {remedy}."
