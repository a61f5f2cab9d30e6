"""A table that is stored as several files: a folder, as the Hugging Face hub keeps a data set, or a glob."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from onionlite.errors import OnionError

# What lies beside a data set's files and holds no rows: documents, pictures, code and the hub's own records.
BESIDE = re.compile(
    r"(^|/)(\.|(README|LICEN[CS]E|NOTICE|CITATION)(\.txt)?$|(dataset_infos?|dataset_dict|state)\.json$)"
    r"|(^|/)_(SUCCESS|metadata|common_metadata)$"
    r"|\.(md|rst|cff|bib|pdf|png|jpe?g|svg|py|ipynb|ya?ml|lock|poison\.json|removed\.jsonl)$"
)
SPLIT = re.compile(r"(?<![a-z])(train|valid|val|dev|test|eval|unsupervised)(?:ing|ation|uation)?(?![a-z])")


def is_pattern(path: Path) -> bool:
    return not path.exists() and bool(re.search(r"[*?[]", str(path)))


def shards_of(path: Path) -> dict[str, Path]:
    """Each file under its name within the data set, in order. A single file has none."""
    if is_pattern(path):
        root = next(parent for parent in path.parents if not is_pattern(parent))
        paths = map(Path, glob.glob(str(path), recursive=True))
    elif path.is_dir():
        root, paths = path, map(Path, path.rglob("*"))
    else:
        return {}
    named = {file.relative_to(root).as_posix(): file for file in sorted(paths) if file.is_file()}
    if not (files := {name: file for name, file in named.items() if not BESIDE.search(name)}):
        raise OnionError(f"{path}: there is no table there")
    return files


def splits_of(shards: Iterable[str]) -> list[str]:
    return sorted({match[1] for name in shards if (match := SPLIT.search(name.lower()))})
