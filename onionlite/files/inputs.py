"""The tables that one job reads, from its options."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.files.labels import labelled_rows
from onionlite.files.limits import Limits
from onionlite.files.manifest import DATASETS, home
from onionlite.files.tables import Table, TableOptions

File = str | os.PathLike[str]
Source = File | Iterable[Sequence[object]]  # a file, or (text, label) pairs


class Inputs:
    """The keywords are the command line's options for reading tables."""

    def __init__(
        self,
        *,
        text_column: str | None = None,
        label_column: str | None = None,
        encoding: str = "utf-8",
        input_format: str | None = None,
        header: bool | None = None,
        max_word: int = Limits.word,
        max_text: int = Limits.text,
        max_line: int = Limits.line,
    ) -> None:
        self.limits = Limits(max_word, max_text, max_line)
        self.options = TableOptions(text_column, label_column, encoding, input_format, header, self.limits)

    def table(self, file: File, labelled: bool = False) -> Table:
        return Table(find(file), self.options, labelled)

    def rows(self, source: Source, labelled: bool = True) -> list[tuple[str, str]]:
        if isinstance(source, str | os.PathLike):
            return self.table(source, labelled).pairs()
        return labelled_rows((row, "") if isinstance(row, str) and not labelled else row for row in source)


def find(file: File) -> Path:
    """A file, `-`, or a part of a fetched data set, such as `sst-2/dev.tsv`."""
    path = Path(file)
    if str(file) == "-" or path.exists():
        return path
    if path.parent.as_posix() not in DATASETS:
        raise OnionError(f"{file}: no such file")
    if not (home() / path).exists():
        raise OnionError(f"{home() / path}: no such file; run `onionlite fetch {path.parent.name}`")
    return home() / path
