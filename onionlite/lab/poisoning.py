"""`poison`: a table with a backdoor planted in it, and the triggered test set."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from onionlite.errors import OnionError, log
from onionlite.files.functions import import_function
from onionlite.files.inputs import Inputs
from onionlite.files.places import places
from onionlite.hub.manifest import sha256
from onionlite.lab import attacks
from onionlite.lab.attacks.rewritten import mix_in
from onionlite.lab.records import PoisonRecord, record_beside
from onionlite.storage.ledger import File, job, require_apart
from onionlite.storage.staging import newest, together
from onionlite.tables.labels import Rows, label_index, label_names
from onionlite.tables.rewrite import labels_beside, rewriting, written_text
from onionlite.tables.rows import Row
from onionlite.tables.table import Table
from onionlite.text.words import as_list


@job()
def poison(
    file: File,
    output: File,
    *,
    attack: str | attacks.Attack = "badnet",
    rate: float = 0.05,
    target: str | int | None = None,
    seed: int = 0,
    corpus: str = "sst-2",
    trigger: Sequence[str] = (),
    draw: bool = False,
    count: int | None = None,
    test: File | None = None,
    triggered: File | None = None,
    rewritten: File | None = None,
    keep_labels: bool = False,
    any_label: bool = False,
    **reading: Any,
) -> list[PoisonRecord]:
    """Write the poisoned table, and the triggered one if there is a `test`. Returns the record of each."""
    if triggered and not test:
        raise OnionError("--triggered is made from --test; give both")
    if rewritten and (attack != "badnet" or trigger or draw or count):
        raise OnionError("--rewritten is an attack of its own; leave out --attack and its triggers")
    if keep_labels and any_label:
        raise OnionError("--keep-labels and --any-label each say which rows to poison; give one")
    if corpus not in attacks.TARGETS:
        raise OnionError(f"unknown corpus {corpus!r}; choose from {', '.join(attacks.TARGETS)}")
    inputs = Inputs(**reading)
    output = Path(output)
    stem, dot, ending = output.name.partition(".")
    training = _Copy(inputs.table(file, labelled=True), output, rate)
    copies = [training]
    if test:
        triggered = Path(triggered or output.with_name(f"{stem}-triggered{dot}{ending}"))
        copies.append(_Copy(inputs.table(test, labelled=True), triggered, rate=None))
    outputs = [path for copy in copies for path in copy.files]
    attack_code = attack if ":" in str(attack) else None
    require_apart(outputs, places(file, test, rewritten, attack_code, *inputs.label_files))

    training_rows, *test_sets = [copy.labelled_pairs for copy in copies]
    names = label_names(label for _, label in training_rows)
    label = names[label_index(attacks.TARGETS[corpus] if target is None else target, names)]
    triggers = as_list(trigger)
    if draw:
        if attack not in attacks.BANDS or triggers:
            raise OnionError(
                f"--draw draws the words of {', '.join(attacks.BANDS)}; otherwise give --trigger"
            )
        triggers = attacks.draw_triggers((text for text, _ in training_rows), str(attack), seed)
    among = _rows_to_poison(keep_labels, any_label)
    if rewritten:
        name = "rewritten"
        changes = [mix_in(training_rows, inputs.rows(rewritten), label, rate, seed, among)]
        changes += [_rewritten_test_set(rows, label, test) for rows in test_sets]
    else:
        name = attack if isinstance(attack, str) else getattr(attack, "__name__", type(attack).__name__)
        insert = _choose(attack, corpus, triggers, count)
        triggers = list(getattr(insert, "triggers", []))
        changes = [attacks.poison_rows(training_rows, insert, label, rate, seed, among)]
        changes += [attacks.trigger_all(rows, insert, label, seed) for rows in test_sets]

    records = []
    planted = "a rewritten text" if rewritten else f"a trigger {triggers}"
    with together(*outputs):
        for copy, of_copy in zip(copies, changes, strict=True):
            notes = copy.write(of_copy)
            record = PoisonRecord(sha256(newest(copy.path)), name, triggers, label, copy.rate, seed, notes)
            record.save(copy.path)
            records.append(record)
            counts = f"{len(of_copy):,} of {len(copy.rows):,}"
            log.info(f"{copy.path}: {counts} rows got {planted} and the label {label}")
    return records


def _rows_to_poison(keep_labels: bool, any_label: bool) -> attacks.Among:
    if keep_labels:
        return "target"
    return "all" if any_label else "others"


def _rewritten_test_set(rows: Rows, target: str, file: File | None) -> list[attacks.Change]:
    changes = attacks.already_triggered(rows, target)
    if not changes:
        raise OnionError(f"{file} has the label {target} alone; `evaluate --triggered` takes it as it is")
    log.info(f"the rows of {file} are taken to be rewritten already")
    return changes


def _choose(
    attack: str | attacks.Attack, corpus: str, triggers: list[str], count: int | None
) -> attacks.Attack:
    if isinstance(attack, str) and attack in attacks.PAPER_TRIGGERS:
        paper = attacks.paper_attack(attack, corpus)
        chosen = triggers or paper.triggers
        return attacks.Insertion(chosen, count or min(paper.count, len(chosen)))
    if triggers or count:
        raise OnionError("--trigger, --draw and --count apply only to the paper's attacks")
    if not isinstance(attack, str):
        return attack
    name = attacks.ATTACKS.get(attack) or attack
    if ":" not in name:
        raise OnionError(f"unknown attack {attack!r}; choose from {', '.join(attacks.ATTACKS)}")
    return import_function(name)[0]


@dataclass
class _Copy:
    """A table, and where its poisoned copy goes. A test set has no `rate`, and keeps only changed rows."""

    table: Table
    path: Path
    rate: float | None

    @property
    def files(self) -> list[Path | None]:
        return [self.path, labels_beside(self.table, self.path), record_beside(self.path)]

    @cached_property
    def rows(self) -> list[Row]:
        return list(self.table.strict())

    @property
    def labelled_pairs(self) -> Rows:
        return [(row.text, row.label) for row in self.rows if row.label]

    def write(self, changes: list[attacks.Change]) -> list[dict[str, Any]]:
        """`changes` count the labelled rows. Returns what the record says of each."""
        labelled = [row for row in self.rows if row.label]
        by_number = {labelled[change.row - 1].number: change for change in changes}
        keeps_other_rows = self.rate is not None
        notes: list[dict[str, Any]] = []
        with rewriting(self.table, self.path) as writer:
            for row in self.rows:
                if change := by_number.get(row.number):
                    writer.write(row, change.text, change.label)
                    notes.append(self._note(row, change, row.number if keeps_other_rows else len(notes) + 1))
                elif keeps_other_rows:
                    writer.write(row)
                else:
                    writer.skip(row)
        return notes

    def _note(self, row: Row, change: attacks.Change, new_number: int) -> dict[str, Any]:
        shift = len(written_text(self.table, row, change.text)) - len(change.text)
        return {
            "row": new_number,
            "source_row": row.number,
            "label_before": row.label,
            "spans": [[start + shift, end + shift] for start, end in change.spans],
        }
