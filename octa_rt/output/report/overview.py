"""What the page, the figures and the notebook all show of a result."""

from dataclasses import dataclass

from octa_rt.measure.checks import warnings_of
from octa_rt.output.report import numbers
from octa_rt.output.report.content import Extras, Panel
from octa_rt.output.report.views import volume_panels
from octa_rt.results.result import Result


@dataclass(frozen=True)
class Overview:
    name: str
    headlines: dict[str, str]
    warnings: list[str]
    panels: list[Panel]
    extras: Extras


def overview_of(result: Result) -> Overview:
    extras = result.extras() if result.extras else Extras()
    panels = list(extras.panels)
    if len(result.mask) > 1 or not panels:  # A single image would be shown twice.
        panels += volume_panels(result)
    return Overview(
        result.summary["input"].get("name") or "Vessel graph",
        dict(extras.headlines) or numbers.headlines(result.summary),
        [*extras.warnings, *warnings_of(result)],
        panels,
        extras,
    )
