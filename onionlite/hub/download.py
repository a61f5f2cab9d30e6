"""The only code that uses the network: one careful request, and one whole file."""

import os
import re
import time
from collections.abc import Callable
from errno import EACCES, ENOSPC, EROFS
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import BaseHandler, HTTPRedirectHandler, Request, build_opener

from tqdm import tqdm

from onionlite import __version__
from onionlite.errors import OnionError, log
from onionlite.hub.cache import token
from onionlite.storage.locks import locked

T = TypeVar("T")
HUB_HOST = "https://huggingface.co"
# Each host, and the environment variable that names a mirror of it.
MIRRORS = {HUB_HOST: "HF_ENDPOINT", "https://raw.githubusercontent.com": "ONIONLITE_DATA_ENDPOINT"}
TIMEOUT = 30.0  # seconds of silence, unless HF_HUB_DOWNLOAD_TIMEOUT says otherwise
PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds before each further try
LONGEST_PAUSE = 301.0  # that a server may ask for. The hub counts requests over five minutes
PASSING = (408, 429, 500, 502, 503, 504)


def mirrored(url: str) -> str:
    host = next(host for host in MIRRORS if url.startswith(host))
    return (os.environ.get(MIRRORS[host]) or host).rstrip("/") + url.removeprefix(host)


class _Token(BaseHandler):
    """Gives the token to each request for the hub itself. A redirect carries no such header along."""

    def http_request(self, request: Request) -> Request:
        if urlsplit(request.full_url)[:2] == urlsplit(mirrored(HUB_HOST))[:2] and (secret := token()):
            if not (secret.isascii() and secret.isprintable()):  # http.client's own error would quote it
                raise OnionError("the Hugging Face token holds a character that no token has; log in again")
            request.add_unredirected_header("Authorization", f"Bearer {secret}")
        return request

    https_request = http_request


class _Redirect(HTTPRedirectHandler):
    """Python 3.10 does not follow a 308, which for a GET is the same as a 307."""

    def http_error_308(self, request: Request, file: Any, _: int, message: str, headers: Any) -> Any:
        return self.http_error_307(request, file, 307, message, headers)


def _open(url: str, start: int = 0) -> HTTPResponse:
    headers = {"User-Agent": f"onionlite/{__version__}"} | ({"Range": f"bytes={start}-"} if start else {})
    opener = build_opener(_Redirect, _Token()) if url.startswith(HUB_HOST) else build_opener(_Redirect)
    timeout = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or TIMEOUT)
    return opener.open(Request(mirrored(url), headers=headers), timeout=timeout)


def _retrying(url: str, attempt: Callable[[], T], held: Callable[[], int] = int) -> T:
    """A try that gets further than any before it starts the count again."""
    failures = 0
    most_held = held()
    while True:
        try:
            return attempt()
        except (OSError, HTTPException, ValueError) as error:
            if held() > most_held:
                failures = 0
                most_held = held()
            if not _may_pass(error) or failures == len(PAUSES):
                raise OnionError(f"could not fetch {mirrored(url)}: {error}; {_remedy(error)}") from error
            asked = _asked_pause(error)
            pause = PAUSES[failures] if asked is None else min(asked, LONGEST_PAUSE)
            log.info(f"{error}; trying again in {pause:g} s")
            time.sleep(pause)
            failures += 1


def _may_pass(error: Exception) -> bool:
    if isinstance(error, HTTPError):
        return error.code in PASSING
    is_of_the_disk = getattr(error, "errno", None) in (ENOSPC, EACCES, EROFS)
    return not (is_of_the_disk or isinstance(error, ValueError))


def _asked_pause(error: Exception) -> float | None:
    """The seconds until the hub's rate limit is reset, or those of a `Retry-After` header."""
    if not isinstance(error, HTTPError):
        return None
    if error.code == 429 and (reset := re.search(r";\s*t\s*=\s*(\d+)", error.headers.get("RateLimit", ""))):
        return float(reset[1]) + 1  # which is rounded down
    asked = error.headers.get("Retry-After", "")
    return float(asked) if asked.isdecimal() else None


def _remedy(error: Exception) -> str:
    if not isinstance(error, HTTPError) or error.code not in (401, 403, 404, 429):
        return "with no network, run `onionlite fetch --to DIR` elsewhere and point ONIONLITE_HOME at it"
    reason = error.headers.get("X-Error-Message")
    said = f"the hub says {reason[:300]!r}; " if reason else ""
    log_in = "log in with `hf auth login` or set HF_TOKEN"
    if error.code == 429:
        return f"{said}that is the hub's rate limit, so try later, or {log_in} for a higher one"
    if error.headers.get("X-Error-Code") == "GatedRepo":
        return f"{said}the model is gated, so ask for access on its page, and {log_in}"
    return f"{said}check the name, and {log_in} if it is private"


def read(url: str) -> bytes:
    def attempt() -> bytes:
        with _open(url) as response:
            return response.read()

    return _retrying(url, attempt)


def download(url: str, path: Path, fault: Callable[[Path], str | None], progress: bool = False) -> None:
    """The file gets its name only once `fault` finds nothing wrong. A second fetch waits for the first."""
    partial = path.with_name(f".{path.name}.partial")

    def held() -> int:
        return partial.stat().st_size if partial.exists() else 0

    def attempt() -> None:
        try:
            response = _open(url, held())
        except HTTPError as error:
            if error.code != 416:
                raise
            response = _open(url)  # what we hold is no start of this file
        with response, partial.open("ab" if response.status == 206 else "wb") as file:
            total = response.length and file.tell() + response.length
            with tqdm(
                total=total, initial=file.tell(), unit="B", unit_scale=True, disable=not progress
            ) as bar:
                while block := response.read1(1 << 20):
                    bar.update(file.write(block))
            if response.length:
                raise IncompleteRead(b"", response.length)

    with locked(path, wait=True):
        if path.exists() and not fault(path):
            return
        tries = 2 if held() else 1  # bytes that another run left may be the fault
        for _ in range(tries):
            _retrying(url, attempt, held)
            wrong = fault(partial)
            if not wrong:
                partial.replace(path)
                return
            partial.unlink()
        raise OnionError(f"could not fetch {mirrored(url)}: what came {wrong}")
