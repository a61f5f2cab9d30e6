"""What every command's outputs share: none replaces an input, and a folder is swapped in whole."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.storage.locks import is_device, locked

File = str | os.PathLike[str]


def require_apart(outputs: Iterable[File | None], inputs: Sequence[Path]) -> None:
    """Refuse outputs that would replace an input or each other."""
    paths = [Path(output) for output in outputs if output is not None and not is_device(Path(output))]
    for n, output in enumerate(paths):
        if any(_same(output, other) for other in paths[:n]):
            raise OnionError(f"two outputs would both be written to {output}; choose another path for one")
        for place in inputs:
            if _same(output, place):
                raise OnionError(f"the output {output} is also an input; choose another path")
            if place.exists() and place.resolve().is_relative_to(output.resolve()):
                raise OnionError(f"the output {output} holds the input {place}; choose another path")
            if output.is_file() and _same(output.parent, place):
                raise OnionError(f"the output {output} is a file of the input {place}; choose another path")


def _same(one: Path, other: Path) -> bool:
    return one.resolve() == other.resolve() or (one.exists() and other.exists() and one.samefile(other))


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
    real = path.resolve()
    require_free(path, force, resumable)
    built, old, aside = (real.with_name(f".{real.name}.{role}") for role in ("partial", "old", "state"))
    with locked(real):
        if old.exists() and not real.exists():
            old.rename(real)  # a run was killed between the two renames below
        existed = real.exists()
        state = aside if require_free(path, force, resumable) else real
        for stale in (built, old):
            shutil.rmtree(stale, ignore_errors=True)
        built.mkdir()
        try:
            yield NewFolder(built, state)
            require_free(path, force, resumable)  # someone may have put files there meanwhile
            if real.exists():
                shutil.copymode(real, built)
                real.rename(old)
            built.rename(real)
            for finished in (old, aside):
                shutil.rmtree(finished, ignore_errors=True)
        finally:
            if old.exists() and not real.exists():
                old.rename(real)
            shutil.rmtree(built, ignore_errors=True)
            for empty in [aside] if existed else [aside, real]:
                with suppress(OSError):
                    empty.rmdir()
