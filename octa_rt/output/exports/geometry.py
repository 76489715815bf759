"""Polylines and surfaces for 3D viewers. Their coordinates are (x, y, z) in µm, as those viewers expect."""

import base64
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import positions
from octa_rt.results.result import Result

_SLAB_VOXELS = 2**23


def write_polylines(result: Result, path: Path) -> None:
    """VTK XML PolyData: a polyline for each segment with its columns, and `radius_um` at each point."""
    graph = result.graph
    count, starts = len(graph.points["segment_id"]), graph.starts
    root = ElementTree.Element(
        "VTKFile", type="PolyData", version="1.0", byte_order="LittleEndian", header_type="UInt64"
    )
    piece = ElementTree.SubElement(
        ElementTree.SubElement(root, "PolyData"),
        "Piece",
        NumberOfPoints=str(count),
        NumberOfLines=str(len(starts) - 1),
    )
    groups = {
        "PointData": {"radius_um": graph.points["radius_um"]},
        "CellData": {name: column for name, column in graph.segments.items() if column.dtype.kind in "biuf"},
        "Points": {"points": positions(graph.points)[:, ::-1]},
        "Lines": {"connectivity": np.arange(count), "offsets": starts[1:]},
    }
    for tag, arrays in groups.items():
        group = ElementTree.SubElement(piece, tag, {"Scalars": "radius_um"} if tag == "PointData" else {})
        for name, values in arrays.items():
            kind, dtype = ("Float64", "<f8") if values.dtype.kind == "f" else ("Int64", "<i8")
            width = str(values.shape[1] if values.ndim > 1 else 1)
            array = ElementTree.SubElement(
                group, "DataArray", type=kind, Name=name, NumberOfComponents=width, format="binary"
            )
            data = values.astype(dtype).tobytes()
            array.text = base64.b64encode(len(data).to_bytes(8, "little") + data).decode()
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def write_surface(result: Result, path: Path) -> None:
    write_mesh(result.mask, result.summary["spacing_um"], result.summary["origin_um"], path)


def write_mesh(
    mask: Array,
    spacing_um: Sequence[float],
    origin_um: Sequence[float],
    path: Path,
    colour: tuple[int, int, int] | None = None,
) -> None:
    """The closed surface of a (z, y, x) bool mask as binary PLY, with the normals pointing out."""
    places, triangles = _surface(mask)
    channels = ("red", "green", "blue") if colour else ()
    vertices = np.empty(len(places), [("place", "<f4", 3), ("colour", "u1", (len(channels),))])
    vertices["place"], vertices["colour"] = (places * np.array(spacing_um) + origin_um)[:, ::-1], colour or ()
    faces = np.empty(len(triangles), [("count", "u1"), ("vertices", "<i4", 3)])
    faces["count"], faces["vertices"] = 3, triangles
    header = [
        "ply\nformat binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in channels),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices\nend_header\n",
    ]
    with path.open("wb") as file:
        file.writelines(["\n".join(header).encode(), vertices.tobytes(), faces.tobytes()])


def _surface(mask: Array) -> tuple[Array, Array]:
    """Marching cubes slab by slab, since it works on a float copy. The slabs' shared vertices are welded."""
    from skimage.measure import marching_cubes

    padded = np.pad(mask, 1)
    step = max(_SLAB_VOXELS // padded[0].size, 1)
    half_voxels = tuple(2 * size for size in padded.shape)
    keys, triangles, count = [np.empty(0, np.int64)], [np.empty((0, 3), np.int64)], 0
    for z in range(0, len(padded) - 1, step):
        if (slab := padded[z : z + step + 1]).any():
            # Just under a half, so that voxels which share only an edge are joined in every cube alike.
            found, faces, _, _ = marching_cubes(slab, 0.499)
            keys.append(
                np.ravel_multi_index(np.rint(2 * found + (2 * z, 0, 0)).astype(np.int64).T, half_voxels)
            )
            triangles.append(faces + count)
            count += len(found)
    welded, number = np.unique(np.concatenate(keys), return_inverse=True)
    return np.stack(np.unravel_index(welded, half_voxels), axis=1) / 2 - 1, number[np.concatenate(triangles)]
