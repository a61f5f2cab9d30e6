"""Bringing a pinned name or a hub model to this machine."""

import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from onionlite.errors import OnionError, log
from onionlite.hub import download
from onionlite.hub.cache import COMMIT, LISTING, HubName, listing_of, shared_cache
from onionlite.hub.manifest import PINNED, home, sha256
from onionlite.hub.unsupported import only_pickles, require_runnable
from onionlite.storage.atomic import write_text
from onionlite.storage.documents import read_json, write_json
from onionlite.storage.locks import locked

WANTED = re.compile(r"\w[\w.-]*\.json|vocab\.txt|merges\.txt", re.ASCII)
SHARD = re.compile(r"\w[\w.-]*\.safetensors", re.ASCII)
CONFIGS = ("adapter_config.json", "config.json")  # the first that a model has says what it is
ConfigCheck = Callable[[HubName, dict[str, Any]], None]


def fetch_pinned(name: str, root: Path, offline: bool, progress: bool = False) -> Path:
    """Download whichever of its files are missing or damaged."""
    for pin in PINNED[name]:
        if fault := pin.fault(path := root / name / pin.file):
            if offline:
                raise _switched_off(f"{path} {fault}", name)
            if path.exists() and root.resolve() != home().resolve():  # it may be the user's own file
                raise OnionError(f"{path} is not the pinned file; delete it, or name another folder")
            again = "" if fault == "is missing" else f", which {fault}"
            log.info(f"fetching {name}/{pin.file} ({pin.bytes / 1e6:,.1f} MB) to {root}{again}")
            download.download(pin.url, path, pin.fault, progress)
    return root / name


def fetch_hub(
    model: str, to: Path | None, offline: bool, progress: bool = False, check: ConfigCheck | None = None
) -> tuple[str, Path]:
    """The name at its commit, and its folder. Without `to`, a copy in Hugging Face's own cache serves.

    `check` may refuse the model by its configuration, before any other file is downloaded.
    """
    name = HubName.parse(model)
    if offline:
        if not (found := name.find(to)):
            raise _switched_off(f"{name} has not been fetched", model)
        return str(found[0]), found[1]
    commit, files = _listing(name)
    require_runnable(str(name), name.repository, files)
    weights = ["model.safetensors"] if "model.safetensors" in files else [*filter(SHARD.fullmatch, files)]
    if not weights and any(file.startswith("pytorch_model") for file in files):
        raise only_pickles(str(name), name.repository)
    if not weights:
        raise OnionError(f"{name} has no safetensors weights, and onionlite never loads a pickle")
    wanted = [*filter(WANTED.fullmatch, files), *weights]
    ours = name.within((to or home()) / "hub")
    folder, theirs = (place / "snapshots" / commit for place in (ours, name.within(shared_cache())))
    needed = [
        file for file in wanted if file in weights or re.search("config|token|vocab|merges|index", file)
    ]
    if not to and not (folder / LISTING).exists() and not any(_fault(files[n], theirs / n) for n in needed):
        folder = theirs
    else:
        at_commit = HubName(name.repository, commit)
        config = next((file for file in CONFIGS if file in files), None)
        if check and config and not all((folder / file).exists() for file in weights):
            _download(at_commit, config, files[config], folder, progress)
            check(name, read_json(folder / config))
        for file in wanted:
            _download(at_commit, file, files[file], folder, progress)
    # A home that holds the copy may be read-only.
    with suppress(*([] if to else [OnionError, OSError])), locked(ours, wait=True):
        write_json(listing_of(folder), {"files": sorted(files)})
        if name.revision != commit:
            write_text(ours / "refs" / name.revision, commit)
    return str(HubName(name.repository, commit)), folder


def _download(name: HubName, file: str, facts: dict[str, Any], folder: Path, progress: bool) -> None:
    """Unless the folder has a sound copy."""
    if _fault(facts, folder / file):
        log.info(f"fetching {name.repository}/{file} to {folder}")
        url = f"{download.HUB_HOST}/{name.repository}/resolve/{name.revision}/{file}"
        download.download(url, folder / file, partial(_fault, facts), progress)


def _listing(name: HubName) -> tuple[str, dict[str, dict[str, Any]]]:
    revision = quote(name.revision, safe="")
    url = f"{download.HUB_HOST}/api/models/{name.repository}/revision/{revision}?blobs=true"
    try:
        answer = json.loads(download.read(url))
        if not COMMIT.fullmatch(answer["sha"]) or (
            COMMIT.fullmatch(name.revision) and answer["sha"] != name.revision
        ):
            raise ValueError(f"it names the commit {answer['sha']!r}")
        return answer["sha"], {file["rfilename"]: file for file in answer["siblings"]}
    except (KeyError, TypeError, ValueError) as error:
        raise OnionError(f"the hub's answer for {name} makes no sense: {error}") from error


def _fault(facts: dict[str, Any], path: Path) -> str | None:
    """By as much as the hub says of the file: a mirror may give no size and no hash."""
    if not path.is_file():
        return "is missing"
    if (size := path.stat().st_size) != facts.get("size", size):
        return f"has {size:,} bytes, not {facts['size']:,}"
    if large := facts.get("lfs"):
        same = sha256(path) == large["sha256"]
    else:
        blob = facts.get("blobId")
        same = not blob or hashlib.sha1(b"blob %d\0%b" % (size, path.read_bytes())).hexdigest() == blob
    return None if same else "has another hash than the hub lists"


def _switched_off(fault: str, name: str) -> OnionError:
    return OnionError(
        f"{fault}, and downloads are off; run `onionlite fetch {name} --to DIR` where there is a network, "
        "and point ONIONLITE_HOME at that folder"
    )
