"""An output is built beside its destination, and swapped in with the job's other outputs or not at all."""

import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from onionlite.storage.ledger import GROUP, OTHERS, permitted_mode, real, require_replaceable
from onionlite.storage.locks import locked


@dataclass
class OutputGroup:
    finished: list[Path] = field(default_factory=list)  # the destinations whose scratch copy is whole
    obsolete: list[Path] = field(default_factory=list)  # to be deleted once those are in place
    cleanup: ExitStack = field(default_factory=ExitStack)  # releases the locks, and deletes scratch copies


_groups: dict[tuple[int, Path], OutputGroup] = {}  # by thread and destination


def beside(destination: Path, role: str) -> Path:
    return destination.with_name(f".{destination.name}.{role}")


def _key(path: Path) -> tuple[int, Path]:
    return threading.get_ident(), real(path)


@contextmanager
def together(*outputs: Path | None) -> Iterator[None]:
    """These outputs replace their destinations when the block ends well, and otherwise none does.

    One that is already in an enclosing block waits for that block.
    """
    group = OutputGroup()
    keys = {_key(output) for output in outputs if output} - _groups.keys()
    _groups.update(dict.fromkeys(keys, group))
    try:
        with group.cleanup:
            yield
            _swap_in(group.finished)
            for path in group.obsolete:
                _delete(path)
    finally:
        for key in keys:
            del _groups[key]


@contextmanager
def staged(destination: Path, make: Callable[[Path], None], state: Path | None = None) -> Iterator[Path]:
    """Yield the scratch file or folder that `make` creates. `state` is deleted once it is in place."""
    with together(destination):
        group = _groups[_key(destination)]
        group.cleanup.enter_context(locked(destination))
        _recover(destination)
        scratch = beside(destination, "partial")
        _delete(scratch)  # a killed writer's
        group.cleanup.callback(_delete, scratch)
        make(scratch)
        usual_mode = _mode(destination if destination.exists() else scratch)
        _change_mode(scratch, _mode(scratch) & ~(GROUP | OTHERS))  # until all its inputs are known
        yield scratch
        permitted = permitted_mode(destination, scratch.stat().st_gid)
        for path in scratch.rglob("*") if scratch.is_dir() else []:
            _change_mode(path, _mode(path) & permitted)
        _change_mode(scratch, usual_mode & permitted)
        group.finished.append(destination)
        if state:
            group.obsolete.append(state)


def newest(path: Path) -> Path:
    """Where an output can be read now, which is its scratch copy while it waits for the others."""
    group = _groups.get(_key(path))
    return beside(real(path), "partial") if group and real(path) in group.finished else path


def _swap_in(destinations: list[Path]) -> None:
    """Each old output waits aside until all the new ones are in place, so that it can be put back."""
    for destination in destinations:
        require_replaceable(destination)
    with ExitStack() as undo:
        for destination in destinations:
            scratch = beside(destination, "partial")
            # The last file needs no way back, so a single file is never absent.
            if destination.is_dir() or (destination.exists() and destination != destinations[-1]):
                old = destination.rename(beside(destination, "old"))
                undo.callback(old.rename, destination)
            scratch.replace(destination)
            if destination != destinations[-1]:
                undo.callback(destination.rename, scratch)
        undo.pop_all()
    for destination in destinations:
        _delete(beside(destination, "old"))


def _recover(destination: Path) -> None:
    """A writer may have been killed between two renames."""
    old = beside(destination, "old")
    if old.exists() and not destination.exists():
        old.rename(destination)
    _delete(old)


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _mode(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def _change_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError):  # FAT, as on a memory stick, has no permissions
        path.chmod(mode)
