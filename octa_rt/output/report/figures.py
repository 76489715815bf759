"""The report's figures as PNG and SVG files, for slides and papers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patheffects import withStroke
from mpl_toolkits.mplot3d.art3d import Line3DCollection  # type: ignore[import-untyped]

from octa_rt.graph.vessel_graph import positions
from octa_rt.output.report import numbers
from octa_rt.output.report.colouring import colour_range
from octa_rt.output.report.content import Chart, Picture, slug
from octa_rt.output.report.drawing import figure
from octa_rt.output.report.overview import panels_of
from octa_rt.output.report.packing import box_um
from octa_rt.output.report.views import ACCENT, ramp, scale_bar
from octa_rt.results.result import Result

_MOST_VECTOR_SEGMENTS = 5000
_OUTLINE = [withStroke(linewidth=2, foreground="k")]


def write_figures(result: Result, folder: Path) -> None:
    """Into `folder`/figures: each row of pictures, the graph, the histograms and the depth profiles."""
    folder = folder / "figures"
    for panel in panels_of(result):
        for name, pictures in panel.rows.items():
            _pictures(pictures, folder / slug(f"{panel.title} {name}"))
    charts = numbers.charts(result)
    for name, is_profile in (("histograms", False), ("depth_profiles", True)):
        if chosen := [chart for chart in charts if chart.is_profile == is_profile]:
            _charts(chosen, folder / name)
    if len(result.graph.segments["segment_id"]):
        _graph(result, folder / "graph")


def _pictures(pictures: Sequence[Picture], path: Path) -> None:
    sizes = [np.multiply(picture.pixels.shape[:2], picture.pixel_um) for picture in pictures]
    height = 3.4 * np.clip(max(height / width for height, width in sizes), 0.15, 2)
    with figure(path, 3.5 * len(pictures), height + 0.4) as canvas:
        for index, (picture, (height_um, width_um)) in enumerate(zip(pictures, sizes, strict=True), 1):
            axes = canvas.add_subplot(1, len(pictures), index, title=picture.title, xticks=[], yticks=[])
            axes.imshow(
                picture.pixels,
                "gray",
                vmin=0,
                vmax=255,
                extent=(0, width_um, height_um, 0),
                interpolation="none",
            )
            axes.set_axis_off()
            _scale_bar(axes, picture, height_um, width_um)
            for letter, (down, across) in picture.letters.items():
                style = {"color": "w", "ha": "center", "va": "center", "path_effects": _OUTLINE}
                axes.text(across * width_um, down * height_um, letter, style)


def _scale_bar(axes: Axes, picture: Picture, height_um: float, width_um: float) -> None:
    length, text = scale_bar(picture)
    x, y = 0.04 * width_um, max(height_um - 0.04 * width_um, 0.8 * height_um)
    axes.plot([x, x + length], [y, y], "w", lw=2.5, solid_capstyle="butt", scalex=False, scaley=False)
    axes.annotate(text, (x, y), (0, 4), textcoords="offset points", color="w", path_effects=_OUTLINE)


def _charts(charts: Sequence[Chart], path: Path) -> None:
    columns, rows = min(len(charts), 3), -(-len(charts) // 3)
    with figure(path, 3.5 * columns, 2.7 * rows) as canvas:
        for index, chart in enumerate(charts, 1):
            axes = canvas.add_subplot(
                rows, columns, index, title=chart.title, xlabel=chart.x_label, ylabel=chart.y_label
            )
            x, y = np.array([chart.x, chart.y], float)
            if chart.is_profile:
                axes.plot(x, y, ".-", color=ACCENT)
                axes.set_xlim(left=0)
                axes.invert_yaxis()
            else:
                axes.bar(x, y, 0.92 * (x[1] - x[0] if len(x) > 1 else 1), color=ACCENT)


def _graph(result: Result, path: Path) -> None:
    graph, box = result.graph, box_um(result.provenance)
    diameters, points = graph.segments["diameter_um"], positions(graph.points)[:, ::-1]
    # Matplotlib draws lines in their order, so the far ones go first.
    order = np.argsort(points[graph.starts[:-1]] @ (0.45, 0.8, -0.4))
    lines = Line3DCollection(
        [points[graph.starts[row] : graph.starts[row + 1]] for row in order],
        array=diameters[order],
        cmap=ListedColormap(ramp(256) / 255).with_extremes(bad="grey"),
        clim=colour_range(diameters),
        linewidths=np.nan_to_num(diameters[order], nan=2) * 180 / max(high - low for low, high in box),
        capstyle="round",
        rasterized=len(order) > _MOST_VECTOR_SEGMENTS,
    )
    with figure(path, 7.5, 6.2) as canvas:
        axes = canvas.add_subplot(projection="3d", xlabel="x (µm)", ylabel="y (µm)", zlabel="z (µm)")
        axes.add_collection(lines, autolim=False)
        axes.set(
            xlim=box[2],
            ylim=box[1][::-1],
            zlim=box[0][::-1],
            box_aspect=[high - low for low, high in box[::-1]],
        )
        canvas.colorbar(lines, label="Diameter (µm)", shrink=0.5, pad=0.08)
