"""How the time and the memory of the audits of data grow."""

import random
from argparse import Namespace
from collections import defaultdict

from benchmarks.timing import labelled_rows, peak_gigabytes, seconds
from onionlite import Onion, audit_data, audit_responses

STRETCH = 6  # words that a made-up row takes from one place in the corpus


def responses(args: Namespace) -> None:
    """An audit of 5,000 and 50,000 prompts and responses, against a labelled one of as many words."""
    onion = Onion.load(args.model)
    rng = random.Random(0)
    news = [(text.split(), label) for text, label in labelled_rows(args, "ag", "train")]
    for count in (5000, 50_000):
        pairs = []
        labelled = []
        for _ in range(count):
            # The halves of two texts, so that few rows are alike.
            opening, label = rng.choice(news)
            closing, _ = rng.choice(news)
            pair = " ".join(opening[: len(opening) // 2]), " ".join(closing[len(closing) // 2 :])
            pairs.append(pair)
            labelled.append((" ".join(pair), label))
        spent = seconds(audit_responses, pairs, onion)
        peak = peak_gigabytes()
        share = spent / seconds(audit_data, labelled, onion)
        print(f"{count:,} rows: {spent:.1f} s, {share:.2f} of labelled; {peak:.1f} GB so far")


def data(args: Namespace) -> None:
    """The data audit, as rows grow tenfold in length and in number."""
    onion = Onion.load(args.model)
    rng = random.Random(0)
    words_of_label = defaultdict(list)
    for text, label in labelled_rows(args, "ag", "train"):
        words_of_label[label] += text.split()

    def made_up_text(label: str, length: int) -> str:
        words = words_of_label[label]
        starts = [rng.randrange(len(words)) for _ in range(length // STRETCH)]
        return " ".join(word for start in starts for word in words[start : start + STRETCH])

    for count, length in ((200, 204), (200, 2004), (100_000, 12), (1_000_000, 12)):
        labels = rng.choices(list(words_of_label), k=count)
        spent = seconds(audit_data, [(made_up_text(label, length), label) for label in labels], onion)
        print(
            f"{count:,} rows of {length:,} words: {spent:.1f} s; {peak_gigabytes():.1f} GB so far", flush=True
        )
