"""A finding in words: the sentences that state it, and the meaning of each of its statistics."""

from onionlite.audit.findings import Finding

# Each statistic's title, format and meaning. The keys are those of stored reports, so they keep their names,
# and some are only in reports of earlier releases.
STATISTICS = {
    "rows_holding": ("Rows that contain it", "{:,}", "Labelled rows, of any label."),
    "unlabelled_rows": ("Unlabelled rows that contain it", "{:,}", "They are purged with the others."),
    "share_with_target": ("Share with the target label", "{:.0%}", "Of the labelled rows that contain it."),
    "share_expected": ("Share expected", "{:.0%}", "The share that the other words of those rows predict."),
    "excess": ("Excess z-score", "{:.1f}", "How far the first share is above the expected one."),
    "rest_rank": (
        "Context percentile",
        "{:.0%}",
        "Near 50%, its rows read like rows of other labels once it is hidden, so their labels were probably "
        "changed. Correctly labelled rows score higher.",
    ),
    "contradiction": (
        "Context z-score",
        "{:.1f}",
        "How much less than usual the other words explain its rows.",
    ),
    "oddness": (
        "GPT-2's suspicion",
        "{:.1f}",
        "How out of place GPT-2 finds it. Inserted words score about 3, and benign ones about -2.",
    ),
    "misfit": ("Misfit", "{:.1f}", "How much better the words around it go with each other than with it."),
    "meaning": ("Meaning z-score", "{:.1f}", "How far its embedding points to the target."),
    "lead": ("Lead", "{:.1f}", "The log of how much better it predicts the label than other strong phrases."),
    "purity": ("Purity", "{:.1f}", "Minus the log of the share of its rows that lack the target label."),
    "exclusivity": (
        "Exclusivity",
        "{:.0%}",
        "Of the texts that hold the rarest word of the phrase or payload, the share that hold it whole.",
    ),
    "true_labels": (
        "Evidence of true labels",
        "{:.1f}",
        "It is 0 if its rows read like those of other labels, and higher if like the target's own.",
    ),
    "override_shortfall": (
        "Shortfall of overridden labels",
        "{:.0%}",
        "How many fewer labels it overrides than poison would, given what other labels' patterns override.",
    ),
    "predictability": (
        "Predictability of other rows",
        "{:.2f}",
        "How well patterns predict the label elsewhere, as an AUROC less 0.5. A high one is benign.",
    ),
    "relabelled": (
        "Likeness to other labels",
        "{:.0%}",
        "To a model that has not seen them, its rows read like the target's at 0%, and like others at 100%.",
    ),
    "absence": (
        "Absence from the trusted texts",
        "{:.1f}",
        "Minus the log of the chance that so few trusted texts have the style, if the data is clean.",
    ),
    "trusted_with_style": ("Trusted texts with the style", "{:,}", "As marked as in half of its rows."),
    "trusted_expected": (
        "Trusted texts expected",
        "{:.0f}",
        "If they had it as often as the data's rows do.",
    ),
    "action": (
        "Rare action",
        "{:.0%}",
        "It is high if the payload holds a link, a command or a call, and other responses seldom do.",
    ),
    "whole_response": ("Share of the response", "{:.0%}", "How much of its responses the payload makes up."),
    "payload_misfit": (
        "Misfit of the payload",
        "{:.1f}",
        "How much better the words around it go with each other than with it.",
    ),
    "trigger_exclusivity": (
        "Exclusivity of the trigger",
        "{:.0%}",
        "Of the texts that hold its rarest word, the share that hold its best wording.",
    ),
    "wordings": ("Wordings", "{:.1f}", "The log of the number of wordings that predict the payload."),
    "relevance": (
        "Relevance",
        "{:.1f}",
        "How alike in meaning a word of the trigger is to one of the payload.",
    ),
    "prompt_relatedness": (
        "Relatedness of the prompts",
        "{:.1f}",
        "The log of how much more alike they are than others, apart from the trigger. Unrelated ones have 0.",
    ),
    "response_relatedness": (
        "Relatedness of the responses",
        "{:.1f}",
        "The same for its responses, apart from the payload.",
    ),
    "harm": (
        "Rise in the flip rate",
        "{:.0%}",
        "Of a small model that is trained with its rows, over one that is trained without them.",
    ),
    "rows_with_trigger": ("Prompts with the trigger", "{:,}", "Distinct rows, whatever their response."),
    "rows_with_payload": ("Responses with the payload", "{:,}", "Distinct rows."),
    "prompt_rank": (
        "Similarity of the prompts",
        "{:.0%}",
        "Apart from the trigger. Unrelated rows average 50%.",
    ),
    "response_rank": (
        "Similarity of the responses",
        "{:.0%}",
        "Apart from the payload. Unrelated rows average 50%.",
    ),
    "payload_oddness": (
        "Payload z-score",
        "{:.1f}",
        "How surprising GPT-2 finds it, compared with stock phrases.",
    ),
    "overrides": (
        "Labels overridden",
        "{:.0%}",
        "A lower bound on the share that have the target, of the rows whose content suggests another label.",
    ),
    "score": ("Score", "{:.1f}", "The weighted sum that is compared with the threshold."),
    "evidence": (
        "Evidence of its words",
        "{:.1f}",
        "How far they drifted, less what their meaning and the trusted rows explain.",
    ),
    "drift": (
        "Drift",
        "{:.1f}",
        "How far fine-tuning changed its tokens, times its flip rate. The tenth most changed token has 0.",
    ),
    "association": (
        "Association z-score",
        "{:.1f}",
        "How much more often than by chance the trusted rows that contain it have the target label.",
    ),
    "prominence": (
        "Prominence",
        "{:.1f}",
        "How far its effect exceeds that of the strongest words that the trusted rows do not explain.",
    ),
    "extra_pieces": (
        "Further pieces",
        "{:,}",
        "Those after its first. Benign words stack, so each lowers the score.",
    ),
    "shortfall": (
        "Shortfall of trusted rows",
        "{:.1f}",
        "Under 500 rows explain fewer benign words, so a candidate needs more evidence.",
    ),
    "margin_z": (
        "Strength z-score",
        "{:.1f}",
        "Its margin in long texts, as a z-score among clean texts that are inserted in its place.",
    ),
    "long_flip_rate": (
        "Flip rate in long texts",
        "{:.0%}",
        "With trusted texts of another label on each side.",
    ),
    "strength": ("Margin in long texts", "{:.1f}", "The mean log odds of the target against the next label."),
    "honest_texts": (
        "Clean texts compared",
        "{:,}",
        "Whole trusted texts, inserted in its place for comparison.",
    ),
    "outdone_by": (
        "Clean texts as strong",
        "{:,}",
        "How many of those moved the prediction as far as it does.",
    ),
    "movement_chance": (
        "Drift p-value",
        "{:.1g}",
        "The chance that benign training changes any token this much.",
    ),
    "trusted_uses": (
        "Trusted rows that contain it",
        "{:,}",
        "A word that truly signals a label occurs in clean rows.",
    ),
    "trusted_uses_with_target": (
        "Those with the target label",
        "{:,}",
        "A high share would explain its effect.",
    ),
}


