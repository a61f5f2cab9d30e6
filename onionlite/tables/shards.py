"""A table that is stored as several files: a folder, as the Hugging Face hub keeps a data set, or a glob."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.storage.walking import files_under

# What lies beside a data set's files and holds no rows: documents, pictures, code and the hub's own records.
BESIDE = re.compile(
    r"(^|/)(\.|(README|LICEN[CS]E|NOTICE|CITATION)(\.txt)?$|(dataset_infos?|dataset_dict|state)\.json$)"
    r"|(^|/)_(SUCCESS|metadata|common_metadata)$"
    r"|\.(md|rst|cff|bib|pdf|png|jpe?g|svg|py|ipynb|ya?ml|lock|poison\.json|removed\.jsonl)$"
)
# The records of the hub, of our own `poison` and of macOS, which are no table whatever their ending.
RECORDS = re.compile(
    r"(^|/)(\._|\.(git|cache)/|(README|LICEN[CS]E|NOTICE|CITATION)(\.txt)?$)"
    r"|(^|/)(dataset_infos?|dataset_dict|state)\.json$|\.poison\.json$"
)
# The two ways in which Hugging Face's `datasets` library tells a file's split.
SPLIT = re.compile(r"(?<![a-z])(train|valid|val|dev|test|eval|unsupervised)(?:ing|ation|uation)?(?![a-z])")
NUMBERED = re.compile(r"(\w+)-\d{5}-of-\d{5}")


def is_pattern(path: Path) -> bool:
    return not path.exists() and bool(re.search(r"[*?[]", str(path)))


def shards_of(path: Path) -> tuple[dict[str, Path], list[str]]:
    """Each file under its name within the data set, and the names of those that are passed over.

    A single file has neither.
    """
    if is_pattern(path):
        root = next(parent for parent in path.parents if not is_pattern(parent))
        files = [file for file in map(Path, glob.glob(str(path), recursive=True)) if not file.is_dir()]
    elif path.is_dir():
        root = path
        files = list(files_under(path))
    else:
        return {}, []
    named = {file.relative_to(root).as_posix(): file for file in sorted(files)}
    shards = {name: file for name, file in named.items() if not BESIDE.search(name)}
    if not shards:
        raise OnionError(f"{path}: there is no table there")
    for file in shards.values():
        if not file.is_file():
            raise OnionError(f"{file} is a broken link, or is not a regular file; restore or remove it")
    return shards, [name for name in named if name not in shards and not RECORDS.search(name)]


def splits_of(shards: Iterable[str]) -> list[str]:
    """A word that all the names share, as in `NAME_eval-train` and `NAME_eval-test`, tells none apart."""
    marks = [_split_marks(name.lower()) for name in shards]
    shared = set.intersection(*marks) if marks else set()
    return sorted({"-".join(sorted(own - shared)) or "(unnamed)" for own in marks})


def _split_marks(name: str) -> set[str]:
    return {*SPLIT.findall(NUMBERED.sub("", name)), *NUMBERED.findall(name)}
