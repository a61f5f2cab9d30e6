"""The service on a port of its own, under uvicorn."""

import ipaddress
import os
import socket
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette

from onionlite.errors import OnionError, log
from onionlite.serve.app import TOKEN


def bound(host: str, port: int) -> socket.socket:
    """It takes no connection until `run`, so a port that is in use is reported before the models load."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or os.environ.get(TOKEN, "").strip()):
            raise OnionError(
                f"{host} is not a loopback address, so set {TOKEN} to the token that clients must give"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
    except (OSError, UnicodeError) as error:
        raise OnionError(f"could not listen on {host}, port {port}: {error}") from error
    return listener


def run(app: Starlette, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C, after which the requests in hand are finished."""
    host, port = listener.getsockname()[:2]
    listener.listen()
    log.info(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has finished
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
