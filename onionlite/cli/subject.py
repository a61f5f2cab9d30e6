"""Opening what an audit is given."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from onionlite.cli import options
from onionlite.cli.terminal import say
from onionlite.errors import OnionError

if TYPE_CHECKING:
    from onionlite.audit.subject import Subject
    from onionlite.tables.dialogues import Dialogues

TEXT_FILES = ("unlabelled", "data")  # the options that give a repair further texts


def open_data(args: Namespace) -> Dialogues:
    from onionlite.tables.dialogues import Dialogues

    table = args.inputs.table(args.data, labelled=True)
    return Dialogues(table.path, table.options, args.prompt_column, args.response_column, args.role or ())


def open_subject(args: Namespace, merged_over: str | None = None) -> Subject:
    from onionlite.audit.subject import Subject

    subject = Subject()
    if args.classifier:
        subject.classifier = options.open_classifier(args, fetch=not args.recheck, base=merged_over)
    if args.data:
        subject.read_data(open_data(args), args.data, args.ignore_column or ())
    if args.trusted:
        labels = subject.classifier.labels if subject.classifier else []
        subject.read_trusted(args.inputs.trusted(args.trusted, labels), args.trusted)
    if args.trusted and subject.data and subject.data.texts:
        _fetch_encoder(args)
    if subject.classifier and (args.base or not args.recheck):
        subject.base = options.open_base(args, subject.classifier)
    return subject


def _fetch_encoder(args: Namespace) -> None:
    """With a classifier, the audit can go on without it, and its report then says so."""
    from onionlite.hub.cache import HubName
    from onionlite.hub.known import MINILM

    if HubName.parse(MINILM).find():
        return
    try:
        options.prepare(args, MINILM)
    except OnionError as error:
        if not args.classifier:
            raise
        say(str(error))
