"""A table's labelled rows, for programs."""

import os

from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table


def read_labelled(path: str | os.PathLike[str], options: TableOptions | None = None) -> list[tuple[str, str]]:
    """(text, label) pairs. Unlabelled rows are counted in the log, and left out."""
    return Table(path, options, labelled=True).pairs()
