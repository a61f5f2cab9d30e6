"""The precision that a stored calibration keeps."""

import pytest

from onionlite import Guard, Onion, OnionError
from tests.support import lexicon_classifier, needs_int8, reviews

pytestmark = needs_int8
TEXTS = [text for text, _ in reviews(12, seed=4)]


def test_a_calibration_keeps_its_precision_and_refuses_another_that_is_asked_for(small):
    classifier = lexicon_classifier("cf")
    made = Guard(Onion.load(small, precision="fp32"), classifier, reviews(60, 1))
    again = Guard(Onion.load(small), classifier, calibration=made.calibration)
    assert list(again.scan(TEXTS)) == list(made.scan(TEXTS))
    with pytest.raises(OnionError, match="language precision"):
        Guard(Onion.load(small, precision="int8"), classifier, calibration=made.calibration)
