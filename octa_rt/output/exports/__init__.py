"""Optional files of a result folder, for other programs."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from octa_rt.core.errors import InputError

if TYPE_CHECKING:
    from octa_rt.results.result import Result


class Export(NamedTuple):
    file_name: str
    writer: str
    """`module.function` within the package, imported only when it is used. It takes the result and the path."""
    description: str


EXPORTS = {
    "points": Export("points.csv", "exports.tables.write_points", "the centrelines' points with their radii"),
    "xlsx": Export("results.xlsx", "exports.tables.write_workbook", "a workbook of the measures"),
    "mat": Export("segments.mat", "exports.tables.write_mat", "the segments for MATLAB"),
    "vtp": Export("centrelines.vtp", "exports.geometry.write_polylines", "polylines for ParaView"),
    "mesh": Export("surface.ply", "exports.geometry.write_surface", "a mesh of the mask's surface"),
    "zarr": Export("volumes.ome.zarr", "exports.ome_zarr.write_zarr", "the volumes as OME-Zarr"),
    "figures": Export("", "report.figures.write_figures", "the report's figures as PNG and SVG"),
}


def write_exports(result: "Result", kinds: Iterable[str], folder: Path) -> None:
    """Write the `EXPORTS` named by `kinds` into `folder`."""
    from octa_rt.core.free_memory import return_freed_memory

    kinds = list(dict.fromkeys(kinds))
    if unknown := [kind for kind in kinds if kind not in EXPORTS]:
        raise InputError(f"There is no export {unknown[0]!r}. Choose from {', '.join(EXPORTS)}.")
    for kind in kinds:
        return_freed_memory()
        module, _, function = EXPORTS[kind].writer.rpartition(".")
        getattr(import_module(f"octa_rt.output.{module}"), function)(result, folder / EXPORTS[kind].file_name)
