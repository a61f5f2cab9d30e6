"""repair.html, and the sentences that the terminal shares with it."""

from onionlite.audit.findings import NOTHING
from onionlite.audit.report.markup import facts, page, table, text
from onionlite.repair.proof import ABOVE_FLOOR, REBUILD, UNLEARN, Outcome

METHODS = {
    REBUILD: "The model was rebuilt: a new model learnt its answers, and has none of its weights.",
    UNLEARN: "Only the named triggers and related words were unlearned, so other backdoors may remain. "
    "With --unlabelled, the model is rebuilt instead.",
}
NEXT_STEPS = {
    True: "Test it on your own data before you deploy it. A backdoor that no audit sees may remain.",
    False: "Do not deploy this model. Repair the original again with more trusted or unlabelled rows, "
    "or with --trigger.",
}
MODEL_LABELLED = (
    "The trusted texts have no labels, so accuracy was not measured. Agreement with the original stands in "
    "for it, and the floor of an attack is the repaired model's own rate with no trigger."
)


def notes(outcome: Outcome) -> list[str]:
    said = [METHODS[outcome.method]]
    if outcome.method == REBUILD and (base := outcome.audit.inputs.get("base")):
        said.append(f"It started from {base['path']}, which you must be able to trust.")
    if rows := outcome.unlabelled:
        said.append(
            f"Of {rows['given']:,} unlabelled rows, {rows['flagged']:,} were dropped because the guard "
            f"flagged them, and {rows['disputed']:,} because a trial model disagreed sharply with the "
            "original."
        )
    if outcome.model_labelled:
        said.append(MODEL_LABELLED)
    if outcome.agreement:
        said.append(f"The two models agree on {outcome.agreement.value:.1f}% of the proof's rows.")
    if holding := outcome.neutralised:
        said.append(
            f"On the {holding.rows:,} of those that hold a neutralised word, {outcome.measure} went from "
            f"{holding.cacc_before.value:.1f}% to {holding.cacc_after.value:.1f}%."
        )
    return said


def render(outcome: Outcome) -> str:
    rows = [
        [text(t.trigger), text(t.target), str(t.asr_before), str(t.asr_after), str(t.floor)]
        for t in outcome.triggers
    ]
    results = [
        f"The attack success rate of “{t.trigger}” went from {t.asr_before.value:.1f}% to "
        f"{t.asr_after.value:.1f}%; with no trigger it is {t.floor.value:.1f}%."
        for t in outcome.triggers
    ] or ["No trigger is known, so none was tried."]
    measure = outcome.measure.capitalize()
    results.append(
        f"{measure} went from {outcome.cacc_before.value:.1f}% to {outcome.cacc_after.value:.1f}%."
    )
    floor_model = "repaired" if outcome.model_labelled else "original"
    verdict = "A fresh audit finds nothing." if outcome.holds else f"But {'; and '.join(outcome.failures)}."
    accuracies, audit = (outcome.cacc_before, outcome.cacc_after, outcome.cacc_lost), outcome.audit
    attacks = [
        "<h2>Attack success rate</h2><p>The share of triggered texts that get the target label, in percent, "
        f"with 95% intervals. The floor is the {floor_model} model's share with no trigger inserted.</p>",
        table(rows, ["Trigger", "Target", "Before", "After", "Floor"]),
    ]
    parts = [
        facts({
            "Subject": [outcome.original or "given from Python"],
            "Date": [audit.date],
            "What was done": notes(outcome),
            "Neutralised": [", ".join(outcome.retrained)] * bool(outcome.retrained),
            "Trusted rows": [f"{outcome.proof_rows:,} for the proof, {outcome.training_rows:,} for training"],
            "Original": [outcome.original_sha256] * bool(outcome.original_sha256),
            "Repaired": [outcome.repaired_sha256],
            "To pass": [
                f"Each trigger's rate must be within {ABOVE_FLOOR:g} points of the rate with no trigger, "
                f"at most {outcome.max_loss:g} points of {outcome.measure} may be lost, and a fresh audit "
                "must find nothing."
            ],
            "To check": ["`onionlite audit --recheck repair.json` measures all of this again."],
            "What to do next": [NEXT_STEPS[outcome.holds]],
        }),
        *attacks * bool(rows),
        f"<h2>{measure}</h2><p>In percent, with 95% intervals. A negative loss is a gain.</p>",
        table(
            [[*map(str, accuracies), f"{outcome.cacc_lost_bound:.1f}"]],
            ["Before", "After", "Lost", "One-sided 95% bound on the loss"],
        ),
        "<h2>The fresh audit</h2>",
        facts({
            "Verdict": [*filter(None, [audit.verdict, audit.reduced])],
            "Accepted": audit.settings["accept"],
            "Measured errors": audit.error_rate[1:],
            "False-alarm rate": audit.error_rate[:1] * (audit.verdict != NOTHING),
            "Covered": audit.examined,
            "Not covered": audit.not_examined,
        }),
    ]  # fmt: skip
    headline, tone = ("The repair holds", "good") if outcome.holds else ("The repair does not hold", "bad")
    return page("repair", headline, tone, " ".join([*results, verdict]), parts)
