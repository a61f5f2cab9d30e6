"""The guard's rate of false alarms, by simulation through `Guard` itself."""

import pytest

from tests.support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(("trusted", "rare", "trials"), [(49, 0.2, 120), (99, 0.2, 60), (500, 0.08, 12)])
def test_the_overall_rate_is_at_most_the_setting(trusted, rare, trials, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from checks.false_alarms import simulate

    mean, error = simulate(trusted, rare, trials, texts=3000 // trials)
    assert 0.005 < mean <= 0.02 + 2 * error < 0.032
