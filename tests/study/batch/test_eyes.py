"""An eye clinic's exports, with a table that says what each shows."""

import numpy as np
import pydicom
import pytest
from PIL import Image

import octa_rt
from octa_rt.cli.main import main
from octa_rt.study.batch.eye_table import EyeTable


@pytest.fixture(scope="module")
def picture(eye, eye_result):
    image = (eye.octa * eye_result.mask).max(0)
    return np.uint8(image / image.max() * 255)


@pytest.fixture
def exports(tmp_path, picture):
    (tmp_path / "in").mkdir()
    for name in ("007", "left", "choroid", "stray"):
        Image.fromarray(picture).save(tmp_path / f"in/{name}.png")
    (tmp_path / "in/bad.png").write_bytes(b"no picture")
    rows = "File;Eye;Field (mm);Slab;Axial length;Patient\n7;R;2x2;SCP;;a\nin\\left.png;os;2,0;Deep;26,5;b\n"
    (tmp_path / "eyes.csv").write_text(rows + "choroid.png;OD;2 mm;CC;n/a;c\nbad.png;od;3;;;d\n")
    return tmp_path


def retina(*words):
    return main(["retina", "--device", "cpu", *map(str, words)])


def test_each_file_is_analysed_as_its_row_says_and_a_bad_one_stops_no_other(exports, cohort, capsys):
    command = (exports / "in/*.png", "--table", exports / "eyes.csv", "-o", exports / "out")
    assert retina(*command) == 2
    rows = cohort()
    assert {name: (row["status"], row["eye"], row["slab"]) for name, row in rows.items()} == {
        "007": ("done", "od", "superficial"),
        "bad": ("failed", "", ""),
        "choroid": ("done", "od", "choriocapillaris"),
        "left": ("done", "os", "deep"),
        "stray": ("failed", "", ""),
    }
    assert "no row for stray.png" in rows["stray"]["error"]
    assert float(rows["007"]["spacing_x_um"]) == pytest.approx(2000 / 168)
    assert float(rows["left"]["spacing_x_um"]) == pytest.approx(2000 / 168 * 24.68 / 22.13)
    assert 0 < float(rows["choroid"]["flow_deficit_fraction"]) < 1 and not rows["choroid"]["n_segments"]
    assert "Patient" in capsys.readouterr().err

    table = exports / "eyes.csv"
    table.write_text(table.read_text().replace("7;R", "7;L"))
    assert retina(*command) == 2
    assert capsys.readouterr().out.count("skipped") == 2
    assert "other options" in cohort()["007"]["error"]


def test_the_table_alone_names_the_files_and_the_command_fills_its_gaps(exports, cohort):
    (exports / "eyes.csv").write_text("file,eye\nin/left.png,\n")
    assert retina("--table", exports / "eyes.csv", "--field-mm", 2, "--eye", "os", "-o", exports / "out") == 0
    assert cohort()["left"]["eye"] == "os"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,eye\na.png,both\n", "Line 2 .* 'both' where OD or OS"),
        ("file,field\na.png,3x6\n", "a width in mm"),
        ("file,eye,Eye\na.png,od,os\n", "two columns"),
        ("file,eye\na.png,od\nA.png,os\n", "lines 2 and 3"),
        ("mouse,age\n1,2\n", "no header"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "eyes.csv").write_text(text)
    with pytest.raises(octa_rt.InputError, match=message):
        EyeTable(tmp_path / "eyes.csv").options_of(tmp_path / "a.png")


def test_a_dicom_tells_the_eye(tmp_path, picture, retina_pipeline):
    file = pydicom.Dataset()
    file.SOPClassUID, file.ImageLaterality = pydicom.uid.SecondaryCaptureImageStorage, "L"
    file.set_pixel_data(picture, "MONOCHROME2", 8)
    file.save_as(tmp_path / "eye.dcm", enforce_file_format=True)
    assert retina_pipeline.run(tmp_path / "eye.dcm", field_mm=2).summary["eye"] == "os"
    with pytest.raises(octa_rt.InputError, match="eye os by its header"):
        retina_pipeline.run(tmp_path / "eye.dcm", field_mm=2, eye="od")


def test_a_volumes_field_needs_its_depth_spacing(retina_pipeline, eye, eye_spacing):
    with pytest.raises(octa_rt.InputError, match="--spacing Z"):
        retina_pipeline.run(eye.octa, field_mm=2)
    result = retina_pipeline.run(eye.octa, eye_spacing[:1], field_mm=2, layers=eye.layers)
    assert result.summary["spacing_um"] == pytest.approx([3.125, 2000 / 160, 2000 / 168])


def test_a_corrected_mask_and_faz_have_the_measures_remade(exports, retina_pipeline):
    source = exports / "in/left.png"
    (first := retina_pipeline.run(source, field_mm=1.68)).save(exports / "first")
    faz, mask = np.zeros_like(first.enface_mask), first.enface_mask.copy()
    faz[60:100, 60:110], mask[:30] = True, False
    for name, pixels in (("faz_mask", faz), ("enface_mask", mask)):
        Image.fromarray(pixels).save(exports / f"first/{name}.png")
    files = ("--faz", exports / "first/faz_mask.png", "--enface-mask", exports / "first/enface_mask.png")
    assert retina(source, "--field-mm", 1.68, *files, "-o", exports / "second") == 0
    second = octa_rt.load_result(exports / "second").summary
    assert (second["faz_area_mm2"], second["vessel_density_2d"]) == pytest.approx(
        (0.2, mask.mean()), rel=0.02
    )
    assert second["total_length_um"] < first.summary["total_length_um"]
    assert "The user corrected" in (exports / "second/report.html").read_text("utf-8")
