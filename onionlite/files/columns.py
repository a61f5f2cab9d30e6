"""From a table's first rows: its delimiter, its header, and which columns hold the text and the label."""

import re
from collections import Counter
from collections.abc import Sequence

from onionlite.errors import OnionError
from onionlite.files.cells import split_cells

TEXT_NAMES = {"text", "sentence", "review", "tweet", "comment", "content", "body", "message", "document"}
LABEL_NAMES = {"label", "class", "target", "sentiment", "category", "polarity"}
Rows = Sequence[Sequence[str]]


def is_number(value: str) -> bool:
    return re.fullmatch(r"[-+]?\d+([.,]\d*)?", value) is not None


def is_named(value: str, names: set[str], asked: str | None = None) -> bool:
    name = value.casefold()
    return name.removesuffix("s") in names or (asked is not None and name == asked.strip().casefold())


def find_delimiter(lines: Sequence[str], tsv: bool, asked: str | None) -> tuple[str, int]:
    """The delimiter and the number of cells in a row: those of a known header, or else the most regular."""
    # A TSV has tabs, unless its header is plainly that of a CSV saved under the wrong name.
    first = [name.strip('" ') for line in lines[:1] for name in re.split("[,;|]", line)]
    misnamed = all(any(is_named(name, known) for name in first) for known in (TEXT_NAMES, LABEL_NAMES))
    choices = "\t" if tsv and not misnamed else ",;\t|"

    def merit(delimiter: str) -> tuple[bool, bool, int, int]:
        rows = [[cell.value for cell in split_cells(line, delimiter)[0]] for line in lines if line.strip()]
        counts = Counter(len(row) for row in rows) or Counter([1])
        header = _known_header(rows, asked)
        width = max(counts, key=lambda n: (counts[n], n)) if header is None else len(rows[header])
        return header is not None and width > 1, width > 1, counts[width], width

    best = max(choices, key=merit)
    if lines and is_named(lines[0].strip().strip('"'), TEXT_NAMES, asked) and not merit(best)[0]:
        return choices[0], 1
    return best, merit(best)[3]


def _known_header(rows: Rows, asked: str | None) -> int | None:
    """The row that names a text column, if only titles are above it."""
    asked = None if asked and asked.isdecimal() else asked
    # A title may be a word like "Reviews", so a row that also names a label column comes first.
    for number, row in sorted(enumerate(rows), key=lambda n: not any(is_named(v, LABEL_NAMES) for v in n[1])):
        named = any(is_named(value, TEXT_NAMES, asked) for value in row)
        if named and (number == 0 or not any(map(is_number, row))):
            filled = sum(map(bool, row))
            if all(sum(map(bool, above)) < filled or _is_title(above, row) for above in rows[:number]):
                return number
    return None


def _is_title(row: Sequence[str], header: Sequence[str]) -> bool:
    """Above a row that names both a text and a label column, anything without a label is a title."""
    labels = [n for n, value in enumerate(header) if is_named(value, LABEL_NAMES)]
    return bool(labels) and not any(map(is_number, row[labels[0] : labels[0] + 1]))


def find_header(rows: Rows, asked: str | None) -> int | None:
    """The header's place among these rows, or None if the first row is data."""
    if (known := _known_header(rows, asked)) is not None:
        return known
    if len(rows) < 2 or len(rows[0]) != len(rows[1]):
        return None
    first, rest = rows[0], [row for row in rows[1:] if len(row) == len(rows[0])]
    if list(first) == ["", *map(str, range(len(first) - 1))]:
        return 0  # as pandas writes unnamed columns
    if any(len(value.split()) > 3 for value in first):
        return None
    numeric = [all(is_number(row[n]) for row in rest) for n in range(len(first))]
    named = [is_named(v, LABEL_NAMES) or (numeric[n] and v and not is_number(v)) for n, v in enumerate(first)]
    return 0 if any(named) and len(first) > 1 else None


def named_column(names: Sequence[str], asked: str, option: str) -> int:
    """A column by its name, or by its number from 1."""
    found = [n for n, name in enumerate(names) if is_named(name, set(), asked)]
    if len(found) == 1:
        return found[0]
    if not found and asked.isdecimal() and 1 <= int(asked) <= len(names):
        return int(asked) - 1
    fault = "several columns are named" if found else "no column is named"
    raise OnionError(f'{fault} "{asked}"; give {option} a name or a number from: {_listed(names)}')


def text_column(names: Sequence[str], rows: Rows, asked: str | None) -> int:
    if asked is not None:
        return named_column(names, asked, "--text-column")
    found = [n for n, name in enumerate(names) if is_named(name, TEXT_NAMES)]
    if not found:
        columns = {n: [row[n] for row in rows if n < len(row) and row[n]] for n in range(len(names))}
        found = [n for n, cells in columns.items() if not all(map(is_number, cells))]
        found = [n for n in found if not is_named(names[n], LABEL_NAMES)]
        found = [n for n in found if any(" " in cell for cell in columns[n])] or found
    if len(found) == 1 or len(names) == 1:
        return found[0] if found else 0
    fault = "several columns could be the text" if found else "no column looks like text"
    raise OnionError(f"{fault}; name one with --text-column: {_listed(names)}")


def label_column(names: Sequence[str], rows: Rows, text: int, asked: str | None) -> int:
    if asked is not None:
        return named_column(names, asked, "--label-column")
    others = [n for n, name in enumerate(names) if n != text]
    others = [n for n in others if names[n] or any(n < len(row) and row[n] for row in rows)]
    found = [n for n in others if is_named(names[n], LABEL_NAMES)] or others
    if len(found) == 1:
        return found[0]
    fault = "several columns could be the label" if found else "there is no label column"
    raise OnionError(f"{fault}; name one with --label-column: {_listed(names)}")


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'{n} "{name[:40]}"' if name else str(n) for n, name in enumerate(names[:20], 1))
