"""The sizes past which input is refused."""

from dataclasses import dataclass

from onionlite.errors import OnionError
from onionlite.text.pairs import is_pair, require_valid, sides


@dataclass(frozen=True)
class Limits:
    """The most characters in a word, in a text, and in one row of a file."""

    word: int = 2_000
    text: int = 1_000_000
    line: int = 8_000_000

    def check(self, text: object) -> None:
        require_valid(text)
        if not (isinstance(text, str) or is_pair(text)):
            raise OnionError(f"a text must be a str, not {type(text).__name__}")
        if max(map(len, sides(text))) > self.text:
            raise self.refusal("text")

    def refusal(self, what: str) -> OnionError:
        return OnionError(
            f"a {what} is longer than the limit of {getattr(self, what):,} characters; "
            f"raise it with --max-{what}, or Limits({what}=...) in Python"
        )
