import numpy as np
import pytest

from benchmarks import retina_accuracy
from benchmarks.retina_peers import cal, peer_masks, scores


def test_scores_of_masks_whose_answers_are_known():
    truth = np.zeros((40, 40), bool)
    truth[10:13, 5:35] = True
    assert scores(truth, truth) == {"Dice": 1, "IoU": 1, "Accuracy": 1, "CAL": 1}
    shifted = scores(np.roll(truth, 1, 0), truth)
    assert shifted == pytest.approx({"Dice": 2 / 3, "IoU": 1 / 2, "Accuracy": 1 - 60 / 1600, "CAL": 1})
    assert cal(np.roll(truth, 15, 0), truth) == 0
    for mask in peer_masks(0.2 + 0.6 * truth, "large").values():
        assert mask[11, 10:30].all()


def test_the_networks_reach_their_stated_accuracy(data, retina_pipeline):
    least = [0.9, 0.82, 0.82, 0.88, 0.84]
    for (name, vessels, field_um, pairs), dice in zip(
        retina_accuracy.labelled_sets(data), least, strict=True
    ):
        some = pairs[::2] if len(pairs) > 50 else pairs
        found = retina_accuracy.enface_scores(retina_pipeline, some, vessels, field_um, peers=False)
        assert found["**octa_rt**"]["Dice"] >= dice, (name, vessels)


@pytest.mark.parametrize("with_oct", [True, False])
def test_the_real_eye(data, retina_pipeline, with_oct):
    large, every, left_out = retina_accuracy.volume_scores(
        retina_pipeline, data / "retina_volume", with_oct
    ).values()
    assert large >= 0.82
    assert every >= 0.8
    assert 0.01 < left_out < 0.04


def test_an_export_with_fewer_pixels_than_a_lines_loses_little_length(data, retina_pipeline):
    _, image, _, field_um = list(retina_accuracy.whole_eyes(data))[2]
    (changes,) = retina_accuracy.fault_changes(
        retina_pipeline, image, field_um, ["Exported at 304 pixels"]
    ).values()
    assert (np.abs(changes[:2]) < (0.03, 0.08)).all()  # Unsharpened, it loses 12% of its length.


def test_poor_images_of_a_real_eye_keep_its_density(data, retina_pipeline):
    _, image, _, field_um = next(retina_accuracy.whole_eyes(data))
    names = ["Half the signal, noise of 12", "Speckle of 30%", "Gamma 0.6", "A floater that leaves 20%"]
    for name, (density, _, _, faz) in retina_accuracy.fault_changes(
        retina_pipeline, image, field_um, names
    ).items():
        assert abs(density) < 0.05, name
        assert abs(faz) < 0.15, name
