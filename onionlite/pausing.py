"""Points in long computations at which the thread's owner may pause them, or stop them by raising.

The service uses them to let short requests pass long ones. A thread with no hook goes straight on. Call
`checkpoint` only where no lock is held.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
ITEMS_PER_CHECKPOINT = 256


class _ThisThread(threading.local):
    hook: Callable[[], None] | None = None


_this_thread = _ThisThread()


def set_hook(hook: Callable[[], None]) -> None:
    _this_thread.hook = hook


def checkpoint() -> None:
    if _this_thread.hook:
        _this_thread.hook()


def paced(items: Iterable[T]) -> Iterable[T]:
    """The items, with a checkpoint now and then, for a loop over a long text's words."""
    return _with_checkpoints(items) if _this_thread.hook else items


def _with_checkpoints(items: Iterable[T]) -> Iterator[T]:
    for number, item in enumerate(items):
        if number % ITEMS_PER_CHECKPOINT == 0:
            checkpoint()
        yield item
