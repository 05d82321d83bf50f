"""If, Loop and functions, in ONNX and raised."""

import numpy as np
import pytest
from onnx_models.making import assert_raises_exactly, assert_same, fixed, noise, op_types, parsed
from support import run_in

import surgery

BRANCHING = """
g (float[n, 3] x, bool flag) => (float[n, 3] y) {
  doubled = Add(x, x)
  y = If(flag) <
    then_branch = yes () => (float[n, 3] a) { a = Mul(doubled, w) },
    else_branch = no () => (float[n, 3] b) {
      total = ReduceSum<keepdims = 0>(x)
      zero = Constant<value = float {0}>()
      positive = Greater(total, zero)
      b = If(positive) <
        then_branch = up () => (float[n, 3] c) { c = Sub(doubled, w) },
        else_branch = down () => (float[n, 3] d) { d = Identity(x) }
      >
    }
  >
}
"""
LOOPING = """
g (float[{rows}, 3] x, int64 n) => (float[?, 3] last, float[?, ?, 3] all) {{
  last, all = Loop({trips}, {going}, x) <
    body = step (int64 i, bool going, float[?, 3] h) => (bool again, float[?, 3] next, float[?, 3] item) {{
      {verdict}
      time = Cast<to = 1>(i)
      scaled = Mul(h, w)
      next = Add(scaled, time)
      item = Sub(next, x)
    }}
  >
}}
"""
ALWAYS, UNTIL = "again = Identity(going)", "again = Less(i, n)"
CALLING = """
g (float[2, 3] x) => (float[2, 3] y) {
  a = local.Leak<slope = 0.5>(x, w)
  y = local.Leak<slope = 0.25>(a, a)
}
<domain: "local", opset_import: ["" : 17]>
Leak <slope> (p, q) => (r) {
  s = Add(p, q)
  r = LeakyRelu<alpha: float = @slope>(s)
}
"""
BRANCH_RUNS = [[sign * np.abs(noise(2, 3)), np.array(flag)] for sign in (1, -1) for flag in (True, False)]


def looping(rows=2, trips="n", going="yes", verdict=ALWAYS):
    text = LOOPING.format(rows=rows, trips=trips, going=going, verdict=verdict)
    return parsed(text, w=noise(3), yes=True, four=4, endless=np.iinfo(np.int64).max)


def test_nested_branches_read_outer_values():
    assert_raises_exactly(parsed(BRANCHING, w=noise(3)), *BRANCH_RUNS)


@pytest.mark.parametrize(("flag", "branches"), [(True, 0), (False, 1)])
def test_constant_condition_is_inlined_and_a_live_one_kept(flag, branches):
    original = parsed(BRANCHING, w=noise(3))
    repaired = fixed(original, values={"flag": flag})
    assert op_types(repaired)["If"] == branches
    for x, _ in BRANCH_RUNS:
        assert_same(run_in("onnxruntime", repaired, [x]), run_in("onnxruntime", original, [x, np.array(flag)]))


@pytest.mark.parametrize(
    "form",
    [{}, {"rows": "r"}, {"trips": "four"}, {"verdict": UNTIL, "trips": "endless"}, {"verdict": UNTIL, "trips": "four"}],
    ids=str,
)
def test_loop_becomes_while(form):
    assert_raises_exactly(looping(**form), *([noise(2, 3), np.array(count)] for count in (1, 6)))


def test_loop_that_counts_in_a_carried_value_is_unrolled():
    text = """g (float[3] x) => (float[3] y) {
      y, last = Loop(, yes, x, one) <
      body = step (int64 i, bool g, float[3] h, int64 k) => (bool a, float[3] n, int64 m) {
        m = Add(k, k)
        a = Less(m, ten)
        n = Mul(h, x)
      }>
    }"""
    model = parsed(text, yes=True, one=1, ten=10)
    assert_raises_exactly(model, [noise(3)])
    assert surgery.fix(model, target="tf-mobile", verify="off").ops_after["Mul"] == 4


def test_loop_survives_a_repair_in_onnx():
    original, inputs = looping(rows="r", verdict=UNTIL), [noise(5, 3), np.array(3)]
    repaired = fixed(original, shapes={"x": (5, 3)})
    assert op_types(repaired)["Loop"] == 1
    assert_same(run_in("onnxruntime", repaired, inputs), run_in("onnxruntime", original, inputs))


@pytest.mark.parametrize("form", [{"trips": "four"}, {"trips": "endless", "verdict": "again = Less(i, four)"}], ids=str)
def test_loop_is_unrolled_on_request(form):
    original, inputs = looping(**form), [noise(2, 3), np.array(3)]
    repaired = fixed(original, target="onnx", passes="unroll")
    assert "Loop" not in op_types(repaired)
    fed = inputs[: len(repaired.graph.input)]
    assert_same(run_in("onnxruntime", repaired, fed), run_in("onnxruntime", original, inputs))


def test_functions_are_inlined_with_each_calls_attributes():
    original, inputs = parsed(CALLING, w=noise(3)), [noise(2, 3)]
    assert_raises_exactly(original, inputs)
    repaired = fixed(original)
    assert op_types(repaired) == {"Add": 2, "LeakyRelu": 2}
    assert not repaired.functions
    assert_same(run_in("onnxruntime", repaired, inputs), run_in("onnxruntime", original, inputs))


@pytest.mark.parametrize("model", [parsed(BRANCHING, w=noise(3)), looping(), parsed(CALLING, w=noise(3))], ids=range(3))
def test_nested_graphs_and_functions_are_written_back_as_read(model):
    assert fixed(model, passes="none") == model
