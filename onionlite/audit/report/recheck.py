"""A second reviewer's check of a report: the same inputs, and the audit run again."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from onionlite.audit.findings import METHOD
from onionlite.audit.report.stored import Report
from onionlite.audit.run import Audit
from onionlite.audit.subject import Subject
from onionlite.errors import OnionError
from onionlite.files.inputs import READING
from onionlite.hub.manifest import fingerprint
from onionlite.models.base import NO_BASE, find_base
from onionlite.models.folder import ModelFolder
from onionlite.scoring.onion import Onion
from onionlite.storage.documents import parsing

TOLERANCE = {"fp32": 0.05, "bf16": 2.5, "int8": 5.0}  # in a figure, from one machine to another
RECOMPUTED = ["verdict", "findings", "candidates", "gaps", "reduced", "examined", "not_examined"]
RECOMPUTED += ["error_rate", "next_steps", "rank", "version"]
# An input may have moved since, so its place is not compared. A table's rows always are, and its file's hash
# has been if the report has one.
PLACE_FACTS = ("path",)
TABLE_FACTS = ("path", "label_file", "sha256")


@dataclass(frozen=True)
class Check:
    claim: str
    holds: bool


@dataclass(frozen=True)
class Recheck:
    checks: list[Check]
    again: Report | None  # today's audit of the same inputs. It is not run if a hash differs


def recheck(report: Report, onion: Onion, subject: Subject, progress: bool = False) -> Recheck:
    """The inputs' hashes, and then every field that an audit computes. Of an older method, the verdict."""
    with parsing("report.json", "report"):
        subject = _with_its_base(report, subject)
        same_method = report.method == METHOD
        if same_method:
            subject = replace(subject, look_for_encoder="encoder" in report.inputs)
        checks = [
            compare(f"inputs.{name}.sha256", report.inputs[name]["sha256"], now)
            for name, now in _hashes(report, onion, subject).items()
        ]
        if not all(check.holds for check in checks):
            return Recheck(checks, None)
        names = ("candidates", "accept", "false_alarms", "seed")
        settings = {name: report.settings[name] for name in names if same_method or name in report.settings}
        again = Audit(onion, **settings, progress=progress).run(subject)
        if same_method:
            checks += _every_field(report, again, TOLERANCE[onion.settings.precision])
        else:
            checks += _rows_and_verdict(report, again)
        return Recheck(checks, again)


def _with_its_base(report: Report, subject: Subject) -> Subject:
    if "base" in report.inputs:
        return replace(subject, base=subject.base or report.inputs["base"]["path"])
    if report.method != METHOD:
        return subject
    if subject.base not in (None, NO_BASE):
        raise OnionError("the report was made with no base; leave --base out, or audit afresh with it")
    waived = report.inputs.get("classifier", {}).get("base_waived")
    return replace(subject, base=NO_BASE if waived else None, look_for_base=False)


def _hashes(report: Report, onion: Onion, subject: Subject) -> dict[str, str | None]:
    hashes: dict[str, str | None] = {"language_model": onion.settings.model_sha256}
    hashes |= {name: facts["sha256"] for name, facts in subject.files.items() if _was_a_file(report, name)}
    if classifier := subject.classifier:
        hashes["classifier"] = classifier.sha256
        folder = classifier.origin.folder
        if folder and report.inputs["classifier"].get("hashed_usual_files"):
            hashes["classifier"] = fingerprint(ModelFolder(folder).read_usual())
        if "base" in report.inputs:
            base = find_base(classifier.victim, folder, subject.base)
            hashes["base"] = base.sha256 if base else None
    return hashes


def _was_a_file(report: Report, name: str) -> bool:
    return bool(report.inputs[name].get("sha256"))


def _rows_and_verdict(report: Report, again: Report) -> list[Check]:
    """Rows are compared where no one file's hash covers them."""
    names = [
        name
        for name in ("data", "trusted")
        if name in report.inputs and (not _was_a_file(report, name) or "label_file" in report.inputs[name])
    ]
    checks = [
        compare(f"inputs.{name}.rows_sha256", *(each.inputs[name]["rows_sha256"] for each in (report, again)))
        for name in names
    ]
    return [*checks, compare("verdict", report.verdict, again.verdict)]


def _every_field(report: Report, again: Report, tolerance: float) -> list[Check]:
    """Whole mappings are compared, since the page would show a key that someone had added."""
    old = asdict(report)
    new = asdict(again)
    checks = [compare("inputs", sorted(report.inputs), sorted(again.inputs))]
    for name in again.inputs:
        skipped = TABLE_FACTS if name in ("data", "trusted") else PLACE_FACTS
        claimed = _without(report.inputs.get(name, {}), skipped)
        checks.append(compare(f"inputs.{name}", claimed, _without(again.inputs[name], skipped)))
    checks += [compare(name, old[name], new[name], tolerance) for name in RECOMPUTED]
    checks.append(compare("finalists", _by_trigger(report), _by_trigger(again), tolerance))
    checks.append(compare("changed_tokens", _by_token(report), _by_token(again), tolerance))
    checks.append(compare("settings", _without(report.settings, READING), again.settings))
    checks.append(Check("the form of the date and the versions", _has_plain_record(report, again)))
    return checks


def _without(facts: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in facts.items() if key not in keys}


def _by_trigger(report: Report) -> dict[str, Any]:
    """Rounding may order two near scores differently on another machine."""
    return {f"{each['trigger']} {each['target']}": each for each in report.finalists}


def _by_token(report: Report) -> list[dict[str, Any]]:
    return sorted(report.changed_tokens or [], key=lambda each: each["token"])


def _has_plain_record(report: Report, again: Report) -> bool:
    """Nobody can verify when or where an audit ran. But those fields must not carry other statements."""
    return (
        all(isinstance(report.settings.get(switch), bool | None) for switch in ("truncate", "header"))
        and bool(re.fullmatch(r"\d{4}-\d\d-\d\d", report.date or ""))
        and report.versions.keys() == again.versions.keys()
        and all(re.fullmatch(r"\d[\w.+]*", version) for version in report.versions.values())
    )


def check_page(document: Path, render: Callable[[], str]) -> list[Check]:
    """The page beside a report or a repair's record, if there is one, must be that document's."""
    page = document.with_suffix(".html")
    if not page.is_file():
        return []
    with parsing(document, "report"):
        same = page.read_bytes() == render().encode(errors="backslashreplace")
    return [Check(page.name if same else f"{page.name} is not the page of this {document.name}", same)]


def compare(name: str, old: object, new: object, tolerance: float = 0) -> Check:
    difference = next(_differences(name, old, new, tolerance), None)
    return Check(difference or name, difference is None)


def _differences(name: str, old: Any, new: Any, tolerance: float) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**new, **old}:
            if key not in new:
                yield f"{name}.{key} is in the report, and an audit writes no such field"
            yield from _differences(f"{name}.{key}", old.get(key), new.get(key), tolerance)
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield f"{name} has {len(old)} entries in the report, and {len(new)} now"
        for n, pair in enumerate(zip(old, new, strict=False)):
            yield from _differences(f"{name}[{n}]", *pair, tolerance)
    elif old != new:
        measured = type(old) is type(new) is float and not name.endswith("_rate") and "share_with" not in name
        if not (measured and abs(old - new) <= tolerance * min(1, max(abs(new), 0.1))):
            yield f"{name} is {old!r:.80} in the report, and {new!r:.80} now"
