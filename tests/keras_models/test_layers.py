"""Each layer and option, against Keras itself."""

import numpy as np
import pytest
from keras_models.real_keras import (
    assert_agrees,
    assert_all_agree,
    both_releases,
    configured,
    every_file,
    floats,
    keras_of,
    saved,
)

import surgery
from surgery.dialects.keras.activations import FUNCTIONS

SAME = {"padding": "same"}
ON_SEQUENCES = [
    ("Dense", 3, {"activation": "relu"}), ("Dense", 3, {"use_bias": False}),
    ("EinsumDense", "abc,cde->abde", {"output_shape": (7, 2, 3), "bias_axes": "de", "activation": "tanh"}),
    ("EinsumDense", "abc,cd->abd", {"output_shape": (7, 3), "bias_axes": "b"}),
    ("EinsumDense", "...c,cd->...d", {"output_shape": 3, "bias_axes": "d"}),
    ("Dropout", 0.5), ("GaussianNoise", 1.0), ("GaussianDropout", 0.5), ("AlphaDropout", 0.5), ("Identity",),
    ("SpatialDropout1D", 0.5), ("ActivityRegularization", 0.1),
    ("ReLU",), ("ReLU", 6.0), ("ReLU", 2.0, 0.1, 0.5), ("ReLU", None, 0.2), ("ReLU", None, 0.0, 1.0), ("ReLU", 1.0),
    ("LeakyReLU",), ("LeakyReLU", 0.1), ("PReLU",), ("PReLU", {"shared_axes": [1]}), ("ELU", 0.5), ("ELU",),
    ("Softmax",), ("Softmax", 1),
    ("Conv1D", 3, 2), ("Conv1D", 3, 3, 2, SAME), ("Conv1D", 4, 3, {"groups": 2}),
    ("Conv1D", 3, 3, {"padding": "causal", "dilation_rate": 2}), ("Conv1D", 3, 2, 2, "causal"),
    ("SeparableConv1D", 3, 3, 2, {"depth_multiplier": 2}), ("DepthwiseConv1D", 2, {"dilation_rate": 2}),
    ("Conv1DTranspose", 3, 3, 2), ("Conv1DTranspose", 3, 2, 3, SAME),
    ("MaxPooling1D",), ("AveragePooling1D", 3, 2, SAME), ("GlobalMaxPooling1D",),
    ("GlobalAveragePooling1D", {"keepdims": True}), ("GlobalAveragePooling1D", "channels_first"),
    ("BatchNormalization",), ("BatchNormalization", 1, {"scale": False}), ("BatchNormalization", {"center": False}),
    ("LayerNormalization",), ("LayerNormalization", [1, 2]), ("LayerNormalization", 1, {"center": False}),
    ("LayerNormalization", {"scale": False}), ("GroupNormalization", 2), ("GroupNormalization", -1, 1),
    ("UnitNormalization",), ("UnitNormalization", [1, 2]), ("Normalization",), ("Normalization", None),
    ("Normalization", {"mean": [1, 2, 3, 4], "variance": [4, 3, 2, 1], "invert": True}), ("Rescaling", 0.5, -1),
    ("Reshape", (-1, 2)), ("Flatten",), ("Flatten", "channels_first"), ("Permute", (2, 1)), ("Cropping1D", (1, 2)),
    ("Cropping1D", (2, 0)), ("ZeroPadding1D", (1, 2)), ("ZeroPadding1D", 2), ("UpSampling1D", 3),
]  # fmt: skip
ON_IMAGES = [
    ("Conv2D", 3, (2, 3), (2, 1), SAME), ("Conv2D", 3, 2, {"dilation_rate": (2, 1), "activation": "softmax"}),
    ("Conv2D", 6, 3, {"groups": 2, "use_bias": False}), ("DepthwiseConv2D", 3, 2, "same", 2),
    ("SeparableConv2D", 3, 2, {"dilation_rate": 2, "activation": "relu6"}),
    ("Conv2DTranspose", 3, (3, 2), 2), ("Conv2DTranspose", 3, 3, 2, SAME), ("Conv2DTranspose", 3, 1, 2),
    ("Conv2DTranspose", 3, 4, 2, SAME), ("Conv2DTranspose", 3, 3, 2, "valid", 1),
    ("Conv2DTranspose", 3, 3, 2, "same", 1), ("Conv2DTranspose", 3, 3, 2, "same", 0), ("MaxPooling2D", 3, 2, SAME),
    ("AveragePooling2D", (2, 3), (1, 2), SAME), ("GlobalMaxPooling2D", {"keepdims": True}),
    ("GlobalAveragePooling2D",), ("GlobalAveragePooling2D", "channels_first"),
    ("ZeroPadding2D", ((1, 0), (2, 3))), ("ZeroPadding2D", 1, "channels_first"), ("Cropping2D", (1, 2)),
    ("Cropping2D", ((0, 1), (2, 0)), "channels_first"), ("UpSampling2D", (2, 3)), ("UpSampling2D", 2, "channels_first"),
    ("UpSampling2D", 2, {"interpolation": "bilinear"}), ("Resizing", 4, 9), ("Resizing", 9, 4, "nearest"),
    ("CenterCrop", 3, 4), ("RandomFlip",), ("RandomRotation", 0.3), ("RandomZoom", 0.3), ("RandomContrast", 0.3),
    ("RandomTranslation", 0.3, 0.3), ("RandomBrightness", 0.3), ("SpatialDropout2D", 0.5), ("GroupNormalization", 2),
    ("Rescaling", [1.0, 2.0, 3.0, 4.0]), ("PReLU", {"shared_axes": [1, 2]}), ("Normalization", (1, 3)),
]  # fmt: skip
ON_VOLUMES = [
    ("Conv3D", 3, 2, (1, 2, 1), SAME), ("Conv3DTranspose", 2, 3, 2), ("Conv3DTranspose", 2, 2, 2, SAME),
    ("MaxPooling3D",), ("AveragePooling3D", 3, 2, SAME), ("GlobalMaxPooling3D",), ("GlobalAveragePooling3D",),
    ("ZeroPadding3D", (1, 0, 2)), ("Cropping3D", 1), ("UpSampling3D", (2, 1, 3)),
]  # fmt: skip


