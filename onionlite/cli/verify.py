"""`onionlite verify`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from onionlite.errors import OnionError
from onionlite.hub.manifest import PINNED, home
from onionlite.text.display import visible


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, metavar="DIR", help="default: ONIONLITE_HOME")


def run(args: Namespace) -> int:
    root: Path = args.folder or home()
    if not root.exists() and str(root) in PINNED:
        root = home() / root
    folders = [root / name for name in PINNED if (root / name).is_dir()]
    if not folders and root.is_dir() and root.resolve().name in PINNED:
        folders = [root.resolve()]
    if not folders:
        raise OnionError(f"{root} holds no pinned model or data set; run `onionlite fetch`")
    faults = []
    for folder in folders:
        for pin in PINNED[folder.name]:
            fault = pin.fault(folder / pin.file)
            print(f"{folder.name}/{pin.file} {fault or 'is intact'}")
            if fault:
                faults.append((folder.name, f"{folder.name}/{pin.file} {fault}"))
        pinned = {pin.file for pin in PINNED[folder.name]}
        for name in sorted({path.name for path in folder.iterdir()} - pinned):
            print(visible(f"{folder.name}/{name} is not pinned, and was not checked"))
    if faults:
        names = " ".join(dict.fromkeys(name for name, _ in faults))
        more = f", and {len(faults) - 1} more" if faults[1:] else ""
        raise OnionError(f"{faults[0][1]}{more}; delete it, and run `onionlite fetch {names}` again")
    return 0
