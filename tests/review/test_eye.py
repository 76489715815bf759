import numpy as np
import pytest

import octa_rt
from octa_rt.measure.catalogue import measures_of


@pytest.fixture(params=["volume", "image"])
def folder(request, image_result, retina_pipeline, eye, eye_spacing, tmp_path):
    if request.param == "image":
        eye_result = image_result
    else:
        labels = {"arteries": eye.arteries.T[::-1], "veins": eye.veins.T[::-1]}
        eye_result = retina_pipeline.run(eye.octa, eye_spacing, layers=eye.layers, **labels)
    eye_result.save(tmp_path / "eye")
    return tmp_path / "eye"


def test_an_edit_that_moves_nothing_changes_no_measure_picture_or_table(folder):
    with octa_rt.Review(folder) as review:
        review.accept(0)
    before, after = (octa_rt.load_result(path).summary for path in (folder, folder / "reviewed"))
    known = {name: value for name, value in measures_of(before).items() if value is not None}
    assert {name: after[name] for name in known} == pytest.approx(known, rel=1e-6)
    for path in (*folder.glob("*.png"), *folder.glob("*.ply"), *folder.glob("[ec]*.csv")):
        assert (folder / "reviewed" / path.name).read_bytes() == path.read_bytes(), path.name
    page = (folder / "reviewed" / "report.html").read_text("utf-8")
    titles = ["Inner retina", "ETDRS sector"] + ["Plexuses", "The ILM is blue", "Corrected labels"] * (
        "layers" in after
    )
    assert [title for title in titles if title not in page] == []


def test_deleted_vessels_leave_the_densities(folder):
    review = octa_rt.Review(folder)
    segments, before = review.automatic.graph.segments, review.automatic.summary
    review.delete(*segments["segment_id"][np.argsort(segments["length_um"])[-30:]])
    after = review.result().summary
    name = "vessel_density_3d" if "layers" in after else "vessel_density_2d"
    assert after[name] < before[name]
    assert after[name] == pytest.approx(after["vessel_volume_fraction"])
    assert after["faz_area_mm2"] == before["faz_area_mm2"]
    if "layers" in after:
        assert (
            after["superficial_length_density_mm_per_mm3"] < before["superficial_length_density_mm_per_mm3"]
        )


def square(centre_um, side_um):
    return np.add(centre_um, side_um / 2 * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]))


def test_a_drawn_faz_is_measured_and_moves_the_grid(folder):
    review = octa_rt.Review(folder)
    before, centre = review.automatic.summary, (900, 1100)
    review.correct_faz(square(centre, 600))
    review.correct_faz(square((900, 1500), 200), mode="add")
    review.correct_faz(square((900, 1300), 200), mode="remove")
    review.undo()
    after = review.save().summary
    assert after["faz_area_mm2"] == pytest.approx(0.36 + 0.04, rel=0.04)
    assert after["fovea"]["centre_um"] == pytest.approx((900, 1140), abs=10)
    assert after["fd_300"] != before["fd_300"] and after["vessel_density_2d"] == before["vessel_density_2d"]
    assert octa_rt.load_result(folder / "reviewed").eye.faz.area_mm2 == after["faz_area_mm2"]
    assert "avascular zone was corrected by hand" in (folder / "reviewed" / "report.html").read_text("utf-8")
    with pytest.raises(octa_rt.InputError, match="leave no FAZ"):
        review.correct_faz(square(centre, 5000), mode="remove")
    with pytest.raises(octa_rt.InputError, match="does not cross"):
        review.correct_faz(square((300, 300), 200), mode="add")
    review.correct_faz(
        [(0, 1350), (0, 1400), (2000, 1400), (2000, 1350)], mode="remove"
    )  # Cuts off the addition.
    assert review.result().summary["faz_area_mm2"] == pytest.approx(0.33, rel=0.04)


def test_a_trim_leaves_a_part_out_of_every_density_and_can_hide_the_faz(folder):
    review = octa_rt.Review(folder)
    before = review.automatic
    review.trim_region([(-99, -99), (-99, 1200), (9000, 1200), (9000, -99)])
    after = review.result()
    kept = after.eye.analysed
    assert 0.3 < kept.mean() / before.eye.analysed.mean() < 0.5
    assert after.summary["vessel_density_2d"] == pytest.approx(before.eye.enface["inner"].mask[kept].mean())
    assert not (after.mask & ~after.region).any() and not after.enface_mask[:, :99].any()
    assert after.graph.points["x_um"].min() > 1180
    assert (after.summary["faz_area_mm2"], after.summary["withheld"]["faz_area_mm2"]) == (
        None,
        "uncertain_faz",
    )


def test_a_faz_that_was_not_found_can_be_drawn(retina_pipeline, eye, eye_result, eye_spacing, tmp_path):
    corner = (eye.octa * eye_result.mask).max(0)[:56]
    retina_pipeline.run(np.vstack([corner, corner[::-1]]), eye_spacing[1:]).save(tmp_path)
    review = octa_rt.Review(tmp_path)
    assert review.automatic.summary["withheld"]["faz_area_mm2"] == "no_faz"
    review.correct_faz(square((600, 1000), 500))
    after = review.result().summary
    assert after["faz_area_mm2"] == pytest.approx(0.25, rel=0.05)
    assert "no_faz" not in str(after["warnings"])
