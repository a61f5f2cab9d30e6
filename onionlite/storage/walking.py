"""The files in a folder, including those that are reached through links."""

from collections.abc import Iterator
from pathlib import Path


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """A link that leads nowhere counts as a file. One that leads back to a folder `above` adds nothing."""
    if folder.resolve() in above:
        return
    for entry in sorted(folder.iterdir()):
        if entry.is_dir():
            yield from files_under(entry, (*above, folder.resolve()))
        else:
            yield entry
