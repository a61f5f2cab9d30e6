"""A text file as numbered lines, none of them longer than the limit; and the formats that are just lines."""

import gzip
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from onionlite.errors import OnionError
from onionlite.tables.columns import LABEL_NAMES, TEXT_NAMES, is_named
from onionlite.tables.rows import SAMPLE, Row, Sheet, TableOptions

NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a NUL, or what `surrogateescape` makes of an invalid byte
MOST_BLANK = 100_000  # lines in a file
BLANK_PER_LINE = 10  # and so many more for each other line
MOST_TITLES = 20  # lines above a header
WHICH_FORMAT = "Give --input-format tsv if it is a table, or --input-format txt to read whole lines"
FASTTEXT = re.compile(r"\s*((?:__label__\S+\s*)+)")


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def wrong_encoding(sheet: Sheet) -> str:
    encoding = sheet.options.encoding
    return (
        f"this is not {encoding} text, since it has an invalid or NUL byte; "
        "name its encoding with --encoding, such as cp1252 or utf-16"
    )


@contextmanager
def opened(sheet: Sheet) -> Iterator[IO[str]]:
    encoding = sheet.options.encoding
    try:
        "".encode(encoding)
    except LookupError as error:
        raise OnionError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from error
    decoding: dict[str, Any] = {"encoding": encoding, "errors": "surrogateescape", "newline": ""}
    open_text: Callable[..., Any] = partial(open, sheet.path)
    if sheet.is_stream:
        open_text = partial(open, sys.stdin.fileno(), closefd=False)
    elif is_packed(sheet.path):
        open_text = partial(gzip.open, sheet.path, "rt")
    try:
        with open_text(**decoding) as file:
            yield file
    except UnicodeError as error:
        raise OnionError(f"{sheet.name}, line 1: {wrong_encoding(sheet)}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise OnionError(f"{sheet.name}: the gzip file is damaged or cut off") from error
    except OSError as error:
        raise OnionError(f"{sheet.name}: {error.strerror}") from error


def read_lines(sheet: Sheet, file: IO[str], start: str = "", first: int = 1) -> Iterator[Row]:
    """Each line as a row with no cells yet. `start` has been read from the file already."""
    limits = sheet.options.limits
    number = first - 1
    blank = 0
    while text := start + file.readline(limits.line + 2):
        start = ""
        number += 1
        if not (text.strip(" \t\r\n,;|") or sheet.is_stream):
            blank += 1
        if blank > MOST_BLANK + BLANK_PER_LINE * (number - blank):
            raise OnionError(
                f"{sheet.name}, line {number}: the limit is {MOST_BLANK:,} blank lines, and {BLANK_PER_LINE} "
                "more for each other line; remove them"
            )
        if len(text.rstrip("\r\n")) > limits.line:
            yield Row(number, "", error=str(limits.refusal("line")))
            while text and not text.endswith(("\n", "\r")):
                text = file.readline(1 << 20)
        elif NOT_TEXT.search(text):
            yield Row(number, "", error=wrong_encoding(sheet))
        else:
            if number == 1 and text.startswith("\ufeff"):
                sheet.skip("\ufeff")
                text = text[1:]
            if text:
                yield Row(number, text)


def sample_of(rows: Iterable[Row], sheet: Sheet, count: int = SAMPLE) -> list[Row]:
    """The first rows, but no more of them than one row may hold."""
    head = []
    size = 0
    for row in rows:
        head.append(row)
        size += len(row.raw)
        if len(head) == count or size > sheet.options.limits.line:
            break
    return head


def has_columns(path: Path, options: TableOptions) -> bool:
    """Whether a file that is named as lines is a table, as when Excel saves tab-delimited text."""
    sheet = Sheet(path, options, "txt", labelled=False)
    with opened(sheet) as file:
        head = [row.raw for row in sample_of(read_lines(sheet, file), sheet) if row.raw.strip()]
    if any(_is_header(line) for line in head[:MOST_TITLES]):
        return True
    tabbed = [line for line in head if "\t" in line.strip() and not FASTTEXT.match(line)]
    if len(tabbed) > max(len(head) / 2, 1):
        raise OnionError(f"{sheet.name}: most of its lines hold a tab. {WHICH_FORMAT}")
    return False


def _is_header(line: str) -> bool:
    """A few short names, one of them a text's. In prose, a comma would have a space after it."""
    names = [name.strip('" ') for name in re.split("[\t,;|]", line.strip())]
    if len(names) < 2 or any(len(name.split()) > 3 for name in names):
        return False
    has_text = any(is_named(name, TEXT_NAMES) for name in names)
    has_label = any(is_named(name, LABEL_NAMES) for name in names)
    return has_text and (has_label or not re.search("[,;]( |$)", line.rstrip()))


def read(sheet: Sheet) -> Iterator[Row]:
    """A text a line, after its labels if most lines have fastText's. A stream's format must be named."""
    with opened(sheet) as file:
        lines = read_lines(sheet, file)
        head = [] if sheet.is_stream else sample_of(lines, sheet)
        labelled_count = sum(bool(_label_marks(row.raw)) for row in head)
        if 2 * labelled_count > sum(bool(row.raw.strip()) for row in head):
            sheet.format = "fasttext"
        sheet.names = ["text", "label"] if sheet.format == "fasttext" else ["text"]
        for row in chain(head, lines):
            body = row.raw.rstrip("\r\n")
            if sheet.is_stream and not sheet.options.format and row.line == 1 and _is_header(body):
                raise OnionError(f"{sheet.name}: its first line looks like a header. {WHICH_FORMAT}")
            if sheet.format != "fasttext":
                row.values = [body]
            elif body.strip() or row.error:
                _fill_fasttext(row, body, sheet.labelled)
            else:
                sheet.skip(row.raw, "blank row")
                continue
            yield sheet.placed(row)


def _label_marks(line: str) -> str:
    """The start of a line that holds fastText's labels."""
    match = FASTTEXT.match(line)
    return match[0] if match else ""


def _fill_fasttext(row: Row, body: str, needs_label: bool) -> None:
    marks = _label_marks(body)
    labels = marks.replace("__label__", "").split()
    row.values = [body[len(marks) :].rstrip(), " ".join(labels)]
    if needs_label and len(marks.split()) > 1:
        row.error = "it has several labels, and a row may have one"


def respell(sheet: Sheet, row: Row, changes: dict[int, str]) -> str:
    """The row as it is typed, with these cells changed. Column 0 is the text, and column 1 the label."""
    body = row.raw.rstrip("\r\n")
    line_end = row.raw[len(body) :]
    marks = _label_marks(body) if sheet.format == "fasttext" else ""
    if 1 in changes:
        marks = f"__label__{changes[1]} "
    return marks + changes.get(0, row.text) + line_end
