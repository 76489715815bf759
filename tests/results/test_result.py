import csv
import json
import threading
from dataclasses import replace
from pathlib import Path

import networkx
import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from octa_rt import Cancelled, InputError, load_result, read_volume
from octa_rt.core.job import Job
from octa_rt.core.kind import Kind
from octa_rt.core.settings import Settings
from octa_rt.graph.vessel_graph import VesselGraph
from octa_rt.io.scan import load_scan
from octa_rt.results.assembly import origin_fields
from octa_rt.results.result import Result

SPACING_UM = (2.7, 1.25, 1.5)
MASK = np.random.default_rng(0).random((3, 6, 7)) > 0.6
GRAPH = VesselGraph(
    {"node_id": np.arange(2), "z_um": np.array([0.1, 1 / 3]), "on_face": np.array([True, False])},
    {
        "segment_id": np.arange(3),
        "node_a": np.array([0, 0, 1], np.int32),
        "node_b": np.array([1, 1, 1], np.int32),
        "length_um": np.array([1e-7, 2, 1 / 3], np.float32),
        "branch_order": np.array([1, np.nan, 2]),
        "label": np.array(["=1+1", "<µ & co>", 'a, "b"']),
    },
    {"segment_id": np.array([0, 0]), "radius_um": np.array([1.5, np.nan], np.float32)},
)


def result_of(source, part=np.s_[:, :, :], graph=GRAPH, **keywords):
    job, settings = Job(2), Settings()
    volume = load_scan(source, spacing_um=SPACING_UM, settings=settings, job=job, kind="mask", **keywords)
    box = tuple(slice(*side.indices(n)[:2]) for side, n in zip(part, volume.data.shape, strict=True))
    mask = volume.data[box]
    measures = {"total_length_um": np.float32(2.5), "assortativity": np.nan, "profile": np.array([1, np.inf])}
    return Result(
        kind=Kind.MASK,
        mask=mask,
        skeleton=mask & False,
        region=~np.roll(mask, 1),
        graph=graph,
        measures=measures | {"n_segments": len(graph.segments["segment_id"])},
        enhanced=mask * np.float32(0.3),
        preview=mask * np.uint8(9),
        tissue=np.stack([np.zeros(mask.shape[1:], int), np.full(mask.shape[1:], len(mask))]),
        more_files={"report.html": Path.touch},  # The report has tests of its own, on real graphs.
        **origin_fields(volume, box, settings, job),
    )


@pytest.mark.parametrize("part", [np.s_[:, :, :], np.s_[1:2, :, :], np.s_[1:2, 2:3, 3:4], np.s_[:, :, 1:4]])
def test_a_result_loads_back_exactly(tmp_path, part):
    result = result_of(MASK, part)
    result.save(str(tmp_path / "数据 ä" / "out"))
    loaded = load_result(tmp_path / "数据 ä" / "out")
    assert loaded.summary == result.summary
    for name in ("mask", "skeleton", "region", "enhanced", "preview", "tissue"):
        assert_array_equal(getattr(loaded, name), getattr(result, name), strict=True)
    for name in ("nodes", "segments", "points"):
        ours, theirs = getattr(loaded.graph, name), getattr(GRAPH, name)
        assert list(ours) == list(theirs)
        for column in ours:
            assert_array_equal(ours[column], theirs[column], strict=True)


