"""The one table reader: any format, a row at a time, with its text and label, and a note of what was read."""

import io
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError, log
from onionlite.storage.ledger import note_input
from onionlite.tables import columns
from onionlite.tables.columns import Kind, kind_of
from onionlite.tables.fields import is_nested, leaves, nested_columns
from onionlite.tables.formats.lines import has_columns, is_packed, sample_of
from onionlite.tables.labelling import Labels, read_labels
from onionlite.tables.paths import with_paths
from onionlite.tables.rows import BINARY, SAMPLE, Bare, Location, Row, Sheet, TableOptions, miscounted
from onionlite.tables.shards import shards_of, splits_of
from onionlite.text.pairs import NOT_UNICODE, SEPARATOR

# Each format to its module, which has `read`, and `respell` for a row or `copying` for a whole file.
READERS = {"txt": "lines", "fasttext": "lines", "csv": "shape", "tsv": "shape", "parquet": "parquet"}
READERS |= {"jsonl": "json_rows", "json": "json_rows", "xlsx": "workbook", "arrow": "arrow"}
ENDINGS = {**{name: name for name in READERS}, "": "txt", "text": "txt", "tab": "tsv", "ndjson": "jsonl"}
ENDINGS |= {"pq": "parquet", "ft": "fasttext"}


def format_of(path: Path) -> str | None:
    return ENDINGS.get((path.with_suffix("") if is_packed(path) else path).suffix.lower().lstrip("."))


def _module(name: str) -> Any:
    return import_module(f"onionlite.tables.formats.{name}")


