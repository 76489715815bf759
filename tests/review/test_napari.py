"""The last test needs napari, which is no dependency. .ci/run gives it an environment of its own."""

import numpy as np
import pytest

import octa_rt
from octa_rt.measure.catalogue import measures_of
from octa_rt.review.napari_plugin import get_reader, write_result
from octa_rt.simulate import simulate_scan
from tests.scenes import SPUR, TRUNK, segment_at

SPACING = (3.0, 1.5, 1.5)


def layers_of(folder):
    return {options["name"]: (data, options) for data, options, _ in get_reader(str(folder))(str(folder))}


def analysed(study, names):
    scan = simulate_scan((24, 48, 32 + 16 * len(names)), SPACING, 0).scan
    with octa_rt.Pipeline(device="cpu", threads=1) as pipeline:
        for number, name in enumerate(names):
            part = scan[..., 16 * number :][..., :48]
            pipeline.run(part, SPACING, roi=((0, 24), (4, 48), (0, 48))).save(study / name)
    return octa_rt.load_result(study / names[0])


def test_a_mask_that_is_saved_unchanged_gives_the_same_numbers(tmp_path):
    before = analysed(tmp_path, "a").summary
    write_result(str(tmp_path / "same"), *layers_of(tmp_path / "a")["mask"])
    after = octa_rt.load_result(tmp_path / "same").summary
    known = {name: value for name, value in measures_of(before).items() if value is not None}
    assert {name: after[name] for name in known} == pytest.approx(known, rel=1e-6)
    assert before["n_segments"] > 3
    assert "mask was corrected by hand" in (tmp_path / "same" / "report.html").read_text("utf-8")


@pytest.mark.parametrize("is_image", [False, True])
def test_an_eye_keeps_its_kind_and_its_faz(eye_result, image_result, eye_spacing, is_image, tmp_path):
    before = image_result if is_image else eye_result
    before.save(tmp_path / "eye")
    layers = layers_of(tmp_path / "eye")
    mask, options = layers["mask"]
    assert (mask.ndim, layers["FAZ"][0].shape) == (3 - is_image, (160, 168))
    mask[..., :40] = 0
    write_result(str(tmp_path / "fixed"), mask, options)
    after, name = octa_rt.load_result(tmp_path / "fixed"), f"vessel_density_{3 - is_image}d"
    assert after.summary[name] == pytest.approx(before.summary[name] * 128 / 168, rel=0.1)
    assert (after.kind, after.summary["faz_area_mm2"]) == (before.kind, before.summary["faz_area_mm2"])
    assert after.graph.points["x_um"].min() > 39 * eye_spacing[2]


def test_a_review_is_shown_and_its_marks_are_kept(review, faulty, folder, tmp_path):
    review.delete(segment_at(faulty.graph, SPUR))
    review.mark("venule", segment_at(review.result().graph, TRUNK))
    mask, options = layers_of(folder)["mask"]
    assert not mask[:, 24:60].any()
    mask[10:15, 68:73, 40:58] = 7  # Closes the gap, with whatever label the brush had.
    for _ in range(2):  # A correction may be saved over its own draft.
        write_result(str(tmp_path / "fixed"), mask, options)
    summary = octa_rt.load_result(tmp_path / "fixed").summary
    assert (summary["n_segments"], summary["venule_n_segments"]) == (2, 1)
    assert summary["review"]["edits"] == {"delete": 1, "venule": 1, "mask": 1}


def test_what_is_not_ours_or_would_replace_a_result_is_refused(folder, tmp_path):
    assert get_reader(str(tmp_path)) is None and get_reader([str(folder)]) is None
    layers = layers_of(folder)
    mask, options = layers["mask"]
    for arguments, message in [
        ((tmp_path / "new", *layers["region"]), "Only the layer 'mask'"),
        ((tmp_path / "new", mask[1:], options), "Open that result again"),
        ((folder, mask, options), "left as it is"),
    ]:
        with pytest.raises(OSError, match=message):
            write_result(*arguments)
    assert not (tmp_path / "new").exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Those of napari's own dependencies.
def test_in_napari_a_mask_is_corrected_and_compared(tmp_path):
    viewer = pytest.importorskip("napari.components").ViewerModel()
    pytest.importorskip("npe2").PluginManager.instance().discover()  # As a viewer with a window does.
    before = analysed(study := tmp_path / "study", "abcd")
    (study / "groups.csv").write_text("scan,group\nfixed,x\nb,x\nc,y\nd,y\n", "utf-8")
    viewer.open(study / "a", plugin="octa_rt")
    assert [layer.name for layer in viewer.layers] == ["scan", "enhanced", "region", "centrelines", "mask"]
    assert all(
        tuple(layer.scale) == SPACING and tuple(layer.translate) == (0, 6, 0) for layer in viewer.layers
    )
    lines, mask = viewer.layers["centrelines"], viewer.layers["mask"]
    place = [before.graph.points[name][-1] for name in ("z_um", "y_um", "x_um")]
    assert lines.data_to_world(lines.data[-1]) == pytest.approx(place)
    assert lines.features["length_um"].iloc[-1] == before.graph.segments["length_um"][-1]
    assert mask.data[tuple(np.rint(lines.data).astype(int).T)].mean() > 0.95

    mask.brush_size, mask.n_edit_dimensions = 20, 3
    mask.paint(lines.data[len(lines.data) // 2], 0)
    mask.save(str(study / "fixed"), plugin="octa_rt")
    after = octa_rt.load_result(study / "fixed")
    assert after.summary["total_length_um"] < before.summary["total_length_um"]
    octa_rt.compare_groups([study], study / "groups.csv").save(tmp_path / "comparison")
    assert "fixed" in (tmp_path / "comparison" / "report.html").read_text("utf-8")
