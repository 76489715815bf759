import math

import numpy as np
import pytest
from skimage.morphology import reconstruction

from octa_rt import InputError
from octa_rt.measure.retina.crossings import UNTOLD, find_crossings
from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import _reconstruct, find_faz
from octa_rt.measure.retina.sectors import sectors
from octa_rt.segment.retina.layers import EnFace

Y, X = np.mgrid[-100:101, -100:101]
EVERYWHERE = np.ones(Y.shape, bool)
MESH = (Y % 5 < 2) | (X % 5 < 2)
SPACING = (3.0, 10.0, 10.0)


def ring_around(inside):
    return MESH & (inside > 1) | (np.abs(inside - 1.04) < 0.04)


@pytest.mark.parametrize(("pixel_um", "acircularity"), [((10, 10), 1.0), ((10, 20), 1.09)])
def test_the_faz_of_a_circle_and_of_an_ellipse(pixel_um, acircularity):
    vessels = ring_around(np.hypot(Y - 10, X + 5) / 30)
    vessels[108:111, 95:97] = True  # A speck of noise.
    faz = find_faz(vessels, EVERYWHERE, pixel_um)
    assert faz.area_mm2 == pytest.approx(math.pi * 900 * math.prod(pixel_um) / 1e6, rel=0.02)
    assert faz.acircularity == pytest.approx(acircularity, abs=0.02)
    assert faz.centre_um == pytest.approx((110 * pixel_um[0], 95 * pixel_um[1]), abs=3)


def test_the_faz_keeps_its_corners_and_stays_behind_a_gap():
    inside = np.maximum(np.abs(Y), np.abs(X)) <= 12
    vessels = ring_around(np.maximum(np.abs(Y), np.abs(X)) / 12.5)
    vessels[97:103, 113:116] = vessels[94:106, 115:126] = False  # A gap, and a space between capillaries.
    faz = find_faz(vessels, EVERYWHERE, (10, 10))
    assert faz.mask[inside].all()
    assert not faz.mask[:, 116:].any()


def test_a_bay_with_a_wide_mouth_is_part_of_the_faz():
    bay = (np.abs(Y) <= 4) & (X > 0) & (X < 36)
    walled = ring_around(np.hypot(Y, X) / 25) | ((np.abs(Y) <= 7) & (X > 25) & (X < 39))
    vessels = walled & ~bay
    vessels[96, 126] = vessels[104, 126] = True  # Its mouth is a little narrower.
    assert find_faz(vessels, EVERYWHERE, (10, 10)).mask[bay & ~vessels].mean() > 0.97


def test_there_is_no_faz_in_a_full_mesh_an_empty_image_or_across_a_blink():
    assert find_faz(MESH, EVERYWHERE, (10, 10)) is None
    assert find_faz(~EVERYWHERE, EVERYWHERE, (10, 10)) is None
    assert find_faz(ring_around(np.hypot(Y, X) / 30), np.abs(Y) > 3, (10, 10)) is None


def test_the_nose_changes_sides_with_the_eye_and_needs_one():
    right, left, unknown = (sectors(EVERYWHERE, (15, 15), (1500, 1500), eye) for eye in ("od", "os", None))
    assert right["inner_nasal"][100, 170]
    assert right["inner_superior"][30, 100]
    np.testing.assert_array_equal(right["inner_nasal"], left["inner_temporal"])
    assert not any("nasal" in name or "temporal" in name for name in unknown)
    assert right["centre"].sum() * 15**2 == pytest.approx(math.pi * 500**2, rel=0.01)
    assert right["outer_ring"] is None  # A 3 mm scan does not cover it.


def test_length_density_of_rings():
    radii = np.arange(10, 100, 10)
    mask = (np.abs(np.hypot(Y, X)[..., None] - radii) < 1.5).any(2)
    found = Eye(mask[None], {"inner": EnFace(mask, mask)}, SPACING, None, None).per_pixel(
        "length_density_2d_per_mm"
    )
    assert found == pytest.approx(2 * math.pi * radii.sum() / 100 / 2.01**2, rel=0.03)


