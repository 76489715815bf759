import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import octa_rt
from export_tools.glue import glue_models
from octa_rt.core.boxes import extent, whole
from octa_rt.core.job import Job
from octa_rt.filters.levels import canonical
from octa_rt.inference import tiling
from octa_rt.inference.blocks import Block
from octa_rt.inference.engine import Engine
from octa_rt.inference.gpu_runner import GpuRunner
from octa_rt.inference.host_runner import HostRunner
from octa_rt.inference.model_set import NetworkSpec, load_model_set
from octa_rt.inference.sessions import glue_model
from octa_rt.segment.preparation import preprocess
from octa_rt.simulate import simulate_scan


def triples(least, most):
    return st.tuples(*[st.integers(least, most)] * 3)


@pytest.fixture(params=["published", "bundled"])
def models(request):
    return request.getfixturevalue("published") if request.param == "published" else request.param


@pytest.fixture(scope="module")
def both_forms():
    """The bundled networks as they are run, and with SegVess in its plain form."""
    patched, plain = load_model_set("bundled"), load_model_set("bundled")
    del plain.networks["segvess"].files["cpu-exact"]
    return [Engine(models, "cpu", "exact").networks for models in (patched, plain)]


def blobs(channels, shape):
    z, y, x = np.indices(shape)
    tubes = np.exp(-6 * (np.sin(z / 6 + 1) ** 2 + np.sin((y + x / 3) / 7) ** 2))
    return (0.7 * tubes + 0.3 * np.random.default_rng(0).random((channels, *shape))).astype(np.float32)


@given(
    triples(1, 50), triples(0, 9), triples(1, 8), triples(4, 60), st.integers(2000, 10**6), st.integers(1, 9)
)
def test_tiles_cover_each_voxel_once_and_fit(shape, halo, alignment, largest, voxels, workers):
    network = NetworkSpec(("scan",), halo, alignment, {}, None, ())
    ranges = tiling.plan(whole(shape), network, largest, voxels, workers)
    visits = np.zeros(shape, int)
    for tile in itertools.chain(*tiling.batches(itertools.product(*ranges), network, voxels)):
        visits[tile] += 1
        assert all(
            side.start % step == side.stop % step == 0 for side, step in zip(tile, alignment, strict=True)
        )
        assert extent(tile) == alignment or tiling.working_voxels(extent(tile), network) <= voxels
    assert (visits == 1).all()


def test_the_bundled_tiles_stay_worthwhile_in_the_least_memory():
    for network in load_model_set("bundled").networks.values():
        file = network.files["cpu"]
        ranges = tiling.plan(whole((350, 512, 512)), network, file.tile, 80 * 2**20 / file.bytes_per_voxel)
        assert min(sides[0].stop for sides in ranges) >= 24


@given(triples(1, 9), triples(0, 20), st.booleans())
def test_a_tile_is_the_padded_volume(shape, halo, mirror):
    volume = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    indices = tiling.source_indices(
        whole(shape),
        NetworkSpec(("scan",), halo, (1, 1, 1), {}, None, (), mirror=mirror),
        Block.whole(volume),
    )
    tile = np.empty([len(i) for i in indices], np.float32)
    tiling.cut(volume, np.float32(1), *indices, tile)
    np.testing.assert_array_equal(
        tile, np.pad(volume, [(n, n) for n in halo], "symmetric" if mirror else "edge")
    )