@every_file
def test_layers_on_sequences(release, ending, tmp_path):
    keras = keras_of(release)
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(2, 7, 4), configured(keras, ON_SEQUENCES))


@both_releases
@pytest.mark.parametrize(
    ("table", "shape"),
    [(ON_IMAGES, (2, 6, 7, 4)), (ON_VOLUMES, (2, 4, 5, 4, 2)), ([("RepeatVector", 3)], (2, 4))],
    ids=["images", "volumes", "vectors"],
)
def test_layers_on_other_ranks(release, ending, table, shape, tmp_path):
    keras = keras_of(release)
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(*shape), configured(keras, table))


@both_releases
def test_activations_mean_what_the_release_that_saved_them_computed(release, ending, tmp_path):
    keras = keras_of(release)
    uses = {name: keras.layers.Activation(name) for name in FUNCTIONS if hasattr(keras.activations, name)}
    uses["a layer"] = keras.layers.Dense(3, activation=keras.layers.LeakyReLU(0.1))
    assert "hard_sigmoid" in uses
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(3, 8), uses)


@both_releases
def test_merging_layers(release, ending, tmp_path):
    keras = keras_of(release)
    layers, other = keras.layers, keras.layers.Dense(4)
    table = [(name,) for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")]
    table += [("Concatenate", 1), ("Dot", 1), ("Dot", -1, True), ("Dot", (2, 2))]
    uses = {name: lambda x, layer=layer: layer([x, other(x)]) for name, layer in configured(keras, table).items()}
    uses["of two ranks"] = lambda x: layers.Add()([x, layers.GlobalMaxPooling1D()(x)])
    uses["of vectors"] = lambda x: layers.Dot(1)([layers.Flatten()(x), layers.Flatten()(other(x))])
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(2, 3, 4), uses)


