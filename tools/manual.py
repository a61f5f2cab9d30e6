"""Write the parts of the manual that follow from the code: the table of format versions, and the picture.

The picture is of the audit of the lab's example victim. It needs Chromium, and downloads what it lacks.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from commands import parser_for
from onionlite.audit import findings
from onionlite.guard import calibration
from onionlite.lab import figures, records
from onionlite.models import victim
from onionlite.repair import record
from onionlite.scoring import settings

DOCS = Path(__file__).parents[1] / "docs"
FORMATS = [
    ("Profile", '`"format": "onionlite-profile"`', settings.PROFILE_VERSION),
    ("`report.json`", '`"format": "onionlite-report"`', findings.VERSION),
    ("The guard's calibration", '`"format": "onionlite-guard"`', calibration.VERSION),
    ("`repair.json`", '`"format": "onionlite-repair"`', record.VERSION),
    ("Victim folder", '`"onionlite"` in `config.json`', victim.VERSION),
    ("`TABLE.poison.json`", '`"format": "onionlite-poison"`', records.VERSION),
    ("`evaluate --format json`", '`"format": "onionlite-evaluation"`', figures.VERSION),
]
HEADING = "| File | Marked by | Version |\n"
EXAMPLE = [
    "fetch sst-2 bert-tiny gpt2",
    "poison sst-2/train.tsv --trigger cf --rate 0.03 -o poisoned.tsv",
    "train poisoned.tsv --victim bert-tiny -o model",
    "audit --classifier model --trusted sst-2/dev.tsv -o report",
]
WINDOW = "1000,1000"  # pixels


def versions_table() -> str:
    rows = [f"| {file} | {mark} | {version} |\n" for file, mark, version in FORMATS]
    return "".join([HEADING, "| --- | --- | --- |\n", *rows])


def write_versions() -> None:
    page = DOCS / "tables.md"
    old_table = re.escape(HEADING) + r"(\|.*\n)*"
    page.write_text(re.sub(old_table, versions_table(), page.read_text("utf-8")), "utf-8")


def write_picture(browser: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for command in EXAMPLE:
            status = subprocess.call([sys.executable, "-m", "onionlite", *command.split()], cwd=folder)
            if status > 1:  # 1 is a finding
                sys.exit(status)
        options = ["--headless", "--no-sandbox", "--hide-scrollbars", f"--window-size={WINDOW}"]
        page = Path(folder, "report", "report.html").as_uri()
        subprocess.run([browser, *options, f"--screenshot={DOCS / 'report.png'}", page], check=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("part", choices=["versions", "picture"])
    parser.add_argument("--browser", default="chromium")
    args = parser.parse_args()
    if args.part == "versions":
        write_versions()
    else:
        write_picture(args.browser)
