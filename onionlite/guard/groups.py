"""Words that do little one at a time in other texts, and yet together hold this text's label."""

from dataclasses import replace
from heapq import nlargest

import numpy as np

from onionlite.guard.suspects import FIRST_ROUND, Suspect, apart, together
from onionlite.probing.classifier import Classifier
from onionlite.probing.transplant import Transplants
from onionlite.probing.trusted import log_odds
from onionlite.text.editing import remove

GROUP_GATE = -1.5  # the suspicion under which a word is no member
MOST_TRIED = 64  # each costs a call on the whole text
LARGEST_GROUP_ = 5


def groups(
    text: str, label: int, words: list[Suspect], classifier: Classifier, transplants: Transplants
) -> list[Suspect]:
    """The two words that the label leans on most, the three, and so on.

    A transplant cannot rank these words, since each fails without the others. Deleting one in place can.
    """
    words = nlargest(MOST_TRIED, (w for w in words if w.suspicion > GROUP_GATE), lambda word: word.suspicion)
    if len(apart(words)) < 2:
        return []
    answers = classifier([text, *(remove(text, sorted(word.spans)) for word in words)])
    whole, *rest = log_odds(answers[:, label])
    losses = dict(zip(words, (whole - np.array(rest)) / transplants.margin(label), strict=True))
    needed = sorted((word for word in words if losses[word] > 0), key=lambda word: -losses[word])
    members = apart(needed)[:LARGEST_GROUP_]
    verdicts = transplants.verdicts([member.text for member in members], label, FIRST_ROUND)
    alone = [max(verdict.effect, 0) for verdict in verdicts]
    return [
        replace(together(members[:n]), kind="group", more=(sum(alone[:n]), min(losses[members[n - 1]], 1)))
        for n in range(2, len(members) + 1)
    ]
