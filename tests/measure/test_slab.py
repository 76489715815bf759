"""The clinic's measures, on drawn masks whose answers can be worked out on paper."""

import math

import numpy as np
import pytest

from octa_rt.measure.retina.eye import Eye
from octa_rt.measure.retina.faz import Faz
from octa_rt.measure.retina.slab import Slab
from octa_rt.segment.retina.choriocapillaris import find_flow
from octa_rt.segment.retina.layers import EnFace


def places(pixel_um, field_um=1800):
    return (np.indices((round(field_um / pixel_um),) * 2) + 0.5) * pixel_um


def lattice(pixel_um, mesh_um=150, width_um=30):
    return ((places(pixel_um) + mesh_um / 2 + width_um / 2) % mesh_um < width_um).any(0)


def slab(mask, pixel_um, faz=None, analysed=None):
    return Slab(mask, np.ones_like(mask) if analysed is None else analysed, (pixel_um,) * 3, faz)


def eye(mask, pixel_um):
    return Eye(mask[None], {"inner": EnFace(mask, mask)}, (pixel_um,) * 3, "od", None)


@pytest.mark.parametrize("pixel_um", [3, 5, 10])
def test_a_square_lattice_at_any_pixel_size(pixel_um):
    drawn = slab(lattice(pixel_um), pixel_um)
    assert drawn.intercapillary_areas_mm2 == pytest.approx([0.12**2] * 11**2)
    assert drawn.nonperfused.mean() == pytest.approx((60 / 150) ** 2, rel=0.1)
    assert drawn.tortuosity() == pytest.approx(1, abs=0.01)
    assert drawn.branch_points_per_mm() == pytest.approx(12**2 / (24 * 1.8), rel=0.08)
    assert drawn.fractal_dimension() == pytest.approx(slab(lattice(7.5), 7.5).fractal_dimension(), abs=0.04)


def test_rings_give_their_length_and_calibre_in_each_sector():
    radius = np.hypot(*(places(5, 3200) - 1600))
    found = eye((np.abs(radius - 300) < 10) | (np.abs(radius - 1000) < 20), 5)
    assert found.per_pixel("vessel_calibre_um", sector="centre") == pytest.approx(20, rel=0.04)
    assert found.per_pixel("vessel_calibre_um", sector="inner_nasal") == pytest.approx(40, rel=0.04)
    assert found.per_pixel("length_density_2d_per_mm", sector="centre") == pytest.approx(0.6 / 0.25, rel=0.04)
    assert math.isnan(found.per_pixel("nonperfused_fraction", sector="outer_ring"))


def test_a_wave_has_its_tortuosity_and_a_line_one_dimension():
    y, x = places(5)
    wave = slab(np.abs(y - 900 - 100 * np.sin(x * math.pi / 300)) < 15, 5)
    slopes = math.pi / 3 * np.cos(np.linspace(0, math.pi, 999))
    assert wave.tortuosity() == pytest.approx(np.hypot(1, slopes).mean(), rel=0.02)
    assert slab(np.abs(y - 710) < 15, 5).fractal_dimension() == pytest.approx(1, abs=0.06)
    assert slab(lattice(3, 24, 9), 3).fractal_dimension() == pytest.approx(2, abs=0.03)


def test_the_faz_is_no_perfusion_deficit_and_has_its_ring():
    radius = np.hypot(*(places(5) - 900))
    mask = (radius >= 250) & ((radius < 400) | (radius > 600))
    drawn = slab(mask, 5, Faz.of(radius < 250, (5, 5)))
    assert drawn.foveal_density() == pytest.approx((400**2 - 250**2) / (550**2 - 250**2), rel=0.02)
    assert drawn.nonperfused.sum() * drawn.pixel_mm2 == pytest.approx(math.pi * (0.57**2 - 0.43**2), rel=0.03)
    assert drawn.intercapillary_areas_mm2 == pytest.approx([math.pi * (0.6**2 - 0.4**2)], rel=0.01)


def test_dropout_raises_lacunarity_but_what_is_left_out_does_not():
    mask, hole = lattice(10), np.hypot(*(places(10) - 900)) < 500
    even, left_out = slab(mask, 10), slab(mask & ~hole, 10, analysed=~hole)
    assert slab(mask & ~hole, 10).lacunarity() > 2 * even.lacunarity()
    assert left_out.lacunarity() == pytest.approx(even.lacunarity(), rel=0.15)
    assert left_out.nonperfused[~hole].mean() == pytest.approx(even.nonperfused.mean(), rel=0.1)


@pytest.mark.parametrize("filled", [False, True])
def test_an_empty_or_full_mask_gives_numbers_or_nan(filled):
    drawn = slab(np.full((40, 50), filled), 10)
    assert drawn.nonperfused.mean() == (not filled)
    assert np.isnan([drawn.largest_intercapillary_areas_mm2(), drawn.foveal_density()]).all()
    assert np.isnan([drawn.tortuosity(), drawn.lacunarity(), drawn.branch_points_per_mm()]).all() != filled
    assert not drawn.fractal_dimension() > 1.5


@pytest.mark.parametrize("pixel_um", [3, 6])
def test_flow_deficits_are_the_dark_spots_wider_than_a_capillary_mesh(pixel_um):
    y, x = places(pixel_um, 900)
    large, small = (np.hypot((y + at) % 300 - 150, x % 300 - 150) < r for at, r in ((0, 25), (120, 7)))
    image = np.where(large | small, 0.1, 0.4 + x / 2000)
    flow = find_flow(image, np.ones_like(large), (pixel_um,) * 2)
    np.testing.assert_array_equal(flow, ~large)
    assert slab(flow, pixel_um).deficit_areas_um2 == pytest.approx([math.pi * 25**2] * 9, rel=0.08)
