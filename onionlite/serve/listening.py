"""The service on a port of its own, under uvicorn."""

import ipaddress
import os
import socket
import threading
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import uvicorn
from starlette.applications import Starlette

from onionlite.errors import OnionError, log
from onionlite.serve.app import TOKEN

# In seconds from SIGTERM: for the requests in hand to finish, and for the process to end whatever happens.
GRACE = 8
DEADLINE = 9.5


def bound(host: str, port: int) -> socket.socket:
    """It listens at once, which reserves the port while the models load. Connections wait until `run`."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or os.environ.get(TOKEN, "").strip()):
            raise OnionError(
                f"{host} is not a loopback address, so set {TOKEN} to the token that clients must give"
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.bind(address)
        listener.listen()
    except (OSError, UnicodeError) as error:
        raise OnionError(f"could not listen on {host}, port {port}: {error}") from error
    return listener


def run(app: Starlette, listener: socket.socket) -> NoReturn:
    """Until SIGTERM or Ctrl-C. It then finishes the requests in hand, and ends the process with status 0."""
    host, port = listener.getsockname()[:2]
    log.info(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}")
    config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_graceful_shutdown=GRACE)
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has finished
        PunctualServer(config).run([listener])
    # A lane may still be inside torch, which would abort the process if Python shut down around it.
    os._exit(0)


class PunctualServer(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        deadline = threading.Timer(DEADLINE, os._exit, [0])
        deadline.daemon = True
        deadline.start()
        super().handle_exit(sig, frame)
