"""A folder as an output: when its destination is free, and how it is built."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.storage.ledger import File, real
from onionlite.storage.staging import beside, staged


@dataclass(frozen=True)
class NewFolder:
    path: Path  # empty at first; what is written here becomes the destination
    state: Path  # a folder for the files from which the job resumes, which outlasts a failure


def require_free(path: Path, force: bool, resumable: Sequence[str] = ()) -> bool:
    """Whether the destination holds more than the `resumable` files. That takes `force`."""
    if path.exists() and not path.is_dir():
        raise OnionError(f"the output {path} is a file; name a folder")
    if Path.cwd().is_relative_to(path.resolve()) or os.path.ismount(path.resolve()):
        raise OnionError(
            f"{path} is the working folder, holds it, or is a mount point, so it cannot be replaced; "
            "name a new folder inside it"
        )
    # A killed writer may have left the scratch copy or the lock of such a file.
    state = {form for name in resumable for form in (name, f".{name}.partial", f".{name}.lock")}
    foreign = sorted({entry.name for entry in path.iterdir()} - state) if path.exists() else []
    if foreign and not force:
        raise OnionError(
            f"{path} is not empty: it holds {foreign[0]}; name a new folder, "
            "or give --force to replace all that is in it"
        )
    return bool(foreign)


@contextmanager
def new_folder(destination: File, force: bool = False, resumable: Sequence[str] = ()) -> Iterator[NewFolder]:
    """Build a folder beside its destination, and swap it in if the block ends well."""
    path = Path(destination)
    require_free(path, force, resumable)
    aside = beside(real(path), "state")
    with staged(real(path), Path.mkdir, aside) as built:
        existed = path.exists()
        state = aside if require_free(path, force, resumable) else real(path)
        try:
            yield NewFolder(built, state)
            require_free(path, force, resumable)  # someone may have put files there meanwhile
        finally:
            for empty in [aside] if existed else [aside, real(path)]:
                with suppress(OSError):
                    empty.rmdir()
