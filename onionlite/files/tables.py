"""A table's labelled rows, for programs."""

import os

from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table
from onionlite.text.pairs import TextOrPair, unpacked


def read_labelled(
    path: str | os.PathLike[str], options: TableOptions | None = None
) -> list[tuple[TextOrPair, str]]:
    """(text, label) pairs. Unlabelled rows are counted in the log, and left out."""
    return [(unpacked(text), label) for text, label in Table(path, options, labelled=True).pairs()]
