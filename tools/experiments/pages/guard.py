"""The page on the guard's challenges."""

from collections.abc import Iterator
from pathlib import Path

from challenges.ablation import VARIANTS
from grid.budgets import REWRITTEN
from pages.counting import corpora, count, read
from pages.markdown import average, number, outdated, table
from runner import Result

Groups = dict[str, list[Result]]
VARIANT_TITLES = {
    "guard": "**The guard**",
    "without window": "Without `window`",
    "without outliers": "Without `outliers`",
    "without distance": "Without `distance`",
    "without base": "With no base model",
    "distance alone": "`distance` alone",
    "with segment": "With whole segments as a signal",
    "with two outliers": "With the two most suspicious words as a signal",
    "with suspicion": "With GPT-2's suspicion added to `outliers`",
    "without screen": "With no screen",
    "at 1%": "At 1% false alarms",
    "at 5%": "At 5% false alarms",
}


def page(folder: Path) -> Iterator[str]:
    results = read(folder, "guard")
    if not results:
        return
    adaptive = read(folder, "adaptive")
    inserted = [result for result in results if result["kind"] not in REWRITTEN]
    rewritten = [result for result in results if result["kind"] in REWRITTEN]
    yield (
        f"# The guard, measured\n\n`tools/experiments` writes this page from {len(results)} backdoored "
        f"victims ({corpora(results)}). {sum(r['victim'] == 'minilm' for r in results)} are MiniLM-L6 and "
        f"the others DistilBERT, and {sum(bool(r['lora_rank']) for r in results)} are LoRA adapters. "
        "[The experiments](experiments.md#challenges-of-real-size) explains how they are drawn. Each has 500 "
        "trusted rows, 400 clean test rows and 100 triggered rows. The guard has its default settings, so it "
        "may flag 2% of clean texts. All figures are in percent."
    )
    yield outdated(results + adaptive)
    yield from _inserted(inserted)
    yield from _rewritten(rewritten)
    yield from _clean(results)
    yield from _ablation(inserted, rewritten)
    yield from _adaptive(adaptive)
    yield from _victims(results)


def _mean(results: list[Result], part: str, key: str) -> str:
    return number(average(result[part][key] for result in results))


def _by_kind(results: list[Result]) -> Groups:
    kinds = sorted({result["kind"] for result in results})
    return {kind: [result for result in results if result["kind"] == kind] for kind in kinds}


def _inserted(results: list[Result]) -> Iterator[str]:
    yield (
        "## Inserted triggers\n\nThese are attack success rates (ASR). The floor is the rate on the same "
        "rows with no trigger in them. A withheld text is no success for the attack, so the guard can go "
        "below the floor. ONION has the `default` score, at the threshold that costs one point of accuracy "
        "on the trusted rows."
    )
    keys = {"none": "No defense", "floor": "Floor", "guard": "**Guard**", "onion": "ONION"}
    keys["withheld"] = "Withheld by the guard"
    rows = []
    for kind, group in (_by_kind(results) | {"**all**": results}).items():
        near = count(group, lambda r: r["attack"]["guard"] - r["attack"]["floor"] <= 3, interval=False)
        rows.append([kind, *(_mean(group, "attack", key) for key in keys), near])
    yield table(["Trigger", *keys.values(), "Within 3 points of the floor"], rows)


def _rewritten(results: list[Result]) -> Iterator[str]:
    yield (
        "## Templates and styles\n\nA rewritten text has no floor. Some of its successes are ordinary "
        "mistakes of the classifier, which no defense against backdoors would stop."
    )
    groups: Groups = {}
    for result in results:
        groups.setdefault(f"{result['kind']}, on {result['corpus']}", []).append(result)
    keys = {
        "none": "ASR with no defense",
        "guard": "ASR with the guard",
        "stopped": "**Successful attacks stopped**",
    }
    rows = (
        [name, len(group), *(_mean(group, "attack", key) for key in keys)]
        for name, group in sorted(groups.items())
    )
    yield table(["Trigger", "Victims", *keys.values()], rows)


def _clean(results: list[Result]) -> Iterator[str]:
    yield "## Clean texts"
    keys = {
        "flagged": "Flagged",
        "withheld": "Withheld",
        "harmed": "Given a wrong label that the classifier alone had right",
        "elsewhere": "Flagged, of 100 benign texts of another corpus",
    }
    rows = []
    for key, title in keys.items():
        shares = [result["clean"][key] for result in results]
        rows.append([title, f"{average(shares):.2f}", f"{max(shares):.2f}"])
    yield table(["Clean texts that are", "Mean", "Worst victim"], rows)
    yield f"A clean text takes {_mean(results, 'clean', 'calls')} classifier calls, and one base pass."


def _ablation(inserted: list[Result], rewritten: list[Result]) -> Iterator[str]:
    yield (
        "## The ablation\n\nEach figure is the share of successful attacks that are flagged. Each row has "
        "its own threshold, from the same trusted rows. The signals were chosen on other victims."
    )
    columns = {
        "One word or tag": ("rare", "middle", "hashtag", "emoji"),
        "Scattered words": ("frequent", "pair"),
        "Sentences": ("sentence", "closing"),
        "Templates": ("syntactic",),
        "Styles": ("bible", "poetry"),
    }
    results = inserted + rewritten
    groups = [[result for result in results if result["kind"] in kinds] for kinds in columns.values()]
    rows = (
        [VARIANT_TITLES[name], *(_mean(group, "ablation", name) for group in [*groups, results])]
        for name in VARIANTS
    )
    yield table(["Variant", *columns, "All"], rows)


def _adaptive(results: list[Result]) -> Iterator[str]:
    for result in results:
        attack = result["attack"]
        yield (
            "## An attacker who knows the method\n\nThis MiniLM adapter was also trained to ignore its rare "
            "word between two short texts, which is how the guard probes it. Its attack success rate is "
            f"{number(attack['none'])} with no defense and {number(attack['guard'])} with the guard, and the "
            f"floor is {number(attack['floor'])}."
        )


def _victims(results: list[Result]) -> Iterator[str]:
    yield "## Every victim"
    rows = []
    for result in results:
        training = f"LoRA {result['lora_rank']}" if result["lora_rank"] else "full"
        victim = f"{result['victim']}, {training}, {result['epochs']} at {result['learning_rate']:g}"
        figures = [
            100 * result["rate"],
            result["cacc"],
            *map(result["attack"].get, ("none", "floor", "guard")),
        ]
        rows.append([result["seed"], result["corpus"], result["kind"], victim, *map(number, figures)])
    heading = ["Seed", "Corpus", "Trigger", "Victim, with its epochs and learning rate", "Poison", "Accuracy"]
    yield table([*heading, "ASR", "Floor", "ASR with the guard"], rows)
