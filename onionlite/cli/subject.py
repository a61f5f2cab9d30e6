"""Opening what an audit is given."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from onionlite.cli import options

if TYPE_CHECKING:
    from onionlite.audit.subject import Subject
    from onionlite.tables.dialogues import Dialogues


def open_data(args: Namespace) -> Dialogues:
    from onionlite.tables.dialogues import Dialogues

    table = args.inputs.table(args.data, labelled=True)
    return Dialogues(table.path, table.options, args.prompt_column, args.response_column, args.role or ())


def open_subject(args: Namespace, merged_over: str | None = None) -> Subject:
    from onionlite.audit.subject import Subject

    subject = Subject()
    subject.classifier = (
        options.open_classifier(args, not args.recheck, merged_over) if args.classifier else None
    )
    if args.data:
        subject.read_data(open_data(args), args.data, args.ignore_column or ())
    if args.trusted and subject.classifier:
        subject.read_trusted(args.inputs.trusted(args.trusted, subject.classifier.labels), args.trusted)
    if subject.classifier and (args.base or not args.recheck):
        subject.base = options.open_base(args, subject.classifier)
    return subject
