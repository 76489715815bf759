import numpy as np
import pytest
from PIL import Image

import octa_rt
from export_tools.cli import main
from export_tools.int8 import to_int8
from octa_rt.inference.sessions import has_int8_instructions, open_session

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("separable", [False, True])
def test_the_onnx_form_is_the_network(separable):
    from export_tools.retina.recipe import LEVELS
    from export_tools.retina.unet import UNet

    torch.manual_seed(0)
    network, slices = UNet(LEVELS["large"], separable), torch.rand(2, 1, 3, 24, 40)
    expected = network(slices.reshape(6, 1, 24, 40)).sigmoid().detach().reshape(slices.shape)
    (found,) = open_session(network.to_onnx().SerializeToString(), "cpu").run(None, {"input": slices.numpy()})
    np.testing.assert_allclose(found, expected.numpy(), atol=1e-5)
    again = UNet.from_onnx(network.to_onnx())
    torch.testing.assert_close(again.state_dict(), network.state_dict())
    if has_int8_instructions():
        integers = to_int8(network.to_onnx(), slices.numpy()).SerializeToString()
        (quick,) = open_session(integers, "cpu").run(None, {"input": slices.numpy()})
        assert 0 < (quick - found).std() < 0.1 * found.std()


@pytest.mark.parametrize("way", ["--start", "--teacher"])
def test_training_on_octa_500s_layout_gives_a_set_that_runs(tmp_path, capsys, way):
    y, x = np.mgrid[:136, :136]
    large, small = np.abs(y - x) < 3, y % 9 < 2
    pictures = {
        "ProjectionMaps/OCTA(ILM_OPL)": np.maximum(large, small / 2),
        "GT_LargeVessel": large,
        "GT_Capillary": small,
    }
    for name, picture in pictures.items():
        folder = tmp_path / "OCTA-500" / "OCTA_3M" / name
        folder.mkdir(parents=True)
        Image.fromarray((255 * picture).astype(np.uint8)).save(folder / "10301.bmp")
    command = [
        "train-retina",
        "-o",
        str(tmp_path / "set"),
        "--steps",
        "2",
        way,
        "retina",
        "--threads",
        "1",
    ]
    command.append("--octa500")
    assert main([*command, str(tmp_path)]) == 2
    assert "is not OCTA-500" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "OCTA-500")]) == 0
    result = octa_rt.analyze_retina(large * 1.0, (10, 10), models=tmp_path / "set", precision="fast")
    assert result.summary["models"]["origin"]["data"] == ["simulation", "OCTA-500"]
    assert main([*command, str(tmp_path / "OCTA-500")]) == 2
    assert "--overwrite" in capsys.readouterr().err
