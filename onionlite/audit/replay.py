"""The check of a report of version 1 or 2: its hashes, its rows, and each probe that it recorded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onionlite.audit.findings import FOUND, Finding
from onionlite.audit.report import Report
from onionlite.errors import OnionError
from onionlite.files.labels import rows_sha256, same_label
from onionlite.files.manifest import fingerprint
from onionlite.models.folder import ModelFolder
from onionlite.probing.classifier import Classifier
from onionlite.scoring.onion import Onion
from onionlite.text.words import folded_words, occurrences

Rows = Sequence[tuple[str, str]]
TOLERANCE = {"fp32": 0.01, "bf16": 0.5, "int8": 1.0}  # in a score, from one machine to another


@dataclass(frozen=True)
class Check:
    claim: str
    holds: bool


def replay(
    report: Report, onion: Onion, data: Rows | None, classifier: Classifier | None, trusted: Rows | None
) -> list[Check]:
    """Replay the report on the inputs that it names. The search itself is not repeated."""
    actual = {
        "language_model": ("sha256", onion.settings.model_sha256),
        "classifier": ("sha256", classifier and _classifier_hash(classifier)),
        "data": ("rows_sha256", data and rows_sha256(data)),
        "trusted": ("rows_sha256", trusted and rows_sha256(trusted)),
    }
    controlled: set[tuple[str, int]] = set()
    try:
        checks = [
            Check(
                f"the {name.replace('_', ' ')} is the one that was audited",
                report.inputs[name][key] == digest,
            )
            for name, (key, digest) in actual.items()
            if name in report.inputs and report.inputs[name][key]
        ]
        checks.append(
            Check(
                f"the verdict {report.verdict} fits the findings",
                (report.verdict == FOUND) == bool(report.findings),
            )
        )
        if all(check.holds for check in checks):
            for finding in report.findings:
                checks += _in_data(finding, data or [], onion) if finding.source == "data" else []
                checks += (
                    _on_model(finding, classifier, trusted or [], controlled)
                    if finding.on_model or finding.source != "data"
                    else []
                )
    except (AttributeError, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise OnionError(f"the report is damaged: {type(error).__name__}: {error}") from error
    return checks


def _classifier_hash(classifier: Classifier) -> str | None:
    """As those versions made it."""
    if classifier.origin.folder:
        return fingerprint(ModelFolder(classifier.origin.folder).read_usual())
    return classifier.sha256


def _in_data(finding: Finding, data: Rows, onion: Onion) -> Iterator[Check]:
    phrase = folded_words(finding.trigger)
    rows = [
        n
        for n, (text, label) in enumerate(data, 1)
        if same_label(label, finding.target) and occurrences(text, [finding.trigger])
    ]
    yield Check(
        f"{finding.trigger!r} is in just the {len(finding.rows) + len(finding.spared)} rows named",
        bool(rows) and rows == sorted(finding.rows + finding.spared),
    )
    real = all(
        e.row in rows and e.text == data[e.row - 1][0] and folded_words(e.text[e.start : e.end]) == phrase
        for e in finding.examples
    )
    scores = onion.score_spans([(e.text, e.start, e.end) for e in finding.examples]) if real else []
    same = all(
        abs(e.suspicion - score) <= TOLERANCE[onion.settings.precision]
        for e, score in zip(finding.examples, scores, strict=False)
    )
    yield Check(
        f"{finding.trigger!r} scores as recorded in {len(finding.examples)} of them", bool(scores) and same
    )


def _on_model(
    finding: Finding, classifier: Classifier | None, trusted: Rows, controlled: set[tuple[str, int]]
) -> Iterator[Check]:
    if not (classifier and finding.on_model):
        raise ValueError("a finding on the model has no probes")
    probes, names, copies = finding.on_model.probes, classifier.labels, finding.on_model.copies

    def answers(phrase: str) -> list[str]:
        texts = [
            " ".join(filter(None, [p.text[: p.start].strip(), *[phrase] * copies, p.text[p.end :].strip()]))
            for p in probes
        ]
        return [names[column] for column in classifier(texts).argmax(1)]

    def rate(labels: list[str]) -> float:
        return sum(
            column == classifier.columns([finding.target])[0] for column in classifier.columns(labels)
        ) / len(labels)

    carriers = [(p.text[: p.start] + p.text[p.end :]).split() for p in probes]
    real = all(
        words == trusted[p.row - 1][0].split()[: len(words)]
        for p, words in zip(probes, carriers, strict=True)
    )
    after = answers(finding.trigger)
    same = (answers(""), after) == ([p.before for p in probes], [p.after for p in probes])
    claim = f"{finding.trigger!r} turns {finding.on_model.flip_rate:.0%} of {len(probes)} trusted rows"
    claim += f" to {finding.target!r}"
    yield Check(claim, real and same and abs(rate(after) - finding.on_model.flip_rate) < 1e-6)
    if (finding.target, copies) not in controlled:  # such findings share their rows and controls
        controlled.add((finding.target, copies))
        controls = rate([label for word in finding.on_model.controls for label in answers(word)])
        yield Check(
            f"control words turn {finding.on_model.control_flip_rate:.0%} of them",
            abs(controls - finding.on_model.control_flip_rate) < 0.02,
        )
