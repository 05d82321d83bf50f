"""Rounds a layer's weights to 8 bits so that its results change least, rather than each weight."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from surgery.ext import Array, Quant, Refusal, Type, Value

from .statistics import Moments

_LARGEST = 127  # -128 is left out, as the specification says


class Rounded(NamedTuple):
    """`shift` is what the rounding takes from each channel of the result on average, for the bias to give back."""

    stored: Array
    type: Type
    shift: Array


def round_weights(
    weights: Value, axis: int, per_channel: bool, moments: Moments | None = None, least_scale: Array | float = 0.0
) -> Rounded:
    """`axis` runs over the result's channels. `least_scale`, by channel, keeps the bias within its type."""
    channels_first = np.moveaxis(weights.constant(), axis, 0)
    rows = channels_first.reshape(len(channels_first), -1)
    scales = np.maximum(np.abs(rows).max(1, initial=0) / _LARGEST, least_scale)
    if not np.isfinite(scales).all():
        raise Refusal(f"the weights '{weights.label}' cannot be quantized: not all of them are finite")
    widest = float(scales.max()) or 1.0
    scales = (np.where(scales > 0, np.maximum(scales, 1e-12), widest) if per_channel else np.full(1, widest)).astype(
        "f"
    )
    steps, shift = rows / scales[:, None], np.zeros(len(rows))
    if moments is None or not moments.count:
        stored = np.round(steps)
    else:
        grouped, covariance = steps.reshape(len(moments.mean), -1, rows.shape[1]), moments.covariance
        chosen = np.round(grouped) if covariance is None else _compensating(grouped, covariance, moments.count)
        shift = ((grouped - chosen) * moments.mean).sum(2).ravel() * scales
        stored = chosen.reshape(rows.shape)
    array = np.moveaxis(stored.astype(np.int8).reshape(channels_first.shape), 0, axis)
    quant = Quant(tuple(scales.tolist()), (0,) * len(scales), axis % array.ndim if len(scales) > 1 else 0)
    return Rounded(np.ascontiguousarray(array), Type("int8", array.shape, quant), shift)


def _compensating(steps: Array, covariance: Array, count: int) -> Array:
    """Round one input's weights at a time, and let those of correlated inputs make up for the error, as GPTQ does.

    `steps` is [groups, channels, inputs]. The fewer rows the covariance rests on, the less it is trusted.
    """
    depth = steps.shape[2]
    variance = np.trace(covariance, axis1=1, axis2=2)[:, None, None] / depth
    damping = max(0.01, 0.1 * depth / count)
    normal = covariance / np.where(variance > 0, variance, 1) + damping * np.eye(depth)
    try:
        # With covariance = U @ U.T and U upper triangular, the errors before an input say where it should round to.
        upper = np.linalg.cholesky(normal[:, ::-1, ::-1])[:, ::-1, ::-1]
    except np.linalg.LinAlgError:
        return np.round(steps)
    if not np.isfinite(upper).all():
        return np.round(steps)
    feedback = (upper / np.diagonal(upper, axis1=1, axis2=2)[:, None, :]).transpose(0, 2, 1).astype(np.float32)
    wanted = np.ascontiguousarray(steps.transpose(0, 2, 1), np.float32)
    errors = np.zeros_like(wanted)
    for at in range(depth):
        best = wanted[:, at] + (feedback[:, at : at + 1, :at] @ errors[:, :at])[:, 0]
        errors[:, at] = wanted[:, at] - np.clip(np.round(best), -_LARGEST, _LARGEST)
    return np.round(wanted - errors).transpose(0, 2, 1)
