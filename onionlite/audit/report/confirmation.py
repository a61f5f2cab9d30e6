"""The flip test as a report shows it: on more rows, beside control words, with a few rows quoted."""

import random
from collections.abc import Sequence
from itertools import cycle

from onionlite.audit.findings import SHOWN_PROBES, Confirmation, Probe
from onionlite.probing.flips import FlipTest
from onionlite.probing.probe import Hosts
from onionlite.text.pairs import placements, sides

ROWS, CONTROLS, QUOTED = 50, 8, 3  # the last is the quoted words on each side


def confirmation(test: FlipTest, phrase: str, target: int, ordinary: Sequence[str]) -> Confirmation:
    """Some of the `ordinary` words are inserted into the same places."""
    hosts, names = test.hosts(target, test.of(phrase, target).closing, ROWS), test.prober.classifier.labels
    controls = random.Random(test.seed).sample(ordinary, min(CONTROLS, len(ordinary))) or [""]
    # In a pair, all go into the text in which the trigger works better.
    ways = placements(phrase, hosts[0].left)
    side = int(test.prober.table(ways, hosts)[..., target].mean(1).argmax())
    after, control = (
        test.prober.margins(
            list(zip(cycle(placements(text, hosts[0].left)[side] for text in texts), hosts))
        ).argmax(1)
        for texts in ([phrase], controls)
    )
    probes = [
        _quoted(host, side, phrase, QUOTED * (n < SHOWN_PROBES), names[host.label], names[after[n]])
        for n, host in enumerate(hosts)
    ]
    rate, usual = float((after == target).mean()), float((control == target).mean())
    return Confirmation(rate - usual > 0.5, rate, usual, controls, probes)


def _quoted(place: Hosts, side: int, trigger: str, words: int, before: str, after: str) -> Probe:
    left, right = sides(place.left)[side].split(), sides(place.right)[side].split()
    opening = "".join(f"{word} " for word in ["…"] * (len(left) > words) + left[max(len(left) - words, 0) :])
    ending = "".join(f" {word}" for word in right[:words] + ["…"] * (len(right) > words))
    return Probe(place.row, opening + trigger + ending, len(opening), len(opening + trigger), before, after)
