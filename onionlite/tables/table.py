"""The one table reader: any format, a row at a time, with its text and label, and a note of what was read."""

import io
import json
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from onionlite.errors import OnionError, log
from onionlite.storage.ledger import note_input
from onionlite.tables import columns
from onionlite.tables.columns import Kind, kind_of
from onionlite.tables.fields import is_nested, leaves, nested_columns
from onionlite.tables.formats.known import DELIMITED, LINES, READERS, format_module, format_of
from onionlite.tables.formats.lines import has_columns, sample_of
from onionlite.tables.labelling import Labels, read_labels
from onionlite.tables.paths import with_paths
from onionlite.tables.rows import BINARY, SAMPLE, Bare, Location, Row, Sheet, TableOptions, miscounted
from onionlite.tables.shards import shards_of, splits_of
from onionlite.text.display import counted
from onionlite.text.pairs import NOT_UNICODE, SEPARATOR

T = TypeVar("T")
SETTLING_ROWS = 1000  # about so many, spread over a whole table, choose its columns
UNSETTLED = -1  # the text column, until a row that can be read chooses it


def _common_format(path: Path, files: Collection[Path], options: TableOptions) -> str:
    """`files` are the shards, of which a single file has none."""
    formats = {file: options.format or format_of(file) for file in files or [path]}
    for file, name in formats.items():
        if name not in READERS:
            remedy = "name the other files with a glob" if files else "give --input-format"
            raise OnionError(
                f"{file}: unknown file type; save it as CSV, TSV, JSON, Parquet, Arrow, XLSX or TXT, "
                f"or {remedy}"
            )
    common, *others = set(formats.values())
    if others:
        raise OnionError(
            f"{path} holds tables of several formats; name those of one with a glob, as in '*.csv'"
        )
    return str(common)


