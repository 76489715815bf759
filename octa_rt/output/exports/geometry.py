"""Polylines and surfaces for 3D viewers. Their coordinates are (x, y, z) in µm, as those viewers expect."""

import base64
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from xml.etree import ElementTree

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import positions
from octa_rt.results.result import Result

_SLAB_VOXELS = 2**17
"""Marching cubes takes up to 400 bytes for each voxel of a rough mask, so it gets only so many at a time."""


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
    write_mesh(result.mask, result.provenance.spacing_um, result.provenance.origin_um, path)


def write_mesh(
    mask: Array,
    spacing_um: Sequence[float],
    origin_um: Sequence[float],
    path: Path,
    colour: tuple[int, int, int] | None = None,
) -> None:
    """The closed surface of a (z, y, x) bool mask as binary PLY, with the normals pointing out.

    It is written piece by piece. meshio and trimesh need the whole mesh, which can exceed all of a scan's memory.
    """
    channels = ("red", "green", "blue") if colour else ()

    def header(vertex_count: int, face_count: int) -> bytes:
        lines = [
            "ply\nformat binary_little_endian 1.0",
            # The comment keeps the header's length the same, so that the counts can be filled in at the end.
            "comment x, y, z in micrometres".ljust(60 - len(f"{vertex_count}{face_count}")),
            f"element vertex {vertex_count}",
            *(f"property float {axis}" for axis in "xyz"),
            *(f"property uchar {channel}" for channel in channels),
            f"element face {face_count}",
            "property list uchar int vertex_indices\nend_header\n",
        ]
        return "\n".join(lines).encode()

    counts = np.zeros(2, int)
    with path.open("wb") as file, TemporaryFile(dir=path.parent) as faces_file:
        file.write(header(0, 0))
        for places, triangles in _surface(mask):
            vertices = np.empty(len(places), [("place", "<f4", 3), ("colour", "u1", (len(channels),))])
            vertices["place"], vertices["colour"] = (
                (places * np.array(spacing_um) + origin_um)[:, ::-1],
                colour or (),
            )
            faces = np.empty(len(triangles), [("count", "u1"), ("vertices", "<i4", 3)])
            faces["count"], faces["vertices"] = 3, triangles
            file.write(vertices.tobytes())
            faces_file.write(faces.tobytes())
            counts += len(vertices), len(faces)
        faces_file.seek(0)
        shutil.copyfileobj(faces_file, file)
        file.seek(0)
        file.write(header(*counts))


def _surface(mask: Array) -> Iterator[tuple[Array, Array]]:
    """Marching cubes, a few B-scans at a time: the new (z, y, x) vertices, and triangles that index all so far."""
    from skimage.measure import marching_cubes

    depth, rows, width = mask.shape
    step, half_voxels = max(_SLAB_VOXELS // ((depth + 2) * (width + 2)), 1), 2 * (np.array(mask.shape) + 2)
    last_keys, last_numbers, count = np.empty(0, int), np.empty(0, int), 0
    for y in range(-1, rows, step):
        margins = [(1, 1), (int(y < 0), int(y + step >= rows)), (1, 1)]
        if not (slab := np.pad(mask[:, max(y, 0) : y + step + 1], margins)).any():
            continue
        # Just under a half, so that voxels which share only an edge are joined in every cube alike.
        found, faces, _, _ = marching_cubes(slab, 0.499)
        halves = np.rint(2 * found).astype(int) + np.array([0, 2 * (y + 1), 0])
        keys, first, place = np.unique(
            np.ravel_multi_index(halves.T, half_voxels), return_index=True, return_inverse=True
        )
        _, shared, before = np.intersect1d(keys, last_keys, assume_unique=True, return_indices=True)
        new = np.ones(len(keys), bool)
        new[shared] = False
        numbers = count + np.cumsum(new) - 1
        numbers[shared] = last_numbers[before]
        last_keys, last_numbers, count = keys, numbers, count + int(new.sum())
        yield halves[first[new]] / 2 - 1, numbers[place[faces]]
