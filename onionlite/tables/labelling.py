"""What each cell of a label column means: one label, several, or that the row is unlabelled."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from onionlite.errors import OnionError
from onionlite.tables.labels import is_missing, label_key

Labels = tuple[str, ...]
DELIMITERS = "|;,"  # between several labels in one cell
WEAK_DELIMITERS = " /+"  # which are usual within the name of one class too
UNKNOWN = {"?", "-", "unknown", "unlabeled", "unlabelled"}  # no class, among classes that are numbers
COMMON = 0.1  # the share of the rows from which `NA` may well be a class


def read_labels(
    cells: Iterable[str],
    missing: Collection[str] = (),
    real: Collection[str] = (),
    ask: bool = True,
    split: bool = False,
) -> dict[str, Labels]:
    """Each distinct cell to its labels. `missing` and `real` are values whose meaning the user has given.

    A value that may be either a class or a gap is an error if `ask`, and otherwise a class.
    With `split`, a cell such as `a|b` is several labels.
    """
    counts = Counter(cells)
    real_keys = set(map(label_key, real))
    labels = _written_labels(counts, real_keys, split)
    row_counts = Counter[str]()
    for cell, of_cell in labels.items():
        row_counts.update(dict.fromkeys(of_cell, counts[cell]))

    gaps = {"", *map(label_key, missing)}  # the keys that mark a row as unlabelled
    classes = {label for label in row_counts if not is_missing(label) and label_key(label) not in gaps}
    gaps |= _sentinels(set(map(label_key, classes))) - real_keys
    for label, row_count in row_counts.items():
        if not is_missing(label) or label_key(label) in gaps | real_keys:
            continue
        if not _may_be_a_class(label, row_count / counts.total(), classes):
            gaps.add(label_key(label))
        elif ask:
            raise OnionError(
                f'{row_count:,} rows have the label "{label}", which may be a class or may mean that they '
                f"are unlabelled; give --real-label {label} or --missing-label {label}"
            )
    return {
        cell: tuple(label for label in of_cell if label_key(label) not in gaps)
        for cell, of_cell in labels.items()
    }


def _written_labels(cells: Collection[str], real_keys: set[str], split: bool) -> dict[str, Labels]:
    """Each cell's values, of which some may mark the row as unlabelled."""
    lists = {cell: items for cell in cells if (items := _as_list(cell)) is not None}
    labels = {cell: (cell,) for cell in cells} | _positions(lists)
    labels |= {cell: (cell,) for cell, items in lists.items() if not items and label_key(cell) in real_keys}
    if split:
        labels |= _delimited(
            [cell for cell in cells if cell not in lists and label_key(cell) not in real_keys]
        )
    return labels


def _sentinels(keys: set[str]) -> set[str]:
    """The values, such as -1, that mark unlabelled rows among classes that are named or numbered."""
    numbers = {int(key) for key in keys if _is_number(key)}
    largest = max([0, *numbers])
    # One such as -100 lies far off the scale of the classes.
    sentinels = {number for number in numbers if number < -max(largest + 1, 8)}
    others = numbers - sentinels - {-1}
    if -1 in numbers and min(others, default=0) == 0:
        sentinels.add(-1)
    marks = set(map(str, sentinels))
    if all(map(_is_number, keys - UNKNOWN)):
        marks |= keys & UNKNOWN
    return marks if len(keys - marks) > 1 else set()


def _delimited(cells: list[str]) -> dict[str, Labels]:
    """The parts must recur in other cells. Otherwise the delimiter is just part of a class's name."""
    for delimiter in DELIMITERS + WEAK_DELIMITERS:
        parts = {cell: _parts(cell, delimiter) for cell in cells}
        cell_counts = Counter(part for of_cell in set(parts.values()) for part in of_cell)
        if delimiter in WEAK_DELIMITERS and len(parts) < 2 * len(cell_counts):
            continue  # there are too few combinations to tell
        combinations = [of_cell for of_cell in parts.values() if len(of_cell) > 1]
        if any(cell_counts[part] > 1 for combination in combinations for part in combination):
            return parts
    return {}


def _parts(cell: str, delimiter: str) -> Labels:
    if delimiter not in label_key(cell):  # as in 1,0, which is the number 1
        return (cell,)
    return tuple(dict.fromkeys(part.strip() for part in cell.split(delimiter) if part.strip()))


def _as_list(cell: str) -> Labels | None:
    """A list as JSON or Python spells it."""
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            items = ast.literal_eval(cell)
            if isinstance(items, list) and all(isinstance(item, str | int | float) for item in items):
                return tuple(map(str, items))
    return None


def _positions(lists: dict[str, Labels]) -> dict[str, Labels]:
    """Lists of zeros and ones, all of one length, name their labels by position."""
    sizes = {len(items) for items in lists.values()} - {0}
    binary = all(label_key(item) in ("0", "1") for items in lists.values() for item in items)
    if not binary or len(sizes) != 1 or sizes == {1}:
        return {cell: tuple(dict.fromkeys(items)) for cell, items in lists.items()}
    ones = {
        cell: [str(n) for n, item in enumerate(items) if label_key(item) == "1"]
        for cell, items in lists.items()
    }
    return {cell: tuple(ones[cell] or ["none"]) if items else () for cell, items in lists.items()}


def _is_number(key: str) -> bool:
    return key.removeprefix("-").isdecimal() and len(key) < 20


def _may_be_a_class(label: str, share: float, classes: Collection[str]) -> bool:
    """`NA` is no class among numbers. Among names it may be, if it is common or they are codes as it is."""
    names = [name for name in classes if not _is_number(label_key(name))]
    names = [name for name in names if label_key(name) not in ("true", "false")]
    is_among_codes = label.strip() == "NA" and any(name.isupper() and len(name) <= 4 for name in names)
    return bool(names) and (is_among_codes or share >= COMMON)
