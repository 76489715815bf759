import json
import re
import shutil

import numpy as np
import pytest
import tifffile

torch = pytest.importorskip("torch")

from export_tools.cli import main  # noqa: E402
from export_tools.training import batches, loop, recipe  # noqa: E402
from export_tools.training.batches import CROP, Crops, crops_at, wider_scans_at  # noqa: E402
from export_tools.training.bundle import export_model_set  # noqa: E402
from export_tools.training.examples import Example, Simulator  # noqa: E402
from export_tools.training.gaps import with_plasma_gaps  # noqa: E402
from export_tools.training.labelled import load_labelled  # noqa: E402
from export_tools.training.networks import Networks  # noqa: E402
from export_tools.training.objectives import segmented  # noqa: E402
from octa_rt.inference.model_set import load_model_set  # noqa: E402
from octa_rt.inference.sessions import has_int8_instructions  # noqa: E402
from octa_rt.pipelines.cortex import Pipeline  # noqa: E402
from octa_rt.simulate import VesselNetwork, draw, simulate_scan  # noqa: E402

NAMES = ["enhvess", "segvess", "convess"]


@pytest.fixture(scope="module")
def untrained():
    torch.manual_seed(0)
    networks = Networks()
    networks.segvess.finish[0].bias.data.zero_()  # So that its masks are not empty.
    return networks


@pytest.fixture(scope="module")
def exported(untrained, tmp_path_factory):
    return export_model_set(
        untrained, torch.rand(4, 1, 48, 48, 48), tmp_path_factory.mktemp("set"), {}
    ).folder


def plain_output(network, channels, halo):
    padded = torch.from_numpy(np.pad(channels, [(0, 0), *((h, h) for h in halo)], mode="symmetric"))
    with torch.no_grad():
        output = network(*padded[:, None, None]).sigmoid()[0, 0].numpy()
    output = output[tuple(slice(h, -h) for h in halo)]
    return np.maximum(output, channels[2]) if len(channels) == 3 else output