@pytest.mark.parametrize("name", ["enhvess", "segvess", "convess"])
@pytest.mark.parametrize("shape", [(37, 45, 50), (1, 3, 70)])
def test_the_tiling_never_shows(models, name, shape):
    one, many = octa_rt.Pipeline(models, threads=1, tile=512), octa_rt.Pipeline(models, tile=(16, 24, 32))
    volume = blobs(len(one.models.networks[name].inputs), shape)
    output = one.run_network(name, volume)
    assert output.shape == shape
    np.testing.assert_allclose(many.run_network(name, volume), output, rtol=0, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_slabs_give_what_one_tall_tile_gives(precision):
    models, volume = load_model_set("bundled"), blobs(1, (45, 20, 27))
    rolled = Engine(models, "cpu", precision, (8, 16, 16)).apply("enhvess", volume, 2**28, Job(2))
    if precision == "exact":
        del models.networks["enhvess"].files["cpu-exact"]
    whole = Engine(models, "cpu", precision, 64).apply("enhvess", volume, 2**28, Job(1))
    assert whole.max() > 0.5
    np.testing.assert_allclose(rolled, whole, rtol=0, atol=1e-5)


@given(triples(1, 30), triples(0, 29), triples(1, 12), st.floats(0.9, 1), st.integers(0, 99))
def test_patches_give_what_the_plain_form_gives_wherever_the_enhanced_volume_is_bright(
    both_forms, shape, start, cells, dark, seed
):
    patched, plain = both_forms
    floor, rng = patched["segvess"].file.patches.floor, np.random.default_rng(seed)
    scan = rng.integers(0, 2**15, shape, np.uint16)
    enhanced = np.where(rng.random(shape) > dark, 1, floor * rng.random(shape)).astype(np.float32)
    box = tuple(slice(at % n, n) for at, n in zip(start, shape, strict=True))
    tiled = {"segvess": replace(patched["segvess"], tile=tuple(4 * n for n in cells))}
    blocks = [Block.whole(scan), Block.whole(enhanced)]
    expected = HostRunner(plain, 2**28, 1, Job(1)).apply("segvess", blocks, box).values
    above = float(np.median(expected))
    mask = HostRunner(tiled, 2**28, 2, Job(2)).apply("segvess", blocks, box, above).values
    clear = np.abs(expected - above) > 1e-4 * above
    np.testing.assert_array_equal(mask[clear], ((expected > above) & (enhanced[box] > floor))[clear])


def test_patches_lose_no_vessel(both_forms):
    scan = simulate_scan((48, 64, 64), (1.5, 1.5, 1.5), 3).scan
    scan = preprocess(canonical(scan, None, Job()), (1.5, 1.5, 1.5), load_model_set("bundled"), Job())[0]
    runners, blocks = [HostRunner(forms, 2**28, 1, Job()) for forms in both_forms], [Block.whole(scan)]
    blocks.append(runners[0].apply("enhvess", blocks, blocks[0].box))
    patched, plain = (runner.apply("segvess", blocks, blocks[0].box, 0.45).values for runner in runners)
    assert np.count_nonzero(patched != plain) <= 1 < 1000 < np.count_nonzero(plain)


def test_the_faces_have_no_rim(models):
    output = octa_rt.Pipeline(models).run_network("enhvess", np.full((48, 48, 48), 0.25))
    assert output.max() <= output[16:32, 16:32, 16:32].max() + 1e-5


@pytest.mark.parametrize("workspace", [1e6, 3e7, 1e9])
@pytest.mark.parametrize("region", [np.s_[0:21, 0:30, 0:33], np.s_[5:12, 17:30, 0:9]])
def test_tensors_on_the_device_give_the_hosts_result(tiny_models, workspace, region):
    engine = Engine(load_model_set(tiny_models), "cpu", "exact", 12)
    card = GpuRunner(engine.networks, GpuRunner.open_glue("cpu"), "cpu", workspace, Job())
    scan, enhanced, mask = blobs(3, (21, 30, 33))
    results = []
    for runner in (card, engine.runner(scan.shape, workspace, Job())):
        blocks = [Block.whole(volume) for volume in ((scan * 2**14).astype(np.uint16), enhanced, mask > 0.3)]
        outputs = runner.apply("enhvess", blocks[:1], region), runner.apply("convess", blocks, region, 0.5)
        results.append([output.values for output in outputs])
    np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-6)
    np.testing.assert_array_equal(results[0][1], results[1][1], strict=True)


def test_the_glue_files_are_current():
    for name, model in glue_models().items():
        assert glue_model(name) == model.SerializeToString(), "run python -m export_tools.glue"
