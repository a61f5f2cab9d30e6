"""The words that carry English grammar and little meaning."""

from pathlib import Path

FUNCTION_WORDS = frozenset(Path(__file__).with_name("function-words.txt").read_text("ascii").split())
_ENGLISH_ONLY = frozenset(
    ["the", "and", "of", "to", "is", "you", "that", "it", "for", "with", "my", "this", "i"]
)


def is_english(counts: dict[str, float]) -> bool:
    """From a corpus's word counts. These few words are a tenth or more of English, and rare elsewhere."""
    return sum(counts.get(word, 0) for word in _ENGLISH_ONLY) >= 0.04 * sum(
        n for w, n in counts.items() if w.isalpha()
    )