def assert_runs_as_in_torch(networks, folder, name):
    network = getattr(networks, name)
    channels = np.random.default_rng(0).random((len(network.inputs), 24, 32, 40), np.float32)
    channels[2:] = channels[2:] > 0.9
    # A wider halo than the manifest's, so that one that is too narrow shows.
    halo = [h + 8 for h in load_model_set(folder).networks[name].halo]
    expected = plain_output(network, channels, halo)
    for tile in (None, 20):
        with Pipeline(folder, device="cpu", tile=tile) as pipeline:
            np.testing.assert_allclose(pipeline.run_network(name, channels), expected, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_the_export_computes_what_torch_does_in_any_tiles(untrained, exported, name):
    assert_runs_as_in_torch(untrained, exported, name)


@pytest.mark.parametrize("name", ["enhvess", "convess"])  # SegVess has none.
def test_the_int8_form_follows_the_exact_one_and_shows_no_seams(untrained, exported, name):
    if not has_int8_instructions():
        pytest.skip("this processor has no int8 instructions")
    scan = np.random.default_rng(0).random((24, 30, 37), np.float32)
    channels = np.stack([scan, *segmented(untrained, scan)][: NAMES.index(name) + 1])
    exact, fast, tiled = (
        Pipeline(exported, "cpu", precision, tile=tile).run_network(name, channels)
        for precision, tile in (("exact", None), ("fast", None), ("fast", 16))
    )
    assert 0 < np.abs(fast / exact - 1).mean() < 0.05
    assert np.corrcoef(fast.ravel(), exact.ravel())[0, 1] > 0.98
    assert np.abs(tiled - fast).mean() < 0.001 * exact.std()


def test_a_set_with_other_layers_runs_but_is_not_fine_tuned(tiny_models, untrained, tmp_path, capsys):
    old = shutil.copytree(tiny_models, tmp_path / "old")
    weights = {name: x.numpy() for name, x in untrained.state_dict().items() if "surroundings" not in name}
    np.savez(old / "weights.npz", **weights)
    assert Pipeline(old, "cpu").run_network("enhvess", np.ones((4, 4, 4))).all()
    assert main(["train", "-o", str(tmp_path / "tuned"), "--from", str(old), "--threads=1"]) == 2
    assert "cannot be fine-tuned" in capsys.readouterr().err
    assert not (tmp_path / "tuned").exists()


def test_a_crop_with_its_wider_scan_sees_the_surroundings_of_the_whole(untrained):
    scan = np.random.default_rng(0).random((1, 184, 136, 136), np.float32)
    places = [(scan, np.array([64, 40, 40]))]
    with torch.no_grad():
        whole = untrained.enhvess(torch.from_numpy(scan)[None])[..., 88:96, 64:72, 64:72]
        seeing, alone = (
            untrained.enhvess(crops_at(places)[0], wider=wider)[..., 24:32, 24:32, 24:32]
            for wider in (wider_scans_at(places), None)
        )
    assert (seeing - whole).abs().max() < 0.1 * (alone - whole).abs().max()


@pytest.mark.parametrize("name", NAMES)
def test_the_bundled_weights_are_those_of_the_bundled_files(name):
    folder = load_model_set("bundled").folder
    assert_runs_as_in_torch(Networks.load(folder / "weights.npz"), folder, name)


def test_a_set_of_release_0_2_loads_whole_and_narrowing_keeps_the_channels_that_count(tmp_path):
    torch.manual_seed(0)
    wide, idle = Networks(fine=32), [0, 2, 5, 6, *range(8, 12), *range(20, 28)]
    plane, depth, head = wide.enhvess.finish
    for layer in (plane, depth, head):
        layer.weight.data.view(len(layer.weight), 32, -1)[:, idle] = 0
    wide.save(tmp_path / "weights.npz")
    narrow, scan = Networks.load(tmp_path / "weights.npz").narrowed(), torch.rand(1, 1, 16, 24, 32)
    assert len(narrow.enhvess.detail.bias) == 16
    torch.testing.assert_close(narrow.enhvess(scan), wide.enhvess(scan), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [3, 4])
def test_the_networks_commute_with_lateral_flips(untrained, name, axis):
    network = getattr(untrained, name)
    images = torch.rand(len(network.inputs), 2, 1, 16, 24, 32)
    flipped = network(*(image.flip(axis) for image in images)).flip(axis)
    torch.testing.assert_close(flipped, network(*images), atol=1e-4, rtol=0)


def test_an_example_depends_only_on_its_number_and_shows_its_vessels():
    first, second = Simulator(0, anatomies=1), Simulator(0, anatomies=1)
    examples = [first.example(index) for index in range(5)]
    np.testing.assert_array_equal(second.example(4).scan, examples[4].scan)
    for example in (example for example in examples if example.centrelines.any()):
        lumen = example.enhanced >= 0.5
        assert lumen[example.centrelines].all()
        assert example.scan[lumen].mean() > example.scan[~lumen].mean() + 0.1


def test_plasma_gaps_break_capillaries_and_spare_wide_vessels():
    ends = np.array([[20.0, 20, 0], [20, 20, 400], [20, 50, 0], [20, 50, 400]])
    network = VesselNetwork(ends, np.array([2.0, 2, 9, 9]), np.array([[0, 1], [2, 3]]))
    drawing = draw(network, (40, 64, 400), (1.0, 1.0, 1.0))
    lost = drawing.mask & ~with_plasma_gaps(drawing, np.random.default_rng(0)).mask
    assert 0 < lost[20, 20].mean() < 0.2
    assert not lost[:, 35:].any()


def test_a_volume_thinner_than_a_crop_is_mirrored_and_weighted_once():
    thin = Example(*np.arange(18000, dtype=np.float32).reshape(3, 10, 20, 30), np.ones((10, 20, 30)))
    places = Crops(lambda index: thin).places(0, np.random.default_rng(0), 8)
    crops = crops_at(places).numpy()
    assert crops.shape == (4, 8, 1, *CROP)
    np.testing.assert_array_equal(wider_scans_at(places)[..., 48:-48, 24:-24, 24:-24], crops[0])
    for scan, *_, weight in crops.swapaxes(0, 1):
        assert 0 < weight.sum() == len(np.unique(scan[weight > 0])) <= thin.scan.size


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_STEPS", 2)

    def run(checkpoint, stop_at=None):
        torch.manual_seed(0)
        network = Networks().segvess

        def objective(step, rng, falling):
            if step == stop_at:
                raise KeyboardInterrupt
            return network(*torch.from_numpy(rng.random((2, 1, 1, 8, 8, 8), np.float32))).square().mean()

        losses = []
        loop.optimise(
            network, objective, loop.Schedule(8, 0.5, 0), checkpoint, lambda _, loss: losses.append(loss)
        )
        return network.state_dict(), losses

    unbroken, losses = run(tmp_path / "a.pt")
    assert losses[-1] < losses[0]
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "b.pt", stop_at=5)
    resumed, later_losses = run(tmp_path / "b.pt")
    assert later_losses == losses[2:]
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


