"""A result in a notebook: static HTML, small enough to be saved with it."""

from markupsafe import Markup

from octa_rt.output.report.document import each, joined
from octa_rt.output.report.numbers import headlines
from octa_rt.output.report.overview import panels_of, title_of
from octa_rt.output.report.pictures import figures
from octa_rt.results.result import Result

_ROW = Markup('<div style="display:flex;gap:8px 24px;margin:10px 0;max-width:1100px;{}">{}</div>')
_HEADLINE = Markup('<div><div style="opacity:.7">{}</div><b style="font-size:1.3em">{}</b></div>')


def notebook_html(result: Result) -> str:
    parts = [
        Markup("<h3>{}</h3>").format(title_of(result)),
        _ROW.format("flex-wrap:wrap", joined(_HEADLINE.format(*pair) for pair in headlines(result).items())),
        each(
            '<p style="border-left:4px solid #d9820b;padding-left:10px">{}</p>',
            (c.message for c in result.caveats),
        ),
    ]
    for panel in panels_of(result):
        for name, pictures in list(panel.rows.items())[:1]:
            parts += [Markup("<b>{}</b> {}").format(panel.title, name), _ROW.format("", figures(pictures))]
    return str(Markup("<div>{}</div>").format(joined(parts)))
