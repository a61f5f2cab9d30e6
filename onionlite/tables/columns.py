"""What a column holds, and from that which column is the text and which the label. Names break ties."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property

from onionlite.errors import OnionError
from onionlite.tables.labels import is_missing, label_key
from onionlite.tables.rows import Bare

TEXT_NAMES = {"text", "sentence", "review", "tweet", "comment", "content", "body", "message", "document"}
LABEL_NAMES = {"label", "class", "target", "sentiment", "category", "polarity"}
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_CODE = re.compile(r"[\d\W_]*\d[\d\W_]*|(?=\S*(\d|\w[./@]\w))\S+", re.ASCII)  # dates, ids, files, links
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}")  # scripts without spaces


class Kind(IntEnum):
    EMPTY = 0
    NUMBER = 1
    CODE = 2
    WORD = 3
    PHRASE = 4
    SENTENCE = 5  # four words or more


def kind_of(value: str | None) -> Kind:
    if not value or is_missing(value):
        return Kind.EMPTY
    start = value.lstrip()[:200]
    if _NUMBER.fullmatch(start):
        return Kind.NUMBER
    words = len((start if start.isascii() else _UNSPACED.sub(" x ", start)).split())
    if isinstance(value, Bare) or (start.isascii() and _CODE.fullmatch(start)):
        return Kind.CODE
    return Kind.SENTENCE if words > 3 else Kind.PHRASE if words > 1 else Kind.WORD


def is_named(value: str | None, names: set[str]) -> bool:
    name = (value or "").lstrip("\ufeff").casefold()
    return name in names or name.removesuffix("s") in names


class Column:
    """A column's filled cells in a sample of rows."""

    def __init__(self, values: Iterable[str | None]) -> None:
        self.values = Counter(value for value in values if value and not is_missing(value))
        self.size = self.values.total()
        self.kinds = Counter[Kind]()
        for value, count in self.values.items():
            self.kinds[kind_of(value)] += count

    @cached_property
    def kind(self) -> Kind:
        """The most that a third of its cells reach."""
        return (
            max(k for k in Kind if 3 * sum(n for kind, n in self.kinds.items() if kind >= k) >= self.size)
            if self.size
            else Kind.EMPTY
        )

    @cached_property
    def novelty(self) -> float:
        """Good and Turing's chance that a further row holds a value that none of these does."""
        return (sum(count == 1 for count in self.values.values()) + 0.5) / (self.size + 1)

    @property
    def is_categories(self) -> bool:
        return self.kind < Kind.SENTENCE and self.size > 0 and self.novelty < 0.5

    @property
    def is_prose(self) -> bool:
        return self.kind >= Kind.PHRASE and not self.is_categories

    def is_all_different(self, fewest: int) -> bool:
        return self.size >= fewest and len(self.values) > 0.9 * self.size


def columns_of(rows: Sequence[Sequence[str | None]], width: int) -> list[Column]:
    return [Column(row[n] for row in rows if n < len(row)) for n in range(width)]


def named_column(names: Sequence[str], asked: str, option: str) -> int:
    """A column by its name, or by its number from 1."""
    found = [n for n, name in enumerate(names) if name.casefold() == asked.strip().casefold()]
    if len(found) == 1:
        return found[0]
    if not found and asked.isdecimal() and 1 <= int(asked) <= len(names):
        return int(asked) - 1
    fault = "several columns are named" if found else "no column is named"
    raise OnionError(f'{fault} "{asked}"; give {option} a name or a number from: {listed(names)}')


def text_columns(names: Sequence[str], columns: Sequence[Column]) -> list[int]:
    """Those that could be the text."""
    if len(names) == 1:
        return [0]
    wordy = [n for n, column in enumerate(columns) if column.kind >= Kind.WORD]
    named = [n for n in wordy if is_named(names[n], TEXT_NAMES)]
    wordy = [n for n in wordy if not is_named(names[n], LABEL_NAMES)]
    if prose := [n for n in wordy if columns[n].is_prose]:
        # A name settles it among phrases. Over single words that do not recur, it leaves a doubt.
        doubt = [n for n in named if not columns[n].is_categories]
        return [n for n in named if columns[n].kind >= Kind.PHRASE] or prose + doubt
    spaced = [n for n in wordy if max(columns[n].kinds) >= Kind.PHRASE]
    return named or [n for n in wordy if not columns[n].is_categories and n in spaced] or spaced or wordy


def text_column(names: Sequence[str], columns: Sequence[Column], asked: str | None) -> int:
    if asked is not None:
        return named_column(names, asked, "--text-column")
    if len(found := text_columns(names, columns)) == 1:
        return found[0]
    fault = "several columns could be the text" if found else "no column looks like text"
    nested = any(isinstance(value, Bare) and value.startswith("{") for c in columns for value in c.values)
    hint = ", or a dotted path such as data.text" * nested
    raise OnionError(f"{fault}; name one with --text-column{hint}: {listed(names)}")


def label_column(
    names: Sequence[str], rows: Sequence[Sequence[str | None]], texts: Sequence[int], asked: str | None
) -> int:
    """`rows` is the whole table, since it may be sorted by its labels."""
    if asked is not None:
        if (label := named_column(names, asked, "--label-column")) in texts:
            raise OnionError("--label-column names the column of the text")
        return label
    columns = dict(enumerate(columns_of(rows, len(names))))
    others = [n for n in columns if n not in texts and columns[n].size]
    named = [n for n in columns if n not in texts and is_named(names[n], LABEL_NAMES)]
    found = [
        n
        for n in named or others
        if not columns[n].is_all_different(3 if columns[n].kind == Kind.SENTENCE else 50 if named else 10)
    ]
    if not named and len(found) > 1:
        found = [n for n in found if len(columns[n].values) > 1] or found
        readings = {tuple(label_key(row[n]) for row in rows if n < len(row)): n for n in reversed(found)}
        found = sorted(readings.values())
    if len(found) == 1:
        return found[0]
    fault = "several columns could be the label" if found else "there is no label column"
    if (named or others) and not found:
        fault += f": the values of column {listed(names, named or others)} are all different, or nearly"
    raise OnionError(f"{fault}; name one with --label-column: {listed(names)}")


def may_be_labels(name: str, column: Column, known: Sequence[str]) -> bool:
    """Beside texts that need no labels, a column such as `channel` must hold the `known` labels to count."""
    if is_named(name, LABEL_NAMES):
        return True
    if not column.size or column.is_all_different(10):
        return False
    keys = {*map(label_key, known), *map(str, range(len(known)))}
    fitting = sum(count for value, count in column.values.items() if label_key(value) in keys)
    return not name or 2 * fitting > column.size


def listed(names: Sequence[str], chosen: Iterable[int] | None = None) -> str:
    numbers = range(min(len(names), 20)) if chosen is None else chosen
    return ", ".join(f'{n + 1} "{names[n][:40]}"' if any(names[n : n + 1]) else str(n + 1) for n in numbers)
