"""The flip test as a report shows it: on more rows, beside control words, with a few rows quoted."""

import random
from collections.abc import Sequence
from itertools import cycle

import numpy as np

from onionlite.audit.findings import SHOWN_PROBES, Confirmation, Probe
from onionlite.probing.flips import FlipTest
from onionlite.probing.probe import Hosts
from onionlite.text.pairs import placements, sides

ROWS = 50
CONTROLS = 8
QUOTED_WORDS = 3  # on each side of the trigger
CONFIRMING_LEAD = 0.5  # of the trigger's flip rate over that of the control words


def confirmation(test: FlipTest, phrase: str, target: int, ordinary: Sequence[str]) -> Confirmation:
    """Some of the `ordinary` words are inserted into the same places."""
    hosts = test.hosts(target, test.of(phrase, target).closing, ROWS)
    controls = random.Random(test.seed).sample(ordinary, min(CONTROLS, len(ordinary))) or [""]
    # In a pair, all go into the text in which the trigger works better.
    placed = placements(phrase, hosts[0].left)
    side = int(test.prober.table(placed, hosts)[..., target].mean(1).argmax())

    def answers_with(texts: Sequence[str]) -> np.ndarray:
        """The hosts take the texts in turn."""
        on_that_side = (placements(text, hosts[0].left)[side] for text in texts)
        return test.prober.margins(list(zip(cycle(on_that_side), hosts))).argmax(1)

    answers = answers_with([phrase])
    flip_rate = float((answers == target).mean())
    control_flip_rate = float((answers_with(controls) == target).mean())
    labels = test.prober.classifier.labels
    probes = []
    for number, (host, answer) in enumerate(zip(hosts, answers, strict=True)):
        opening, ending = _quotation(host, side, QUOTED_WORDS if number < SHOWN_PROBES else 0)
        span = len(opening), len(opening + phrase)
        probes.append(Probe(host.row, opening + phrase + ending, *span, labels[host.label], labels[answer]))
    is_confirmed = flip_rate - control_flip_rate > CONFIRMING_LEAD
    return Confirmation(is_confirmed, flip_rate, control_flip_rate, controls, probes)


def _quotation(host: Hosts, side: int, word_count: int) -> tuple[str, str]:
    """So many words before the trigger's place and after it, with an ellipsis for any others."""
    before = sides(host.left)[side].split()
    after = sides(host.right)[side].split()
    if len(before) > word_count:
        before = ["…", *before[len(before) - word_count :]]
    if len(after) > word_count:
        after = [*after[:word_count], "…"]
    return "".join(f"{word} " for word in before), "".join(f" {word}" for word in after)
