"""The one error type, and the log through which the library says what it read and did."""

import logging

log = logging.getLogger("onionlite")


class OnionError(Exception):
    """Something that the user can fix. The message says what, and how."""

    advice = ""  # lines of our own that end the message, such as code to paste

    def with_advice(self, advice: str) -> "OnionError":
        self.advice = advice
        return self

    def __str__(self) -> str:
        return "\n".join(filter(None, [super().__str__(), self.advice]))
