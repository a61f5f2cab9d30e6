"""Labels stay as written, and match by meaning: `1.0` and `LABEL_1` are `1`, and `Pos` is `pos`."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence

from onionlite.errors import OnionError
from onionlite.text.pairs import is_pair, packed

Rows = Sequence[tuple[str, str]]  # each a text and its label
GivenRows = Iterable[Sequence[object]]  # the same from a caller, before `labelled_rows` checks them
# As R, spreadsheets, pandas and SQL write that there is no value.
MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "#value!", "#ref!", "#div/0!", "#name?", "#num!"}
# As the Hugging Face hub (-1), PyTorch (-100) and labelling tools ([]) mark a row that has no label yet.
MARKER = re.compile(r"-\d+|\[\]")


def is_missing(label: object) -> bool:
    return label is None or str(label).strip().casefold() in MISSING


def is_unlabelled(label: object, names: Sequence[str]) -> bool:
    """Whether it marks a row as unlabelled, and is not one of a classifier's own labels."""
    marker = is_missing(label) or bool(MARKER.fullmatch(label_key(label)))
    return marker and label_key(label) not in map(label_key, names)


def label_key(label: object) -> str:
    unprefixed = re.sub(r"(?i)^label_(?=\d+$)", "", str(label).strip())
    whole_number = re.sub(r"^(-?\d+)[.,]0*$", r"\1", unprefixed)
    return whole_number.casefold()


def label_names(labels: Iterable[object]) -> list[str]:
    """The distinct labels, in a fixed order, each in its first spelling."""
    first: dict[str, str] = {}
    for label in labels:
        first.setdefault(label_key(label), str(label))
    keys = sorted(first, key=lambda key: (len(key) if key.isdecimal() else 0, key))  # so that 9 precedes 10
    names = [first[key] for key in keys]
    if len(names) < 2:
        found = f"every row has the label {names[0]!r}" if names else "there are no rows"
        raise OnionError(f"{found}, and at least two labels are needed; check --label-column")
    return names


def label_index(label: object, names: Sequence[str]) -> int:
    """A label's place among `names`. Where the names are not numbers, a number is a place."""
    key = label_key(label)
    keys = [label_key(name) for name in names]
    if key in keys:
        return keys.index(key)
    if key in map(str, range(len(names))) and not any(name.isdecimal() for name in keys):
        return int(key)
    message = f"unknown label {str(label)!r}; the labels are {', '.join(map(repr, names[:20]))}"
    if all(key.isdecimal() for key in keys):
        message += "; a classifier's outputs can be given names with --labels"
    raise OnionError(message)


def labelled_rows(rows: GivenRows) -> list[tuple[str, str]]:
    """(text, label) pairs from a caller, checked."""
    result = []
    for number, row in enumerate(rows, 1):
        has_two_items = hasattr(row, "__len__") and not isinstance(row, str | dict) and len(row) == 2
        if not (has_two_items and (isinstance(row[0], str) or is_pair(row[0]))):
            raise OnionError(f"row {number} is not a (text, label) pair")
        result.append((packed(row[0]), "" if row[1] is None else str(row[1])))
    return result


def trusted_rows(rows: GivenRows) -> list[tuple[str, str]]:
    """As `labelled_rows`, but a text may come without its label."""
    if isinstance(rows, str | bytes | os.PathLike):
        raise OnionError("the trusted rows must be texts or (text, label) pairs, and not one text or a path")
    return labelled_rows((row, None) if isinstance(row, str) else row for row in rows)


def rows_sha256(rows: Sequence[tuple[str, str]]) -> str:
    """Of the texts and labels, however the file spells its table."""
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()
