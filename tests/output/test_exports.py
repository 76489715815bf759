"""Each export is read back by a library that did not write it."""

from dataclasses import replace

import matio
import numpy as np
import openpyxl
import pandas as pd
import pytest
import trimesh
from skimage.measure import marching_cubes
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkIOXML import vtkXMLPolyDataReader

from octa_rt import InputError, extract_graph
from octa_rt.graph.vessel_graph import positions
from octa_rt.output.exports import geometry, write_exports
from octa_rt.results.contents import read_contents
from octa_rt.simulate import VesselNetwork, draw_mask

SPACING, KINDS = (2.0, 1.0, 1.5), ["points", "xlsx", "mat", "vtp", "mesh"]


@pytest.fixture(scope="module")
def result():
    points = np.array([[20, 30, -9], [20, 30, 40], [10, 10, 80], [34, 50, 70]], float)
    mask = draw_mask(
        VesselNetwork(points, np.full(4, 4.0), np.array([[0, 1], [1, 2], [1, 3]])), (22, 60, 60), SPACING
    )
    result = extract_graph(mask, SPACING, roi=((1, None), (2, None), (0, None)))
    return replace(result, measures={**result.measures, "note": "=1+1", "link": "{=1+1}"})


@pytest.fixture(scope="module")
def folder(result, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "数据 ä"
    result.save(folder, exports=KINDS)
    return folder


def test_an_export_that_replaces_a_carried_one_is_recorded_as_it_is(result, tmp_path):
    replace(result, more_files={"points.csv": lambda path: path.write_text("old")}).save(
        tmp_path, exports=["points"]
    )
    assert (tmp_path / "points.csv").read_text().startswith("segment_id")
    assert read_contents(tmp_path).is_intact(tmp_path, "points.csv")


def test_points(result, folder):
    table = pd.read_csv(folder / "points.csv")
    assert table[["z_um", "y_um", "x_um"]].to_numpy() == pytest.approx(positions(result.graph.points))
    assert table["radius_um"].median() == pytest.approx(4, rel=0.05)
    assert table["fwhm_um"].isna().all()


def test_workbook(result, folder):
    sheets = pd.read_excel(folder / "results.xlsx", sheet_name=None)
    for name, table in (("Segments", result.graph.segments), ("Nodes", result.graph.nodes)):
        pd.testing.assert_frame_equal(sheets[name], pd.DataFrame(table), check_dtype=False)
    assert sheets["Depth"]["depth_um"].tolist() == result.summary["by_depth"]["depth_um"]
    cells = {row[0].value: row[1] for row in openpyxl.load_workbook(folder / "results.xlsx")["Summary"]}
    assert cells["total_length_um"].value == pytest.approx(result.summary["total_length_um"])
    assert cells["settings.order_from"].value == "surface"
    assert [(cells[name].value, cells[name].data_type) for name in ("note", "link")] == [
        ("=1+1", "s"),
        ("{=1+1}", "s"),
    ]


def test_mat(result, folder):
    found, graph = matio.load_from_mat(folder / "segments.mat"), result.graph
    segments, nodes = found["segments"][0, 0], found["nodes"][0, 0]
    assert np.array_equal(segments["length_um"], graph.segments["length_um"][:, None])
    for line, rows in zip(found["centrelines"][:, 0], segments["node_rows"].astype(int), strict=True):
        assert line[[0, -1], 2] == pytest.approx(nodes["x_um"][rows - 1, 0])
    assert found["spacing_um"].tolist() == [list(SPACING)]


def test_polylines(result, folder):
    reader = vtkXMLPolyDataReader()
    reader.SetFileName(str(folder / "centrelines.vtp"))
    reader.Update()
    data = reader.GetOutput()
    lines = (vtk_to_numpy(data.GetCell(i).GetPoints().GetData()) for i in range(data.GetNumberOfLines()))
    lengths = [np.linalg.norm(np.diff(line, axis=0), axis=1).sum() for line in lines]
    assert len(lengths) == 3
    assert vtk_to_numpy(data.GetCellData().GetArray("length_um")) == pytest.approx(lengths)
    assert np.array_equal(vtk_to_numpy(data.GetPoints().GetData())[:, 0], result.graph.points["x_um"])
    assert np.array_equal(vtk_to_numpy(data.GetPointData().GetScalars()), result.graph.points["radius_um"])


def test_the_mesh_is_closed_and_overlays_the_mask(result, folder):
    centre = np.argwhere(result.mask).mean(axis=0) * SPACING + result.summary["origin_um"]
    mesh = trimesh.load(folder / "surface.ply", process=False)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(result.mask.sum() * np.prod(SPACING), rel=0.05)
    assert mesh.center_mass == pytest.approx(centre[::-1], abs=0.3)


@pytest.mark.parametrize("shape", [(1, 5, 4), (14, 17, 19), (6, 1, 1)])
def test_the_mesh_has_the_triangles_of_marching_cubes(shape, tmp_path):
    def in_order(corners):
        return sorted(np.rint(2 * corners).reshape(-1, 9).tolist())

    mask = np.random.default_rng(0).random(shape) < 0.5
    mask[3:5] = False
    geometry.write_mesh(mask, (1, 1, 1), (1, 1, 1), tmp_path / "noise.ply")
    mesh = trimesh.load(tmp_path / "noise.ply", process=False)
    places, faces, _, _ = marching_cubes(np.pad(mask, 1), 0.499)
    assert mesh.is_volume and len(mesh.vertices) == len(places)
    assert in_order(mesh.triangles[..., ::-1]) == in_order(places[faces])


def test_a_mesh_with_a_colour(result, tmp_path):
    geometry.write_mesh(result.mask, SPACING, (0, 0, 0), tmp_path / "purple.ply", (120, 40, 200))
    mesh = trimesh.load(tmp_path / "purple.ply", process=False)
    assert mesh.is_volume
    assert (mesh.visual.vertex_colors[:, :3] == (120, 40, 200)).all()


def test_an_empty_result_has_every_export(tmp_path):
    empty = extract_graph(np.zeros((4, 4, 4), bool), SPACING)
    write_exports(empty, KINDS, tmp_path)
    assert len(list(tmp_path.iterdir())) == len(KINDS)
    assert pd.read_excel(tmp_path / "results.xlsx", sheet_name="Segments").empty
    with pytest.raises(InputError, match="xlsx"):
        write_exports(empty, ["excel"], tmp_path)