def cross(artery, vein, artery_z, vein_z, labels=None):
    z = np.arange(50)[:, None, None]
    flow = np.maximum(
        *(mask * 200 * np.exp(-np.square((z - at) / 4)) for mask, at in ((artery, artery_z), (vein, vein_z)))
    )
    labels = np.stack([artery, vein]) if labels is None else labels
    return find_crossings(labels, flow.astype(np.uint8), np.full(Y.shape, 5), flow.max(0) / 255, SPACING)


@pytest.mark.parametrize("degrees", [90, 50, 25])
@pytest.mark.parametrize("drawn", ["overlapping", "artery cuts vein", "vein cuts artery"])
def test_the_upper_vessel_is_found_and_drawn_through(degrees, drawn):
    angle = math.radians(degrees)
    artery, vein = np.abs(Y - 20) < 2, np.abs((Y - 20) * math.cos(angle) - (X + 10) * math.sin(angle)) < 2
    labels = np.stack(
        [artery & ~(vein & (drawn == "vein cuts artery")), vein & ~(artery & (drawn == "artery cuts vein"))]
    )
    crossings = cross(artery, vein, 30, 20, labels)
    (crossing,) = crossings.found
    assert (crossing.on_top, crossing.difference_um) == ("vein", pytest.approx(30, abs=1))
    assert (crossing.y_um, crossing.x_um) == pytest.approx((1200, 900), abs=10)
    assert crossings.labels[1][artery & vein].mean() > 0.9
    assert not crossings.labels.all(0).any()
    np.testing.assert_array_equal(crossings.labels.any(0), artery | vein)


def test_vessels_at_one_depth_cannot_be_told_and_keep_their_labels():
    artery, vein = np.abs(Y) < 2, np.abs(X) < 2
    crossings = cross(artery, vein, 20, 21)
    assert [crossing.on_top for crossing in crossings.found] == [UNTOLD]
    np.testing.assert_array_equal(crossings.labels, [artery, vein])


@pytest.mark.parametrize("vein", [np.abs(Y - 3 - X**2 / 60) < 2, (np.abs(X) < 2) & (Y > 0)])
def test_vessels_that_only_touch_do_not_cross(vein):
    assert cross(np.abs(Y) < 2, vein, 20, 30).found == []


def test_turned_labels_are_fitted_to_the_scan_and_foreign_ones_refused():
    artery, vein = np.abs(Y - 20 - X / 9) < 2, np.abs(X + 50) < 2
    given = np.stack([artery, vein])[:, ::-1].swapaxes(1, 2)
    crossings = cross(artery, vein, 20, 30, given)
    assert [crossing.on_top for crossing in crossings.found] == ["artery"]
    assert (crossings.turn_back(crossings.labels)[0] != given[0]).sum() < 3
    with pytest.raises(InputError, match="do not lie on"):
        cross(artery, vein, 20, 30, np.stack([np.abs(Y - 80) < 2, np.abs(X - 70) < 2]))


@pytest.mark.parametrize("offset", [0, 12])
def test_one_capillary_across_the_faz_does_not_halve_it(offset):
    vessels = ring_around(np.hypot(Y, X) / 30)
    whole = find_faz(vessels, EVERYWHERE, (10, 10))
    crossed = find_faz(vessels | (np.abs(Y - X / 2 - offset) < 1.2), EVERYWHERE, (10, 10))
    assert crossed.area_mm2 == pytest.approx(whole.area_mm2, rel=0.05)


def test_a_faz_within_capillaries_that_hardly_show_is_in_doubt():
    clear, faint = ring_around(np.hypot(Y, X) / 45), ring_around(np.hypot(Y, X) / 25)
    assert find_faz(np.maximum(clear, 0.9 * faint), EVERYWHERE, (10, 10)).doubt is None
    assert "hardly show" in find_faz(np.maximum(clear, 0.3 * faint), EVERYWHERE, (10, 10)).doubt


@pytest.mark.parametrize("shape", [(1, 9), (9, 1), (60, 70)])
def test_the_reconstruction_is_scikit_image_s(shape):
    ceiling = np.random.default_rng(0).random(shape) ** 0.2 * (np.random.default_rng(1).random(shape) > 0.4)
    _reconstruct(levels := np.pad(0.75 * ceiling, 1), np.pad(ceiling, 1))
    np.testing.assert_array_equal(levels, np.pad(reconstruction(0.75 * ceiling, ceiling), 1))
