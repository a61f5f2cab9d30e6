"""A training set as the audit sees it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from onionlite.audit.data.corpus import FEWEST_ROWS
from onionlite.errors import OnionError
from onionlite.tables.labelling import Labels, read_labels
from onionlite.tables.labels import GivenRows, label_key, labelled_rows, rows_sha256
from onionlite.text.pairs import SEPARATOR, sides

MOST_LABELS = 1000  # the counts take memory in proportion to labels times words


@dataclass(frozen=True)
class Dataset:
    """Each list has an entry for every row of the file, so that row numbers are the file's."""

    # The texts that are tested against the labels, by field.
    texts: dict[str | None, list[str]] = field(default_factory=dict)
    labels: list[Labels] = field(default_factory=list)  # none for an unlabelled row
    # A value such as `-1` or `NA`, if it was taken to mean "unlabelled".
    markers: list[str] = field(default_factory=list)
    exchanges: list[tuple[str, str]] = field(default_factory=list)  # (prompt, response)
    preferences: list[tuple[str, str]] = field(default_factory=list)  # (chosen, rejected)
    gaps: list[str] = field(default_factory=list)  # each rules out `nothing-found`, and names its option
    notes: list[str] = field(default_factory=list)  # what else was left out
    input_fields: int = 1  # so many of the `texts`, from the first, are the model's input for certain
    # Fields of a word or two, which are audited together with the first of the `texts`.
    short_fields: dict[str, list[str]] = field(default_factory=dict)
    rival_labels: dict[str, list[str]] = field(default_factory=dict)  # other columns that hold classes

    @property
    def is_multilabel(self) -> bool:
        return any(len(of_row) > 1 for of_row in self.labels)

    def inputs(self) -> list[str]:
        """Every row as a classifier reads it."""
        fields = list(self.texts.values())[: self.input_fields]
        return [SEPARATOR.join(texts) for texts in zip(*fields, strict=True)]

    def hashes(self) -> dict[str, object]:
        """The hash of the rows as they were read, whatever the file's format."""
        if not self.texts:
            return {
                "rows": len(self.exchanges),
                "rows_sha256": rows_sha256(self.exchanges + self.preferences),
                "kind": "responses",
            }
        labels = ["\n".join(of_row) for of_row in self.labels]
        fields = [*self.texts.items(), *self.short_fields.items()]
        hashes = {name: rows_sha256(list(zip(texts, labels, strict=True))) for name, texts in fields}
        of_main_text = hashes.pop(next(iter(hashes)))
        return {"rows": len(labels), "rows_sha256": of_main_text, "other_columns": hashes}

    def tasks(self) -> list[list[str]]:
        """The labellings to audit: the one label of each row, or else each label against its absence."""
        names = {label_key(label): label for of_row in reversed(self.labels) for label in of_row}
        labelled_count = sum(map(bool, self.labels))
        if len(names) > max(labelled_count / 2, 10):
            raise OnionError(
                "the labels are all different, or nearly, so they are no classes; check --label-column"
            )
        if len(names) > MOST_LABELS:
            raise OnionError(
                f"the data has {len(names):,} labels, and an audit's limit is {MOST_LABELS:,}; "
                "check --label-column, or split the rows by label and audit each part"
            )
        if not self.is_multilabel:
            return [["".join(of_row) for of_row in self.labels]]
        tasks = []
        for key, name in sorted(names.items()):
            task = [_with_or_without(name, key, of_row) for of_row in self.labels]
            if FEWEST_ROWS <= task.count(name) < labelled_count:
                tasks.append(task)
        return tasks or [[" + ".join(sorted(of_row)) for of_row in self.labels]]


def _with_or_without(name: str, key: str, labels: Labels) -> str:
    """A row's label in the task of telling one label from its absence. An unlabelled row stays so."""
    if not labels:
        return ""
    return name if key in map(label_key, labels) else f"not {name}"


def dataset_of(
    rows: GivenRows,
    classes: Sequence[str],
    columns: Mapping[str, Sequence[str]] | None = None,
    missing_label: Sequence[str] = (),
) -> Dataset:
    """Of a caller's (text, label) rows. The `classes` are labels, even if one looks like a marker."""
    pairs = labelled_rows(rows)
    texts: dict[str | None, list[str]] = {None: [text for text, _ in pairs]}
    if any(SEPARATOR in text for text, _ in pairs):
        both_sides = [[*sides(text), ""] for text, _ in pairs]
        texts = {"first": [row[0] for row in both_sides], "second": [row[1] for row in both_sides]}
    input_fields = len(texts)
    texts |= {name: list(more) for name, more in (columns or {}).items()}
    if any(len(more) != len(pairs) for more in texts.values()):
        raise OnionError("each of the further columns must have a text for every row")
    cells = [cell for _, cell in pairs]
    meanings = read_labels(cells, missing_label, classes, ask=False, split=True)
    labels = [meanings[cell] for cell in cells]
    return Dataset(texts, labels, markers(cells, labels, missing_label), input_fields=input_fields)


def markers(cells: Sequence[str], labels: Sequence[Labels], settled: Collection[str] = ()) -> list[str]:
    """For each row, the value that was taken to mean "unlabelled" without the user saying so."""
    settled_keys = set(map(label_key, settled))
    rows = zip(map(label_key, cells), labels, strict=False)
    return ["" if of_row or key in settled_keys else key for key, of_row in rows]
