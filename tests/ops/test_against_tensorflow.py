"""Every kernel, definition and inference, held against real TensorFlow."""

from collections import defaultdict
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from ops import layer_cases, math_cases, movement_cases

from surgery.errors import Decline
from surgery.ir import Builder, Graph, Node, Type, dtype_name, run_kernel, specs
from surgery.ops.declare import expand
from surgery.runtimes.evaluator import Evaluator
from surgery.testing import build_model

FAMILIES = [
    math_cases.elementwise, math_cases.reductions, math_cases.signals, movement_cases.shapes, movement_cases.slices,
    movement_cases.joins, movement_cases.blocks, movement_cases.indexing, layer_cases.convolutions, layer_cases.pools,
    layer_cases.images, layer_cases.matrices, layer_cases.normalizations, layer_cases.cells,
]  # fmt: skip
CASES = defaultdict(list)
for family in FAMILIES:
    for item in family():
        CASES[item.op].append(item)

# Their results' sizes depend on the values of their data.
DATA_DEPENDENT = ("Range", "Where", "Unique", "ListDiff", "DynamicStitch", "ParallelDynamicStitch", "NonMaxSuppression")
HIDINGS = {
    "nothing": lambda shape: shape,
    "first size": lambda shape: (None, *shape[1:]) if shape else (),
    "last size": lambda shape: (*shape[:-1], None) if shape else (),
    "sizes": lambda shape: (None,) * len(shape),
    "rank": lambda shape: None,
}


@contextmanager
def naming(*details):
    try:
        yield
    except Exception as error:
        error.add_note(", ".join(map(str, details)))
        raise


def settings_of(case):
    """The positions of the operands that are axes, sizes or indices, which models mostly give as constants."""
    roles = case.spec.roles(len(case.operands))
    return {position for position, role in enumerate(roles) if role.index or role.name in ("dims", "padding_value")}


def node_of(case, constants, hide=HIDINGS["nothing"], hidden=None):
    """The case as a node. Operands at the positions `constants` are constant, and `hidden` ones lose sizes."""
    graph, b = Graph(""), Builder()
    operands = [
        b.const(x)
        if position in constants
        else graph.add_input(
            f"x{position}", Type(dtype_name(x), hide(x.shape) if hidden in (None, position) else x.shape)
        )
        for position, x in enumerate(case.operands)
    ]
    return typed_node(case, operands)


def typed_node(case, operands):
    types = case.spec.infer(Node(case.spec.name, operands, (), case.attrs))
    return Node(case.spec.name, operands, [types] if isinstance(types, Type) else types, case.attrs)


def assert_matches(results, case):
    assert len(results) >= len(case.expected)
    for result, expected in zip(results, case.expected):
        expected = expected.astype("float32") if expected.dtype.name == "bfloat16" else expected
        assert (dtype_name(result), result.shape) == (dtype_name(expected), expected.shape)
        if expected.dtype.kind in "fc" and not case.spec.moves_data and case.op != "Cast":
            tolerance = 5e-3 if expected.dtype == "float16" else 1e-5
            np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(result, expected)


def assert_consistent(types, case):
    assert len(types) >= len(case.expected)
    for type, expected in zip(types, case.expected):
        assert type.dtype == dtype_name(expected)
        assert type.refine(Type.of(expected)).shape == expected.shape


@pytest.mark.parametrize("op", CASES)
def test_kernel_gives_tensorflows_values(op):
    for case in CASES[op]:
        with naming(case):
            frozen = [np.broadcast_to(x, x.shape) for x in case.operands]  # read-only, as constants are
            assert_matches(run_kernel(node_of(case, ()), case.spec, frozen), case)


@pytest.mark.parametrize("op", CASES)
def test_inference_is_exact_where_sizes_are_known(op):
    for case in CASES[op]:
        with naming(case):
            types = [value.type for value in node_of(case, settings_of(case)).outputs]
            assert_consistent(types, case)
            assert op.startswith(DATA_DEPENDENT) or all(type.is_static for type in types[: len(case.expected)])


@pytest.mark.parametrize("op", CASES)
def test_inference_never_contradicts_the_result(op):
    for case in CASES[op]:
        everything = range(len(case.operands))
        for name, hide in HIDINGS.items():
            for constants, hidden in [
                ((), None),
                (everything, None),
                *((settings_of(case), i) for i in (None, *everything)),
            ]:
                with naming(case, f"hiding {name} of operand {hidden}", f"constants {constants}"):
                    assert_consistent([value.type for value in node_of(case, constants, hide, hidden).outputs], case)


def run_definition(case, constants, hide):
    fed = {f"x{position}": x for position, x in enumerate(case.operands) if position not in constants}

    def body(b, *inputs):
        given = iter(inputs)
        operands = [b.const(x) if position in constants else next(given) for position, x in enumerate(case.operands)]
        return expand(typed_node(case, operands), b)

    model = build_model({name: Type(dtype_name(x), hide(x.shape)) for name, x in fed.items()}, body)
    assert_consistent([value.type for value in model.graphs[0].outputs], case)
    return Evaluator(model).run(list(fed.values()))


@pytest.mark.parametrize("op", [op for op, cases in CASES.items() if cases[0].spec.definition])
def test_definition_gives_tensorflows_values(op):
    for case in CASES[op]:
        settings, count = settings_of(case), len(case.operands)
        with naming(case):
            for constants in (settings, settings | set(range(2 if 0 in settings else 1, count)), settings | {0}):
                assert_matches(run_definition(case, constants, HIDINGS["nothing"]), case)
        for name, hide in HIDINGS.items():
            for constants in (settings, ()):
                with naming(case, f"hiding {name}", f"constants {constants}"), suppress(Decline):
                    assert_matches(run_definition(case, constants, hide), case)


@pytest.mark.parametrize("op", [op for op, cases in CASES.items() if cases[0].spec.moves_data])
def test_moving_a_mask_never_calls_an_unknown_element_known(op):
    random = np.random.default_rng(0)
    for case in CASES[op]:
        roles = case.spec.roles(len(case.operands))
        data = [position for position, role in enumerate(roles) if not (role.index or role.condition)]
        masks = [np.asarray(random.random(x.shape) < 0.5) if i in data else x for i, x in enumerate(case.operands)]
        # Known elements are 1 and unknown ones 2, so the result shows where each went.
        marks = [np.where(mask, 1, 2) if i in data else mask for i, mask in enumerate(masks)]
        node = node_of(case, ())
        known, moved = (case.spec.kernel(node, *operands) for operands in (masks, marks))
        with naming(case):
            for mask, result in zip(*(x if isinstance(x, list) else [x] for x in (known, moved)), strict=True):
                np.testing.assert_array_equal(mask, result == 1)


def test_every_hub_kernel_has_a_case():
    checked_elsewhere = (
        "Tensor",
        "EmptyTensorList",
        "Optional",
        "NoOp",
        "Assert",
        "Print",
        "Quantize",
        "Dequantize",
        "Requantiz",
    )
    # TensorFlow 2 cannot run these eagerly; each shares its description with an op that has a case.
    aliases = {
        "AccumulateNV2",
        "BatchMatrixBandPart",
        "BatchMatrixDiag",
        "RefIdentity",
        "GuaranteeConst",
        "DebugGradientIdentity",
        "CheckNumericsV2",
    }
    described = {spec.name.removeprefix("tf.") for spec in specs("tf") if spec.kernel}
    assert {op for op in described - set(CASES) - aliases if not op.startswith(checked_elsewhere)} == set()
