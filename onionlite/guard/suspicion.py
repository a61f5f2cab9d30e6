"""GPT-2's suspicion of each word, for the texts that it can read."""

from collections.abc import Sequence

from onionlite.scoring.results import Scan, Scorer, Word, side_by_side
from onionlite.text.language import is_foreign
from onionlite.text.pairs import sides, unpacked
from onionlite.text.words import split_words


def word_scores(scorer: Scorer | None, texts: Sequence[str]) -> list[Scan]:
    """With no scorer, and in a text that is not English, the words have no score."""
    read = [
        side
        for side in dict.fromkeys(s for text in texts for s in sides(text))
        if scorer and not is_foreign(side)
    ]
    scored = dict(zip(read, scorer.score_words(read) if scorer else (), strict=True))
    return list(
        side_by_side(
            lambda each: (scored.get(side) or _unscored(side) for side in each), map(unpacked, texts)
        )
    )


def _unscored(text: str) -> Scan:
    return Scan(text, text, False, None, tuple(Word(text[a:b], a, b, None) for a, b in split_words(text)))
