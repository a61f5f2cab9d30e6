"""The files that one job reads and writes, so that no output replaces an input or shows it to more people.

Whatever opens a file notes it here. So a file is protected however the job came to it: by an option,
through a link, or because an adapter names it as its base.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.storage.locks import is_device

File = str | os.PathLike[str]
EVERYONE = 0o7777  # a mask that keeps every permission
GROUP = 0o070
OTHERS = 0o007
READ = 0o4
ENTER = 0o1  # the execute bit of a folder


@dataclass
class Ledger:
    inputs: list[Path] = field(default_factory=list)
    quoted: list[Path] = field(default_factory=list)  # the inputs whose text an output may hold
    outputs: list[Path] = field(default_factory=list)


_ledger: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextmanager
def job() -> Iterator[None]:
    """Keep one ledger meanwhile. A job within a job shares it."""
    token = _ledger.set(_current())
    try:
        yield
    finally:
        _ledger.reset(token)


def _current() -> Ledger:
    """Outside a job, nothing is remembered."""
    return _ledger.get() or Ledger()


def note_input(path: Path, quoted: bool = False) -> None:
    """Refuse to go on if one of the job's outputs would replace this file or folder."""
    ledger = _current()
    if quoted:
        ledger.quoted.append(path)
    ledger.inputs.append(path)
    for output in ledger.outputs:
        _require_safe(output, path)


def require_apart(outputs: Iterable[File | None], inputs: Iterable[Path] = ()) -> None:
    """Declare outputs. They may replace neither each other nor an input, including one that opens later."""
    ledger = _current()
    ledger.inputs += inputs
    paths = [Path(output) for output in outputs if output is not None and not is_device(Path(output))]
    for n, output in enumerate(paths):
        if any(_same(output, other) for other in paths[:n]):
            raise OnionError(f"two outputs would both be written to {output}; choose another path for one")
        for source in ledger.inputs:
            _require_safe(output, source)
    ledger.outputs += paths


def require_outside(output: Path, folder: Path) -> None:
    """For a folder that is read whole, which even a new file would change."""
    if folder.is_dir() and real(output).is_relative_to(real(folder)):
        raise OnionError(f"the output {output} lies inside the input {folder}; choose another path")


def require_replaceable(destination: Path) -> None:
    """The last check before a declared output is swapped in."""
    ledger = _current()
    if destination in map(real, ledger.outputs):
        for source in ledger.inputs:
            _require_safe(destination, source)


def permitted_mode(destination: Path, group: int) -> int:
    """The permissions that a file of this group may have. Only a declared output is restricted."""
    ledger = _current()
    mode = EVERYONE
    if destination in map(real, ledger.outputs):
        for source in filter(Path.is_file, ledger.quoted):
            mode &= _readers(real(source), destination, group)
    return mode


def real(path: Path) -> Path:
    """As `Path.resolve`, which raises on a loop of links."""
    return Path(os.path.realpath(path))


def _readers(source: Path, destination: Path, group: int) -> int:
    """To read the source, one must also enter its folders, except those that guard the destination too."""
    folders = [folder for folder in source.parents if not destination.is_relative_to(folder)]
    gates = [(source.stat(), READ), *((folder.stat(), ENTER) for folder in folders)]
    mode = EVERYONE
    for facts, right in gates:
        group_right = right << 3 if facts.st_gid == group else right
        if not facts.st_mode & group_right:
            mode &= ~GROUP
        if not facts.st_mode & right:
            mode &= ~OTHERS
    return mode


def _require_safe(output: Path, source: Path) -> None:
    if not output.exists() and real(output) != real(source):
        return
    if _same(output, source):
        raise OnionError(f"the output {output} is also an input; choose another path")
    files = [entry for entry in source.iterdir() if entry.is_file()] if source.is_dir() else []
    if any(_same(output, file) for file in files):
        raise OnionError(f"the output {output} is a file of the input {source}; choose another path")
    for path in filter(Path.exists, [source, *files]):
        if any(place.is_relative_to(real(output)) for place in _route(path)):
            raise OnionError(f"the output {output} holds the input {path}; choose another path")


def _route(path: Path) -> Iterator[Path]:
    """Where an existing path ends, and where each link on the way to it lies."""
    yield real(path)
    for step in (path.absolute(), *path.absolute().parents):
        if step.is_symlink():
            link = real(step.parent) / step.name
            yield link
            yield from _route(link.parent / os.readlink(link))


def _same(one: Path, other: Path) -> bool:
    return real(one) == real(other) or (one.exists() and other.exists() and one.samefile(other))
