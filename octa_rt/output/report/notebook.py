"""A result in a notebook: static HTML, small enough to be saved with it."""

from octa_rt.output.report.document import render
from octa_rt.output.report.page import overview
from octa_rt.results.result import Result


def notebook_html(result: Result) -> str:
    return render("notebook.html", **overview(result)).decode()
