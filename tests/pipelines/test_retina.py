import csv
import json
import threading

import numpy as np
import pytest
import tifffile
import trimesh
from PIL import Image

import octa_rt
from benchmarks.accuracy_metrics import dice
from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.core.errors import Cancelled
from octa_rt.core.job import Job
from octa_rt.inference.engine import Engine
from octa_rt.measure.retina.faz import find_faz
from octa_rt.output.report.numbers import charts
from octa_rt.output.report.overview import panels_of
from octa_rt.segment.retina.networks import Segmenter
from octa_rt.segment.retina.orientation import TURNS


@pytest.fixture(scope="module")
def enface(eye):
    return eye.octa[: eye.layers[2].max()].max(0)


def plexuses(result):
    deep = np.arange(len(result.mask))[:, None, None] >= result.layers[1]
    return result.mask & ~deep, result.mask & deep


def test_each_plexus_has_its_own_vessels_and_no_tails(eye_result, eye):
    superficial, deep = (mask.any(0) for mask in plexuses(eye_result))
    large = eye.arteries | eye.veins
    assert dice(superficial, eye.capillaries[0] | large) > 0.85
    assert dice(deep, eye.capillaries[1] & ~large) > 0.8
    assert deep[large].mean() < 0.02
    z = np.arange(len(eye_result.mask))[:, None, None]
    assert not (eye_result.mask & ((z < eye.layers[0]) | (z > eye.layers[2] + 3))).any()


def test_the_summary_follows_from_the_masks(eye_result, eye, eye_spacing):
    summary, volumes = eye_result.summary, np.diff(eye_result.layers, axis=0).sum((1, 2))
    assert summary["vessel_density_2d"] == pytest.approx(eye_result.enface_mask.mean())
    assert summary["vessel_density_3d"] == pytest.approx(eye_result.mask.sum() / volumes.sum())
    assert summary["vessel_density_3d"] == pytest.approx(summary["vessel_volume_fraction"])
    for name, mask, volume in zip(("superficial", "deep"), plexuses(eye_result), volumes, strict=True):
        assert summary[f"{name}_density_3d"] == pytest.approx(mask.sum() / volume)
    # The simulated capillaries are cut off at a circle, with no ring, so the zone has bays beyond it.
    vessels = eye.capillaries.any(0) | eye.arteries | eye.veins
    zone = find_faz(vessels, np.ones_like(vessels), eye_spacing[1:])
    assert np.pi * 0.28**2 < summary["faz_area_mm2"] == pytest.approx(zone.area_mm2, rel=0.05)
    assert summary["etdrs_centre_density_2d"] < summary["vessel_density_2d"]
    assert summary["etdrs_outer_nasal_density_2d"] is None
    assert summary["projection_removal"]["used_oct"]
    assert [(c["on_top"], round(c["difference_um"], -1)) for c in summary["crossings"]["list"]] == [
        ("artery", 30)
    ] * 4


def test_the_graph_lies_in_the_mask_and_knows_its_plexuses(eye_result, eye, eye_spacing):
    points, segments = eye_result.graph.points, eye_result.graph.segments
    voxels = np.rint(np.stack([points[f"{axis}_um"] for axis in "zyx"], 1) / eye_spacing).astype(int)
    assert eye_result.mask[*np.minimum(voxels, np.array(eye_result.mask.shape) - 1).T].mean() > 0.9
    assert not (eye_result.skeleton & ~eye_result.mask).any()
    depths = [np.median(segments["depth_um"][segments["plexus"] == name]) for name in ("superficial", "deep")]
    assert depths == pytest.approx([63, 148], abs=12)


def test_large_vessels_alone_still_give_the_faz(retina_pipeline, eye, eye_spacing, eye_result):
    large = retina_pipeline.run(eye.octa, eye_spacing, layers=eye.layers, vessels="large")
    assert dice(large.mask.any(0), eye.arteries | eye.veins) > 0.8
    assert large.summary["faz_area_mm2"] == pytest.approx(eye_result.summary["faz_area_mm2"], rel=0.05)
    assert not any("nasal" in key for key in large.summary)


def test_units_and_threads_do_not_change_the_mask(eye, eye_spacing, eye_result):
    other = octa_rt.analyze_retina(
        eye.octa / np.float32(64), eye_spacing, oct=eye.oct.astype(np.uint16) * 4, threads=1
    )
    assert dice(other.mask, eye_result.mask) > 0.999


