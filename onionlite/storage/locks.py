"""One writer at a time. The system holds the lock, so it ends with its process, however that ends."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onionlite.errors import OnionError

if sys.platform == "win32":
    from msvcrt import LK_NBLCK, locking

    def _take(descriptor: int) -> None:
        locking(descriptor, LK_NBLCK, 1)
else:
    from fcntl import LOCK_EX, LOCK_NB, flock

    def _take(descriptor: int) -> None:
        flock(descriptor, LOCK_EX | LOCK_NB)


_held: set[tuple[int, Path]] = set()  # by thread, which may take its own lock again


def is_device(path: Path) -> bool:
    """A pipe or a device, which is written to and never replaced."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    lock = path.resolve().with_name(f".{path.resolve().name}.lock")
    key = (threading.get_ident(), lock)
    if key in _held or is_device(path):
        yield
        return
    lock.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock.open("ab") as file:
            try:
                _take(file.fileno())
                if not os.path.samestat(os.fstat(file.fileno()), lock.stat()):
                    continue  # its last holder removed it as we opened it
            except FileNotFoundError:
                continue
            except (BlockingIOError, PermissionError):
                if not wait:
                    raise OnionError(
                        f"another onionlite is writing {path}; wait, or choose another path"
                    ) from None
                time.sleep(0.1)
                continue
            try:
                _held.add(key)
                yield
            finally:
                _held.remove(key)
                with suppress(OSError):
                    lock.unlink()
            return
