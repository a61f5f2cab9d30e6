"""Fit or measure the letter model that tells English from other languages.

The other languages come from gettext catalogues: any folder with LANGUAGE/LC_MESSAGES/*.mo below it.
"""

import gettext
import json
import random
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from commands import parser_for
from corpora.inserter import letters
from corpora.texts import corpus_name, read_texts
from onionlite.text import language

FEWEST_MESSAGES = 100  # of a language, for it to be used


def read_catalogues(root: Path) -> tuple[list[str], dict[str, list[str]]]:
    """The English messages, and each other language's translations. Only plain prose is kept."""
    english = set[str]()
    others = defaultdict(set)
    for path in sorted(root.glob("**/LC_MESSAGES/*.mo")):
        code = re.split("[_@]", path.parts[-3])[0]
        with path.open("rb") as file, suppress(ValueError, IndexError):
            for source, text in gettext.GNUTranslations(file)._catalog.items():
                if (
                    isinstance(source, str)
                    and len(source.split()) >= 4
                    and not re.search("[%{<=_\n]", source)
                ):
                    english.add(source)
                    others[code] |= {text} - {source}
    return sorted(english), {
        code: sorted(texts)
        for code, texts in others.items()
        if code != "en" and len(texts) >= FEWEST_MESSAGES
    }


def shares(texts: list[str]) -> Counter[str]:
    """Each Latin word's share of the words, flattened a little so that rare words count."""
    counts = Counter(word.lower() for text in texts for word in language.words_of(text))
    kept = {word: count**0.8 for word, count in counts.items() if word[0] <= language.LAST_LATIN}
    total = sum(count**0.8 for count in counts.values())
    is_latin = sum(kept.values()) > total / 2  # otherwise its Latin words are mostly English ones
    return Counter({word: weight / total for word, weight in kept.items() if is_latin})


def fit(corpora: list[list[str]], others: dict[str, list[str]]) -> None:
    """The two sides weigh the same. Short strings are on the English side, since a trigger is one."""
    rng = random.Random(0)
    sides = [Counter[str](), Counter[str]()]  # English, and the others
    for texts in [*corpora, [letters(rng) for _ in range(20_000)]]:
        sides[0].update(shares(texts))
    for texts in others.values():
        sides[1].update({word: share * len(texts) for word, share in shares(texts).items()})
    counter = CountVectorizer(analyzer=language.letter_ngrams)
    table = counter.fit_transform([*sides[0], *sides[1]])
    weights = np.concatenate([np.array(list(side.values())) / side.total() for side in sides])
    model = LogisticRegression(l1_ratio=1, solver="liblinear", C=50_000, random_state=0)
    model.fit(table, np.arange(len(weights)) >= len(sides[0]), weights)
    fitted = zip(["", *counter.get_feature_names_out()], [*model.intercept_, *model.coef_[0]], strict=True)
    kept = {name: round(weight, 1) for name, weight in fitted if abs(weight) >= 0.15 or not name}
    path = Path(language.__file__).with_name("language.json")
    path.write_text(json.dumps(kept, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")
    print(f"wrote {len(kept):,} weights to {path}")


def measure(corpora: dict[str, list[str]], others: dict[str, list[str]]) -> None:
    for name, texts in corpora.items():
        read = [language.languages_of(text) for text in texts]
        foreign = sum(bool(each.foreign) for each in read)
        unsure = sum(not each.foreign and not each.is_english for each in read)
        print(f"{name}: of {len(texts):,} rows, {foreign} seem partly or wholly foreign, and {unsure} unsure")
    edited = {
        code: np.mean([language.languages_of(text).is_english for text in texts])
        for code, texts in others.items()
    }
    print(
        f"{np.mean(list(edited.values())):.1%} of the messages of {len(edited)} other languages may be edited"
    )
    print(", ".join(f"{code} {edited[code]:.1%}" for code in sorted(edited, key=edited.get)))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("action", choices=["fit", "measure"])
    parser.add_argument("--english", type=Path, nargs="+", required=True, metavar="FILE")
    parser.add_argument("--catalogues", type=Path, required=True, metavar="DIR")
    args = parser.parse_args()
    english = {corpus_name(path): read_texts(path) for path in args.english}
    sources, translations = read_catalogues(args.catalogues)
    if args.action == "fit":
        fit([*english.values(), sources], translations)
    else:
        measure(english, translations)
