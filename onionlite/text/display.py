"""Make any text safe to show."""

import unicodedata
from collections.abc import Iterator, Sequence


def visible(text: str) -> str:
    """Escapes, direction overrides, line breaks and invisible characters, spelled out as in Python."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The lines of a table whose first column is flush left, and whose others are flush right."""
    cells = [list(map(visible, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        yield "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()


def counted(count: int, noun: str) -> str:
    """As in `1 row` and `1,200 rows`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
