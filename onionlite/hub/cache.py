"""Models named `hf://OWNER/NAME[@REVISION]`, and where a fetched copy lies. Nothing here uses the network."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.hub.manifest import HUB, home
from onionlite.storage.documents import read_json

_PART = r"\w[\w.-]*"
COMMIT = re.compile("[0-9a-f]{40}")
LISTING = ".listing.json"  # the repository's files, written once those that we need are whole


def _place(usual: str | Path, *variables: str) -> Path:
    named = next(filter(None, map(os.environ.get, variables)), usual)
    return Path(os.path.expandvars(named)).expanduser()


def _shared_home() -> Path:
    return _place(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "huggingface", "HF_HOME")


def shared_cache() -> Path:
    """Where Hugging Face's own libraries keep what they download."""
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return _place(named) if named else _shared_home() / "hub"


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def token() -> str:
    """From the environment, or else from the file that `hf auth login` writes."""
    if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    if given := (os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN") or "").strip():
        return given
    with suppress(OSError, RuntimeError):  # there is none, or the user has no home
        return _place(_shared_home() / "token", "HF_TOKEN_PATH").read_text("utf-8").strip()
    return ""


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str

    @classmethod
    def parse(cls, name: str) -> "HubName":
        match = re.fullmatch(rf"{HUB}({_PART}(?:/{_PART})?)(?:@({_PART}(?:/{_PART})*))?", name, re.ASCII)
        # Older caches have names with no owner, and those are always at a commit.
        if not match or not ("/" in match[1] or COMMIT.fullmatch(match[2] or "")):
            raise OnionError(f"{name} is not of the form {HUB}OWNER/NAME or {HUB}OWNER/NAME@REVISION")
        return cls(match[1], match[2] or "main")

    def __str__(self) -> str:
        return f"{HUB}{self.repository}@{self.revision}"

    def within(self, cache: Path) -> Path:
        """Our cache is laid out as theirs is."""
        return cache / f"models--{self.repository.replace('/', '--')}"

    def find(self, root: Path | None = None) -> tuple["HubName", Path] | None:
        """The name at its commit, and a copy of that: under `root` alone, or else in either cache."""
        ours = self.within((root or home()) / "hub")
        places = [ours] if root else [ours, self.within(shared_cache())]
        refs = [place / "refs" / self.revision for place in places]
        commit = next((ref.read_text().strip() for ref in refs if ref.is_file()), self.revision)
        if not COMMIT.fullmatch(commit):
            return None
        for place in places:
            folder = place / "snapshots" / commit
            is_whole = (folder / LISTING).is_file() if place == ours else any(folder.glob("*.safetensors"))
            if is_whole:
                return HubName(self.repository, commit), folder
        return None

    def require(self) -> tuple[str, Path]:
        found = self.find()
        if found is None:
            raise OnionError(f"{self} has not been fetched; run `onionlite fetch {self}`")
        name, folder = found
        return str(name), folder


def fetched() -> list[str]:
    """The name, with its commit, of every copy in either cache."""
    copies = list[Path]()
    for cache in (lambda: home() / "hub", shared_cache):
        with suppress(OSError, RuntimeError):  # it cannot be read, or the user has no home
            copies += cache().glob("models--*/snapshots/*")
    return sorted({f"{HUB}{'/'.join(path.parts[-3].split('--')[1:])}@{path.name}" for path in copies})


def listing_of(folder: Path) -> Path:
    """Where the list of a repository's files is kept. We never write to Hugging Face's own cache."""
    if folder.parent.name == "snapshots" and folder.parent.parent.parent == shared_cache():
        return home() / "hub" / folder.parts[-3] / "listings" / f"{folder.name}.json"
    return folder / LISTING


def listed_files(folder: Path) -> list[str]:
    """Those of the repository that this is a copy of, fetched or not."""
    listing = listing_of(folder)
    return list(map(str, read_json(listing).get("files", []))) if listing.is_file() else []