STEPS, STATE = {"return_sequences": True}, {"return_state": True}
RECURRENT = [
    ("LSTM", 3), ("LSTM", 3, "relu", "hard_sigmoid", False, STEPS | STATE), ("LSTM", 3, STEPS | {"go_backwards": True}),
    ("GRU", 3, STATE), ("GRU", 3, STEPS | {"reset_after": False}),
    ("GRU", 3, {"use_bias": False, "go_backwards": True}), ("SimpleRNN", 3, STEPS | {"unroll": True, "dropout": 0.5}),
]  # fmt: skip


def recurrent_uses(keras):
    layers = keras.layers
    both_ways = {
        f"Bidirectional {mode}": layers.Bidirectional(layers.GRU(2, **options), mode)
        for mode, options in (("concat", STEPS | STATE), ("sum", {}), ("ave", STEPS), ("mul", {}), (None, STEPS))
    }
    return {
        **configured(keras, RECURRENT),
        **both_ways,
        "own backward": layers.Bidirectional(layers.LSTM(2), backward_layer=layers.GRU(3, go_backwards=True)),
        "a cell": layers.RNN(layers.LSTMCell(3), **STEPS),
        "given state": lambda x: layers.LSTM(3)(x, initial_state=layers.LSTM(3, **STATE)(x)[1:]),
        "each step": layers.TimeDistributed(layers.Dense(2)),
    }


@every_file
def test_recurrent_layers(release, ending, tmp_path):
    keras = keras_of(release)
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(2, 5, 4), recurrent_uses(keras))


PADDED = np.array([[3, 1, 4, 0, 0], [0, 2, 0, 5, 1], [1, 2, 3, 4, 5]], np.int32)


@both_releases
def test_padding_is_skipped_by_every_layer_that_reads_a_mask(release, ending, tmp_path):
    keras = keras_of(release)
    layers, embedding = keras.layers, keras.layers.Embedding(6, 4, mask_zero=True)

    def mean(x):
        return layers.GlobalAveragePooling1D()(x)

    uses = {
        **configured(keras, [("LSTM", 3, STEPS | STATE | {"go_backwards": True}), ("SimpleRNN", 3)]),
        "given state": lambda x: layers.GRU(4)(x, initial_state=layers.GlobalMaxPooling1D()(x)),
        "mean": mean,
        "through Dense": lambda x: mean(layers.Dropout(0.5)(layers.Dense(3)(x))),
        "through Add": lambda x: mean(layers.LayerNormalization()(layers.Add()([x, layers.Dense(4)(x)]))),
        "lost in Conv1D": lambda x: mean(layers.Conv1D(3, 1)(x)),
        "through an RNN": lambda x: mean(layers.LSTM(3, **STEPS)(x)),
        "through Bidirectional": lambda x: mean(layers.Bidirectional(layers.LSTM(3, **STEPS))(x)),
        "through TimeDistributed": lambda x: mean(layers.TimeDistributed(layers.Dense(3))(x)),
        "heads": lambda x: layers.MultiHeadAttention(2, 3)(x, x),
        "heads with dropout": lambda x: layers.MultiHeadAttention(2, 3, dropout=0.1)(x, x),
        "residual": lambda x: mean(layers.Add()([x, layers.MultiHeadAttention(1, 2)(x, x)])),
        "Attention": lambda x: layers.Attention()([x, x]),
    }
    embedded = {label: lambda x, use=use: use(embedding(x)) for label, use in uses.items()}
    assert_all_agree(keras, tmp_path / f"m.{ending}", PADDED, embedded)


@both_releases
def test_masking_layer(release, ending, tmp_path):
    keras = keras_of(release)
    sample = np.where(PADDED[..., None] == 0, -1, floats(3, 5, 2)).astype(np.float32)
    model = keras.Sequential([keras.Input((None, 2)), keras.layers.Masking(-1.0), keras.layers.LSTM(3)])
    assert_agrees(model, tmp_path / f"m.{ending}", [sample])


@every_file
def test_convolutional_lstm(release, ending, tmp_path):
    keras = keras_of(release)
    uses = configured(keras, [("ConvLSTM2D", 2, 3, SAME | STEPS | STATE), ("ConvLSTM2D", 2, 2, 2)])
    uses["each step"] = keras.layers.TimeDistributed(keras.layers.Conv2D(2, 2))
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(2, 3, 4, 5, 2), uses)


