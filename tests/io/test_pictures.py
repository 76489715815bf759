"""A picture is read as its header means it."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from matplotlib import colormaps
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

from octa_rt import InputError, read_volume
from octa_rt.core.job import Job
from octa_rt.core.settings import Settings
from octa_rt.io.read import read_image
from octa_rt.io.scan import load_scan
from octa_rt.simulate import simulate_scan

RNG = np.random.default_rng(0)
MASK = RNG.random((6, 30, 40)) < 0.02
SCAN = (RNG.gamma(2, 8, MASK.shape) + 120 * MASK).clip(0, 255).astype(np.uint8)
GREYS = np.arange(256, dtype=np.uint8).repeat(3).reshape(256, 3)
HOT = colormaps["hot"](np.arange(256), bytes=True)[:, :3]
UNRELATED = RNG.integers(0, 256, (256, 3), np.uint8)


def load(source, kind="scan", **keywords):
    return load_scan(
        source, spacing_um=(1, 1, 1), axes="zyx", settings=Settings(), job=Job(1), kind=kind, **keywords
    )


@pytest.fixture(params=["png", "bmp", "tif", "stack", "dcm"])
def with_palette(request, tmp_path, write_dicom):
    def write(values, palette):
        values = values.astype(np.uint8)
        deep = np.pad(palette, [(0, 256 - len(palette)), (0, 0)]).T * np.uint16(257)
        if request.param == "stack":
            tifffile.imwrite(path := tmp_path / "a.tif", values, colormap=deep)
            return path
        if request.param == "dcm":
            tables = {}
            for colour, table in zip(("Red", "Green", "Blue"), deep, strict=True):
                tables[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
                tables[f"{colour}PaletteColorLookupTableData"] = table.tobytes()
            write_dicom(
                path := tmp_path / "a.dcm", values, PhotometricInterpretation="PALETTE COLOR", **tables
            )
            return path
        for number, plane in enumerate(values):
            image = Image.fromarray(plane)
            image.putpalette(np.uint8(palette).tobytes())
            image.save(tmp_path / f"{number}.{request.param}")
        return tmp_path

    return write


def test_a_mask_is_the_same_under_any_palette(with_palette):
    for values, palette in [
        (255 * MASK, GREYS[::-1]),  # As ImageJ saves it.
        (255 * ~MASK, GREYS[::-1]),
        (MASK, GREYS[::-1]),
        (MASK, GREYS[[0, 255, 0]]),
        (MASK, GREYS[[255, 0, 0]]),
        (~MASK, GREYS[[255, 0, 0]]),
        (255 * MASK, HOT),
        (MASK * np.arange(1, 7)[:, None, None], UNRELATED),
        (MASK * np.arange(1, 7)[:, None, None], GREYS[::-1]),
    ]:
        assert_array_equal(load(with_palette(values, palette), "mask").data, MASK)


def test_labels_are_the_stored_values(with_palette):
    for palette in (UNRELATED, GREYS[::-1]):
        assert_array_equal(load(with_palette(1 + MASK, palette), "mask", label=2).data, MASK)


def test_imagej_s_mask_of_half_the_picture_keeps_its_side(with_palette):
    for share in (0.45, 0.55):
        dense = np.random.default_rng(0).random(MASK.shape) < share
        assert_array_equal(load(with_palette(255 * dense, GREYS[::-1]), "mask").data, dense)


def test_a_scan_is_the_same_under_any_palette(with_palette):
    shuffled = np.random.default_rng(0).permutation(256)
    for values, palette in [
        (255 - SCAN, GREYS[::-1]),
        (SCAN, GREYS[::-1]),  # Shown dark on white by ImageJ.
        (SCAN, HOT),
        (np.argsort(shuffled)[SCAN], GREYS[shuffled]),
    ]:
        assert_array_equal(load(with_palette(values, palette)).data, SCAN)
    with pytest.raises(InputError, match="unrelated colours"):
        load(with_palette(SCAN, UNRELATED))


def test_min_is_white(tmp_path):
    path, deep = tmp_path / "a.tif", SCAN.astype(np.uint16)
    for values in (MASK, ~MASK, MASK * np.uint8(255), ~MASK * np.uint8(255), MASK * np.float32(1)):
        tifffile.imwrite(path, values, photometric="miniswhite")
        assert_array_equal(load(path, "mask").data, MASK)
    for values in (255 - SCAN, SCAN, 65535 - deep, SCAN.max() + np.float32(SCAN.min()) - SCAN):
        tifffile.imwrite(path, values, photometric="miniswhite")
        volume = read_volume(path)
        assert_array_equal(volume.data, SCAN)
        assert volume.record.get("inverted_by_header", False) == (values is not SCAN)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif"])
def test_one_bit(tmp_path, name):
    Image.fromarray(MASK[0]).save(tmp_path / name)
    assert_array_equal(load(tmp_path / name, "mask").data.view(np.uint8), MASK[:1])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_orientation(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(SCAN[0]).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        expected = SCAN[0] if name == "a.tif" else np.asarray(image)
    shown = Image.fromarray(expected)
    shown.getexif()[274] = orientation
    assert_array_equal(read_image(tmp_path / name), ImageOps.exif_transpose(shown))


def test_a_turned_stack_keeps_its_spacing_with_its_axes(tmp_path):
    metadata = {"axes": "ZYX", "spacing": 3, "unit": "um"}
    turned = {"extratags": [(274, "H", 1, 6)], "resolution": (1, 0.5)}
    tifffile.imwrite(tmp_path / "a.tif", SCAN, imagej=True, metadata=metadata, **turned)
    volume = read_volume(tmp_path / "a.tif")
    assert_array_equal(volume.data, np.rot90(SCAN, -1, (1, 2)))
    assert volume.spacing_um == (3, 1, 2)


@pytest.mark.parametrize("colours", [1, 3])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_what_is_transparent_is_background(tmp_path, name, colours):
    alpha = MASK[0] * np.uint8(255)
    for grey, expected in ((SCAN[0], SCAN[0] * MASK[0]), (0 * alpha, alpha), (0 * alpha + 255, alpha)):
        Image.fromarray(np.dstack([grey] * colours + [alpha])).save(tmp_path / name)
        assert_array_equal(read_image(tmp_path / name), expected)


def test_a_transparent_palette_entry_and_16_bits_with_alpha(tmp_path):
    image = Image.fromarray(MASK[0].view(np.uint8).copy())
    image.putpalette(bytes(6))
    image.save(tmp_path / "a.png", transparency=0)
    assert_array_equal(read_image(tmp_path / "a.png") > 0, MASK[0])
    deep = SCAN[0] * np.uint16(199)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack([deep, 0 * deep + 65535])))
    assert_array_equal(read_image(tmp_path / "a.png"), deep)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.jpg"])
def test_a_cut_picture_is_refused_though_the_host_lets_pillow_fill_it(tmp_path, name, monkeypatch):
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    Image.fromarray(SCAN[0]).save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_a_header_that_inverts_gives_bright_vessels_in_decibels_and_is_followed_in_noise(tmp_path):
    decibels = 10 * np.log10(simulate_scan((48, 64, 64), (3, 1.5, 1.5), 0).scan + 1e-9)
    scan = np.interp(decibels, np.quantile(decibels, [0.001, 1]), [0, 255]).astype(np.uint8)
    scan[:, :, :12] = 0
    noises = [
        np.random.default_rng(size).integers(0, 256, (6, size, size), np.uint8) for size in range(5, 60, 3)
    ]
    for stored, meant in [(scan, scan), (255 - scan, scan), *((255 - noise, noise) for noise in noises)]:
        tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
        assert_array_equal(read_volume(tmp_path / "a.tif").data, meant)
