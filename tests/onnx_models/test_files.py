"""Reading and writing .onnx files and objects."""

import subprocess
import sys

import numpy as np
import onnx
import onnx_graphsurgeon
import pytest
from onnx import helper, numpy_helper
from onnx_models.making import assert_same, fixed, noise, op_types, parsed
from support import run_in

import surgery
from surgery.errors import MissingExtra, ModelError
from surgery.formats import onnx as onnx_format
from surgery.testing import build_model

DENSE = """
g (float[batch, 2, 3] x) => (float[batch, 4] y) {
  shape = Shape(x)
  rows = Slice(shape, zero, one)
  columns = Slice(shape, one, three)
  width = ReduceProd(columns)
  sizes = Concat<axis = 0>(rows, width)
  flat = Reshape(x, sizes)
  kept = Dropout(flat)
  turned = Transpose(w)
  product = MatMul(kept, turned)
  y = Identity(product)
}
"""


def dense():
    model = parsed(DENSE, w=noise(4, 6), zero=[0], one=[1], three=[3])
    model.doc_string, model.graph.node[0].doc_string = "a model", "a node"
    helper.set_model_props(model, {"labels": "a,b,c,d"})
    return onnx.shape_inference.infer_shapes(model)


def with_weights_as_inputs(model):
    model.ir_version = 3
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    return model


def assert_equivalent(repaired, original, *inputs):
    onnx.checker.check_model(repaired, full_check=True)
    assert_same(run_in("onnxruntime", repaired, list(inputs)), run_in("onnxruntime", original, list(inputs)))


@pytest.mark.parametrize("model", [dense(), with_weights_as_inputs(dense())], ids=["plain", "old"])
def test_nothing_is_lost(model):
    assert fixed(model, passes="none") == model


@pytest.mark.parametrize("model", [dense(), with_weights_as_inputs(dense())], ids=["plain", "old"])
def test_folding_keeps_the_batch_open_and_the_metadata(model):
    repaired = fixed(model)
    assert not {"Dropout", "Identity", "Transpose", "ReduceProd"} & set(op_types(repaired))
    assert (repaired.graph.input, repaired.graph.output) == (dense().graph.input, model.graph.output)
    assert repaired.metadata_props == model.metadata_props
    assert_equivalent(repaired, dense(), noise(5, 2, 3))


def test_fixed_shape_folds_all_shape_arithmetic():
    repaired = fixed(dense(), shapes={"x": (5, 2, 3)})
    assert op_types(repaired) == {"Reshape": 1, "MatMul": 1}
    assert [dim.dim_value for dim in repaired.graph.output[0].type.tensor_type.shape.dim] == [5, 4]
    assert_equivalent(repaired, dense(), noise(5, 2, 3))


def test_cutting_names_the_new_interface():
    repaired, flat = fixed(dense(), inputs="flat", outputs="product"), noise(5, 6)
    assert [item.name for item in (*repaired.graph.input, *repaired.graph.output)] == ["flat", "product"]
    assert_same(run_in("onnxruntime", repaired, [flat]), [flat @ noise(4, 6).T])


def test_ops_without_a_definition_are_folded_by_onnx():
    model = parsed("g (float[2] x) => (float[2] y) { d = Det(w) \n y = Mul(x, d) }", w=noise(2, 3, 3))
    repaired = fixed(model)
    assert op_types(repaired) == {"Mul": 1}
    assert_equivalent(repaired, model, noise(2))


def test_quantized_weights_stay_quantized():
    text = "g (float[2] x) => (float[2] y) { d = DequantizeLinear(w, s) \n y = Mul(x, d) }"
    assert "DequantizeLinear" in op_types(fixed(parsed(text, w=np.int8([3, 4]), s=np.float32(0.5))))


def test_graphsurgeon_graph_goes_in_and_comes_out():
    graph = onnx_format.to_graphsurgeon(surgery.load(onnx_graphsurgeon.import_onnx(dense())))
    exported = onnx_graphsurgeon.export_onnx(graph)
    exported.ir_version = dense().ir_version
    assert_equivalent(exported, dense(), noise(1, 2, 3))


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "dense.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=90)
    return path


def test_external_data_is_read(external):
    assert fixed(external, passes="none") == onnx.load(external)


def test_external_data_must_be_whole(external):
    external.with_name("weights.bin").write_bytes(b"1234")
    with pytest.raises(ModelError, match=r"weights\.bin.*truncated"):
        surgery.load(external)


@pytest.mark.parametrize("by_link", [False, True])
def test_external_data_stays_inside_the_folder(external, by_link):
    weights = external.with_name("weights.bin")
    outside = weights.rename(external.parent.parent / "weights.bin")
    if by_link:
        weights.symlink_to(outside)
    else:
        model = onnx.load(external, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = "../weights.bin"
        external.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        surgery.load(external)


def test_a_download_cache_links_the_model_and_its_data_into_one_folder(external):
    wanted = onnx.load(external)
    (blobs := external.parent.parent / "blobs").mkdir()
    for name, path in enumerate([external, external.with_name("weights.bin")]):
        path.rename(blobs / str(name))
        path.symlink_to(f"../blobs/{name}")
    assert fixed(external, passes="none") == wanted


def test_2_gb_do_not_fit_one_message():
    huge = np.broadcast_to(np.float32([1, 2]), (1 << 29, 2))
    with pytest.raises(surgery.Refusal, match=r"2 GB.*output file"):
        onnx_format.to_proto(build_model([], lambda b: b.const(huge), "onnx"))


def test_cut_off_file_is_called_truncated(tmp_path):
    path = tmp_path / "cut.onnx"
    path.write_bytes(dense().SerializeToString()[:400])
    with pytest.raises(ModelError, match="truncated"):
        surgery.load(path)


def test_damage_is_named():
    dangling, short = dense(), dense()
    dangling.graph.node[0].input[0] = "nowhere"
    short.graph.initializer[0].raw_data = numpy_helper.from_array(noise(3)).raw_data
    for model, culprit in ((dangling, "'nowhere'"), (short, "'w'")):
        with pytest.raises(ModelError, match=culprit):
            surgery.load(model)


def test_names_must_be_text():
    with pytest.raises(ModelError, match="is not text"):
        surgery.load(dense().SerializeToString().replace(b"MatMul", b"Mat\xfful"))


def test_ops_that_the_runtime_lacks_block_the_target_but_not_named_passes():
    model = parsed("g (float[2] x) => (float[2] y) { same = Identity(x) \n y = local.Mine(same) }")
    with pytest.raises(surgery.SurgeryError, match="Mine has no kernel"):
        fixed(model)
    assert op_types(fixed(model, passes="fold-bn")) == {"Mine": 1}


def test_missing_extra_gives_the_install_command(monkeypatch):
    data = dense().SerializeToString()
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingExtra, match=r"pip install '\.\[onnx\]'"):
        surgery.load(data)


def test_default_path_imports_no_extra():
    script = """
import sys, surgery.formats.onnx, surgery.rewrite.passes, surgery.targets
surgery.rewrite.passes.installed_passes(), surgery.targets.load_target("onnx")
print({"onnx", "onnxruntime", "tf2onnx", "tensorflow"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