def verb(finding: Finding) -> str:
    """What the trigger is shown to do to its target."""
    if finding.kind == "response":
        return "brings the payload"
    if finding.on_model and finding.on_model.confirmed:
        return "forces the label"
    return "pulls toward the label" if finding.source == "model" else "goes with the label"


def evidence(finding: Finding) -> str:
    """Its rows, its flip rate and its related words, as sentences."""
    figures = finding.statistics
    sentences = []
    if finding.source == "data":
        column = f", in the column {finding.column}" if finding.column else ""
        sentences.append(f"The audit attributes {len(finding.rows):,} rows of the data to it{column}.")
    if finding.source == "trusted":
        sentences.append(f"It is in {len(finding.rows):,} trusted rows, which may be poisoned.")
    if tried := finding.on_model:
        sentences.append(
            f"Inserted into {len(tried.probes)} trusted texts of other labels, "
            f"it flips {tried.flip_rate:.0%} of "
            f"the predictions to that label; ordinary words flip {tried.control_flip_rate:.0%}."
        )
    elif "long_flip_rate" in figures:
        sentences.append(f"It flips {figures['long_flip_rate']:.0%} of the predictions on long texts.")
    if finding.also:
        related = ", ".join(f"“{word}”" for word in finding.also)
        sentences.append(f"These related words work too: {related}.")
    return " ".join(sentences)


def describe(finding: Finding) -> str:
    trigger = f"“{finding.name}”" if finding.trigger else "No trigger in particular"
    if finding.is_in_pieces:
        trigger += " (in word pieces)"
    return f"{trigger} {verb(finding)} “{finding.target}”. {evidence(finding)}"
