"""Web pages from Jinja2 templates, which escape whatever is put into them, so that text stays text."""

import base64
import re
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from octa_rt.core.words import shown
from octa_rt.version import __version__

_ASSETS = Path(__file__).with_name("assets")
_IMPORT = re.compile(r'from "([\w/]+\.js)";')

PLOTLY_SCRIPT = "plotly/package_data/plotly.min.js"

# Stands in for plotly.js until a page is bytes, since each copy of its 5 MB as text costs milliseconds.
# Escaped text cannot contain it.
_PLOTLY = Markup("<plotly.js>")


def render(name: str, folder: Path = _ASSETS, **values: Any) -> bytes:
    """The template `name` in `folder`. It may use the shared templates, style sheets and scripts too."""
    page = _templates(folder).get_template(name).render(values)
    # A file's name need not be valid Unicode.
    before, wanted, after = page.encode(errors="replace").partition(_PLOTLY.encode())
    return b"".join((before, *(_plotly() if wanted else ()), after))


def data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _templates(folder: Path) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([folder, _ASSETS])
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}

    def asset(name: str) -> Markup:
        return Markup(loader.get_source(templates, name)[0])

    @cache
    def modules(name: str) -> dict[str, str]:
        """The script `name` and all that it imports, as an import map, so that the page needs no other file."""
        source = f"{asset(name)}//# sourceURL={name}"
        imported = (item for other in _IMPORT.findall(source) for item in modules(other).items())
        return {name: data_address(source.encode(), "text/javascript;charset=utf-8"), **dict(imported)}

    templates.globals.update(asset=asset, modules=modules, plotly=_PLOTLY, shown=shown, version=__version__)
    return templates


def _plotly() -> tuple[bytes, bytes]:
    """The licence of plotly.js and the script itself, straight from the package's folder.

    The public `plotly.offline.get_plotlyjs` reads the same file, but its imports add 50 ms to every command.
    """
    package = metadata.distribution("plotly")
    licence = package.read_text("licenses/LICENSE.txt") or "MIT licence"
    return f"/* {licence} */\n".encode(), Path(str(package.locate_file(PLOTLY_SCRIPT))).read_bytes()
