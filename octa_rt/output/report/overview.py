"""The pictures that the page, the figures and the notebook all show of a result."""

from octa_rt.output.report.content import Panel
from octa_rt.output.report.retina import eye_panels
from octa_rt.output.report.views import volume_panels
from octa_rt.results.result import Result


def title_of(result: Result) -> str:
    return result.provenance.input.get("name") or "Unnamed scan"


def panels_of(result: Result) -> list[Panel]:
    slab = result.provenance.slab or "inner"
    panels = list(eye_panels(result.eye, result.preview, slab)) if result.eye else []
    # A single image would be shown twice.
    return panels if panels and len(result.mask) == 1 else panels + volume_panels(result)
