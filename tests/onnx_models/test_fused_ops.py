"""The ops that ONNX Runtime's optimizers save, converted and held to its own kernels."""

import numpy as np
import pytest
from onnx_models.making import Fed, assert_converts, case, fed, noise, one_node

import surgery

OPEN = (0, 1)
IMAGE, X, WORDS = fed(2, 4, 5, 6), fed(2, 3, 4), fed(2, 3, 8, free=OPEN)
KEYS, VALUES = fed(2, 5, 8, free=OPEN), fed(2, 5, 12, free=OPEN)
WEIGHTS, BIAS, CACHE = noise(8, 24) / 2, noise(24), fed(2, 2, 2, 4, 4, free=(1, 3))


def ints(numbers, free=(0,)):
    return Fed(np.int32(numbers), free)


def packed(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


IDS, PADDING = ints([[1, 6, 2], [0, 3, 3]], OPEN), ints([[1, 1, 0], [0, 1, 1]], OPEN)
ODD_MASK = ints([[1, 0, 1], [1, 2, 0]], OPEN)
TABLES = noise(7, 8), noise(5, 8), noise(2, 8), noise(8), noise(8, seed=1)
SCALES, ANGLES = noise(3, 3) / 50, (noise(9, 2), noise(9, 2, seed=1))

CASES = [
    case("FusedConv", IMAGE, noise(4, 4, 1, 1), noise(4), IMAGE, activation="Clip", activation_params=[-1.0, 2.0]),
    case("FusedGemm", fed(2, 3), noise(4, 3), noise(4), transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case("FusedMatMul", fed(3, 2, 4), fed(2, 5, 4), transB=1, transBatchA=1, alpha=0.5),
    case("TransposeMatMul", X, X, transA=1),
    case("BiasGelu", X, noise(4)), case("FastGelu", X), case("QuickGelu", X, alpha=1.2),
    case("SkipLayerNormalization", X, fed(2, 3, 4, seed=3), noise(4), noise(4, seed=1), noise(4, seed=2)),
    case("SkipSimplifiedLayerNormalization", X, fed(2, 3, 4, seed=3), noise(4), noise(4, seed=1), epsilon=0.1),
    case("SimplifiedLayerNormalization", X, noise(4), epsilon=0.1, domain=""),
    case("EmbedLayerNormalization", IDS, PADDING, *TABLES, ODD_MASK, results=3),
    case("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, *TABLES[3:], None, np.int32([[4, 0, 2]]), results=2),
    case("QEmbedLayerNormalization", IDS, PADDING, *(packed(*table.shape) for table in TABLES), ODD_MASK,
         *np.float32([0.01, 0.02, 0.03, 0.01, 0.02]), *packed(5), results=2),
    *[
        case("Attention", WORDS, WEIGHTS, BIAS, mask, num_heads=2, unidirectional=is_causal)
        for mask in (None, PADDING, ints([2, 1]), ints([3, 2, 1, 0]), ints([2, 3], ()), ints([np.tri(3)] * 2))
        for is_causal in (0, 1)
    ],
    case("Attention", WORDS, WEIGHTS, BIAS, PADDING, None, fed(1, 2, 3, 3), num_heads=2, mask_filter_value=-2.0),
    case("Attention", WORDS, WEIGHTS, BIAS, num_heads=2, qkv_hidden_sizes=[6, 6, 12], scale=0.3),
    case("Attention", WORDS, WEIGHTS, BIAS, ints([7, 5]), CACHE, num_heads=2, unidirectional=1, results=2),
    case("QAttention", Fed(packed(2, 3, 8), OPEN), packed(8, 24), BIAS, Fed(np.float32(0.01)), np.abs(BIAS) / 200,
         PADDING, Fed(np.uint8(120)), packed(24), num_heads=2),
    case("MultiHeadAttention", WORDS, KEYS, VALUES, noise(28), ints([4, 2]), num_heads=2),
    case("MultiHeadAttention", WORDS, KEYS, VALUES, None, None, fed(2, 1, 3, 5), num_heads=4, unidirectional=1),
    case("MultiHeadAttention", fed(2, 1, 8), KEYS, VALUES, num_heads=2, unidirectional=1),
    case("MultiHeadAttention", WORDS, fed(2, 2, 5, 4), fed(2, 2, 5, 4, seed=2), BIAS, num_heads=2),
    case("MultiHeadAttention", WORDS, WORDS, WORDS, BIAS, ints([[0, 1, 1, 1, 1], [1, 1, 0, 1, 1]], OPEN), None,
         fed(2, 2, 2, 4, free=(0, 2)), fed(2, 2, 2, 4, free=(0, 2), seed=2), num_heads=2, unidirectional=1, results=3),
    *[
        case("RotaryEmbedding", x, Fed(np.int64(positions)), *ANGLES, interleaved=is_interleaved, **sizes)
        for x, positions, sizes in (
            (WORDS, [4], {}), (fed(2, 2, 3, 4), IDS.array, {}),
            (fed(2, 3, 12), IDS.array, {"num_heads": 2, "rotary_embedding_dim": 4}),
        )
        for is_interleaved in (0, 1)
    ],
    *[
        case("MatMulNBits", fed(2, 3, 40), packed(3, 3, 2 * bits), SCALES, zeros, K=40, N=3, bits=bits, block_size=16)
        for bits, zeros in ((4, None), (4, packed(3, 2)), (4, noise(3, 3)), (8, None), (8, packed(3, 3)), (2, None))
    ],
    case("MatMulNBits", fed(2, 48), packed(3, 3, 8), SCALES, None, np.arange(48, dtype=np.int32) % 3, noise(3),
         K=48, N=3, block_size=16),
]  # fmt: skip


def fused(op, *operands, **attrs):
    return one_node(op, *operands, **{"domain": "com.microsoft", **attrs})


@pytest.mark.parametrize(("op", "operands", "attrs"), CASES)
@pytest.mark.parametrize(("target", "runtime"), [("tflite", "litert"), ("onnx-13", "onnxruntime")])
def test_the_result_gives_what_onnx_runtime_does(op, operands, attrs, target, runtime):
    assert_converts(*fused(op, *operands, **attrs), target, runtime)


@pytest.mark.parametrize(
    ("operands", "attrs", "cause"),
    [((), {"do_rotary": 1}, "do_rotary"), ((None, CACHE, None, ints([2])), {}, "x6")],
)
def test_a_setting_that_is_not_understood_is_refused(operands, attrs, cause):
    proto, _ = fused("Attention", WORDS, WEIGHTS, BIAS, *operands, num_heads=2, **attrs)
    with pytest.raises(surgery.Refusal, match=f"cannot be converted with '{cause}'"):
        surgery.fix(proto, target="tflite")


def test_a_layout_for_one_processor_is_refused_with_the_level_to_save_at():
    proto, _ = one_node("ReorderInput", IMAGE, domain="com.microsoft.nchwc")
    with pytest.raises(surgery.Refusal, match="ORT_ENABLE_EXTENDED"):
        surgery.fix(proto, target="tflite")
