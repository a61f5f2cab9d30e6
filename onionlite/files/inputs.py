"""The tables that one job reads, from its options."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from onionlite.errors import OnionError
from onionlite.hub.manifest import DATASETS, home
from onionlite.storage.ledger import File
from onionlite.tables.rows import TableOptions
from onionlite.tables.shards import is_pattern
from onionlite.text.limits import Limits
from onionlite.text.words import as_list

if TYPE_CHECKING:
    from onionlite.tables.table import Table

Source = File | Iterable[Sequence[object]]  # a file, or (text, label) pairs
# The options that say how the inputs were read, which a report records so that a recheck reads them alike.
READING = [
    "text_column", "pair_column", "label_column", "prompt_column", "response_column", "ignore_column",
    "missing_label", "real_label", "encoding", "input_format", "header", "sheet", "role", "max_text",
    "max_line", "truncate",
]  # fmt: skip


class Inputs:
    """The keywords are the command line's options for reading tables."""

    def __init__(
        self,
        *,
        text_column: str | None = None,
        pair_column: str | None = None,
        label_column: str | None = None,
        label_file: File | Sequence[File] = (),
        missing_label: Sequence[str] = (),
        real_label: Sequence[str] = (),
        encoding: str = "utf-8",
        input_format: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        max_word: int = Limits.word,
        max_text: int = Limits.text,
        max_line: int = Limits.line,
    ) -> None:
        self.limits = Limits(max_word, max_text, max_line)
        self.options = TableOptions(
            text_column=text_column,
            pair_column=pair_column,
            label_column=label_column,
            missing_label=tuple(map(str, as_list(missing_label))),
            real_label=tuple(map(str, as_list(real_label))),
            encoding=encoding,
            format=input_format,
            header=header,
            sheet=sheet,
            limits=self.limits,
        )
        self.label_files = [label_file] if isinstance(label_file, str | os.PathLike) else list(label_file)
        self._spare = list(self.label_files)
        self._label_files: dict[Path, Path] = {}

    def expect(self, labels: Sequence[str]) -> None:
        """A classifier's own labels are classes, even `NA` or `-1`."""
        self.options = replace(self.options, real_label=(*self.options.real_label, *labels))

    def table(self, file: File, labelled: bool = False) -> "Table":
        return self._table(file, self.options, labelled)

    def _table(self, file: File, options: TableOptions, labelled: bool) -> "Table":
        """Each TXT file that needs labels takes the next file of them."""
        from onionlite.tables.table import Table

        table = Table(find(file), options, labelled)
        if labelled and table.format == "txt":
            if table.path not in self._label_files and self._spare:
                self._label_files[table.path] = find(self._spare.pop(0))
            table.options = replace(options, label_file=self._label_files.get(table.path))
        return table

    def trusted(self, file: File, known_labels: Sequence[str]) -> "Table":
        """Trusted rows for a classifier with these labels. They may be texts alone."""
        table = self._table(file, self._options_for(find(file)), labelled=True)
        if not self._spare:  # or else a --label-file would go unread
            table.known_labels = known_labels
        return table

    def texts(self, source: File | Iterable[str]) -> list[str]:
        """Of a file that needs no labels."""
        from onionlite.tables.table import Table

        if not isinstance(source, str | os.PathLike):
            return [text for text, _ in self.rows(source, labelled=False)]
        path = find(source)
        options = replace(self._options_for(path), label_column=None)
        return [row.text for row in Table(path, options).strict()]

    def _options_for(self, path: Path) -> TableOptions:
        """A file of lines has none of the columns that were named for the job's other tables."""
        from onionlite.tables.table import Table

        without_columns = replace(self.options, text_column=None, label_column=None)
        is_lines = Table(path, replace(without_columns, pair_column=None)).format == "txt"
        return without_columns if is_lines else self.options

    def rows(self, source: Source, labelled: bool = True) -> list[tuple[str, str]]:
        from onionlite.tables.labelling import read_labels
        from onionlite.tables.labels import labelled_rows

        if isinstance(source, str | os.PathLike):
            return self.table(source, labelled).pairs()
        rows = labelled_rows((row, "") if isinstance(row, str) and not labelled else row for row in source)
        if not labelled:
            return rows
        labels = read_labels((cell for _, cell in rows), self.options.missing_label, self.options.real_label)
        if any(len(own) > 1 for own in labels.values()):
            raise OnionError("a row has several labels, and only the data audit reads such rows")
        return [(text, label) for text, cell in rows for label in labels[cell]]


def find(file: File) -> Path:
    """A file, a folder, a glob, `-`, or a part of a fetched data set, such as `sst-2/dev.tsv`."""
    path = Path(file)
    if str(file) == "-" or path.exists() or is_pattern(path):
        return path
    if path.parent.as_posix() not in DATASETS:
        raise OnionError(f"{file}: no such file")
    if not (home() / path).exists():
        raise OnionError(f"{home() / path}: no such file; run `onionlite fetch {path.parent.name}`")
    return home() / path
