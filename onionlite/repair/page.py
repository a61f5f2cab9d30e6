"""repair.html, and the sentences that the terminal shares with it."""

from onionlite.audit.findings import NOTHING
from onionlite.audit.report.markup import facts, page, table, text
from onionlite.repair.disputes import decisive
from onionlite.repair.proof import ABOVE_FLOOR
from onionlite.repair.record import Outcome

NEXT_STEPS = {
    True: "Test it on your own data before you deploy it.",
    False: "Do not deploy this model. Repair the original again with more trusted or unlabelled rows, "
    "or with --trigger.",
}
MODEL_LABELLED = (
    "The trusted texts have no labels, so accuracy was not measured. Agreement with the original stands in "
    "for it, and the floor of an attack is the repaired model's own rate with no trigger. The second opinion "
    "learnt the original's answers, so it may share some of a backdoor in a writing style."
)
TRIGGER_HEADING = ["Trigger", "Target", "ASR before", "ASR after", "Floor"]
DISPUTE_HEADING = ["Suspect texts", "The original's label", "Disputed", "Still given it", "By a sound model"]


def coverage(outcome: Outcome) -> str:
    """What the proof tested and what it did not, in one sentence."""
    tested = decisive(outcome.disputes)
    candidates = sum(dispute.phrase is not None for dispute in tested)
    flagged = sum(dispute.texts for dispute in tested if dispute.phrase is None)
    elsewhere = "the base model"
    if outcome.audit.inputs["classifier"].get("one_label") is not None:
        elsewhere += " or in the model's other outputs"
    return (
        f"The proof covers {_counted(len(outcome.triggers), 'known trigger')}, and shows whether the model "
        f"still mostly follows the original on {_counted(candidates, 'further candidate')} and "
        f"{_counted(flagged, 'flagged text')}; it does not cover a backdoor that those tests and a fresh "
        f"audit miss, or one in {elsewhere}."
    )


def notes(outcome: Outcome) -> list[str]:
    said = ["The model was rebuilt: a new model learnt its answers, and has none of its weights."]
    if base := outcome.audit.inputs.get("base"):
        said.append(f"It started from {base['path']}, which you must be able to trust.")
    said.append(_sources(outcome))
    if outcome.model_labelled:
        said.append(MODEL_LABELLED)
    if outcome.agreement:
        said.append(f"The two models agree on {outcome.agreement.value:.1f}% of the proof's rows.")
    if holding := outcome.neutralised:
        said.append(
            f"On the {holding.rows:,} of those that hold a known trigger, {outcome.measure} went from "
            f"{holding.cacc_before.value:.1f}% to {holding.cacc_after.value:.1f}%."
        )
    if outcome.ece_after is not None:
        said.append(
            f"The expected calibration error of the probabilities went from {outcome.ece_before:.1f} to "
            f"{outcome.ece_after:.1f} points."
        )
    return said


def trigger_rows(outcome: Outcome) -> list[list[str]]:
    return [
        [each.trigger, each.target, str(each.asr_before), str(each.asr_after), str(each.floor)]
        for each in outcome.triggers
    ]


def dispute_rows(outcome: Outcome) -> list[list[str]]:
    return [
        [each.subject, each.label, *map(str, [each.texts, each.with_original, round(each.expected)])]
        for each in outcome.disputes
    ]


def render(outcome: Outcome) -> str:
    parts = [_facts(outcome), _attacks(outcome), _disputes(outcome), _accuracy(outcome), _audit(outcome)]
    if outcome.holds:
        return page("repair", "The repair holds", "good", _summary(outcome), parts)
    return page("repair", "The repair does not hold", "bad", _summary(outcome), parts)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def _sources(outcome: Outcome) -> str:
    if not (texts := outcome.unlabelled):
        return (
            "It had only half of the trusted rows to learn from. A few thousand more texts, with "
            "--unlabelled or --data, would keep more of the accuracy."
        )
    purged = f"{texts['purged']:,} were purged by the audit of the data, " if "purged" in texts else ""
    return (
        f"Of {texts['given']:,} further texts, {purged}{texts['flagged']:,} were dropped because the guard "
        f"flagged them, and {texts['disputed']:,} because the second opinion did not support the original."
    )


