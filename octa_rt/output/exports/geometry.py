"""Polylines and surfaces for 3D viewers. Their coordinates are (x, y, z) in µm, as those viewers expect."""

import base64
import shutil
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from xml.etree import ElementTree

import numpy as np

from octa_rt.core.arrays import Array
from octa_rt.graph.vessel_graph import positions
from octa_rt.results.result import Result

_MOST_TRIANGLES = 5
"""Of a surface within one cube."""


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
    """Marching cubes, a slice at a time: the new (z, y, x) vertices, and triangles that index all so far.

    In a mask a cube's triangles follow from its eight corners alone, and a vertex lies midway between each two
    neighbours that differ. It is known by the first of them and the axis that leads to the other.
    """
    corners, is_used = _triangles_by_case()
    height, width = np.add(mask.shape[1:], 2).tolist()
    numbers, count = np.zeros((2, 3, height * width), np.int32), 0  # By slice, axis and pixel.
    z, y, x = np.moveaxis(corners // 2, -1, 0)
    offsets = np.ravel_multi_index((z, (corners % 2).argmax(-1), y * width + x), numbers.shape)
    below = blank = np.zeros(height * width, np.uint8)
    for depth in range(len(mask) + 1):
        above, below = below, np.pad(mask[depth], 1).view(np.uint8).ravel() if depth < len(mask) else blank
        cases = above + 16 * below
        if not cases.any():
            continue
        numbers[0, 1:], places = numbers[1, 1:], []
        for axis, differs in enumerate(
            (above != below, below[:-width] != below[width:], below[:-1] != below[1:])
        ):
            pixels = np.flatnonzero(differs)
            numbers[min(axis, 1), axis, pixels] = np.arange(count, count := count + len(pixels))
            first = np.column_stack([np.full(len(pixels), depth + (axis > 0)), *np.divmod(pixels, width)])
            places.append(first + (np.eye(3)[axis] / 2 - 1))
        cases = cases[:-1] + 2 * cases[1:]
        cases = cases[:-width] + 4 * cases[width:]
        cubes = np.flatnonzero((cases != 0) & (cases != 255))
        owners, triangles = np.nonzero(is_used[cases[cubes]])
        cubes = cubes[owners]
        yield np.concatenate(places), numbers.take(cubes[:, None] + offsets[cases[cubes], triangles])


@cache
def _triangles_by_case() -> tuple[Array, Array]:
    """(case, triangle, corner, 3) places in half voxels, and (case, triangle) whether it is one.

    The bit 4z + 2y + x of a case says whether that corner of the cube is in the mask.
    """
    from skimage.measure import marching_cubes

    corners, is_used = np.zeros((256, _MOST_TRIANGLES, 3, 3), int), np.zeros((256, _MOST_TRIANGLES), bool)
    for case in range(1, 255):
        # Just under a half, so that voxels which share only an edge are joined in every cube alike.
        places, faces, _, _ = marching_cubes((case >> np.arange(8) & 1).reshape(2, 2, 2), 0.499)
        corners[case, : len(faces)], is_used[case, : len(faces)] = np.rint(2 * places[faces]), True
    return corners, is_used
