"""What all our web pages share. `Markup` escapes whatever is formatted into it, so text stays text."""

import base64
import json
from collections.abc import Iterable
from importlib import metadata, util
from pathlib import Path
from typing import Any

from markupsafe import Markup

from octa_rt.core.words import shown
from octa_rt.output.report.content import Table
from octa_rt.version import __version__

_ASSETS = Path(__file__).with_name("assets")

# Stands in for plotly.js until a page is bytes, since each copy of its 5 MB as text costs milliseconds.
# Escaped text cannot contain it.
_PLOTLY = Markup("<plotly.js>")

_DOCUMENT = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; connect-src 'self'; \
script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
{body}
</body>
</html>
""")


def asset(name: str, folder: Path = _ASSETS) -> Markup:
    """One of our own style sheets, scripts or pieces of a page."""
    return Markup((folder / name).read_text("utf-8"))


def document(title: str, body: Markup, style: Markup) -> bytes:
    """A page that needs no other file, and that the browser keeps from reaching other hosts."""
    page = _DOCUMENT.format(title=title, style=asset("base.css") + style, body=body)
    # A file's name need not be valid Unicode.
    before, wanted, after = page.encode(errors="replace").partition(_PLOTLY.encode())
    return b"".join((before, *(_plotly() if wanted else ()), after))


def sheet(kind: str, title: str, subtitle: str, body: Markup) -> bytes:
    """A page to read from top to bottom."""
    frame = Markup(
        '<header><p class="kind">octa_rt · {}</p><h1>{}</h1><p class="quiet">{}</p></header>\n<main>{}</main>\n'
        "<footer>Made by octa_rt {}, which is research software and not a medical device.</footer>"
    )
    return document(
        f"{title} · {kind}", frame.format(kind, title, subtitle, body, __version__), asset("sheet.css")
    )


def joined(parts: Iterable[Markup]) -> Markup:
    return Markup("\n").join(parts)


def each(template: str, items: Iterable[object]) -> Markup:
    return joined(Markup(template).format(item) for item in items)


def section(name: str, title: str, text: str, body: Markup) -> Markup:
    lead = Markup('<p class="quiet">{}</p>').format(text) if text else ""
    return Markup('<section id="{}"><h2>{}</h2>{}\n{}</section>').format(name, title, lead, body)


def table(content: Table) -> Markup:
    header = Markup("<tr>{}</tr>").format(each("<th>{}</th>", content.header)) if content.header else ""
    rows = each("<tr>{}</tr>", (each("<td>{}</td>", map(shown, row)) for row in content.rows))
    return Markup('<div class="card"><table><caption>{}</caption>{}{}</table></div>').format(
        content.title, header, rows
    )


def data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def scripts(data: Any, *own: Markup) -> Markup:
    """`data` as the constant DATA, plotly.js, the 3D view that is built on it, and a page's `own` scripts."""
    literal = Markup(json.dumps(data, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c"))
    constant = Markup("const DATA = {};").format(literal)
    return each("<script>{}</script>", (constant, _PLOTLY, asset("scene.js"), *own))


def _plotly() -> tuple[bytes, bytes]:
    """From the plotly package, with its licence. Importing that would take longer than making the report."""
    spec = util.find_spec("plotly")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("The report needs the package plotly. Install octa_rt again.")
    licence = metadata.distribution("plotly").read_text("licenses/LICENSE.txt") or "MIT licence"
    script = Path(spec.origin).parent / "package_data" / "plotly.min.js"
    return f"/* {licence} */\n".encode(), script.read_bytes()
