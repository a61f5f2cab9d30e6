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
# From so many rows on, a column whose values all differ holds no labels.
MANY_LABELS = 50  # if it is named as labels
MANY_VALUES = 10
MANY_SENTENCES = 3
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
    if isinstance(value, Bare) or (start.isascii() and _CODE.fullmatch(start)):
        return Kind.CODE
    spaced = start if start.isascii() else _UNSPACED.sub(" x ", start)
    word_count = len(spaced.split())
    if word_count > 3:
        return Kind.SENTENCE
    return Kind.PHRASE if word_count > 1 else Kind.WORD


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
        """The highest that a third of its cells reach."""
        reaching = 0
        for kind in sorted(self.kinds, reverse=True):
            reaching += self.kinds[kind]
            if 3 * reaching >= self.size:
                return kind
        return Kind.EMPTY

    @property
    def characters(self) -> int:
        return sum(len(value) * count for value, count in self.values.items())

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
    """A column by its name, or else by its number from 1."""
    found = [n for n, name in enumerate(names) if name.casefold() == asked.strip().casefold()]
    if len(found) == 1:
        return found[0]
    if not found and asked.isdecimal() and 1 <= int(asked) <= len(names):
        return int(asked) - 1
    fault = "several columns are named" if found else "no column is named"
    raise OnionError(f'{fault} "{asked}"; give {option} a name or a number from: {listed(names)}')


def named_text_column(names: Sequence[str], columns: Sequence[Column], asked: str, option: str) -> int:
    """As `named_column`, but it refuses a number that selects prose as a position and not as a name.

    pandas names columns 0, 1 and so on, so a user who counts from 1 may name the labels by mistake.
    """
    found = named_column(names, asked, option)
    numbered = int(asked) - 1 if asked.isdecimal() else found
    if 0 <= numbered < len(columns) and columns[numbered].is_prose and not columns[found].is_prose:
        raise OnionError(
            f'"{asked}" is the name of column {found + 1}, which holds no prose, and the number of a column '
            f"that does; give {option} the name of the one that you mean: {listed(names)}"
        )
    return found


def text_columns(names: Sequence[str], columns: Sequence[Column]) -> list[int]:
    """Those that could be the text."""
    if len(names) == 1:
        return [0]
    of_words = [n for n, column in enumerate(columns) if column.kind >= Kind.WORD]
    named = [n for n in of_words if is_named(names[n], TEXT_NAMES)]
    candidates = [n for n in of_words if not is_named(names[n], LABEL_NAMES)]
    if of_prose := [n for n in candidates if columns[n].is_prose]:
        # A name settles it among phrases. Over single words that do not recur, it leaves a doubt.
        named_phrases = [n for n in named if columns[n].kind >= Kind.PHRASE]
        doubtful = [n for n in named if not columns[n].is_categories]
        return named_phrases or of_prose + doubtful
    with_spaces = [n for n in candidates if max(columns[n].kinds) >= Kind.PHRASE]
    varied = [n for n in with_spaces if not columns[n].is_categories]
    return named or varied or with_spaces or candidates


def text_column(names: Sequence[str], columns: Sequence[Column]) -> int:
    candidates = text_columns(names, columns)
    if len(candidates) == 1:
        return candidates[0]
    fault = "several columns could be the text" if candidates else "no column looks like text"
    values = (value for column in columns for value in column.values)
    has_records = any(isinstance(value, Bare) and value.startswith("{") for value in values)
    option = "--text-column, or a dotted path such as data.text" if has_records else "--text-column"
    raise OnionError(f"{fault}; name one with {option}: {listed(names)}")


def label_column(
    names: Sequence[str], rows: Sequence[Sequence[str | None]], texts: Sequence[int], asked: str | None
) -> int:
    """`rows` is the whole table, since it may be sorted by its labels."""
    if asked is not None:
        label = named_column(names, asked, "--label-column")
        if label in texts:
            raise OnionError("--label-column names the column of the text")
        return label
    columns = {n: column for n, column in enumerate(columns_of(rows, len(names))) if n not in texts}
    named = [n for n in columns if is_named(names[n], LABEL_NAMES)]
    considered = named or [n for n in columns if columns[n].size]
    candidates = [n for n in considered if _has_recurring_values(columns[n], bool(named))]
    if not named and len(candidates) > 1:
        varying = [n for n in candidates if len(columns[n].values) > 1]
        candidates = _without_copies(varying or candidates, rows)
    if len(candidates) == 1:
        return candidates[0]
    fault = "several columns could be the label" if candidates else "there is no label column"
    if considered and not candidates:
        fault += f": the values of column {listed(names, considered)} are all different, or nearly"
    raise OnionError(f"{fault}; name one with --label-column: {listed(names)}")


def _has_recurring_values(column: Column, is_named_as_labels: bool) -> bool:
    if column.kind == Kind.SENTENCE:
        return not column.is_all_different(MANY_SENTENCES)
    return not column.is_all_different(MANY_LABELS if is_named_as_labels else MANY_VALUES)


def _without_copies(candidates: list[int], rows: Sequence[Sequence[str | None]]) -> list[int]:
    """Of columns that hold the same labels, the first."""
    firsts: dict[tuple[str, ...], int] = {}
    for n in candidates:
        firsts.setdefault(tuple(label_key(row[n]) for row in rows if n < len(row)), n)
    return list(firsts.values())


def may_be_labels(name: str, column: Column, known: Sequence[str]) -> bool:
    """Beside texts that need no labels, a column such as `channel` must hold the `known` labels to count."""
    if is_named(name, LABEL_NAMES):
        return True
    if not column.size or column.is_all_different(MANY_VALUES):
        return False
    keys = {*map(label_key, known), *map(str, range(len(known)))}
    fitting = sum(count for value, count in column.values.items() if label_key(value) in keys)
    return not name or 2 * fitting > column.size


def listed(names: Sequence[str], chosen: Iterable[int] | None = None) -> str:
    numbers = range(min(len(names), 20)) if chosen is None else chosen
    return ", ".join(f'{n + 1} "{names[n][:40]}"' if any(names[n : n + 1]) else str(n + 1) for n in numbers)
