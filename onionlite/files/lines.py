"""A text file as numbered lines, none of them longer than the limit."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from onionlite.errors import OnionError
from onionlite.files.limits import Limits

STDIN = "-"
_UNDECODED = re.compile("[\udc80-\udcff]")  # what `surrogateescape` makes of a bad byte


@dataclass(frozen=True)
class Line:
    number: int
    text: str  # with its line ending
    error: str | None = None

    @property
    def body(self) -> str:
        return self.text.rstrip("\r\n")


def open_text(path: Path, mode: str, encoding: str, packed: bool) -> IO[str]:
    opener = gzip.open if packed else open
    source = sys.stdin.fileno() if str(path) == STDIN else path
    keep = {"closefd": False} if str(path) == STDIN else {}
    try:
        errors = "surrogateescape" if mode == "rt" else "strict"
        return opener(source, mode, encoding=encoding, errors=errors, newline="", **keep)  # type: ignore
    except LookupError as error:
        raise OnionError(f"unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252") from error


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def read_lines(path: Path, encoding: str, limits: Limits) -> Iterator[Line]:
    wrong = f"this is not {encoding} text; name its encoding with --encoding, such as cp1252 or utf-16"
    number = 0
    try:
        with open_text(path, "rt", encoding, is_packed(path)) as file:
            while text := file.readline(limits.line + 2):
                number += 1
                if len(text.rstrip("\r\n")) > limits.line:
                    yield Line(number, "", str(limits.refusal("line")))
                    while text and not text.endswith(("\n", "\r")):
                        text = file.readline(1 << 20)
                elif number == 1 and (
                    text.startswith(("\udcff\udcfe", "\udcfe\udcff")) or text.count("\0") > 2
                ):
                    raise UnicodeError  # no later line of such a file could be trusted either
                elif _UNDECODED.search(text):
                    yield Line(number, "", wrong)
                else:
                    yield Line(number, text)
    except UnicodeError as error:
        raise OnionError(f"{path}, line {max(number, 1)}: {wrong}") from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise OnionError(f"{path}, line {number + 1}: the gzip file is damaged or cut off") from error
    except OSError as error:
        raise OnionError(f"{path}: {error.strerror}") from error
