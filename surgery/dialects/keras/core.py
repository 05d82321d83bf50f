"""Dense layers, embeddings, activations, and the layers that do nothing outside training."""

from __future__ import annotations

import numpy as np

from ...errors import Decline
from ...ir import Value
from ..onnx.building import product, reshaped, sizes_of
from .activations import activation, along, elu
from .describe import WRAPPERS_DROP_MASKS, Call, Mask, layer, tensors_in

_TRAINING_ONLY = """
    ActivityRegularization AlphaDropout Dropout GaussianDropout GaussianNoise Identity SpatialDropout1D SpatialDropout2D
    SpatialDropout3D
"""
_AUGMENTATIONS = """
    RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform RandomErasing
    RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective
    RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth
    RandomZoom
"""


@layer(_TRAINING_ONLY, mask=Mask.KEPT)
@layer(_AUGMENTATIONS, mask=Mask.UNCERTAIN)
def _identity(call: Call) -> Value:
    call.read.update(call.options)
    return call.x


@layer("Dense", "kernel bias:use_bias", Mask.KEPT, ignores="units")
def _dense(call: Call) -> Value:
    b, x, kernel = call.b, call.x, call.weight("kernel")
    rows = call.biased(b.op("tf.MatMul", b.as_rows(x, kernel.static_shape()[0]), kernel))
    return activation(call)(b, b.from_rows(rows, x, kernel.static_shape()[1]))


@layer("EinsumDense", "kernel bias:bias_axes", ignores="output_shape")
def _einsum_dense(call: Call) -> Value:
    b, letters = call.b, call["equation"].partition("->")[2]
    x = b.op("tf.Einsum", call.x, call.weight("kernel"), equation=call["equation"])
    if call.get("bias_axes"):
        bias = call.layer.weights["bias"].astype(call.dtype)
        elided = x.static_rank() - len(letters.strip(".")) if letters.endswith("...") else 0
        x = b.op("tf.Add", x, bias.reshape(bias.shape + (1,) * elided))
    return activation(call)(b, x)


@layer("Embedding", "embeddings", None, ignores="input_dim output_dim input_length")
def _embedding(call: Call) -> Value:
    b, (ids,) = call.b, call.inputs
    rows = b.op("tf.GatherV2", call.weight("embeddings"), ids if ids.dtype == "int64" else b.cast(ids, "int32"), 0)
    return call.masked(rows, b.op("tf.NotEqual", ids, 0) if call.get("mask_zero") else None)


@layer("Masking", mask=None)
def _masking(call: Call) -> Value:
    b, x = call.b, call.x
    mask = b.op("tf.Any", b.op("tf.NotEqual", x, call.get("mask_value", 0.0)), [-1])
    return call.masked(b.op("tf.Mul", x, b.op("tf.ExpandDims", b.cast(mask, x.dtype), -1)), mask)


@layer("Activation", mask=Mask.KEPT)
def _activation(call: Call) -> Value:
    return activation(call)(call.b, call.x)


@layer("ReLU", mask=Mask.KEPT)
def _relu(call: Call) -> Value:
    b, x = call.b, call.x
    top, slope, threshold = call.get("max_value"), call.get("negative_slope", 0), call.get("threshold", 0)
    if top is None and not threshold:
        return b.op("tf.LeakyRelu", x, alpha=float(slope)) if slope else b.op("tf.Relu", x)
    if top == 6 and not threshold:
        above = b.op("tf.Relu6", x)
    else:
        above = b.op("tf.Mul", x, b.cast(b.op("tf.Greater", x, threshold), x.dtype)) if threshold else x
        above = above if top is None else b.op("tf.Minimum", b.op("tf.Relu", above), top)
    return (
        b.op("tf.Sub", above, b.op("tf.Mul", b.op("tf.Relu", b.op("tf.Sub", threshold, x)), slope)) if slope else above
    )


@layer("LeakyReLU", mask=Mask.KEPT)
def _leaky_relu(call: Call) -> Value:
    return call.b.op("tf.LeakyRelu", call.x, alpha=float(call.get("negative_slope", call.get("alpha", 0.3))))


@layer("PReLU", "alpha", Mask.KEPT, ignores="shared_axes")
def _prelu(call: Call) -> Value:
    return call.b.op("nn.PRelu", call.x, call.weight("alpha"))


@layer("ELU", mask=Mask.KEPT)
def _elu(call: Call) -> Value:
    return elu(call.b, call.x, call.get("alpha", 1.0))


@layer("ThresholdedReLU", mask=Mask.KEPT)
def _thresholded_relu(call: Call) -> Value:
    b, x = call.b, call.x
    return b.op("tf.Mul", x, b.cast(b.op("tf.Greater", x, call.get("theta", 1.0)), x.dtype))


@layer("Softmax", mask=Mask.KEPT)
def _softmax(call: Call) -> Value:
    axes = np.ravel(call.get("axis", -1)).tolist()
    if len(axes) > 1 or call.mask_of(call.inputs[0]):
        raise Decline("a softmax over several axes, or of masked values, is not understood")
    return along(call.b, "tf.Softmax", call.x, axes[0])


@layer("TimeDistributed", mask=None, ignores="layer")
def _time_distributed(call: Call) -> Value:
    """The steps become a larger batch."""
    b, inner, (x,) = call.b, call.layer.parts["layer"], call.inputs
    mask, (batch, steps, *rest) = call.scope.masks.get(x), sizes_of(b, x)
    if mask not in (None, Mask.DROPPED) and (inner.is_model or inner.parts or "cell/kernel" in inner.weights):
        raise Decline("it hands a padding mask to the layers that it wraps, which is not understood")
    (y,) = tensors_in(call.scope.apply(inner, [reshaped(b, x, [product(b, [batch, steps]), *rest])], {}))
    if call.scope.masks.get(y, Mask.DROPPED) is not Mask.DROPPED:
        mask = Mask.UNCERTAIN
    if call.scope.release >= WRAPPERS_DROP_MASKS:
        mask = None
    return call.masked(reshaped(b, y, [batch, steps, *sizes_of(b, y)[1:]]), mask)
