"""Where an input lies on disk, whatever name the user gave it."""

import glob
import os
from pathlib import Path

from onionlite.hub.manifest import HUB, PINNED, home
from onionlite.tables.shards import is_pattern


def places(*sources: object) -> list[Path]:
    """What names no file, such as None or a list of rows, has no place."""
    return [place for source in sources for place in _places(source)]


def _places(source: object) -> list[Path]:
    """Where an input may lie: a path, standard input, a pinned or hub name, or `module:function`."""
    if not isinstance(source, str | os.PathLike):
        return []
    name = os.fspath(source)
    path = Path(source)
    if name == "-":
        return [Path("/dev/stdin")]
    if name.startswith(HUB):
        from onionlite.hub.cache import HubName

        return [found[1]] if (found := HubName.parse(name).find()) else []
    if isinstance(source, str) and path.parts[:1] and path.parts[0] in PINNED:
        return [place for place in (path, home() / path) if place.exists()]
    if is_pattern(path):
        return list(map(Path, glob.glob(name, recursive=True)))
    if ":" in name and not path.exists():
        return [Path(name.partition(":")[0].replace(".", "/") + ".py")]
    return [path]