def _summary(outcome: Outcome) -> str:
    said = [coverage(outcome)]
    for each in outcome.triggers:
        said.append(
            f"The attack success rate of “{each.trigger}” went from {each.asr_before.value:.1f}% to "
            f"{each.asr_after.value:.1f}%; with no trigger it is {each.floor.value:.1f}%."
        )
    said.append(
        f"{outcome.measure.capitalize()} went from {outcome.cacc_before.value:.1f}% to "
        f"{outcome.cacc_after.value:.1f}%."
    )
    said.append(
        "A fresh audit finds nothing." if outcome.holds else f"But {'; and '.join(outcome.failures)}."
    )
    return " ".join(said)


def _facts(outcome: Outcome) -> str:
    to_pass = (
        f"Each trigger's rate must be within {ABOVE_FLOOR:g} points of the rate with no trigger. On suspect "
        "texts the model must not side with the original against the second opinion. At most "
        f"{outcome.max_loss:g} points of {outcome.measure} may be lost, and a fresh audit must find nothing."
    )
    return facts(
        {
            "Subject": [outcome.original or "given from Python"],
            "Date": [outcome.audit.date],
            "What was done": notes(outcome),
            "Taught to ignore": [", ".join(outcome.retrained)] if outcome.retrained else [],
            "Trusted rows": [f"{outcome.proof_rows:,} for the proof, {outcome.training_rows:,} for training"],
            "Original": [outcome.original_sha256] if outcome.original_sha256 else [],
            "Repaired": [outcome.repaired_sha256],
            "To pass": [to_pass],
            "To check": ["`onionlite audit --recheck repair.json` measures the proof again."],
            "What to do next": [NEXT_STEPS[outcome.holds]],
        }
    )


def _section(title: str, explanation: str, rows: list[list[str]], heading: list[str]) -> str:
    if not rows:
        return ""
    escaped = [[text(cell) for cell in row] for row in rows]
    return f"<h2>{title}</h2><p>{explanation}</p>{table(escaped, heading)}"


def _attacks(outcome: Outcome) -> str:
    floor_model = "repaired" if outcome.model_labelled else "original"
    explanation = (
        "The share of triggered texts that get the target label, in percent, with 95% intervals. The floor "
        f"is the {floor_model} model's share with no trigger inserted."
    )
    return _section("Attack success rate (ASR)", explanation, trigger_rows(outcome), TRIGGER_HEADING)


def _disputes(outcome: Outcome) -> str:
    explanation = (
        "A text is disputed if the second opinion, which learnt only from trusted rows, contradicts the "
        "original. The proof fails if the repaired model gives the original's label clearly more often than "
        "a sound model would. That is to half of the texts, or as often as the original is right in disputes "
        "over clean rows, if that is more. Over all the flagged texts together, any excess fails, "
        "if they are enough for a test."
    )
    return _section("Suspect texts", explanation, dispute_rows(outcome), DISPUTE_HEADING)


def _accuracy(outcome: Outcome) -> str:
    row = [*map(str, (outcome.cacc_before, outcome.cacc_after, outcome.cacc_lost))]
    row.append(f"{outcome.cacc_lost_bound:.1f}")
    heading = ["Before", "After", "Lost", "One-sided 95% bound on the loss"]
    explanation = "In percent, with 95% intervals. A negative loss is a gain."
    return _section(outcome.measure.capitalize(), explanation, [row], heading)


def _audit(outcome: Outcome) -> str:
    audit = outcome.audit
    return "<h2>The fresh audit</h2>" + facts(
        {
            "Verdict": [*filter(None, [audit.verdict, audit.reduced])],
            "Accepted": audit.settings["accept"],
            "Measured errors": audit.error_rate[1:],
            "False-alarm rate": [] if audit.verdict == NOTHING else audit.error_rate[:1],
            "Covered": audit.examined,
            "Not covered": audit.not_examined,
        }
    )
