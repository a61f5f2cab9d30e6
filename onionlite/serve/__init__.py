"""The scanner or the guard as an HTTP service, through the extra `[serve]`."""

from onionlite.errors import OnionError

try:
    from onionlite.serve import listening
    from onionlite.serve.app import create_app
except ModuleNotFoundError as error:
    raise OnionError(f"the service needs the extra: pip install 'onionlite[serve]' ({error})") from error

__all__ = ["create_app", "listening"]
