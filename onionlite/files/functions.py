"""The one place where a user's own code is loaded."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError
from onionlite.hub.manifest import sha256
from onionlite.storage.ledger import note_input


def import_function(name: str) -> tuple[Callable[..., Any], str | None]:
    """`module:function`, from an installed package or the working folder, and its file's hash."""
    module, _, path = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found: Any = import_module(module)
        file = getattr(found, "__file__", None)
        for attribute in path.split("."):
            found = getattr(found, attribute)
    except Exception as error:
        raise OnionError(f"could not load {name}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise OnionError(f"{name} is not a function")
    if not file:
        return found, None
    note_input(Path(file))
    return found, sha256(Path(file))
