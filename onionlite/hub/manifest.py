"""The pinned models and data sets: where they live, and whether they are intact."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Pin:
    file: str
    url: str
    bytes: int
    sha256: str

    def fault(self, path: Path) -> str | None:
        """What is wrong with this copy of the file, or None."""
        if not path.is_file():
            return "is missing"
        if path.stat().st_size != self.bytes:
            return f"is damaged: it has {path.stat().st_size:,} bytes, not {self.bytes:,}"
        if sha256(path) != self.sha256:
            return "is damaged: its SHA-256 is not the pinned one"
        return None


def _pins(section: str) -> dict[str, list[Pin]]:
    entries = json.loads(Path(__file__).with_name("manifest.json").read_bytes())[section]
    return {name: [Pin(file, **facts) for file, facts in files.items()] for name, files in entries.items()}


MODELS = _pins("models")
DATASETS = _pins("datasets")
PINNED = MODELS | DATASETS
HUB = "hf://"  # before the name of any other model on huggingface.co


def home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("ONIONLITE_HOME") or cache / "onionlite").expanduser()


def sha256(path: Path) -> str:
    """Of a file, or of all those in a folder."""
    if path.is_dir():
        return fingerprint(
            {f.relative_to(path).as_posix(): sha256(f) for f in path.rglob("*") if f.is_file()}
        )
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(hashes: dict[str, str]) -> str:
    """One SHA-256 for a model's files, wherever the folder lies."""
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