@both_releases
def test_a_stateful_layer_remembers(release, ending, tmp_path):
    keras = keras_of(release)
    x = keras.Input((2, 3), batch_size=1)
    model = keras.Model(x, keras.layers.GRU(2, stateful=True)(keras.layers.LSTM(3, stateful=True, **STEPS)(x)))
    assert_agrees(model, tmp_path / f"m.{ending}", *[[floats(1, 2, 3)]] * 3)


@every_file
def test_attention(release, ending, tmp_path):
    keras = keras_of(release)
    layers, shorter = keras.layers, keras.layers.Conv1D(4, 2)
    uses = {
        "self": lambda x: layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True, return_attention_scores=True),
        "cross": lambda x: layers.MultiHeadAttention(2, 3, 5, use_bias=False)(x, shorter(x), layers.Conv1D(3, 2)(x)),
        "named": lambda x: layers.MultiHeadAttention(1, 2, output_shape=(3,))(query=x, value=shorter(x)),
        "dot": lambda x: layers.Attention(use_scale=True)([x, shorter(x)], return_attention_scores=True),
        "causal": lambda x: layers.Attention()([x, x], use_causal_mask=True),
        "concat": lambda x: layers.Attention(use_scale=True, score_mode="concat")([x, shorter(x)]),
        "additive": lambda x: layers.AdditiveAttention()([x, shorter(x), layers.Conv1D(4, 2)(x)]),
    }
    assert_all_agree(keras, tmp_path / f"m.{ending}", floats(2, 5, 4), uses)


ARITHMETIC = {
    "operators": lambda x: (2 - x * x) / 3 + x**2, "slices": lambda x: x[:, 1:, ::2], "an index": lambda x: x[:, :, -1],
    "a new axis": lambda x: x[:, None, 0], "negative": lambda x: -abs(x),
}  # fmt: skip


@pytest.mark.parametrize("ending", ["h5", "keras"])
def test_tensorflow_functions_in_keras_2(ending, tmp_path):
    import tensorflow as tf

    uses = {
        **ARITHMETIC,
        "reduce": lambda x: tf.reduce_mean(x, axis=1, keepdims=True) + tf.reduce_max(x, [1, 2])[:, None, None],
        "concat": lambda x: tf.concat([x, tf.exp(x)], -1),
        "stack": lambda x: tf.stack(tf.split(x, 2, axis=2), 1),
        "clip": lambda x: tf.clip_by_value(x, -1, 2),
        "matmul": lambda x: tf.matmul(x, x, transpose_b=True),
        "reshape": lambda x: tf.reshape(tf.transpose(x, [0, 2, 1]), [tf.shape(x)[0], -1]),
        "pad": lambda x: tf.pad(x, [[0, 0], [1, 1], [0, 2]], "REFLECT"),
        "cast": lambda x: tf.where(x > 0, tf.cast(tf.cast(x, tf.int32), tf.float32), tf.nn.gelu(x)),
        "axes": lambda x: tf.squeeze(tf.expand_dims(tf.nn.softmax(x, axis=1), 1), 1),
        "l2": lambda x: tf.math.l2_normalize(tf.tile(x, [1, 2, 1]), axis=1),
        "functions": lambda x: tf.atan(x) + tf.sinh(x) + tf.math.erfc(x) + tf.math.expm1(x) + tf.math.asinh(x),
        "pairs": lambda x: tf.math.floormod(x, 0.7) + tf.atan2(x, 2.0) + tf.math.divide_no_nan(x, tf.nn.relu(x)),
        "nan": lambda x: tf.where(tf.math.is_nan(tf.math.log(x)), 0.0, x),
        "hot": lambda x: tf.one_hot(tf.argmax(x, axis=2), 4) + tf.one_hot(tf.argmin(x, 1, tf.int32), 3, 2.0, -1.0, 1),
        "rows": lambda x: tf.compat.v1.where(x[:, 0, 0] > 0, x[:, :2, :2], -x[:, :2, :2]),
        "gather": lambda x: tf.gather(x, [2, 0], axis=2),
        "running": lambda x: tf.cumsum(tf.reverse(x, [1]), axis=2, exclusive=True) + tf.roll(x, 1, 2),
        "parts": lambda x: tf.add_n(tf.unstack(tf.split(x, [1, 3], axis=2)[1], axis=1)),
        "spread": lambda x: tf.math.reduce_std(x, 1) + tf.math.reduce_variance(x, axis=1) + tf.norm(x, axis=1),
        "repeat": lambda x: tf.nn.bias_add(tf.slice(tf.repeat(x, 2, axis=1), [0, 1, 0], [-1, 4, 2]), [1.0, 2.0]),
        "blocks": lambda x: tf.nn.space_to_depth(tf.nn.depth_to_space(x[:, :2, None], 2) ** 2, 2),
        "resize": lambda x: tf.image.resize(x[:, :, :, None], [5, 6]),
        "nearest": lambda x: tf.image.resize(x[:, None], (5, 6), "nearest"),
    }
    assert_all_agree(keras_of("tf_keras"), tmp_path / f"m.{ending}", floats(2, 3, 4), uses)


