"""Ops on shapes, and ops that move data."""

import numpy as np
from ops.op_case import bools, by_channels_last, by_xla, case, floats, ints

X = floats(2, 3, 4)
WORDS = np.array([[b"a", b"b"], [b"c", b""]], object)


def shapes():
    for op in ("Shape", "Size", "Rank", "ZerosLike", "OnesLike", "Identity", "Snapshot", "StopGradient"):
        yield from (case(op, x) for x in (X, ints(), bools(0, 2)))
    yield from (case(op, X, out_type="int64") for op in ("Shape", "Size"))
    yield from (case(op, X, floats(5)) for op in ("ShapeN", "IdentityN"))
    yield case("PreventGradient", X)
    yield case("CheckNumerics", X, message="")
    yield case("EnsureShape", X, shape=(None, 3, 4))
    yield case("PlaceholderWithDefault", X, shape=(None, 3, 4))
    yield from (case("Reshape", X, shape) for shape in ([-1], [4, -1, 2], np.int64([6, 4])))
    yield case("Reshape", floats(1, 1), [])
    yield from (case("Reshape", floats(0, 6), shape) for shape in ([-1, 3], [0, -1], [0, 2, -1]))
    yield from (case("ExpandDims", X, axis) for axis in (0, -1, 3, -4, [1]))
    yield from (case("Squeeze", floats(1, 3, 1), squeeze_dims=axes) for axes in ([], [0], [-1], [0, 2]))
    yield case("BroadcastArgs", [2, 1, 3], [4, 1])
    yield case("BroadcastArgs", [], [])
    yield case("BroadcastTo", floats(3, 1), [2, 3, 4])
    yield from (case("Fill", dims, value) for dims in ([2, 3], [], [0]) for value in (1.5, True))
    yield from (
        case("Range", *bounds) for bounds in ((0, 7, 2), (5, -3, -3), (2, 2, 1), (0.0, 1.0, 0.1), (1.0, 0.0, -0.3))
    )
    yield from (case("LinSpace", -1.0, 2.0, count) for count in (1, 5))
    yield from (case("Transpose", X, order) for order in ([2, 0, 1], [0, 1, 2], [-1, 1, 0]))
    yield case("InvertPermutation", [2, 0, 1])
    yield from (case("Bitcast", ints(3, 2), type=dtype) for dtype in ("uint32", "uint8", "int64"))


def slices():
    yield from (case("Slice", X, *run) for run in (([0, 1, 1], [2, -1, 2]), ([2, 0, 4], [0, 3, -1])))
    random = np.random.default_rng(1)
    for _ in range(120):
        count = int(random.integers(1, 4))
        masks = {f"{name}_mask": int(random.integers(1 << count)) for name in ("begin", "end")}
        masks.update(
            {
                f"{name}_mask": int(np.bitwise_and(*random.integers(1 << count, size=2)))
                for name in ("new_axis", "shrink_axis")
            }
        )
        masks["ellipsis_mask"] = 1 << int(random.integers(6)) & (1 << count) - 1
        begin, end, strides = (
            ints(count, low=-6, high=7),
            ints(count, low=-6, high=7),
            random.choice([1, 1, 2, -1, -3], count),
        )
        shrunk = masks["shrink_axis_mask"] >> np.arange(count) & 1
        begin, strides = np.where(shrunk, begin % 6 - 3, begin), np.where(shrunk, 1, strides)
        yield case("StridedSlice", floats(3, 4, 5), begin.tolist(), end, strides.tolist(), **masks)
    yield case("StridedSlice", WORDS, [0, 1], [1, 2], [1, 1], shrink_axis_mask=3)
    for start in ([1, 0, 1], [5, -2, 3]):
        yield case("XlaDynamicUpdateSlice", X, floats(1, 2, 2), start, reference=by_xla)


def joins():
    yield case("ConcatV2", X, floats(2, 0, 4), floats(2, 1, 4), -2)
    yield case("ConcatV2", WORDS, WORDS, 0)
    yield case("Concat", 2, X, floats(2, 3, 1))
    for axis in (0, 1, -1):
        yield case("Pack", X, X + 1, axis=axis)
        yield case("Unpack", X, num=X.shape[axis], axis=axis)
    yield case("Pack", 1, 2, 3)
    yield case("Unpack", ints(2), num=2)
    yield from (case("Split", -1, X, num_split=count) for count in (1, 2))
    yield from (case("SplitV", X, sizes, 2, num_split=3) for sizes in ([1, -1, 1], [0, 4, 0]))
    yield from (case("Tile", X, multiples) for multiples in ([2, 1, 3], [1, 0, 1]))
    yield from (case("ReverseV2", X, axes) for axes in ([0, -1], []))
    yield case("Reverse", X, [True, False, True])
    yield case("ReverseSequence", X, np.int64([3, 0]), seq_dim=1)
    yield case("ReverseSequence", X, [1, 2, 2, 0], seq_dim=0, batch_dim=2)
    yield from (case("Roll", X, *how) for how in ((1, -1), ([5, -1, 1], [1, 0, 1])))