def test_the_papers_factor_is_an_option(retina_pipeline, eye, eye_spacing, eye_result):
    doubled, dark = (
        retina_pipeline.run(eye.octa, eye_spacing, layers=eye.layers, brightness=factor)
        for factor in (2, 0.2)
    )
    assert doubled.summary["brightness"]["factor"] == 2
    assert dice(doubled.mask, eye_result.mask) > 0.75
    assert dark.mask.sum() < eye_result.mask.sum() / 2


@pytest.mark.parametrize("network", ["all", "large"])
def test_an_empty_slice_stays_empty(retina_pipeline, network):
    noise = np.abs(np.random.default_rng(0).standard_normal((4, 96, 100), np.float32))
    slices = noise * np.array([0, 0.01, 0.04, 0.08], np.float32)[:, None, None]
    segment = Segmenter(Engine(retina_pipeline.models, "cpu", "exact"), (96, 100), Job(1))
    assert segment.slices(network, slices).mean() < 1e-3


@pytest.mark.parametrize("image", [np.zeros((99, 70)), np.random.default_rng(0).normal(9, 2, (128, 128))])
def test_an_image_without_vessels_has_none(retina_pipeline, image):
    empty = retina_pipeline.run(image, (15, 15))
    assert empty.enface_mask.mean() < 0.005
    assert empty.summary["faz_area_mm2"] is None


def test_the_axial_length_scales_the_measures_and_not_the_mask(retina_pipeline, enface):
    plain, long = (retina_pipeline.run(enface, (12, 12), axial_length_mm=mm) for mm in (None, 26.163))
    np.testing.assert_array_equal(plain.enface_mask, long.enface_mask)
    assert long.summary["faz_area_mm2"] == pytest.approx(1.21 * plain.summary["faz_area_mm2"], rel=0.01)
    assert long.summary["spacing_um"][1:] == pytest.approx([13.2, 13.2])
    assert "vessel_density_3d" not in plain.summary


@pytest.mark.parametrize("turn", TURNS[1::2], ids=str)
def test_it_does_not_matter_how_an_image_lies(retina_pipeline, enface, turn):
    plain, turned = (retina_pipeline.run(image, (12, 12)) for image in (enface[3:], turn.of(enface[3:])))
    assert dice(turn.of(plain.enface_mask), turned.enface_mask) > 0.9999
    names = [
        "length_density_2d_per_mm",
        "branch_points_per_mm",
        "tortuosity_2d",
        "fractal_dimension_2d",
        "fd_300",
    ]
    assert [turned.summary[name] for name in names] == pytest.approx(
        [plain.summary[name] for name in names], rel=1e-3
    )


def test_it_does_not_matter_how_a_volumes_slices_lie(retina_pipeline, eye):
    slices, engine = eye.octa[40:120:16, 3:] / np.float32(255), Engine(retina_pipeline.models, "cpu", "exact")
    plain = Segmenter(engine, slices.shape[1:], Job(1)).slices("all", slices)
    assert plain.any()
    for turn in TURNS:
        turned = turn.of(slices)
        found = Segmenter(engine, turned.shape[1:], Job(1)).slices("all", turned)
        np.testing.assert_array_equal(turn.back(found), plain)


def test_fine_pixels_are_resampled_and_fast_agrees(retina_pipeline, enface):
    plain, fine = (
        retina_pipeline.run(enface, (12, 12)),
        retina_pipeline.run(enface.repeat(3, 0).repeat(3, 1), (4, 4)),
    )
    assert dice(fine.enface_mask[1::3, 1::3], plain.enface_mask) > 0.88
    assert (
        dice(octa_rt.analyze_retina(enface, (12, 12), precision="fast").enface_mask, plain.enface_mask) > 0.98
    )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"spacing_um": None}, "--spacing"),
        ({"spacing_um": (3, 60, 60)}, "too coarse"),
        ({"spacing_um": (3, 0.2, 0.2)}, "too small a field"),
        ({"vessels": "small"}, "vessels must be"),
        ({"eye": "left"}, "od .right. or os"),
        ({"axial_length_mm": 2.4}, "axial length"),
        ({"brightness": -1}, "brightness"),
        ({"roi": ((0, 5),) * 3}, "Nothing is left"),
        ({"oct": np.ones((9, 9, 9))}, "OCT volume is 9×9×9"),
        ({"arteries": np.ones((160, 168))}, "both label images"),
        ({"arteries": np.ones((9, 9)), "veins": np.ones((9, 9))}, "160×168 A-lines"),
        ({"arteries": np.ones((160, 168)), "veins": np.ones((160, 168))}, "the same pixels"),
        ({"memory_gib": 0.01}, "needs about"),
    ],
)
def test_bad_input_is_refused_with_its_cause(eye, eye_spacing, keywords, message):
    with pytest.raises(InputError, match=message):
        octa_rt.analyze_retina(eye.octa, **{"spacing_um": eye_spacing, **keywords})


