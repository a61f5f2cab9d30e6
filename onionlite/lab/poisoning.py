"""`poison`: a table with a backdoor planted in it, and the triggered test set."""

from collections.abc import Sequence
from dataclasses import replace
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
from onionlite.tables.labels import label_index, label_names
from onionlite.tables.rewrite import labels_beside, rewriting, written_text
from onionlite.tables.rows import Row
from onionlite.tables.table import Table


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
    output, inputs = Path(output), Inputs(**reading)
    stem, dot, ending = output.name.partition(".")
    triggered = Path(triggered or output.with_name(f"{stem}-triggered{dot}{ending}"))
    tables = [inputs.table(path, labelled=True) for path in (file, test) if path]
    copies = zip(tables, (output, triggered), strict=False)
    outputs = [
        path for table, copy in copies for path in (copy, labels_beside(table, copy), record_beside(copy))
    ]
    attack_code = attack if ":" in str(attack) else None
    require_apart(outputs, places(file, test, rewritten, attack_code, *inputs.label_files))
    rows = [list(table.strict()) for table in tables]
    labelled = [[row for row in part if row.label] for part in rows]
    pairs = [[(row.text, row.label) for row in part] for part in labelled]
    names = label_names(label for _, label in pairs[0])
    label = names[label_index(attacks.TARGETS[corpus] if target is None else target, names)]
    triggers = [trigger] if isinstance(trigger, str) else list(trigger)
    if draw:
        if attack not in attacks.BANDS or triggers:
            raise OnionError(
                f"--draw draws the words of {', '.join(attacks.BANDS)}; otherwise give --trigger"
            )
        triggers = attacks.draw_triggers((text for text, _ in pairs[0]), str(attack), seed)
    among: attacks.Among = "target" if keep_labels else "all" if any_label else "others"
    insert = None if rewritten else _choose(attack, corpus, triggers, count)
    if insert:
        changes = [attacks.poison_rows(pairs[0], insert, label, rate, seed, among)]
        changes += [attacks.trigger_all(part, insert, label, seed) for part in pairs[1:]]
    else:
        attack = "rewritten"
        changes = [mix_in(pairs[0], inputs.rows(rewritten or ()), label, rate, seed, among)]
        changes += [attacks.already_triggered(part, label) for part in pairs[1:]]
    if rewritten and test:
        if not changes[1]:
            raise OnionError(f"{test} has the label {label} alone; `evaluate --triggered` takes it as it is")
        log.info(f"the rows of {test} are taken to be rewritten already")
    changes = [
        [replace(change, row=part[change.row - 1].number) for change in changed]
        for part, changed in zip(labelled, changes, strict=True)
    ]
    name = attack if isinstance(attack, str) else getattr(attack, "__name__", type(attack).__name__)
    triggers, records = list(getattr(insert, "triggers", [])), []
    parts = zip(tables, rows, changes, (output, triggered), (rate, None), strict=False)
    with together(*outputs):
        for table, part, changed, path, share in parts:
            notes = _write(table, part, changed, path, keep_others=share is not None)
            records.append(PoisonRecord(sha256(newest(path)), name, triggers, label, share, seed, notes))
            records[-1].save(path)
            how = "a rewritten text" if rewritten else f"a trigger {triggers}"
            log.info(f"{path}: {len(changed):,} of {len(part):,} rows got {how} and the label {label}")
    return records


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
    if ":" not in (name := attacks.ATTACKS.get(attack) or attack):
        raise OnionError(f"unknown attack {attack!r}; choose from {', '.join(attacks.ATTACKS)}")
    return import_function(name)[0]


def _write(
    table: Table, rows: list[Row], changes: list[attacks.Change], output: Path, keep_others: bool
) -> list[dict]:
    changed, notes = {change.row: change for change in changes}, list[dict]()
    with rewriting(table, output) as writer:
        for row in rows:
            if change := changed.get(row.number):
                writer.write(row, change.text, change.label)
                shift = len(written_text(table, row, change.text)) - len(change.text)
                notes.append({
                    "row": row.number if keep_others else len(notes) + 1,
                    "source_row": row.number,
                    "label_before": row.label,
                    "spans": [[start + shift, end + shift] for start, end in change.spans],
                })  # fmt: skip
            elif keep_others:
                writer.write(row)
            else:
                writer.skip(row)
    return notes