def test_functions_of_keras_3(tmp_path):
    keras = keras_of("keras")
    ops = keras.ops
    uses = {
        **ARITHMETIC,
        "reduce": lambda x: ops.mean(x, axis=1, keepdims=True) + ops.sum(x, -1, True),
        "concat": lambda x: ops.concatenate([x, ops.exp(x)], -1),
        "stack": lambda x: ops.stack(ops.split(x, 2, axis=2), 1),
        "clip": lambda x: ops.clip(x, -1, 2),
        "matmul": lambda x: ops.matmul(x, ops.swapaxes(x, 1, 2)),
        "reshape": lambda x: ops.reshape(ops.transpose(x, [0, 2, 1]), [-1, 12]),
        "pad": lambda x: ops.pad(x, [[0, 0], [1, 1], [0, 2]], constant_values=2),
        "cast": lambda x: ops.where(x > 0, ops.cast(ops.cast(x, "int32"), "float32"), ops.gelu(x)),
        "axes": lambda x: ops.squeeze(ops.expand_dims(ops.softmax(x, axis=1), 1), 1),
        "moved": lambda x: ops.moveaxis(ops.tile(x, [1, 2, 1]), 1, 2),
        "activations": lambda x: ops.leaky_relu(x, 0.1) + ops.elu(x, 0.5) + ops.hard_sigmoid(x) + ops.silu(x),
        "functions": lambda x: ops.arctan(x) + ops.cosh(x) + ops.expm1(x) + ops.mod(x, 0.7) + ops.arctan2(x, 2.0),
        "nan": lambda x: ops.where(ops.isnan(ops.log(x)), 0.0, x),
        "hot": lambda x: ops.one_hot(ops.argmax(x, axis=2), 4) + ops.one_hot(ops.argmin(x, 1), 3, axis=1),
        "kept": lambda x: ops.cast(ops.argmax(x, axis=1, keepdims=True), "float32"),
        "take": lambda x: ops.take(x, [-1, 0], axis=2),
        "running": lambda x: ops.cumsum(ops.flip(x, 1), axis=2) + ops.roll(x, 1, 2),
        "parts": lambda x: ops.unstack(ops.split(x, [1, 3], axis=2)[1], axis=1)[2],
        "spread": lambda x: ops.std(x, 1) + ops.var(x, axis=1) + ops.norm(x, axis=1),
        "einsum": lambda x: ops.einsum("bij,bkj->bik", x, ops.repeat(x, 2, axis=1)),
    }
    assert_all_agree(keras, tmp_path / "m.keras", floats(2, 3, 4), uses)


def test_a_function_is_not_taken_for_its_namesake_in_another_module(tmp_path):
    import tensorflow as tf

    keras = keras_of("tf_keras")
    image = keras.Input((3, 3, 3))
    path = saved(keras.Model(image, tf.image.transpose(image)), tmp_path / "m.h5")
    with pytest.raises(surgery.Refusal, match=r"image\.transpose"):
        surgery.load(path)