@pytest.fixture
def few_scans(monkeypatch):
    monkeypatch.setattr(batches, "_FIRST_POOL", 1)
    monkeypatch.setattr(recipe, "_FULL_POOL_STEP", 0)
    monkeypatch.setattr(recipe, "_INT8_SAMPLES", 4)


@pytest.mark.usefixtures("few_scans")
def test_sparse_labels_teach_only_where_they_are_and_a_part_is_held_back(tmp_path, capsys):
    from scipy.ndimage import binary_dilation

    truth = simulate_scan((64, 48, 64), seed=1, air_um=-100)
    labels = np.zeros(truth.mask.shape, np.uint8)
    labels[:, 8::16] = 1 + binary_dilation(truth.mask)[:, 8::16]
    files = {"scan": truth.scan, "labels": labels, "swapped": (3 - labels) % 3, "mask": 255 * (labels // 2)}
    for name, volume in files.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", volume)

    def train(option, name):
        pair = [option, str(tmp_path / "scan.tif"), str(tmp_path / f"{name}.tif"), "--spacing", *["1.5"] * 3]
        return main(
            ["train", "-o", str(tmp_path / "tuned"), *pair, "--steps=24", "--gap-steps=0", "--threads=1"]
        )

    for option, name, advice in (
        ("--labelled", "labels", "with --sparse"),
        ("--sparse", "swapped", "swapped: 1 must"),
        ("--sparse", "mask", "with --labelled"),
    ):
        assert train(option, name) == 2
        assert advice in capsys.readouterr().err
    paths = tmp_path / "scan.tif", tmp_path / "labels.tif"
    volume = load_labelled(*paths, load_model_set("bundled"), sparse=True, spacing_um=truth.spacing_um)
    np.testing.assert_array_equal(volume.example.known > 0, (labels > 0) & (volume.held_back == 0))
    assert np.sum(volume.held_back == 2) == pytest.approx(0.2 * np.sum(labels == 2), rel=0.3)
    assert train("--sparse", "labels") == 0
    before, after = map(
        float, re.search(r"was (\S+) before, and is (\S+) after", capsys.readouterr().out).groups()
    )
    assert after > before + 0.02


@pytest.mark.usefixtures("few_scans")
def test_fine_tuning_moves_the_networks_towards_a_labs_labels(tmp_path, capsys):
    from scipy.ndimage import binary_dilation

    truth = simulate_scan((80, 48, 48), seed=1, air_um=-100)
    generous = binary_dilation(truth.mask)
    tifffile.imwrite(tmp_path / "scan.tif", truth.scan)
    tifffile.imwrite(tmp_path / "mask.tif", generous.astype(np.uint8))
    tifffile.imwrite(tmp_path / "short.tif", generous[:50].astype(np.uint8))

    def train(mask, *more):
        labelled = ["--labelled", str(tmp_path / "scan.tif"), str(tmp_path / mask), "--spacing", *["1.5"] * 3]
        return main(["train", "-o", str(tmp_path / "tuned"), *labelled, "--steps=24", "--gap-steps=1", *more])

    assert train("short.tif") == 2
    assert "shape" in capsys.readouterr().err
    assert train("mask.tif", "--threads=1") == 0
    assert "Dice on the labels held back" in capsys.readouterr().out
    assert np.nextafter(0.0, 1.0) > 0, "training left the processor flushing denormals"
    before, after = (
        Pipeline(models).run(truth.scan, truth.spacing_um).mask for models in (None, tmp_path / "tuned")
    )
    assert after[generous].mean() > before[generous].mean() + 0.02
    origin = json.loads((tmp_path / "tuned" / "manifest.json").read_bytes())["origin"]
    assert (origin["fine_tuned_from"], origin["labelled_volumes"]) == ("bundled", ["scan.tif"])
    assert train("mask.tif") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert train("mask.tif", "--overwrite", "--seed=1") == 2
    assert "another seed" in capsys.readouterr().err
