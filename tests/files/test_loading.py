"""Files as people have them: wrapped, re-encoded, misnamed, or not models at all."""

import bz2
import gzip
import lzma
import pickle
import subprocess
import sys

import pytest
from files.graph_defs import dense, encoded, written
from files.wrappings import c_array, numbers, tarred, zipped

from surgery import formats
from surgery.errors import LimitError, ModelError, UsageError
from surgery.limits import Limits
from surgery.testing import f32, one_op

GRAPH = encoded(formats.load(dense()))
TEXT = str(dense())
LITE = b"".join(formats.serialize(one_op("tfl.ABS", f32(2)), "tflite"))


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(GRAPH),
        bz2.compress(GRAPH),
        lzma.compress(TEXT.encode()),
        zipped({"a/": "", "a/m.pb": GRAPH, "a/labels.txt": "cat", "__MACOSX/a/._m.pb": GRAPH, "a/x.h": "char a[2];"}),
        zipped({"/absolute\\m.pb": GRAPH}),
        zipped({"m.pb.gz": gzip.compress(GRAPH)}),
        tarred({"./a/m.pb": GRAPH, "README": b"hello"}),
        tarred({"m.pb": GRAPH}, "w:gz"),
        tarred({"m.pb": GRAPH}, "w:xz"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode(),
        TEXT.encode("utf-16"),
        TEXT.encode("utf-16-le"),
        TEXT.encode("utf-16-be"),
        f"\n# café\n\n{TEXT}".encode("latin-1"),
        c_array(GRAPH).encode(),
    ],
    ids=range(16),
)
def test_the_content_decides(tmp_path, data):
    (tmp_path / "net.tflite").write_bytes(data)
    model = formats.load(tmp_path / "net.tflite")
    assert (model.name, written(model)) == ("net", dense())


@pytest.mark.parametrize(
    "source",
    [
        c_array(LITE),
        numbers(LITE),
        '/* a[] = {1} */\n#include "m.h"\nconst char* names[] = {"a//b"};\nfloat t[1] = {1.5};' + c_array(LITE),
        f"alignas(16) const uint8_t m[{len(LITE)}] PROGMEM = {{ // weights\n{numbers(LITE, '{}')},\n}};",
        f"const unsigned char m[] __attribute__((aligned(4)))\n{{{numbers(LITE, '(uint8_t)0X{:X}u')}}};",
        f"const signed char m[] = {{{numbers([byte - 256 * (byte > 127) for byte in LITE], '{}')}}};",
        'const char m[] =\n"' + numbers(LITE, r"\x{:02x}").replace(", ", "").replace(",\n", '"\n"') + '";',
    ],
    ids=range(7),
)
def test_c_arrays(source):
    model = formats.load(source.encode())
    assert b"".join(formats.serialize(model, "tflite")) == b"".join(formats.serialize(formats.load(LITE), "tflite"))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b" \n", "empty"),
        (bytes(500), "zeros"),
        (GRAPH[:40], "truncated"),
        (GRAPH[:4], "truncated"),
        (gzip.compress(GRAPH)[:-20], "truncated"),
        (zipped({"m.pb": GRAPH})[:-30], "truncated"),
        (tarred({"m.pb": GRAPH})[:600], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html>", "web page"),
        (b"404: Not Found", "404: Not Found"),
        (b"\x89HDF\r\n\x1a\n" + bytes(50), "damaged HDF5"),
        (b'{"class_name": "Sequential"}', "without its weights"),
        (zipped({"archive/data.pkl": ""}), "torch.onnx.export"),
        (pickle.dumps({}), "pickle"),
        (b"item {\n id: 1\n}", "label map"),
        (bytes(range(255, 0, -1)), "not a model"),
        (zipped({"first.pb": GRAPH, "a/second.tflite": LITE}), "first.pb, a/second.tflite"),
        (zipped({"a.txt": "a", "b.txt": "b"}), "no model, only a.txt, b.txt"),
        (zipped({}), "empty"),
        (zipped({"../m.pb": GRAPH}), "outside"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(GRAPH))))), "too many"),
        (b"extern const unsigned char model[];", "no array"),
        ((c_array(LITE, "a") + c_array(LITE, "b")).encode(), "several models: a, b"),
        (c_array(LITE)[:-200].encode(), "truncated"),
        (c_array(LITE).replace("\n};", ", 0x100};").encode(), "'0x100', which is not a byte"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_gets_one_line(data, cause):
    with pytest.raises(ModelError, match=cause) as caught:
        formats.load(data)
    assert "\n" not in str(caught.value)


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    (tmp_path / "m.pb").write_bytes(GRAPH)
    with pytest.raises(ModelError, match="no model"):
        formats.load(tarred({"m.pb": str(tmp_path / "m.pb")}))


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: zipped({"m.pb": data})])
def test_unpacking_stops_at_the_limit(pack):
    with pytest.raises(LimitError, match="--max-unpacked-bytes"):
        formats.load(pack(bytes(100_000)), limits=Limits(unpacked_bytes=50_000))


def test_wrong_arguments(tmp_path):
    (tmp_path / "model.pb").write_bytes(GRAPH)
    with pytest.raises(ModelError, match=r"does not exist\. Did you mean 'model\.pb'"):
        formats.load(tmp_path / "modle.pb")
    with pytest.raises(UsageError, match="cannot load a dict"):
        formats.load({})
    with pytest.raises(UsageError, match="--checkpoint"):
        formats.load(LITE, checkpoint=tmp_path)
    with pytest.raises(UsageError, match="folder"):
        formats.save(formats.load(GRAPH), tmp_path / "missing" / "out.pb")


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), UsageError)]
)
def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path, failure, raised):
    output = tmp_path / "out.pb"
    formats.save(formats.load(GRAPH), output)
    with pytest.raises(raised), formats.staged_output(output) as staged:
        staged.write_bytes(b"half")
        raise failure
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == GRAPH


def test_reading_and_writing_a_graph_imports_no_framework():
    script = (
        "import sys; from surgery import formats; list(formats.serialize(formats.load(sys.stdin.buffer.read()), 'pb'));"
        "print({'tensorflow', 'onnx', 'ai_edge_litert'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], input=GRAPH, capture_output=True).stdout.strip() == b"set()"
