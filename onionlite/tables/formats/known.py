"""The formats that can be read: their files' endings, and the module that reads each."""

from importlib import import_module
from pathlib import Path
from typing import Any

from onionlite.tables.formats.lines import is_packed

# Each format's module has `read`, and either `respell` for a row or `copying` for a whole file.
READERS = {
    "txt": "lines",
    "fasttext": "lines",
    "csv": "csv_table",
    "tsv": "csv_table",
    "jsonl": "json_rows",
    "json": "json_rows",
    "parquet": "parquet",
    "arrow": "arrow",
    "xlsx": "workbook",
}
OTHER_ENDINGS = {"": "txt", "text": "txt", "ft": "fasttext", "tab": "tsv", "ndjson": "jsonl", "pq": "parquet"}
LINES = ("txt", "fasttext")
DELIMITED = ("csv", "tsv")
JSON = ("json", "jsonl")


def format_of(path: Path) -> str | None:
    unpacked = path.with_suffix("") if is_packed(path) else path
    ending = unpacked.suffix.lower().lstrip(".")
    return ending if ending in READERS else OTHER_ENDINGS.get(ending)


def format_module(name: str) -> Any:
    return import_module(f"onionlite.tables.formats.{name}")
