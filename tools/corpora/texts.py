"""The texts of public corpora, for the tools that fit and measure the scan."""

from pathlib import Path

from onionlite.tables.rows import TableOptions
from onionlite.tables.table import Table


def read_texts(path: Path) -> list[str]:
    """Its distinct texts. Of a JSON file of instruction data, the instructions."""
    options = TableOptions(text_column="instruction" if path.suffix == ".json" else None)
    return list(dict.fromkeys(text for text, _ in Table(path, options).pairs() if text.strip()))


def corpus_name(path: Path) -> str:
    return path.stem if path.suffix == ".json" else path.parent.name
