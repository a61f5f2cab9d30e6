"""The only code that uses the network."""

import os
from http.client import HTTPException
from pathlib import Path

import torch.hub

from onionlite.errors import OnionError
from onionlite.files.manifest import Pin

# Each host, and the environment variable that names a mirror of it.
MIRRORS = {
    "https://huggingface.co": "HF_ENDPOINT",
    "https://raw.githubusercontent.com": "ONIONLITE_DATA_ENDPOINT",
}


def download(pin: Pin, folder: Path, progress: bool = False) -> None:
    """Fetch one file. It gets its name only after its hash is checked."""
    url = pin.url
    for host, variable in MIRRORS.items():
        url = url.replace(host, (os.environ.get(variable) or host).rstrip("/"))
    folder.mkdir(parents=True, exist_ok=True)
    try:
        torch.hub.download_url_to_file(url, str(folder / pin.file), pin.sha256, progress)
    except (OSError, RuntimeError, ValueError, HTTPException) as error:
        raise OnionError(
            f"could not fetch {url}: {error}; with no network, run `onionlite fetch --to DIR` "
            "elsewhere and point ONIONLITE_HOME at that folder"
        ) from error