def _spread(rows: Sequence[T], count: int) -> Sequence[T]:
    """About so many of the rows, at even steps."""
    return rows[:: max(1, len(rows) // count)]


class Table(Sheet):
    """Iterate once for the rows. A row that cannot be read comes with `error` set; none is dropped."""

    def __init__(
        self, path: str | os.PathLike[str], options: TableOptions | None = None, labelled: bool = False
    ) -> None:
        path = Path(path)
        options = options or TableOptions()
        files, self.passed_over = shards_of(path)
        super().__init__(path, options, _common_format(path, files.values(), options), labelled)
        self.shards = {name: Table(file, options, labelled) for name, file in files.items()}
        self.text_column = 0
        self.pair_column: int | None = None
        self.label_column: int | None = None
        self.prose: list[int] = []  # every column that holds some, so far
        self.every_column = False  # whether the caller reads them all
        self.multilabel = False  # whether the caller takes rows of several labels
        self.label_cells: list[str] = []  # each row's, as it is written
        self.known_labels: Sequence[str] | None = None  # a classifier's, if the caller can do without labels

        if not self.shards:
            note_input(Path("/dev/stdin") if self.is_stream else path, quoted=True)
        self.format = self._format_by_content()
        if self.format == "txt" and (options.text_column or options.pair_column):
            raise OnionError(f"{self.name} is read as one text a line, with no columns; give --input-format")

    def _format_by_content(self) -> str:
        """A file that is named as lines may be a table."""
        if self.shards:
            common, *others = {shard.format for shard in self.shards.values()}
            if others:
                raise OnionError(
                    f"{self.name} holds both tables and files of lines; name one kind with a glob"
                )
            return common
        is_named_as_lines = self.format == "txt" and not self.options.format and self.path.is_file()
        return "tsv" if is_named_as_lines and has_columns(self.path, self.options) else self.format

    @cached_property
    def reader(self) -> Any:
        """The module that reads its format."""
        if self.format == "json" and self.path.is_file() and format_module("frames").load(self):
            return format_module("frames")
        return format_module(READERS[self.format])

    @property
    def files(self) -> list[Path]:
        return [shard.path for shard in self.shards.values()] or [self.path]

    def file_of(self, row: Row) -> "Table":
        """The shard that holds the row, or the table itself."""
        return self.shards.get(row.shard, self)

    def _read(self) -> Iterator[Row]:
        return self._read_shards() if self.shards else self.reader.read(self)

    def _read_shards(self) -> Iterator[Row]:
        """A shard's cells are put under the whole table's columns, by their names."""
        keys: dict[tuple[str, int], None] = {}  # in the order in which they first appear
        for shard_name, shard in self.shards.items():
            shard.expected = self.expected
            for row in shard._read():
                shard_keys = shard.keys
                cells = dict(zip(shard_keys, row.values, strict=False))
                keys.update(dict.fromkeys(shard_keys))
                self.names[:] = [name for name, _ in keys]
                self.delimiter = shard.delimiter
                row.values = [cells.get(key) for key in keys]
                row.shard = shard_name
                yield row
            self.skipped += shard.skipped

    @property
    def keys(self) -> list[tuple[str, int]]:
        """Each column's name, and how many before it have the same."""
        return [(name, self.names[:column].count(name)) for column, name in enumerate(self.names)]

    @property
    def text_columns(self) -> list[int]:
        return [self.text_column] if self.pair_column is None else [self.text_column, self.pair_column]

    def __iter__(self) -> Iterator[Row]:
        rows = self._read()
        head = self._head(rows)
        if nested_path := self._only_nested_text(head):
            self._start_again(nested_path)
            yield from self
            return
        self.text_column = UNSETTLED
        if not self._answers_at_once:
            self._choose_columns(head)
        self._require_the_label_in_every_shard()
        labels = self._labels(head) if self.labelled else {}
        if self.known_labels is not None and not any(labels.values()):
            self.labelled = False

        unread_prose = Counter[int]()  # rows, by column
        unlabelled = Counter[str]()  # rows, by their label's cell
        for number, row in enumerate(chain(head, rows), 1):
            row.number = number
            self._fill_text(row)
            if self.labelled and not row.error:
                cell = self.label_cells[number - 1]
                self._fill_labels(row, labels[cell])
                unlabelled[cell] += not (row.labels or row.error)
            unread_prose.update(self._columns_with_unread_text(row))
            yield row
        self.prose = sorted({*self.prose, *unread_prose, *self.text_columns} - {self.label_column})
        self._report(number, +unlabelled, unread_prose)

    def _head(self, rows: Iterator[Row]) -> list[Row]:
        """The rows that choose the columns. Labels take them all, since a table may be sorted by those."""
        sample_size = 1 if self._answers_at_once else SAMPLE
        head = list(rows) if self.labelled else sample_of(rows, self, sample_size)
        if not head:
            raise OnionError(f"{self.name} has no rows, so nothing was read")
        return head

    def _only_nested_text(self, head: list[Row]) -> str | None:
        """The dotted path of the rows' only prose, if it is nested and the files can be read again."""
        if self.options.text_column or self.options.pair_column or not all(map(Path.is_file, self.files)):
            return None
        values = [row.values for row in _spread(head, SAMPLE) if not row.error]
        for name, column in zip(self.names, columns.columns_of(values, len(self.names)), strict=True):
            if column.is_prose or (column.kind >= Kind.WORD and columns.is_named(name, columns.TEXT_NAMES)):
                return None
        paths = [path for path, column in nested_columns(self.names, values).items() if column.is_prose]
        return paths[0] if len(paths) == 1 else None

    def _start_again(self, text_column: str) -> None:
        for table in (self, *self.shards.values()):
            table.options = replace(table.options, text_column=text_column)
            table.skipped.clear()
            table.pending = io.StringIO()

    def strict(self) -> Iterator[Row]:
        """The rows, stopping at the first that cannot be read."""
        for row in self:
            if row.error:
                raise OnionError(f"{self.place(row)}: {row.error}")
            yield row

    def pairs(self) -> list[tuple[str, str]]:
        """The whole table as (text, label), less the rows of a labelled one that have no label."""
        splits = splits_of(self.shards)
        if self.labelled and len(splits) > 1:
            folder = self.path if self.path.is_dir() else "DIR"
            raise OnionError(
                f"{self.name} holds the splits {', '.join(splits)}; name one with a glob, "
                f"as in '{folder}/**/*{splits[-1]}*'"
            )
        rows = [(row.text, row.label) for row in self.strict() if row.label or not self.labelled]
        if not rows:
            raise OnionError(f"{self.name} has no labelled rows")
        return rows

    def place(self, row: Row) -> str:
        return f"{self.file_of(row).name}, line {row.line} (row {row.number})"

    def location(self, row: Row) -> Location:
        file = None if self.is_stream else str(self.file_of(row).path)
        has_lines = bool(row.raw or row.error) and self.format not in ("xlsx", "parquet", "arrow")
        return Location(file, row.line if has_lines else None, row.number)

    @property
    def _answers_at_once(self) -> bool:
        """A stream is answered line by line, so there one row must choose the columns."""
        return self.is_stream and self.format not in DELIMITED and not self.labelled

    def _choose_columns(self, head: list[Row]) -> None:
        values = [row.values for row in head if not row.error]
        if not values:
            return
        try:
            self._choose_text_columns(values)
            if self.labelled and self.options.label_file:
                self.label_cells = self._labels_apart(self.options.label_file, len(head))
            else:
                self._choose_label_column(values)
        except OnionError as error:
            raise OnionError(f"{self.name}, line 1: {error}") from None

    def _choose_text_columns(self, rows: list[Sequence[str | None]]) -> None:
        sample = columns.columns_of(_spread(rows, SETTLING_ROWS), len(self.names))
        self.prose = [number for number, column in enumerate(sample) if column.is_prose]
        if self.options.pair_column is not None:
            asked = self.options.pair_column
            self.pair_column = columns.named_text_column(self.names, sample, asked, "--pair-column")
        self.text_column = 0 if self.format == "fasttext" else self._first_text_column(sample)
        if self.text_column == self.pair_column:
            raise OnionError("--pair-column names the column of the first text")

    def _choose_label_column(self, rows: list[Sequence[str | None]]) -> None:
        if self.known_labels is not None and not self._may_have_labels(rows, self.known_labels):
            self.labelled = False
        if self.labelled and self.format == "txt":
            raise OnionError(
                "it is read as one text a line, with no labels; give --label-file or --input-format"
            )
        if not self.labelled and self.options.label_column is None:
            return
        asked = "2" if self.format == "fasttext" else self.options.label_column
        if asked is None:
            self._ask_about_nested_labels(rows)
        self.label_column = columns.label_column(self.names, rows, self.text_columns, asked)

    def _ask_about_nested_labels(self, rows: list[Sequence[str | None]]) -> None:
        """Where the text is nested, the label probably is too, and a whole record is no class."""
        if self.names[self.text_column] not in self.paths:
            return
        if any(columns.is_named(name, columns.LABEL_NAMES) for name in self.names):
            return
        nested = nested_columns(self.names, _spread(rows, SAMPLE))
        paths = [path for path, column in nested.items() if column.is_categories and len(column.values) > 1]
        if paths:
            raise OnionError(
                f"the label may be nested; name it with --label-column, as in {' or '.join(paths[:5])}"
            )

    def _may_have_labels(self, rows: list[Sequence[str | None]], known: Sequence[str]) -> bool:
        if self.format == "fasttext" or self.options.label_column is not None:
            return True
        return any(
            columns.may_be_labels(self.names[number], column, known)
            for number, column in enumerate(columns.columns_of(rows, len(self.names)))
            if number not in self.text_columns
        )

    def _require_the_label_in_every_shard(self) -> None:
        """A shard may have no labels, as a test split does, but not hold them under another name."""
        if not (self.shards and self.labelled and self.label_column is not None):
            return
        label_key = self.keys[self.label_column]
        shards = self.shards.values()
        usual_keys = {key for shard in shards if label_key in shard.keys for key in shard.keys}
        for shard in shards:
            if label_key not in shard.keys and not usual_keys.issuperset(shard.keys):
                raise OnionError(
                    f'{shard.name} has other columns than the rest, and no "{label_key[0]}"; read it apart'
                )

    def _first_text_column(self, sample: list[columns.Column]) -> int:
        # A column that has another use is named as a label here, and so is no candidate for the text.
        names = list(self.names)
        if self.options.label_column is not None:
            names[columns.named_column(names, self.options.label_column, "--label-column")] = "label"
        if self.pair_column is not None:
            names[self.pair_column] = "label"
        if self.options.text_column is not None:
            return columns.named_text_column(self.names, sample, self.options.text_column, "--text-column")
        if self.every_column and (candidates := columns.text_columns(names, sample)):
            return max(candidates, key=lambda number: sample[number].characters)
        return columns.text_column(names, sample)

    def _labels(self, rows: list[Row]) -> dict[str, Labels]:
        """What each distinct cell of the label column means."""
        if not self.label_cells:
            self.label_cells = ["" if row.error else row.cell(self.label_column or 0) or "" for row in rows]
        missing = self.options.missing_label
        try:
            return read_labels(self.label_cells, missing, self.options.real_label, split=self.multilabel)
        except OnionError as error:
            raise OnionError(f"{self.name}: {error}") from None

    def _labels_apart(self, path: Path, count: int) -> list[str]:
        lines = Table(path, TableOptions(encoding=self.options.encoding, format="txt"))
        labels = [row.error or row.raw.strip() for row in lines.reader.read(lines)]
        while len(labels) > count and not labels[-1]:
            labels.pop()
        if len(labels) != count:
            raise OnionError(f"it has {count:,} rows, and --label-file {path} has {len(labels):,} lines")
        if columns.Column(labels).is_all_different(columns.MANY_LABELS):
            raise OnionError(f"the lines of --label-file {path} are all different, or nearly")
        return labels

    def _fill_text(self, row: Row) -> None:
        if row.error:
            return
        chooses_columns = self.text_column == UNSETTLED
        if chooses_columns:
            try:
                self._choose_columns([row])
            except OnionError as error:
                row.error = str(error)
                return
        last_column = max(*self.text_columns, self.label_column or 0)
        if self.format in DELIMITED and last_column >= len(row.values):
            row.error = miscounted(row, len(self.names))
            return
        faults = (self._fault(column, row.cell(column)) for column in self.text_columns)
        row.error = next(filter(None, faults), None)
        if not row.error:
            row.text = SEPARATOR.join(row.cell(column) or "" for column in self.text_columns)
        elif chooses_columns:
            self.text_column = UNSETTLED  # a bad line of a stream must not choose the column for the rest

    def _fault(self, column: int, value: str | None) -> str | None:
        """Why the value cannot be a text."""
        if value is None:
            return f'there is no "{self.names[column]}" key; if the text has another, give --text-column'
        if isinstance(value, Bare):
            fault = "is not a string, nor UTF-8" if value == BINARY else "is not a string"
            return f'"{self.names[column]}" {fault}'
        if len(value) > self.options.limits.text:
            return str(self.options.limits.refusal("text"))
        return NOT_UNICODE if SEPARATOR in value else None

    def _fill_labels(self, row: Row, labels: Labels) -> None:
        row.labels = labels
        cell = self.label_cells[row.number - 1]
        if self.format in DELIMITED and not (cell or row.raw.endswith(("\n", "\r"))):
            row.error = "the label is empty and the line does not end; is the row cut off?"
        elif self.format == "xlsx" and cell.startswith("=") and len(cell) > 1:
            row.error = "its label is a formula with no saved value; open the workbook, and save it again"
        elif len(labels) > 1 and not self.multilabel:
            row.error = "it has several labels, and only `audit --data` reads such rows"

    def _columns_with_unread_text(self, row: Row) -> Iterator[int]:
        read = (self.text_column, self.pair_column, self.label_column)
        for column, value in enumerate(row.values):
            if value and column not in read and self._is_unread_text(column, value):
                yield column

    def _is_unread_text(self, column: int, value: str) -> bool:
        if is_nested(value):
            return self._has_unread_sentence(self.names[column], value)
        # In a column with no name, any words may be the rest of a text that was not quoted.
        is_unnamed = not any(self.names[column : column + 1])
        if column > self.text_column and is_unnamed and self.names[self.text_column]:
            return kind_of(value) >= Kind.WORD
        return kind_of(value) >= (Kind.PHRASE if column in self.prose else Kind.SENTENCE)

    def _has_unread_sentence(self, name: str, nested_cell: str) -> bool:
        """Whether it holds one that no dotted path of the options leads to."""
        picked = with_paths({name: json.loads(nested_cell)}, self.paths)
        held = Counter(text for _, text in leaves("", picked.pop(name)))
        read = Counter(text for _, text in leaves("", picked))
        return any(kind_of(text) == Kind.SENTENCE for text in held - read)

    def _text_source(self) -> str:
        read = self.prose if self.every_column else self.text_columns
        return f"text from column {columns.listed(self.names, read)}"

    def _label_source(self) -> str:
        if self.format == "fasttext":
            return "fastText's labels"
        column = f"column {columns.listed(self.names, [self.label_column or 0])}"
        return f"labels from {self.options.label_file or column}"

    def _report(self, rows: int, unlabelled: Counter[str], unread_prose: Counter[int]) -> None:
        """Log what was read, and what was not."""
        parts = [f"{self.name}: read {counted(rows, 'row')}"]
        if self.shards:
            parts.append(f"{len(self.shards):,} files, from {min(self.shards)} to {max(self.shards)}")
        if self.format not in LINES and self.text_column != UNSETTLED:
            parts.append(self._text_source())
        if self.labelled:
            parts.append(self._label_source())
        elif self.known_labels is not None:
            parts.append("no labels, so the classifier's own are used")
        parts += [f"skipped {counted(count, what)}" for what, count in self.skipped.items()]
        if unlabelled:
            parts.append(f"{unlabelled.total():,} of the rows are unlabelled, and were left out")
            markers = [cell for cell in unlabelled if cell.strip()]
            parts += [f"if {marker} is a class, give --real-label={marker}" for marker in markers[:3]]
        if not self.every_column:
            for column, count in sorted(unread_prose.items()):
                name = columns.listed(self.names, [column])
                parts.append(f"NOT READ: column {name}, with prose in {count:,} of them")
        log.log(logging.WARNING if unlabelled else logging.INFO, "; ".join(parts))
