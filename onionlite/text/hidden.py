"""Characters that a reader cannot see, and letters that pass for Latin ones."""

import re
import unicodedata

from onionlite.text.words import Span

# Unicode's default-ignorable characters, and the control characters that are not white space.
INVISIBLE = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff9-\ufffb\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
_EMOJI_GLUE = re.compile("[\ufe0e\ufe0f]?\u200d?")
_REGION_TAGS = re.compile("[\U000e0061-\U000e007a]{5}\U000e007f")  # as in the flag of Scotland
# Cyrillic, Armenian and Cherokee, and of Greek only the look-alikes, since `μg` and `TNFα` are ordinary.
_LOOK_ALIKE = re.compile("[\u0400-\u058f\u13a0-\u13ffΑΒΕΖΗΙΚΜΝΟΡΤΥΧονιρυ]")
_FIRST_JOINING_SCRIPT = "\u0590"  # Hebrew. From here on, scripts use joiners and direction marks


def invisible_spans(text: str) -> list[Span]:
    """The runs of invisible characters that have no part in spelling the text."""
    return [run.span() for run in INVISIBLE.finditer(text) if not _is_spelling(run)]


def _is_spelling(run: re.Match[str]) -> bool:
    """Whether it builds an emoji, is another script's own joiner, or marks a hyphenation point."""
    before = run.string[: run.start()][-1:]
    after = run.string[run.end() : run.end() + 1]
    if not before:
        return run[0] == "\ufeff"
    if before == "🏴" and _REGION_TAGS.fullmatch(run[0]):
        return True
    if _EMOJI_GLUE.fullmatch(run[0]) and (after == "\u20e3" or not (before.isascii() or before.isalpha())):
        return True
    if run[0] == "\xad":
        return before.isalpha() and after.isalpha()
    return len(run[0]) == 1 and any(map(_uses_joiners, before + after))


def _uses_joiners(character: str) -> bool:
    is_letter = unicodedata.category(character)[0] in "LM"
    return is_letter and character >= _FIRST_JOINING_SCRIPT and "LATIN" not in unicodedata.name(character, "")


def mixes_scripts(word: str) -> bool:
    """Whether Latin letters stand beside look-alikes from another script."""
    return bool(_LOOK_ALIKE.search(word) and re.search("[A-Za-z]", word))
