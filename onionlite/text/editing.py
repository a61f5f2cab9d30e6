"""Taking words out of a text."""

from collections.abc import Sequence

from onionlite.text.pairs import SEPARATOR
from onionlite.text.words import CLOSING, Span, is_mark


def remove(text: str, spans: Sequence[Span]) -> str:
    """The text without these spans, which are in order. Only the white space beside them changes."""
    if not spans:
        return text
    if (cut := text.find(SEPARATOR)) >= 0:
        first = remove(text[:cut], [(start, min(end, cut)) for start, end in spans if start < cut])
        later = [(max(start - cut - 1, 0), end - cut - 1) for start, end in spans if end > cut + 1]
        return first + SEPARATOR + remove(text[cut + 1 :], later)
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    first, *rest = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    parts = [first.rstrip()]
    gap = first[len(parts[0]) :]
    started = bool(parts[0])
    for part in rest:
        body = part.strip()
        space = part[: len(part) - len(part.lstrip())]
        if started and (not gap or space.count("\n") > gap.count("\n")):
            gap = space
        if not body:
            continue
        if started and not space and body.startswith(CLOSING) and "\n" not in gap:
            gap = ""
        elif started and not gap and not is_mark(parts[-1][-1]) and not is_mark(body[0]):
            gap = " "  # two harmless halves must never meet and spell a trigger
        parts += [gap, body]
        gap = part[len(part.rstrip()) :]
        started = True
    return "".join(parts) + rest[-1][len(rest[-1].rstrip()) :]