class Table(Sheet):
    """Iterate once for the rows. A row that cannot be read comes with `error` set; none is dropped."""

    def __init__(
        self, path: str | os.PathLike[str], options: TableOptions | None = None, labelled: bool = False
    ) -> None:
        options = options or TableOptions()
        files, self.passed_over = shards_of(Path(path))
        kinds = {file: options.format or format_of(file) for file in files.values() or [Path(path)]}
        if unknown := [file for file in kinds if kinds[file] not in READERS]:
            raise OnionError(
                f"{unknown[0]}: unknown file type; save it as CSV, TSV, JSON, Parquet, Arrow, XLSX or TXT, "
                + ("or name the other files with a glob" if files else "or give --input-format")
            )
        if len(set(kinds.values())) > 1:
            raise OnionError(
                f"{path} holds tables of several formats; name those of one with a glob, as in '*.csv'"
            )
        super().__init__(Path(path), options, next(iter(kinds.values())) or "", labelled)
        if not files:
            note_input(Path("/dev/stdin") if self.is_stream else self.path, quoted=True)
        if (
            self.format == "txt"
            and not options.format
            and self.path.is_file()
            and has_columns(self.path, options)
        ):
            self.format = "tsv"
        self.shards = {name: Table(file, options, labelled) for name, file in files.items()}
        if len({shard.format for shard in self.shards.values()}) > 1:
            raise OnionError(f"{path} holds both tables and files of lines; name one kind with a glob")
        self.format = next((shard.format for shard in self.shards.values()), self.format)
        self.text_column = 0
        self.pair_column: int | None = None
        self.label_column: int | None = None
        self.prose: list[int] = []  # every column that holds some, so far
        self.every_column = False  # whether the caller reads them all
        self.multilabel = False  # whether the caller takes rows of several labels
        self.label_cells: list[str] = []  # each row's, as it is written
        self.known_labels: Sequence[str] | None = None  # a classifier's, if the caller can do without labels
        if self.format == "txt" and (options.text_column or options.pair_column):
            raise OnionError(f"{self.name} is read as one text a line, with no columns; give --input-format")

    @cached_property
    def reader(self) -> Any:
        if self.format == "json" and self.path.is_file() and _module("frames").load(self):
            return _module("frames")
        return _module(READERS[self.format])

    @property
    def files(self) -> list[Path]:
        return [shard.path for shard in self.shards.values()] or [self.path]

    def _read(self) -> Iterator[Row]:
        """A shard's cells are put under the whole table's columns, by their names."""
        if not self.shards:
            yield from self.reader.read(self)
        keys = dict[tuple[str, int], None]()
        for name, shard in self.shards.items():
            shard.expected = self.expected
            for row in shard._read():
                cells = dict(zip(own := shard.keys, row.values, strict=False))
                keys.update(dict.fromkeys(own))
                self.names[:], self.delimiter = [title for title, _ in keys], shard.delimiter
                row.values, row.shard = [cells.get(key) for key in keys], name
                yield row
            self.skipped += shard.skipped

    @property
    def keys(self) -> list[tuple[str, int]]:
        """Each column's name, and how many before it have the same."""
        return [(name, self.names[:n].count(name)) for n, name in enumerate(self.names)]

    @property
    def text_columns(self) -> list[int]:
        return [self.text_column] if self.pair_column is None else [self.text_column, self.pair_column]

    def __iter__(self) -> Iterator[Row]:
        rows = self._read()
        head = list(rows) if self.labelled else sample_of(rows, self, 1 if self._answers_at_once else SAMPLE)
        if not head:
            raise OnionError(f"{self.name} has no rows, so nothing was read")
        if path := self._only_nested_text(head):
            self._start_again(path)
            yield from self
            return
        self.text_column = -1  # left to the first row that can be read, if these do not settle it
        if not self._answers_at_once:
            self._settle(head)
        self._require_the_label_in_every_shard()
        labels = self._labels(head) if self.labelled else {}
        if self.known_labels is not None and not any(labels.values()):
            self.labelled = False
        wordy = Counter[int]()
        unlabelled = Counter[str]()
        for number, row in enumerate(chain(head, rows), 1):
            row.number = number
            self._fill(row)
            if self.labelled and not row.error:
                self._label(row, labels[cell := self.label_cells[number - 1]])
                unlabelled[cell] += not (row.labels or row.error)
            for n, value in enumerate(row.values):
                if (
                    value
                    and n not in (self.text_column, self.pair_column, self.label_column)
                    and self._is_unread_text(n, value)
                ):
                    wordy[n] += 1
            yield row
        self.prose = [n for n in sorted({*self.prose, *wordy, *self.text_columns}) if n != self.label_column]
        self._report(number, +unlabelled, wordy)

    def _only_nested_text(self, head: list[Row]) -> str | None:
        """The dotted path of the rows' only prose, if it is nested and the files can be read again."""
        if self.options.text_column or self.options.pair_column or not all(map(Path.is_file, self.files)):
            return None
        values = [row.values for row in head[:: max(1, len(head) // SAMPLE)] if not row.error]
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
        if self.labelled and len(splits := splits_of(self.shards)) > 1:
            raise OnionError(
                f"{self.name} holds the splits {', '.join(splits)}; name one with a glob, "
                f"as in '{self.path if self.path.is_dir() else 'DIR'}/**/*{splits[-1]}*'"
            )
        if not (rows := [(row.text, row.label) for row in self.strict() if row.label or not self.labelled]):
            raise OnionError(f"{self.name} has no labelled rows")
        return rows

    def place(self, row: Row) -> str:
        return f"{self.shards.get(row.shard, self).name}, line {row.line} (row {row.number})"

    def location(self, row: Row) -> Location:
        file = None if self.is_stream else str(self.shards.get(row.shard, self).path)
        has_lines = bool(row.raw or row.error) and self.format not in ("xlsx", "parquet", "arrow")
        return Location(file, row.line if has_lines else None, row.number)

    @property
    def _answers_at_once(self) -> bool:
        """A stream is answered line by line, so there one row must settle the columns."""
        return self.is_stream and READERS[self.format] != "shape" and not self.labelled

    def _settle(self, head: list[Row]) -> None:
        """Choose the columns."""
        options, values = self.options, [row.values for row in head if not row.error]
        if not values:
            return
        sample = columns.columns_of(values[:: max(1, len(values) // 1000)], len(self.names))
        self.prose = [n for n, column in enumerate(sample) if column.is_prose]
        try:
            if options.pair_column is not None:
                self.pair_column = columns.named_column(self.names, options.pair_column, "--pair-column")
            self.text_column = 0 if self.format == "fasttext" else self._choose_text(sample)
            if self.text_column == self.pair_column:
                raise OnionError("--pair-column names the column of the first text")
            if self.labelled and options.label_file:
                self.label_cells = self._labels_apart(options.label_file, len(head))
                return
            if self.known_labels is not None and not self._may_have_labels(values, self.known_labels):
                self.labelled = False
            if self.labelled and self.format == "txt":
                raise OnionError(
                    "it is read as one text a line, with no labels; give --label-file or --input-format"
                )
            if self.labelled or options.label_column is not None:
                asked = "2" if self.format == "fasttext" else options.label_column
                if asked is None:
                    self._ask_about_nested_labels(values)
                self.label_column = columns.label_column(self.names, values, self.text_columns, asked)
        except OnionError as error:
            raise OnionError(f"{self.name}, line 1: {error}") from None

    def _ask_about_nested_labels(self, rows: list[Sequence[str | None]]) -> None:
        """Where the text is nested, the label probably is too, and a whole record is no class."""
        if self.names[self.text_column] not in self.paths:
            return
        if any(columns.is_named(name, columns.LABEL_NAMES) for name in self.names):
            return
        nested = nested_columns(self.names, rows[:: max(1, len(rows) // SAMPLE)])
        if paths := [
            path for path, column in nested.items() if column.is_categories and len(column.values) > 1
        ]:
            raise OnionError(
                f"the label may be nested; name it with --label-column, as in {' or '.join(paths[:5])}"
            )

    def _may_have_labels(self, rows: list[Sequence[str | None]], known: Sequence[str]) -> bool:
        if self.format == "fasttext" or self.options.label_column is not None:
            return True
        others = [n for n in range(len(self.names)) if n not in self.text_columns]
        every = columns.columns_of(rows, len(self.names))
        return any(columns.may_be_labels(self.names[n], every[n], known) for n in others)

    def _require_the_label_in_every_shard(self) -> None:
        """A shard may have no labels, as a test split does, but not hold them under another name."""
        if not (self.shards and self.labelled and self.label_column is not None):
            return
        label, keys = self.keys[self.label_column], [set(shard.keys) for shard in self.shards.values()]
        usual = set().union(*(own for own in keys if label in own))
        for shard in (
            shard
            for shard, own in zip(self.shards.values(), keys, strict=True)
            if label not in own and own - usual
        ):
            raise OnionError(
                f'{shard.name} has other columns than the rest, and no "{label[0]}"; read it apart'
            )

    def _choose_text(self, sample: list[columns.Column]) -> int:
        asked, names = self.options.text_column, list(self.names)
        if self.options.label_column is not None:  # which is then no candidate for the text
            names[columns.named_column(names, self.options.label_column, "--label-column")] = "label"
        if self.pair_column is not None:
            names[self.pair_column] = "label"
        if asked is None and self.every_column and (found := columns.text_columns(names, sample)):
            return max(
                found, key=lambda n: sum(len(text) * count for text, count in sample[n].values.items())
            )
        return columns.text_column(names if asked is None else self.names, sample, asked)

    def _labels(self, rows: list[Row]) -> dict[str, Labels]:
        if not self.label_cells:
            n = self.label_column or 0
            self.label_cells = [
                "" if row.error else "".join(filter(None, row.values[n : n + 1])) for row in rows
            ]
        try:
            options = self.options
            return read_labels(
                self.label_cells, options.missing_label, options.real_label, split=self.multilabel
            )
        except OnionError as error:
            raise OnionError(f"{self.name}: {error}") from None

    def _labels_apart(self, path: Path, count: int) -> list[str]:
        lines = Table(path, TableOptions(encoding=self.options.encoding, format="txt"))
        labels = [row.error or row.raw.strip() for row in lines.reader.read(lines)]
        while len(labels) > count and not labels[-1]:
            labels.pop()
        if len(labels) != count:
            raise OnionError(f"it has {count:,} rows, and --label-file {path} has {len(labels):,} lines")
        if columns.Column(labels).is_all_different(50):
            raise OnionError(f"the lines of --label-file {path} are all different, or nearly")
        return labels

    def _fill(self, row: Row) -> None:
        if row.error:
            return
        if settling := self.text_column < 0:
            try:
                self._settle([row])
            except OnionError as error:
                row.error = str(error)
                return
        last = max(*self.text_columns, self.label_column or 0)
        if READERS[self.format] == "shape" and last >= len(row.values):
            row.error = miscounted(row, len(self.names))
            return
        cells = [*row.values, *[None] * (len(self.names) - len(row.values))]
        row.error = next(filter(None, (self._fault(n, cells[n]) for n in self.text_columns)), None)
        if not row.error:
            row.text = SEPARATOR.join(cells[n] or "" for n in self.text_columns)
        if row.error and settling:
            self.text_column = -1  # a bad line of a stream must not choose the column for the rest

    def _fault(self, column: int, value: str | None) -> str | None:
        if value is None:
            return f'there is no "{self.names[column]}" key; if the text has another, give --text-column'
        if isinstance(value, Bare):
            return f'"{self.names[column]}" is not a string' + ", nor UTF-8" * (value == BINARY)
        if len(value) > self.options.limits.text:
            return str(self.options.limits.refusal("text"))
        return NOT_UNICODE if SEPARATOR in value else None

    def _label(self, row: Row, labels: Labels) -> None:
        row.labels, cell = labels, self.label_cells[row.number - 1]
        if READERS[self.format] == "shape" and not (cell or row.raw.endswith(("\n", "\r"))):
            row.error = "the label is empty and the line does not end; is the row cut off?"
        elif self.format == "xlsx" and cell.startswith("=") and len(cell) > 1:
            row.error = "its label is a formula with no saved value; open the workbook, and save it again"
        elif len(labels) > 1 and not self.multilabel:
            row.error = "it has several labels, and only `audit --data` reads such rows"

    def _is_unread_text(self, n: int, value: str) -> bool:
        """In a column with no name, any words may be the rest of a text that was not quoted."""
        if is_nested(value):
            record = with_paths({self.names[n]: json.loads(value)}, self.paths)
            inner = Counter(text for _, text in leaves("", record.pop(self.names[n])))
            unread = inner - Counter(text for _, text in leaves("", record))
            return any(kind_of(text) == Kind.SENTENCE for text in unread)
        if n > self.text_column and not any(self.names[n : n + 1]) and self.names[self.text_column]:
            return kind_of(value) >= Kind.WORD
        return kind_of(value) >= (Kind.PHRASE if n in self.prose else Kind.SENTENCE)

    def _read_from(self) -> str:
        read = self.prose if self.every_column else self.text_columns
        return f"text from column {columns.listed(self.names, read)}"

    def _report(self, rows: int, unlabelled: Counter[str], wordy: Counter[int]) -> None:
        parts = [f"{self.name}: read {rows:,} row{'s' * (rows != 1)}"]
        parts += (
            [f"{len(self.shards):,} files, from {min(self.shards)} to {max(self.shards)}"]
            if self.shards
            else []
        )
        if READERS[self.format] != "lines" and self.text_column >= 0:
            parts.append(self._read_from())
        if self.labelled:
            place = (
                self.options.label_file or f"column {columns.listed(self.names, [self.label_column or 0])}"
            )
            parts.append("fastText's labels" if self.format == "fasttext" else f"labels from {place}")
        elif self.known_labels is not None:
            parts.append("no labels, so the classifier's own are used")
        parts += [f"skipped {count:,} {what}{'s' * (count > 1)}" for what, count in self.skipped.items()]
        parts += [f"{unlabelled.total():,} of the rows are unlabelled, and were left out"] * bool(unlabelled)
        parts += [f"if {cell} is a class, give --real-label={cell}" for cell in unlabelled if cell.strip()][
            :3
        ]
        for n, count in sorted({} if self.every_column else wordy.items()):
            parts.append(
                f"NOT READ: column {columns.listed(self.names, [n])}, with prose in {count:,} of them"
            )
        (log.warning if unlabelled else log.info)("; ".join(parts))
