"""The fast forms against the plain one, on networks that a lab might have trained instead."""

import numpy as np
import pytest

from export_tools.int8 import to_int8
from export_tools.published.convert import _balanced, deviation
from export_tools.rewrite.fast import fast_model
from export_tools.rewrite.layers import Layer, live_channels, margins
from octa_rt.inference.sessions import has_int8_instructions, open_session


def network(recipe, channels=1, seed=0):
    """Random layers from words such as conv8, wide8 (5×5×5), up8, and keep ... concat for a skip."""
    rng = np.random.default_rng(seed)
    layers = [Layer("input", (), channels)]
    for word in recipe.split():
        kind, last = word.rstrip("0123456789"), layers[-1]
        have, want = last.channels, int(word[len(kind) :] or last.channels)
        if kind == "keep":
            kept = last
        elif kind == "concat":
            layers.append(Layer(kind, (kept, last), kept.channels + have))
        elif kind == "up":
            weight = rng.normal(0, (8 * have) ** -0.5, (have, want, 4, 4, 4))
            layers.append(Layer(kind, (last,), want, weight, rng.normal(0.1, 0.1, want)))
        elif size := {"dot": 1, "conv": 3, "wide": 5}.get(kind):
            weight = rng.normal(0, (size**3 * have) ** -0.5, (want, have, size, size, size))
            layers.append(Layer("conv", (last,), want, weight, rng.normal(0.2, 0.1, want)))
        elif kind == "affine":
            layers.append(Layer(kind, (last,), have, rng.normal(0, 1, have), rng.normal(0, 0.3, have)))
        else:
            layers.append(Layer(kind, (last,), 1 if kind == "softmax" else have, ceiling=1.0))
    return layers


def forms(layers):
    return [fast_model(layers, looped=looped) for looped in (True, False)]


@pytest.mark.parametrize(
    "recipe",
    [
        "conv1",
        "conv16 relu affine pool conv8 relu affine pool up8 relu affine up16 relu affine conv1 clip",
        "affine conv32 relu keep affine pool conv32 relu affine up20 relu concat affine conv2 relu affine softmax",
        "conv6 affine relu pool conv5 affine relu up3 affine relu conv2 softmax",
        "conv4 relu keep pool up4 concat relu conv4 relu dot2 softmax",
        "wide4 relu pool pool up4 relu conv4 up4 wide1",
        "conv4 pool up4 pool up1",
        "conv2 conv2 relu conv1 affine",
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_fast_forms_equal_the_plain_one(recipe, channels):
    layers = network(recipe, channels)
    assert deviation(layers, forms(layers)) < 2e-5


def test_dead_channels_are_dropped_and_their_bias_kept():
    layers = network("conv48 relu affine pool up12 relu conv1")
    layers[1].weight[:20] = 1e-40
    layers[5].weight[:, 3:8] = 0
    live = live_channels(layers)
    assert (len(live[layers[1]]), len(live[layers[5]])) == (28, 7)
    assert deviation(layers, forms(layers)) < 2e-5


def test_the_check_notices_a_wrong_form():
    assert deviation(network("conv4 relu conv1"), forms(network("conv4 relu conv1", seed=1))) > 0.01


def test_a_batch_gives_what_its_tiles_give():
    layers = network("conv32 relu pool conv32 relu up8 relu conv1")
    edge = 8 + 2 * margins(layers)[layers[0]]
    batch = np.random.default_rng(0).random((3, 1, edge, edge, edge + 8), np.float32)
    for form in forms(layers):
        session = open_session(form.SerializeToString(), "cpu")
        singly = [session.run(None, {"input": tile[None]})[0][0] for tile in batch]
        np.testing.assert_allclose(session.run(None, {"input": batch})[0], singly, atol=1e-6)


def test_int8_is_close_to_float32():
    if not has_int8_instructions():
        pytest.skip("this processor has no 8-bit dot product")
    layers = network(
        "affine conv32 relu keep pool conv32 relu affine up20 relu concat affine conv2 relu softmax"
    )
    volumes = np.random.default_rng(0).random((2, 1, 24, 24, 24), np.float32) ** np.linspace(
        0.1, 6, 24, dtype="f4"
    )
    inputs = {"input": np.ascontiguousarray(volumes[:, :, 3:-3, 3:-3, 3:-3])}
    balanced = fast_model(_balanced(layers, volumes), looped=False)
    assert deviation(layers, [balanced]) < 2e-5
    models = to_int8(balanced, inputs["input"]), fast_model(layers, looped=True)
    quick, exact = (open_session(model.SerializeToString(), "cpu").run(None, inputs)[0] for model in models)
    assert 0 < (quick - exact).std() < 0.05 * exact.std()
