"""What our pages share. Each is one file, with no script and no outside request; users' text stays text."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence

from onionlite.text.display import visible

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2127; max-width: 58rem; margin: 1.5rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
header { border-left: 6px solid #b26b00; background: #fdf6e9; padding: .2rem 1.2rem }
header.bad { border-color: #b3261e; background: #fdf0ef }
header.good { border-color: #1e7a46; background: #eef8f1 }
h1 { margin: .5rem 0 0 } header p { margin: .3rem 0 .7rem }
section { border: 1px solid #d8dce1; border-radius: 6px; padding: 0 1.2rem 1rem; margin: 1rem 0 }
table { border-collapse: collapse; width: 100%; margin: .6rem 0 }
th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0 }
tr { border-bottom: 1px solid #e6e9ed }
th { color: #5f6b7c; font-weight: 600; overflow-wrap: normal } td { min-width: 7ch }
dl { display: grid; grid-template-columns: 8.5rem minmax(0, 1fr); gap: .5rem 1rem }
dt { color: #5f6b7c; font-weight: 600 } dd { margin: 0 } dd p { margin: 0 0 .2rem }
mark { background: #ffd9a0; padding: 0 .15em }
.bar { width: 14rem; max-width: 30vw } .bar div { background: #5f6b7c; height: .7rem; margin-top: .4rem }
@media (max-width: 36rem) {
  body { font-size: 14px } dl { display: block } dd { margin-bottom: .5rem }
  section { padding: 0 .6rem .6rem } table { display: block; overflow-x: auto }
  th, td { padding-right: .4rem } td { overflow-wrap: break-word }
}
@media print {
  body { font-size: 10pt; margin: 0 } tr, header { break-inside: avoid } h2, h3 { break-after: avoid }
  header, mark, .bar div { print-color-adjust: exact }
  details::details-content { content-visibility: visible; font-size: 6pt; line-height: 1.2 }
}
"""


def text(value: object) -> str:
    return html.escape(visible(str(value)))


def table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    """Cells are HTML already."""
    head = "<tr>" + "".join(f"<th>{name}</th>" for name in heading) + "</tr>" if heading else ""
    body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>\n" for row in rows)
    return f"<table>{head}{body}</table>"


def bar(share: float) -> str:
    return f'<div class="bar"><div style="width: {share:.0%}"></div></div>'


def facts(entries: Mapping[str, Sequence[object]]) -> str:
    """Each name with its lines of text. A command between backticks is shown as code."""
    items = (
        f"<dt>{name}</dt><dd>{''.join(map(_line, lines))}</dd>" for name, lines in entries.items() if lines
    )
    return "<dl>" + "\n".join(items) + "</dl>"


def _line(value: object) -> str:
    return "<p>" + re.sub("`(onionlite [^`]+)`", r"<code>\1</code>", text(value)) + "</p>"


def page(command: str, headline: str, tone: str, summary: str, parts: Iterable[str]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>onionlite {command}: {headline}</title><style>{STYLE}</style></head>\n<body>\n"
        f'<header class="{tone}"><h1>{headline}</h1><p>{text(summary)}</p></header>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )
