"""`--data` as an .npy, photos or recordings."""

import numpy as np
import pytest
import soundfile
from PIL import Image

import surgery
from surgery.ir import Quant, Type
from surgery.jobs.samples import with_samples
from surgery.progress import listening
from surgery.rewrite import Bindings
from surgery.rewrite.context import Options
from surgery.testing import build_model, f32


def read(path, type, body=lambda b, x: b.op("tf.Identity", x), **flags):
    model = build_model({"x": type}, body)
    options, notes = with_samples(Options(data=path, **flags), model, Bindings(), surgery.Limits())
    return options.data["x"], " ".join(note.text for note in notes)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("RGB", (40, 30), (255, 0, 51)).save(tmp_path / "a.PNG")
    Image.fromarray(np.full((9, 9), 0x3333, np.uint16)).save(tmp_path / "b.png")
    on_its_side, exif = Image.new("L", (32, 32)), Image.Exif()
    on_its_side.paste(255, (0, 0, 16, 32))
    exif[0x0112] = 6  # its left is the top
    on_its_side.save(tmp_path / "cats" / "c.JpG", exif=exif)
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.PNG").read_bytes()[:60])
    (tmp_path / "labels.txt").write_text("cat")
    tone = np.sin(2 * np.pi * 440 * np.arange(44100) / 44100)
    soundfile.write(tmp_path / "d.WAV", np.stack([0.8 * tone, 0.2 * tone], 1), 44100)
    return tmp_path


def test_photos_are_turned_coloured_and_sized_and_other_files_named(folder):
    x, said = read(folder, f32(1, 8, 6, 3))
    assert x.shape == (3, 1, 8, 6, 3)
    np.testing.assert_allclose(x[:2, 0, 0, 0], [[1, 0, 0.2], [0.2] * 3], atol=1e-6)
    np.testing.assert_allclose(x[2, 0, [0, 0, -1, -1], [0, -1, 0, -1], 0], [1, 1, 0, 0], atol=0.02)
    assert "from 0 to 1 (a guess" in said
    assert "'cut.png', 'd.WAV', 'labels.txt'" in said


@pytest.mark.parametrize(
    ("type", "flags", "first"),
    [
        (f32(None, 3, 8, 6), {"pixel_range": "-1,1"}, [1, -1, -0.6]),
        (Type("uint8", (8, 6, 3)), {}, [255, 0, 51]),
        (Type("int8", (1, 8, 6, 3), Quant((2 / 255,), (-128,))), {}, [2, 0, 0.4]),
        (f32(1, 8, 6, 3), {"body": lambda b, x: b.op("tf.Mul", x, 1 / 255)}, [255, 0, 51]),
        (f32(1, 8, 6), {}, [82 / 255]),
    ],
)
def test_the_range_is_stated_or_follows_from_the_model(folder, type, flags, first):
    x, _ = read(folder, type, **flags)
    pixel = x[0, 0, :, 0, 0] if type.shape[1] == 3 else x[0].ravel()[: len(first)]
    np.testing.assert_allclose(pixel, first, atol=1e-5)
    assert x.shape[1:] == tuple(size or 1 for size in type.shape)


def test_recordings_are_mixed_resampled_and_cut(folder):
    x, said = read(folder, f32(1, 4000), sample_rate=8000)
    assert x.shape == (2, 1, 4000)
    np.testing.assert_allclose(x[1, 0, :100], 0.5 * np.sin(2 * np.pi * 440 * np.arange(100) / 8000), atol=2e-3)
    assert "8,000 Hz," in said
    assert "'a.PNG'" in said


def test_an_npy_and_a_folder_reach_calibration_and_verification(folder):
    model, told = build_model({"x": f32(1, 8, 6, 3)}, lambda b, x: b.op("tf.Tanh", x)), []
    with listening(told.append):
        result = surgery.fix(model, target="tflite", quantize="int8", data=folder)
    assert "calibrating on sample 3 of 3" in told
    assert "3 photos" in result.notes[0].text
    np.save(folder / "x.npy", np.random.default_rng(0).random((5, 8, 6, 3), np.float32))
    verdict = surgery.verify(model, result, data=folder / "x.npy", tolerance=0.1)
    assert (verdict.status, verdict.runs, verdict.shapes) == ("verified", 5, {"x": [(1, 8, 6, 3)]})


def test_bad_data(folder):
    np.save(folder / "objects.npy", np.array([{}]))
    for path, type, message in [
        (folder / "objects.npy", f32(1), "array of numbers"),
        (folder / "missing.npy", f32(1), "cannot read"),
        (folder / "cats", f32(1, 100), "none that can be read"),
        (folder, f32(1, 8, 8, 8), "not the shape of a photo"),
        (folder, f32(4, 8, 8, 3), "too few"),
    ]:
        with pytest.raises(surgery.UsageError, match=message):
            read(path, type)
    with pytest.raises(surgery.UsageError, match="feeds one input"):
        surgery.fix(build_model([f32(2), f32(2)], lambda b, x, y: b.op("tf.Add", x, y)), data=np.ones(2))