def test_other_programs_read_the_files(tmp_path):
    result_of(MASK).save(tmp_path)
    for name in ("mask.tif", "skeleton.tif", "enhanced.tif"):
        assert read_volume(tmp_path / name).spacing_um == SPACING_UM
        with tifffile.TiffFile(tmp_path / name) as file:
            assert (file.series[0].axes, file.series[0].shape) == ("ZYX", MASK.shape)
    assert_array_equal(tifffile.imread(tmp_path / "mask.tif"), MASK * 255)
    summary = json.loads((tmp_path / "summary.json").read_text(), parse_constant=pytest.fail)
    assert (summary["assortativity"], summary["profile"], summary["n_segments"]) == (None, [1, None], 3)
    with (tmp_path / "segments.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["branch_order"] for row in rows] == ["1", "", "2"]
    assert [row["label"] for row in rows] == ["'=1+1", "<µ & co>", 'a, "b"']
    assert [float(row["length_um"]) for row in rows] == GRAPH.segments["length_um"].tolist()
    graph = networkx.read_graphml(tmp_path / "graph.graphml", node_type=int)
    assert list(graph.edges) == [(0, 1, 0), (0, 1, 1), (1, 1, 2)]
    assert graph.nodes[1] == {"node_id": 1, "z_um": 1 / 3, "on_face": False}
    assert graph.edges[0, 1, 1] == {
        "segment_id": 1,
        "node_a": 0,
        "node_b": 1,
        "length_um": 2,
        "label": "<µ & co>",
    }


def test_an_empty_result(tmp_path):
    tables = [
        {name: column[:0] for name, column in table.items()}
        for table in (GRAPH.nodes, GRAPH.segments, GRAPH.points)
    ]
    replace(result_of(MASK & False, graph=VesselGraph(*tables)), enhanced=None).save(tmp_path)
    loaded = load_result(tmp_path)
    assert (loaded.summary["n_segments"], loaded.enhanced) == (0, None)
    assert len(networkx.read_graphml(tmp_path / "graph.graphml")) == 0


def test_a_region_records_its_place():
    assert result_of(MASK).summary["roi"] is None
    summary = result_of(MASK, np.s_[1:, 2:5, :]).summary
    assert (summary["roi"], summary["origin_um"]) == ([[1, 3], [2, 5], [0, 7]], [2.7, 2.5, 0])


@pytest.mark.parametrize("axes", [None, "yzx"])
def test_nifti_and_nrrd_masks_overlay_their_input(tmp_path, axes):
    affine = np.array([[0, -1.25, 0, 9], [1.5, 0, 0, -4], [0, 0, -2.7, 30], [0, 0, 0, 1]])
    stored = MASK.transpose(1, 0, 2) if axes else MASK.T
    image = nibabel.Nifti1Image(stored.astype(">i2"), affine)
    image.header.set_slope_inter(2, 0)
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii")
    geometry = {
        "space": "left-posterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
    }
    nrrd.write(str(tmp_path / "a.nhdr"), stored.astype(np.float32), geometry | {"space units": ["um"] * 3})
    part, expected = np.s_[1:, :4, :], MASK.copy()
    expected[:1] = expected[:, 4:] = False
    expected = expected.transpose(1, 0, 2) if axes else expected.T

    result_of(tmp_path / "a.nii", part, axes=axes).save(tmp_path / "first")
    load_result(tmp_path / "first").save(tmp_path / "nifti")
    overlay = nibabel.load(tmp_path / "nifti/mask.nii.gz")
    assert_array_equal(overlay.get_fdata(), expected)
    assert_array_equal(overlay.affine, nibabel.load(tmp_path / "a.nii").affine)
    assert overlay.header.get_xyzt_units()[0] == "micron"

    result_of(tmp_path / "a.nhdr", part, axes=axes).save(tmp_path / "nrrd")
    data, header = nrrd.read(str(tmp_path / "nrrd/mask.nrrd"))
    assert_array_equal(data, expected)
    for key, value in geometry.items():
        assert_array_equal(header[key], value)


def test_a_result_does_not_replace_the_mask_that_it_was_made_from(tmp_path):
    result_of(MASK).save(tmp_path)
    with pytest.raises(InputError, match="would change the input"):
        result_of(tmp_path / "mask.tif").save(tmp_path, overwrite=True)


def test_a_cancelled_save_leaves_nothing(tmp_path):
    cancel = threading.Event()
    result = replace(result_of(MASK), more_files={"report.html": lambda path: cancel.set()})
    with pytest.raises(Cancelled):
        result.save(tmp_path / "out", cancel=cancel)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["summary.json", "mask.tif", "enhanced.tif", "graph.npz"])
def test_a_damaged_result_gets_a_message(tmp_path, name):
    result_of(MASK).save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        load_result(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(InputError, match=name):
        load_result(tmp_path)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    result_of(MASK).save(tmp_path)
    (tmp_path / "summary.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        load_result(tmp_path)


def test_the_stored_result_of_format_1_opens(tmp_path):
    """Every later version must pass this with the folder as it is. It lacks only the report, which is large."""
    result = load_result(Path(__file__).parents[1] / "data/format_1")
    summary, lengths = result.summary, result.graph.segments["length_um"]
    assert (summary["format_version"], summary["spacing_um"]) == (1, [3, 1.5, 1.5])
    assert result.mask.shape == result.skeleton.shape == result.enhanced.shape == (16, 32, 32)
    assert result.graph.to_networkx().number_of_edges() == len(lengths) == summary["n_segments"] > 1
    assert lengths.sum() == pytest.approx(summary["total_length_um"])
    result.save(tmp_path)
    assert (tmp_path / "report.html").exists()
    assert_array_equal(load_result(tmp_path).mask, result.mask)
