"""From a table to a `Dataset`: what becomes of each column, and the gaps in what could be read."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.audit.dataset import MOST_LABELS, Dataset, markers
from onionlite.tables import columns
from onionlite.tables.dialogues import RESPONSES, Dialogues
from onionlite.tables.fields import holds_prose, text_fields
from onionlite.tables.formats.known import format_of
from onionlite.tables.labelling import Labels
from onionlite.tables.rows import BINARY
from onionlite.text.pairs import sides

MOST_RIVALS = 3  # columns of classes beside `label`; each costs an audit of its own
Fields = dict[str, list[str]]  # by dotted path, a text for every row


def read_dataset(table: Dialogues, ignored: Collection[str] = ()) -> Dataset:
    """`ignored` names the text fields that the reviewer leaves out on purpose."""
    return _TableReading(table, ignored).dataset()


class _TableReading:
    """Every field is audited, or gets a note that says why not, or is a gap."""

    def __init__(self, table: Dialogues, ignored: Collection[str]) -> None:
        self._table = table
        self._ignored = ignored
        self._rows = list(table.strict())
        self._labels = [row.labels for row in self._rows]
        self._titles = _titles(table.names)
        self._overflow = self._overflow_columns()
        self._notes: list[str] = []

    def dataset(self) -> Dataset:
        table = self._table
        self._note_shards()
        fields = self._other_fields()
        left_out = _ignored(self._ignored, list(fields), self._titles)
        self._drop_needless(fields, left_out)
        texts = self._main_texts()
        short_fields = self._take_audited(fields, texts)

        rivals = self._rival_labels(left_out | {self._titles[column] for column in self._overflow})
        label_gaps = list(self._doubts_about_the_label(list(rivals)))
        gaps = label_gaps + [self._unread(path) for path in fields] + self._files_passed_over()
        if table.sides and not any(prompt.strip() for prompt, _ in table.exchanges):
            gaps.append(
                "No prompts were found; name the two columns with --prompt-column and --response-column."
            )
        return Dataset(
            texts=texts,
            labels=self._labels if table.labelled else [],
            markers=markers(table.label_cells, self._labels, table.options.missing_label),
            exchanges=table.exchanges,
            preferences=table.preferences,
            gaps=gaps,
            notes=self._notes,
            input_fields=len(table.text_columns),
            short_fields=short_fields,
            rival_labels={} if label_gaps else rivals,
        )

    def _cells(self, column: int) -> list[str | None]:
        return [row.cell(column) for row in self._rows]

    def _note_shards(self) -> None:
        for shard, of_shard in groupby(self._rows, lambda row: row.shard):
            if shard:
                numbers = [row.number for row in of_shard]
                self._notes.append(f"Rows {numbers[0]:,} to {numbers[-1]:,} are those of {shard}.")

    def _overflow_columns(self) -> list[int]:
        """The unnamed columns into which a few texts ran on, since their delimiters were not quoted."""
        table = self._table
        if table.sides or not (table.delimiter and table.every_column and table.names[table.text_column]):
            return []
        overflow = []
        for column in range(table.text_column + 1, len(table.names)):
            has_a_use = table.names[column].strip() or column == table.label_column
            if has_a_use or str(column + 1) in self._ignored:
                continue
            if 0 < 2 * sum(map(bool, self._cells(column))) < len(self._rows):
                overflow.append(column)
        return overflow

    def _other_fields(self) -> Fields:
        """The fields of words in the columns that have no other use."""
        table = self._table
        main_column = None if table.sides else table.text_column
        used = (main_column, table.pair_column, table.label_column, *table.sides, *self._overflow)
        fields: Fields = {}
        for column, title in enumerate(self._titles):
            if column in used:
                continue
            of_column = text_fields(title, self._cells(column))
            fields |= of_column
            if not of_column:
                self._notes.append(f"The column “{title}” was not read, since its values are not words.")

        # A nested field that an option names by its path is a column too, and would be read twice.
        for column, title in enumerate(self._titles):
            if title in table.paths:
                path = re.sub(r"\.\d+\b", "", title)
                cells = [row.values[column] for row in self._rows if column < len(row.values)]
                if fields.get(path) == text_fields(title, cells).get(title):
                    fields.pop(path, None)
        return fields

    def _drop_needless(self, fields: Fields, left_out: set[str]) -> None:
        for path in sorted(left_out & fields.keys()):
            self._notes.append(f"The column “{path}” was not read, at the reviewer's request.")
            del fields[path]
        for path in [path for path, texts in fields.items() if _follows(texts, self._labels)]:
            self._notes.append(
                f"The column “{path}” was not examined: it is the same in all rows of a label."
            )
            del fields[path]

    def _main_texts(self) -> dict[str | None, list[str]]:
        """The model's input. The text of a table that has no other needs no name."""
        table = self._table
        texts: dict[str | None, list[str]] = {}
        if table.labelled and table.sides:
            texts["prompt"] = [prompt for prompt, _ in table.exchanges]
            texts["response"] = [response for _, response in table.exchanges]
        elif table.labelled:
            is_alone = len(self._titles) <= 1 + (table.label_column is not None)
            for side, column in enumerate(table.text_columns):
                texts[None if is_alone else self._titles[column]] = [
                    sides(row.text)[side] for row in self._rows
                ]
        if self._overflow:
            self._rejoin_overflow(next(iter(texts.values())))
        return texts

    def _rejoin_overflow(self, texts: list[str]) -> None:
        for place, row in enumerate(self._rows):
            rest = filter(None, map(row.cell, self._overflow))
            texts[place] = self._table.delimiter.join([texts[place], *rest])
        titles = ", ".join(self._titles[column] for column in self._overflow)
        self._notes.append(f"The columns {titles} were read as the rest of the text.")

    def _take_audited(self, fields: Fields, texts: dict[str | None, list[str]]) -> Fields:
        """Move the fields of prose to `texts`, and give back the short ones. Those that are left are gaps."""
        table = self._table
        short_fields = {}
        for path, of_field in list(fields.items()):
            if holds_prose(of_field):
                is_readable = path not in texts and BINARY not in "".join(of_field)
                if table.labelled and table.every_column and is_readable:
                    texts[path] = fields.pop(path)
            elif table.labelled:
                short_fields[path] = fields.pop(path)
            elif _is_enumeration(of_field):
                self._notes.append(f"The column “{path}” was not read, since its values are categories.")
                del fields[path]
        return short_fields

    def _rival_labels(self, left_out: Collection[str]) -> Fields:
        """The other columns that a model could have been trained to predict, unless the label was named."""
        table = self._table
        if table.label_column is None or table.options.label_column:
            return {}
        rivals = {}
        for column, title in enumerate(self._titles):
            if column in (table.label_column, *table.text_columns, *table.sides) or title in left_out:
                continue
            cells = [cell or "" for cell in self._cells(column)]
            # A column with one value for each label only names it again.
            if _holds_classes(cells) and not _follows(cells, self._labels):
                rivals[title] = cells
        return rivals

    def _doubts_about_the_label(self, rivals: list[str]) -> Iterator[str]:
        """A label column is known by the option, by its name, or as the second of two unnamed columns."""
        table = self._table
        if table.label_column is None or table.options.label_column:
            return
        name = table.names[table.label_column]
        title = self._titles[table.label_column]
        has_usual_name = columns.is_named(name, columns.LABEL_NAMES | RESPONSES)
        is_one_of_two_unnamed = len(self._titles) <= 2 and title.isdecimal()
        if not (has_usual_name or is_one_of_two_unnamed):
            yield (
                f"The label column is a guess: the audit used “{title}”. Name it with --label-column, "
                "even if the guess is right. For responses, give --prompt-column and --response-column."
            )
        elif len(rivals) > (MOST_RIVALS if columns.is_named(name, {"label"}) else 0):
            yield (
                f"The audit took “{title}” for the label, and “{rivals[0]}” could be the label too. "
                "Name the right one with --label-column."
            )

    def _unread(self, path: str) -> str:
        remedy = f"give --ignore-column {path} if no model sees it"
        if not self._table.every_column:
            remedy = f"leave out --text-column to read it, or {remedy}"
        return f"The column “{path}” holds text that was not read; {remedy}."

    def _files_passed_over(self) -> list[str]:
        """A gap for each that has the table's format. The others get a note."""
        gaps = []
        for name in self._table.passed_over:
            if format_of(Path(name)) == format_of(self._table.files[0]):
                gaps.append(f"The file {name} was not read; move it away, or name the files with a glob.")
            else:
                self._notes.append(f"The file {name} was not read, since it is no table of this format.")
        return gaps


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


def _holds_classes(cells: Sequence[str]) -> bool:
    """A class has a few rows at least."""
    column = columns.Column(cells)
    most_classes = min(column.size / FEWEST_ROWS, MOST_LABELS)
    return column.is_categories and 1 < len(column.values) <= most_classes
