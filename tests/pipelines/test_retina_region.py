"""What an eye's result leaves out, and what must not change its numbers."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import octa_rt
from benchmarks import retina_faults as faults
from benchmarks.accuracy_metrics import dice
from octa_rt import InputError
from octa_rt.cli.main import main
from octa_rt.core.job import Job
from octa_rt.inference.engine import Engine
from octa_rt.io.read import read_image
from octa_rt.measure.catalogue import measures_of
from octa_rt.segment.retina.brightness import normalised, stretched
from octa_rt.segment.retina.networks import Segmenter
from octa_rt.simulate.retina import simulate_eye

PIXEL = (3000 / 304,) * 2
DENSITY, LENGTH, FAZ = "vessel_density_2d", "length_density_2d_per_mm", "faz_area_mm2"


@pytest.fixture(scope="module")
def wide_eye():
    return simulate_eye((56, 240, 240), (12.5, *PIXEL))


@pytest.fixture(scope="module")
def image(wide_eye):
    inner = np.arange(56)[:, None, None] < wide_eye.layers[2]
    return faults.with_noise((wide_eye.octa * inner).max(0) + 10.0, 4)


@pytest.fixture(scope="module")
def clean(retina_pipeline, image):
    return retina_pipeline.run(image, PIXEL)


def codes(result):
    return [warning["code"] for warning in result.warnings]


def agree(result, clean, *names, rel=0.05):
    assert {name: result.summary[name] for name in names} == pytest.approx(
        {name: clean.summary[name] for name in names}, rel=rel
    )


def test_a_clean_eye_is_measured_whole_and_has_no_warning(clean, eye_result):
    assert codes(clean) == codes(eye_result) == []
    assert clean.region.all()
    assert clean.quality["measured_share"] == 1


def test_an_exports_margin_caption_and_crosshair_are_left_out(retina_pipeline, image, clean):
    found = retina_pipeline.run(faults.as_export(image), PIXEL)
    inside = found.region[0, faults.MARGIN : -faults.MARGIN, faults.MARGIN : -faults.MARGIN]
    assert inside.sum() == found.region.sum() == 239**2
    assert not inside[120].any()
    assert codes(found) == []
    agree(found, clean, DENSITY, LENGTH, FAZ, rel=0.03)


@pytest.mark.parametrize("ground", [0, 128, 255])
def test_a_margin_and_a_logo_of_any_grey_are_left_out(retina_pipeline, image, clean, ground):
    picture = np.pad(image, ((0, 30), (40, 0)), constant_values=ground)
    picture[20:60, 60:130] = ground
    picture[32:48, 70:120:6] = 0 if ground else 255
    found = retina_pipeline.run(picture, PIXEL)
    assert found.region.sum() == pytest.approx(240**2 - 40 * 70, abs=150)
    agree(found, clean, DENSITY, FAZ)


def test_an_angiogram_in_colours_needs_its_channel(retina_pipeline, image, clean):
    red = np.dstack([image, image // 4, image // 4])
    with pytest.raises(InputError, match="--channel"):
        retina_pipeline.run(red, PIXEL)
    np.testing.assert_array_equal(retina_pipeline.run(red, PIXEL, channel=0).mask, clean.mask)


@pytest.mark.parametrize("fault", [faults.with_motion_lines, faults.with_blink])
@pytest.mark.parametrize("turned", [False, True])
def test_blinks_and_motion_lines_are_left_out(retina_pipeline, image, clean, fault, turned):
    spoilt = fault(image)
    found = retina_pipeline.run(spoilt.T if turned else spoilt, PIXEL)
    kept, sound = found.region[0].any(axis=int(not turned)), (spoilt == image).all(axis=1)
    assert not kept[~sound].any()
    assert np.count_nonzero(~kept[sound]) <= 1  # A bright row next to a line may go with it.
    assert codes(found) == ["motion"]
    assert not (found.mask & ~found.region).any()
    agree(found, clean, DENSITY, FAZ)


def test_a_floater_is_left_out_and_lost_perfusion_stays_in(retina_pipeline, wide_eye, image, clean):
    spot = faults.spot(image.shape) > 0.5
    shaded = retina_pipeline.run(faults.with_floater(image, 0.15), PIXEL)
    assert shaded.region[0, spot].mean() < 0.1 < 0.95 < shaded.region[0, ~spot].mean()
    assert codes(shaded) == ["shadow"]
    agree(shaded, clean, DENSITY, FAZ)
    closed = spot & ~wide_eye.arteries & ~wide_eye.veins
    noise = np.random.default_rng(0).choice(image[clean.eye.faz.mask], image.shape)
    ischaemic = retina_pipeline.run(np.where(closed, noise, image), PIXEL)
    assert ischaemic.region.all()
    assert ischaemic.summary[DENSITY] == pytest.approx((clean.enface_mask & ~closed).mean(), abs=0.01)


def test_heavy_clipping_withholds_the_measures_in_every_file(retina_pipeline, image, tmp_path):
    Image.fromarray(faults.with_curve(image, gain=4)).save(tmp_path / "white.png")
    assert (
        main(["retina", str(tmp_path / "white.png"), "--field-mm", "2.37", "-o", str(tmp_path / "out")]) == 0
    )
    found = octa_rt.load_result(tmp_path / "out")
    assert found.summary[DENSITY] is None
    assert found.summary["withheld"][DENSITY] == "saturation"
    assert "0." not in (tmp_path / "out" / "etdrs.csv").read_text("utf-8")
    assert np.isnan(found.eye.density(DENSITY))


def test_the_exports_size_changes_no_number_in_the_folder_or_the_review(
    retina_pipeline, image, clean, tmp_path
):
    large = retina_pipeline.run(faults.resized(image, 600), np.divide(PIXEL, 2.5))
    agree(large, clean, DENSITY, LENGTH, FAZ, "total_length_um", "n_junctions", rel=0.03)
    assert large.summary["fovea"]["centre_um"] == pytest.approx(clean.summary["fovea"]["centre_um"], abs=8)
    assert large.mask.shape == large.skeleton.shape == large.region.shape == (1, 600, 600)
    assert large.enface_mask.mean() == pytest.approx(large.summary[DENSITY], rel=1e-3)
    large.save(out := tmp_path / "out")
    for name in ("enface", "enface_mask", "faz_mask"):
        assert read_image(out / f"{name}.png").shape == (600, 600)
    known = {name: value for name, value in measures_of(large.summary).items() if value is not None}
    review = octa_rt.Review(out)
    review.accept(0)
    agree(review.result(), large, *known, rel=1e-6)
    review.delete(*np.argsort(large.graph.segments["length_um"])[-30:])
    edited = review.result()
    assert large.summary[DENSITY] > edited.summary[DENSITY] == pytest.approx(edited.mask.mean(), rel=0.01)
    masks = {"enface_mask": out / "enface_mask.png", "faz": out / "faz_mask.png"}
    agree(
        retina_pipeline.run(faults.resized(image, 600), np.divide(PIXEL, 2.5), **masks),
        large,
        *known,
        rel=1e-6,
    )


def test_the_users_region_and_roi_of_an_image(retina_pipeline, image, clean, tmp_path):
    y, x = np.indices(image.shape)
    ring, strip = np.abs(np.hypot(y - 120, x - 120) - 80) < 25, x < 60
    for name, picture in {"eye": image, "ring": ring, "strip": strip}.items():
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
    options = ["--region", tmp_path / "ring.png", "--exclude", tmp_path / "strip.png", "--roi", ":,20:,:230"]
    command = ["retina", tmp_path / "eye.png", "--spacing", *PIXEL, *options, "-o", tmp_path / "out"]
    assert main(list(map(str, command))) == 0
    found, box = octa_rt.load_result(tmp_path / "out"), np.s_[20:, :230]
    np.testing.assert_array_equal(found.eye.analysed, (ring & ~strip)[box])
    assert dice(found.enface_mask, (clean.enface_mask & ring & ~strip)[box]) > 0.999
    assert found.summary[DENSITY] == pytest.approx(clean.enface_mask[ring & ~strip].mean(), rel=0.01)
    assert found.summary["fovea"] == {
        "centre_um": pytest.approx(clean.summary["fovea"]["centre_um"], abs=3),
        "source": "FAZ",
    }
    assert found.summary["withheld"][FAZ] == "uncertain_faz"
    assert found.graph.nodes["x_um"].min() > 59 * PIXEL[1]


def test_the_users_region_and_roi_of_a_volume(retina_pipeline, eye, eye_spacing, eye_result, tmp_path):
    deep = np.arange(len(eye.octa))[:, None, None] >= eye_result.layers[1]
    box = np.s_[10:, 8:150, 16:]
    found = retina_pipeline.run(
        eye.octa, eye_spacing, oct=eye.oct, exclude=deep, roi=((10, None), (8, 150), (16, None))
    )
    np.testing.assert_array_equal(found.region, (eye_result.region & ~deep)[box])
    np.testing.assert_array_equal(found.mask, (eye_result.mask & ~deep)[box])
    assert found.summary["vessel_density_3d"] == pytest.approx(found.mask.sum() / found.region.sum())
    assert found.summary["deep_density_3d"] is None
    assert np.mean(found.graph.segments["plexus"] == "deep") < 0.02
    found.save(tmp_path / "out")
    review = octa_rt.Review(tmp_path / "out")
    review.accept(0)
    agree(review.result(), found, "vessel_density_3d", "superficial_length_density_mm_per_mm3", FAZ, rel=1e-6)


def test_a_volumes_white_b_scans_are_left_out(retina_pipeline, eye, eye_spacing, eye_result):
    moved = eye.octa.copy()
    moved[:, [30, 78, 83]] = np.maximum(
        moved[:, [30, 78, 83]], 2 * (eye.oct[:, [30, 78, 83]] - 55.0).clip(0, 127)
    )
    found = retina_pipeline.run(moved, eye_spacing, oct=eye.oct)
    assert np.flatnonzero(~found.region.any(axis=(0, 2))).tolist() == [30, 78, 83]
    assert codes(found) == ["motion"]
    agree(found, eye_result, DENSITY, "vessel_density_3d", FAZ)


def test_a_cube_with_depth_reversed_and_an_angiogram_with_fewer_depths(
    retina_pipeline, eye, eye_spacing, eye_result
):
    cube = retina_pipeline.run(eye.octa[::-1], eye_spacing, oct=eye.oct[::-1])
    np.testing.assert_array_equal(cube.mask, eye_result.mask)
    assert cube.summary["input"]["flip"] == "z"
    binned = eye.octa.reshape(56, 4, 160, 168).mean(1)
    coarse = retina_pipeline.run(binned, (12.5, *eye_spacing[1:]), oct=eye.oct)
    assert coarse.summary["layers"]["source"] == "OCT"
    agree(coarse, eye_result, DENSITY, FAZ, "superficial_density_2d", "inner_retina_thickness_um", rel=0.1)


def test_a_plexus_has_the_density_of_its_own_picture(retina_pipeline, eye_result):
    picture = (255 * eye_result.eye.enface["deep"].image).astype(np.uint8)
    found = retina_pipeline.run(picture, (12, 12))
    assert found.summary[DENSITY] == pytest.approx(eye_result.summary["deep_density_2d"], rel=0.1)


def test_a_model_set_keeps_the_preprocessing_that_it_names(retina_pipeline, image, clean, tmp_path):
    folder = shutil.copytree(retina_pipeline.models.folder, tmp_path / "set")
    manifest = json.loads((folder / "manifest.json").read_bytes()) | {"preprocessing": {"method": "retina"}}
    (folder / "manifest.json").write_text(json.dumps(manifest), "utf-8")
    segment = Segmenter(Engine(retina_pipeline.models, "cpu", "exact"), image.shape, Job(1))
    without_gamma = octa_rt.analyze_retina(image, PIXEL, models=folder).enface_mask
    found = dice(segment.slices("all", stretched(image)[None])[0], without_gamma)
    assert found > max(0.97, dice(segment.slices("all", normalised(image)[None])[0], without_gamma))
