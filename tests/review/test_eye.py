import numpy as np
import pytest

import octa_rt
from octa_rt.measure.catalogue import measures_of


@pytest.fixture(params=["volume", "image"])
def folder(request, eye_result, retina_pipeline, eye, eye_spacing, tmp_path):
    if request.param == "image":
        eye_result = retina_pipeline.run((eye.octa * eye_result.mask).max(0), eye_spacing[1:], eye="os")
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
