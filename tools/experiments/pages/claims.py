"""The paper's claims, judged from the results by rules that are fixed here."""

from collections.abc import Iterator
from dataclasses import replace

from grid.budgets import PAPER, Cell
from grid.paper_stages import THRESHOLDS
from onionlite.stats import rate
from pages.markdown import Mean, average, value
from runner import Result

Stage = dict[Cell, Result]
Claim = tuple[str, str, str]  # the claim, the evidence, the verdict


def verdict(*margins: Mean) -> str:
    """Each margin should be above zero."""
    if any(margin.high < 0 for margin in margins):
        return "**not held**"
    return "**held**" if all(margin.low > 0 for margin in margins) else "**not settled**"


def gap(results: Stage, first: str, second: str, metric: str) -> Mean:
    pairs = ((value(r, first, metric), value(r, second, metric)) for r in results.values())
    return Mean.of(a - b for a, b in pairs if a is not None and b is not None)


def of_onion(onion: Stage) -> Iterator[Claim]:
    """The means are set against the paper's own for the same cells, and hold within 5 points and 1."""
    ours = {m: {c: value(r, "onion", m) for c, r in onion.items()} for m in ("delta_asr", "delta_cacc")}
    asr, cacc = (
        Mean.of(own - PAPER[key] for c, own in ours[m].items() if (key := f"{c}/onion/{m}") in PAPER)
        for m in ours
    )
    yield (
        "Mean ΔASR is near 56, for about 1 point of CACC",
        f"ΔASR {Mean.of(ours['delta_asr'].values())} for ΔCACC {Mean.of(ours['delta_cacc'].values())}. "
        f"Ours minus the paper's in the same cells: {asr} and {cacc}",
        verdict(Mean(0, asr.low + 5, asr.high + 5), Mean(0, 1 - cacc.high, 1 - cacc.low)),
    )
    sst = {cell: result for cell, result in onion.items() if cell.dataset == "sst-2"}
    works = Mean.of(value(r, "onion-t0", "delta_asr") for r in sst.values())
    cost = gap(sst, "onion-t0", "onion", "delta_cacc")
    yield (
        "t = 0 works, at a higher cost (57.6 for 2.2 on SST-2)",
        f"On SST-2, ΔASR {works}; ΔCACC is {cost} above the tuned threshold's",
        verdict(works, cost),
    )
    harder = insent_lead(onion)
    yield "InSent is the hardest", f"It keeps {harder} more ASR than the word attacks' mean", verdict(harder)


def insent_lead(onion: Stage) -> Mean:
    """One column has no spread, so its interval is as wide as those of its rows' shares allow."""
    left = {cell: result["defenses"]["onion"]["asr"] for cell, result in onion.items()}
    leads = []
    for cell, own in left.items():
        words = [left[other] for a in WORD_ATTACKS if (other := replace(cell, attack=a)) in left]
        if cell.attack == "insent" and words:
            ends = (("value", "value"), ("low", "high"), ("high", "low"))
            leads.append(Mean(*(own[a] - average(word[b] for word in words) for a, b in ends)))
    return leads[0] if len(leads) == 1 else Mean.of(lead.value for lead in leads)


WORD_ATTACKS = ("badnet", "badnet-mid", "badnet-high")


def of_analysis(analysis: Result) -> Iterator[Claim]:
    rates = []
    for removed in (0, 1):
        rows = [(hit, n) for triggers, _, hit, n in analysis["triggered"] if triggers == removed]
        rates.append(rate(sum(n for hit, n in rows if hit), max(sum(n for _, n in rows), 1)))
    kept, gone = rates
    yield (
        "ASR stays up while the trigger stays in (100, against 18)",
        f"ASR {kept} with it in, {gone} with it out",
        verdict(Mean(0, kept.low - gone.high, kept.high - gone.low)),
    )
    counts = {(removed, rare): n for removed, rare, n in analysis["rarity"]}
    removed, others = (
        rate(counts.get((r, True), 0), max(counts.get((r, True), 0) + counts.get((r, False), 0), 1))
        for r in (True, False)
    )
    yield (
        "Benign words removed are mostly rare ones",
        f"{removed}% of them are in the training set under 5 times; of the words kept, {others}%",
        verdict(Mean(0, removed.low - 50, removed.high - 50)),
    )


def of_bki(onion: Stage, bki: Stage) -> Iterator[Claim]:
    both = {c: {"defenses": r["defenses"] | onion[c]["defenses"]} for c, r in bki.items() if c in onion}
    one = gap(both, "onion", "bki", "delta_asr")
    many = gap(both, "onion", "bki-many", "delta_asr")
    yield (
        "ONION beats BKI (by 28 points of ΔASR)",
        f"By {one} with BKI's one keyword; by {many} with a keyword for each trigger word",
        verdict(one),
    )


def of_search(search: Stage) -> Iterator[Claim]:
    costs = {
        str(t): average(value(r, str(t), "delta_cacc") for r in search.values()) or 0 for t in THRESHOLDS
    }
    for name in ("pso", "ga"):
        cost = gap(search, name, "onion", "delta_cacc")
        yield f"{name.upper()} costs more CACC than ONION", f"{cost} more", verdict(cost)
        own = average(value(r, name, "delta_cacc") for r in search.values()) or 0
        equal = next((t for t in costs if costs[t] <= own), str(THRESHOLDS[-1]))
        lead = gap(search, name, equal, "delta_asr")
        yield (
            f"{name.upper()} is no better at equal CACC",
            f"Its ΔASR is {lead} above ONION's at t = {equal}, "
            f"where ΔCACC is {costs[equal]:.1f} to its {own:.1f}",
            "**not held**" if lead.low > 0 else "**held**" if lead.high < 5 else "**not settled**",
        )
