"""The page on the audits and the repair, and the error rates that reports quote."""

from collections.abc import Iterator
from pathlib import Path

from pages import data_audits, models, references, repairs
from pages.counting import read
from runner import Result


def error_rates(folder: Path) -> Result:
    return data_audits.error_rates(folder) | models.error_rates(folder)


def audit_page(folder: Path) -> Iterator[str]:
    if not all(read(folder, stage) for stage in data_audits.AUDITS):
        return
    yield (
        "# The audits and the repair, measured\n\n`tools/experiments` writes this page. "
        "[The experiments](experiments.md#challenges) explains how the challenges are drawn. "
        "Every audit ran at `--false-alarms 0.01`."
    )
    yield from models.section(folder)
    yield from references.section(folder)
    yield from data_audits.sections(folder)
    yield from repairs.section(folder)