def test_an_image_needs_its_pixel_size_and_takes_no_volumes(retina_pipeline, enface, eye):
    with pytest.raises(InputError, match="--spacing Y X"):
        retina_pipeline.run(enface)
    with pytest.raises(InputError, match="single en-face image"):
        retina_pipeline.run(enface, (12, 12), oct=eye.oct)


def test_a_cortex_model_set_is_refused(tiny_models):
    with pytest.raises(InputError, match="not one for the retina"):
        octa_rt.RetinaPipeline(tiny_models)


def test_a_run_can_be_cancelled(retina_pipeline, eye, eye_spacing):
    cancel = threading.Event()
    with pytest.raises(Cancelled):
        retina_pipeline.run(
            eye.octa,
            eye_spacing,
            cancel=cancel,
            progress=lambda stage, _: stage == "network" and cancel.set(),
        )


def test_the_command_reads_octa_500s_layout_and_writes_every_file(tmp_path, eye, eye_result, capsys):
    for name, volume in {"OCTA": eye.octa, "OCT": eye.oct}.items():
        (tmp_path / name).mkdir()
        for y in range(volume.shape[1]):
            Image.fromarray(volume[:, y]).save(tmp_path / name / f"{y + 1}.bmp")
    for name in ("arteries", "veins"):
        Image.fromarray(getattr(eye, name)).save(tmp_path / f"{name}.png")
    out = tmp_path / "out"
    files = {"--oct": "OCT", "--arteries": "arteries.png", "--veins": "veins.png", "-o": "out"}
    options = [word for flag, name in files.items() for word in (flag, str(tmp_path / name))]
    assert (
        main(["retina", "--spacing", "3.125", "12", "12", str(tmp_path / "OCTA"), "--axes", "yzx", *options])
        == 0
    )
    assert f"FAZ {eye_result.summary['faz_area_mm2']:.3f} mm²" in capsys.readouterr().out

    loaded = octa_rt.load_result(out)
    for name in ("mask", "enface_mask", "layers", "enhanced"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(eye_result, name))
    with (out / "crossings.csv").open(encoding="utf-8-sig") as file:
        assert [row["on_top"] for row in csv.DictReader(file)] == ["artery"] * 4
    assert (np.asarray(Image.open(out / "artery_vein_corrected.png"))[eye.arteries] == (255, 0, 0)).all()
    for name, mask in zip(("superficial", "deep"), plexuses(eye_result), strict=True):
        assert trimesh.load(out / f"{name}.ply").volume == pytest.approx(mask.sum() * 3.125 * 144, rel=0.25)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("OCT, B-scan", "Both plexuses", "ETDRS sector", "vein crossings"))


@pytest.mark.parametrize("name", ["grey.png", "colour.bmp", "sized.tif"])
def test_the_command_takes_one_image(tmp_path, retina_pipeline, enface, name):
    path, spacing = tmp_path / name, ["--spacing", "12", "12"]
    if name == "sized.tif":
        tifffile.imwrite(path, enface, imagej=True, resolution=(1 / 12, 1 / 12), metadata={"unit": "um"})
        spacing = []
    else:
        Image.fromarray(enface).convert("RGB" if "colour" in name else "L").save(path)
    assert main(["retina", str(path), *spacing, "-o", str(tmp_path / "out")]) == 0
    written = np.asarray(Image.open(tmp_path / "out" / "enface_mask.png"))
    np.testing.assert_array_equal(written, 255 * retina_pipeline.run(enface, (12, 12)).enface_mask)
    assert json.loads((tmp_path / "out" / "summary.json").read_bytes())["faz_area_mm2"] > 0.2


def test_a_single_images_report_shows_nothing_that_needs_depth(retina_pipeline, eye, eye_spacing, eye_result):
    flat = retina_pipeline.run((eye.octa * eye_result.mask).max(0), eye_spacing[1:])
    assert [chart.x_label for chart in charts(flat)] == ["Diameter (µm)", "Length (µm)", "Tortuosity"]
    assert [panel.title for panel in panels_of(flat)] == ["Inner retina"]