def blocks():
    pads = [[1, 0], [2, 1], [0, 3]]
    yield case("Pad", X, pads)
    yield case("Pad", WORDS, [[1, 0], [0, 1]])
    yield case("PadV2", X, pads, -np.inf)
    yield from (case("MirrorPad", X, pads, mode=mode) for mode in ("REFLECT", "SYMMETRIC"))
    yield case("SpaceToBatchND", floats(2, 3, 5, 2), [2, 3], [[1, 0], [0, 1]])
    yield case("SpaceToBatchND", X, [2], [[0, 1]])
    yield case("SpaceToBatch", floats(2, 3, 4, 2), [[1, 0], [1, 1]], block_size=2)
    yield case("BatchToSpaceND", floats(12, 2, 2, 3), [2, 3], [[1, 0], [2, 1]])
    yield case("BatchToSpaceND", X, [2], [[0, 1]])
    yield case("BatchToSpace", floats(8, 2, 3, 2), [[1, 0], [1, 1]], block_size=2)
    for op in ("SpaceToDepth", "DepthToSpace"):
        yield case(op, floats(2, 4, 6, 8), block_size=2)
        yield case(op, floats(2, 8, 4, 6), block_size=2, data_format="NCHW", reference=by_channels_last)


def indexing():
    for indices in (1, [1, 0, 1], [[0], [1]], []):
        yield from (case("GatherV2", X, indices, axis) for axis in (0, -1))
    yield from (case("GatherV2", X, ints(2, 5, low=0, high=3), axis, batch_dims=n) for axis in (1, 2) for n in (1, -1))
    yield case("GatherV2", X, ints(2, 3, low=0, high=4), 2, batch_dims=2)
    yield case("GatherV2", WORDS[0], 1, 0)
    yield case("Gather", X, np.int64([[1, 1, 0]]))
    yield from (case("GatherNd", X, ints(*shape, low=0, high=2)) for shape in ((3,), (4, 1), (2, 3, 2), (2, 0)))
    yield case("ScatterNd", [[1], [0], [1]], floats(3, 4), [3, 4])
    yield case("ScatterNd", [[[1, 2]], [[0, 0]]], ints(2, 1), [2, 3])
    yield case("TensorScatterUpdate", X, [[1, 2], [0, 0]], floats(2, 4))
    for name in ("Add", "Sub", "Max", "Min"):
        yield case(f"TensorScatter{name}", X, [[1], [1]], floats(2, 3, 4))
    yield from (case("OneHot", [[0, 3], [-1, 9]], 4, 2.0, -1.0, axis=axis) for axis in (-1, 0, 1))
    yield case("OneHot", 1, 3, True, False)
    yield from (case("Where", x) for x in (bools(3, 4), ints(5, low=0, high=2)))
    yield from (case("MatrixBandPart", X, *band) for band in ((-1, 0), (0, -1), (1, 2)))
    yield case("MatrixDiag", X)
    yield case("MatrixSetDiag", X, floats(2, 3))
    for version in ("V2", "V3"):
        yield case(f"MatrixDiag{version}", X, 0, -1, -1, 0.0)
        yield case(f"MatrixSetDiag{version}", X, floats(2, 3), 0)
    yield case("SparseToDense", [[0, 1], [1, 2]], [2, 3], [5.0, 6.0], -1.0)
    yield from (case("SparseToDense", indices, [4], 7, 0) for indices in ([1, 3], 2))
    for op in ("DynamicStitch", "ParallelDynamicStitch"):
        yield case(op, [3, 0], [[1], [2]], floats(2, 3), floats(2, 1, 3))
    yield case("DynamicStitch", [0, 1, 2], 1, [4, 5, 6], 1)
    yield case("DynamicPartition", X, [[0, 2, 0], [2, 2, 0]], num_partitions=3)
    yield case("ListDiff", [0, 1, 2, 3, 1], [2, 0])
    yield case("Unique", [4, 1, 4, 2, 1, 9], out_idx="int64")
